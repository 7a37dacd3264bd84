// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Conversion between packets and RoCEv2 Ethernet frames (annex A17).
//!
//! A frame consists of an Ethernet header, an optional VLAN tag, an IPv4 or IPv6 header, a UDP
//! header, the transport headers, the payload, padding to a multiple of four bytes, and the
//! invariant CRC (ICRC).

mod coalesced;

mod multicast;
mod network;

use std::ops::Range;

use crate::bytes::Writer;
use crate::headers::{self, BTH_VARIANT_BYTE, ICRC_SIZE};
use crate::infiniband::PKey;
use crate::{Header, Mtu};
use network::Layout;

pub use crate::bytes::DecodeError;
pub use coalesced::Coalesced;
pub use multicast::{group, multicast_mac};
pub use network::{Ecn, GRH_BYTES, Gid, Route, Vlan};

/// The UDP destination port of RoCEv2.
const UDP_PORT: u16 = 4791;

/// An upper bound on the length of a frame that [`encode`] builds.
pub const MAX_FRAME: usize = MAX_OVERHEAD + Mtu::MAX.bytes() as usize;
/// An upper bound on the bytes of a frame that are not payload.
pub const MAX_OVERHEAD: usize = 128;

/// A valid frame, as parsed by [`decode`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// The fields of the Ethernet, IP and UDP headers.
    pub route: Route,
    /// The transport headers.
    pub header: Header,
    /// The position of the IP header in the frame.
    pub ip_header: Range<usize>,
    /// The position of the payload in the frame.
    pub payload: Range<usize>,
}

/// Builds a frame in `buffer`, and calls `fill` to write its `length` bytes of payload.
///
/// Returns `None` if the payload exceeds the largest MTU, or the route [is not
/// valid](Route::is_valid).
pub fn encode<'b>(
    buffer: &'b mut [u8; MAX_FRAME],
    route: &Route,
    header: &Header,
    length: u32,
    fill: impl FnOnce(&mut [u8]),
) -> Option<&'b mut [u8]> {
    (length <= Mtu::MAX.bytes() && route.is_valid())
        .then(|| build(buffer, (route, header), length, fill, icrc))
}

/// Builds a frame, which must fit in `buffer`. `trailer` computes its last four bytes from the
/// others.
fn build<'b>(
    buffer: &'b mut [u8],
    (route, header): (&Route, &Header),
    length: u32,
    fill: impl FnOnce(&mut [u8]),
    trailer: impl FnOnce(&[u8], Layout) -> u32,
) -> &'b mut [u8] {
    let mut writer = Writer::new(buffer);
    let layout = route.write(&mut writer, headers::transport_length(header, length));
    headers::write(&mut writer, (header, PKey::DEFAULT.0), length, fill);
    let trailer = trailer(writer.written(), layout);
    writer.put(trailer.to_le_bytes());
    writer.finish()
}

/// Validates and parses a frame.
pub fn decode(frame: &[u8]) -> Result<Decoded, DecodeError> {
    parse(frame, Mtu::MAX.bytes(), |covered, layout, crc| {
        icrc(covered, layout) == crc
    })
}

/// Parses a frame that has at most `limit` bytes of payload. `is_intact` checks its last four bytes
/// against the others.
fn parse(
    frame: &[u8],
    limit: u32,
    is_intact: impl FnOnce(&[u8], Layout, u32) -> bool,
) -> Result<Decoded, DecodeError> {
    let layout = Layout::of(frame).ok_or(DecodeError::Malformed)?;
    let (route, end) = Route::read(frame, layout)?;
    let (covered, trailer) = (frame[..end].split_last_chunk::<ICRC_SIZE>())
        .filter(|(covered, _)| covered.len() >= layout.transport() + headers::BTH_SIZE)
        .ok_or(DecodeError::Malformed)?;
    if !is_intact(covered, layout, u32::from_le_bytes(*trailer)) {
        return Err(DecodeError::Crc);
    }
    let (header, pkey, payload) = headers::read(covered, layout.transport(), limit)?;
    if !PKey(pkey).matches(PKey::DEFAULT) {
        return Err(DecodeError::Partition);
    }
    Ok(Decoded {
        route,
        header,
        ip_header: layout.ip..layout.udp(),
        payload,
    })
}

/// Returns the offset of the BTH, or `None` if `frame` is not addressed to the RoCEv2 UDP port.
pub fn transport_offset(frame: &[u8]) -> Option<usize> {
    Layout::of(frame).map(Layout::transport)
}

/// Sets the ECN field of a RoCEv2 frame to Congestion Experienced, if its sender is ECN-capable.
pub fn mark_congestion(frame: &mut [u8]) {
    if let Some(layout) = Layout::of(frame) {
        layout.mark_congestion(frame);
    }
}

/// Returns the GRH that precedes a datagram of `length` bytes in its receive buffer (A17.4.5.2). It
/// holds the IP header that [`encode`] would write.
pub fn grh(route: &Route, header: &Header, length: u32) -> [u8; GRH_BYTES] {
    route.ip_header(headers::transport_length(header, length))
}

/// Computes the ICRC of `frame`, which must include the whole BTH.
///
/// The computation uses all ones in place of InfiniBand's local route header, and of each field
/// that the network may change (A17.3.3).
fn icrc(frame: &[u8], layout: Layout) -> u32 {
    const LOCAL_ROUTE_HEADER: usize = 8;
    let (head, rest) = frame.split_at(layout.transport() + headers::BTH_SIZE);
    let head = &head[layout.ip..];
    let mut masked = [0xff; 128];
    let copy = &mut masked[LOCAL_ROUTE_HEADER..][..head.len()];
    copy.copy_from_slice(head);
    layout.mask(copy);
    copy[layout.transport() - layout.ip + BTH_VARIANT_BYTE] = 0xff;

    let mut crc = libdeflater::Crc::new();
    crc.update(&masked[..LOCAL_ROUTE_HEADER + head.len()]);
    crc.update(rest);
    crc.sum()
}
