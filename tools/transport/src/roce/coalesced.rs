// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames for [coalesced](crate::Requester::transmit) packets.

use std::ops::Range;

use super::{
    DecodeError, Decoded, ICRC_SIZE, MAX_FRAME, MAX_OVERHEAD, Route, build, encode, parse,
};
use crate::{Body, Header, Mtu};

/// Consecutive packets of one RC message, all but the last of which carry a full MTU.
///
/// For a network, each is [encoded](Self::encode_packet) as a RoCEv2 frame of its own. Through
/// shared memory, which cannot corrupt them, they pass as [one frame](Self::encode) that has the
/// whole payload, and the MTU in the place of the ICRC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coalesced {
    /// The fields of the Ethernet, IP and UDP headers.
    pub route: Route,
    /// The transport headers, with the PSN of the first packet.
    pub header: Header,
    /// The length of the whole payload in bytes.
    pub length: u32,
    /// The sender's path MTU.
    pub mtu: Mtu,
}

impl Coalesced {
    /// The longest payload. It is a multiple of every MTU, and an IP packet can hold it.
    pub const MAX_PAYLOAD: u32 = 60 << 10;
    /// An upper bound on the length of a frame that [`Self::encode`] builds.
    pub const MAX_FRAME: usize = MAX_OVERHEAD + Self::MAX_PAYLOAD as usize;

    /// Returns the number of packets.
    pub fn packets(&self) -> u32 {
        self.mtu.packets(self.length)
    }

    /// Builds the frame of one packet. `fill` is given the offset of the packet's part of the
    /// payload, and writes that part. Returns `None` if there is no such packet, or if the route is
    /// not valid.
    pub fn encode_packet<'b>(
        &self,
        index: u32,
        buffer: &'b mut [u8; MAX_FRAME],
        fill: impl FnOnce(usize, &mut [u8]),
    ) -> Option<&'b mut [u8]> {
        let offset = (index < self.packets()).then(|| index * self.mtu.bytes())?;
        let length = (self.length - offset).min(self.mtu.bytes());
        let header = self.header.split(index, self.packets());
        encode(buffer, &self.route, &header, length, |place| {
            fill(offset as usize, place)
        })
    }

    /// Builds one frame for all of the packets, and calls `fill` to write the payload. Returns
    /// `None` if the payload is too long, or if the route is not valid.
    pub fn encode<'b>(
        &self,
        buffer: &'b mut [u8; Self::MAX_FRAME],
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<&'b mut [u8]> {
        let (headers, mtu) = ((&self.route, &self.header), self.mtu.bytes());
        (self.length <= Self::MAX_PAYLOAD && self.route.is_valid())
            .then(|| build(buffer, headers, self.length, fill, |_, _| mtu))
    }

    /// Returns where the payload lies in a frame from [`Self::encode`] that ends at `end`.
    pub fn payload_before(&self, end: usize) -> Range<usize> {
        let length = self.length as usize;
        let start = end.saturating_sub(ICRC_SIZE + length.next_multiple_of(4));
        start..start + length
    }

    /// Validates and parses what [`Self::encode`] has built. Also returns the offset of the payload
    /// in `frame`.
    pub fn decode(frame: &[u8]) -> Result<(Self, usize), DecodeError> {
        let mut mtu = None;
        let Decoded {
            route,
            header,
            payload,
            ..
        } = parse(frame, Self::MAX_PAYLOAD, |_, _, bytes| {
            mtu = Mtu::at_most(bytes).filter(|mtu| mtu.bytes() == bytes);
            true
        })?;
        match (header.body, mtu, u32::try_from(payload.len())) {
            (Body::Request(_) | Body::Response { .. }, Some(mtu), Ok(length @ 1..)) => {
                let packets = Self {
                    route,
                    header,
                    length,
                    mtu,
                };
                Ok((packets, payload.start))
            }
            _ => Err(DecodeError::Malformed),
        }
    }
}
