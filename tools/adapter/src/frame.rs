// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A packet with its addresses, as a link carries it.

use ferrule_hw::cmd::{AddressVector, Network};
use ferrule_hw::limits::GRH_SIZE;
use ferrule_transport::{Body, Packet, Payload as _};

use crate::payload::Payload;

const IPV4_HEADER: u16 = 20;
const UDP_PROTOCOL: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;
/// The UDP, base transport and datagram headers, and the invariant CRC.
const DATAGRAM_OVERHEAD: u32 = 8 + 12 + 8 + 4;
const IMMEDIATE_SIZE: u32 = 4;

/// A GID, which in RoCEv2 is an IP address.
pub(crate) type Gid = [u8; 16];

/// The unspecified address. A frame from it goes nowhere.
pub(crate) const NO_GID: Gid = [0; 16];

/// A packet on its way.
pub(crate) struct Frame<'m> {
    pub(crate) source: Gid,
    pub(crate) path: AddressVector,
    pub(crate) packet: Packet<Payload<'m>>,
}

impl Frame<'_> {
    pub(crate) fn network(&self) -> Network {
        Network::of(&self.path.gid)
    }

    /// Returns what goes before a datagram in its receive buffer: the IP header that it would have
    /// on a wire, with an IPv4 header in the last 20 bytes (RoCEv2 annex, A17.4.5.2).
    pub(crate) fn route_header(&self) -> [u8; GRH_SIZE as usize] {
        let immediate = matches!(
            self.packet.header.body,
            Body::Datagram {
                immediate: Some(_),
                ..
            }
        );
        let length = DATAGRAM_OVERHEAD
            + u32::from(immediate) * IMMEDIATE_SIZE
            + self.packet.payload.length().next_multiple_of(4);
        let length = u16::try_from(length).unwrap_or(u16::MAX);
        let path = &self.path;

        let mut header = [0; GRH_SIZE as usize];
        if self.network() == Network::Ipv4 {
            let ip = &mut header[20..];
            ip[..2].copy_from_slice(&[0x45, path.traffic_class]);
            ip[2..4].copy_from_slice(&length.saturating_add(IPV4_HEADER).to_be_bytes());
            ip[6..8].copy_from_slice(&DONT_FRAGMENT.to_be_bytes());
            ip[8..10].copy_from_slice(&[path.hop_limit, UDP_PROTOCOL]);
            ip[12..16].copy_from_slice(&self.source[12..]);
            ip[16..].copy_from_slice(&path.gid[12..]);
            let checksum = checksum(ip);
            ip[10..12].copy_from_slice(&checksum.to_be_bytes());
        } else {
            let first = (6 << 28) | (u32::from(path.traffic_class) << 20) | path.flow_label;
            header[..4].copy_from_slice(&first.to_be_bytes());
            header[4..6].copy_from_slice(&length.to_be_bytes());
            header[6..8].copy_from_slice(&[UDP_PROTOCOL, path.hop_limit]);
            header[8..24].copy_from_slice(&self.source);
            header[24..].copy_from_slice(&path.gid);
        }
        header
    }
}

/// The Internet checksum (RFC 1071).
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes
        .chunks_exact(2)
        .map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}
