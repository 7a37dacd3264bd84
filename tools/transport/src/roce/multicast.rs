// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast groups. In RoCEv2 a multicast GID is an IP multicast address.

use super::network::ipv4;
use super::{Gid, Route};
use crate::{Body, Header, Qpn};

/// Returns the MAC address of a multicast GID (RFC 1112 and RFC 2464), or `None` for a unicast GID.
pub fn multicast_mac(gid: Gid) -> Option<[u8; 6]> {
    match (ipv4(gid), gid) {
        (Some([224..=239, b, c, d]), _) => Some([0x01, 0x00, 0x5e, b & 0x7f, c, d]),
        (None, [0xff, .., a, b, c, d]) => Some([0x33, 0x33, a, b, c, d]),
        _ => None,
    }
}

/// Returns the multicast GID to which a packet is addressed. Only a datagram for [`Qpn::MULTICAST`]
/// has one.
pub fn group(route: &Route, header: &Header) -> Option<Gid> {
    let datagram = matches!(header.body, Body::Datagram { .. });
    (datagram && header.destination == Qpn::MULTICAST)
        .then_some(route.destination)
        .filter(|gid| multicast_mac(*gid).is_some())
}
