// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The InfiniBand link layer (chapter 7): addresses, partitions, and the encoding of packets.
//!
//! A packet consists of a local route header (LRH), an optional global route header (GRH), the
//! transport headers, the payload, padding to a multiple of four bytes, the invariant CRC (ICRC) and
//! the variant CRC (VCRC).

use std::ops::Range;

use crc::{Algorithm, Crc, Table};

use crate::bytes::{DecodeError, Reader, Writer};
use crate::headers::{self, BTH_SIZE, BTH_VARIANT_BYTE, ICRC_SIZE};
use crate::{Body, Header, Mtu, Qpn};

const LRH_SIZE: usize = 8;
const GRH_SIZE: usize = 40;
const VCRC_SIZE: usize = 2;
/// An upper bound on the length of a packet.
pub const MAX_PACKET: usize = 128 + Mtu::MAX.bytes() as usize;

/// The virtual lane of subnet management packets. All other packets use lane 0.
const MANAGEMENT_LANE: u8 = 15;
// The values of the LRH's link next header field.
const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;
const GRH_VERSION: u32 = 6;
/// The value of the GRH's next header field that announces a BTH.
const GRH_NEXT_IS_BTH: u8 = 0x1b;
const FLOW_LABEL: u32 = 0xf_ffff;

/// The VCRC (section 7.8.2).
static VCRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0,
});

/// A local identifier, which addresses a port or a multicast group within a subnet (section 4.1.3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lid(pub u16);

impl Lid {
    /// The lowest multicast LID.
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    /// The LID of a directed route, which every port accepts for QP0.
    pub const PERMISSIVE: Self = Self(0xffff);

    /// Returns whether the LID names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self != Self::PERMISSIVE
    }
}

/// A partition key: a partition's number, and a bit for full membership (section 10.9.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PKey(pub u16);

impl PKey {
    /// The key of a full member of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
    const FULL_MEMBER: u16 = 0x8000;

    /// Returns whether the key gives full membership.
    pub fn is_full(self) -> bool {
        self.0 & Self::FULL_MEMBER != 0
    }

    /// Returns whether both keys are valid, and of one partition.
    pub fn shares_partition(self, other: Self) -> bool {
        let [own, other] = [self, other].map(|key| key.0 & !Self::FULL_MEMBER);
        own == other && own != 0
    }

    /// Returns whether the holders of two keys may communicate. Two limited members may not.
    pub fn matches(self, other: Self) -> bool {
        self.shares_partition(other) && (self.is_full() || other.is_full())
    }
}

/// The fields of a GRH (section 8.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The source GID.
    pub source: [u8; 16],
    /// The destination GID.
    pub destination: [u8; 16],
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label, which has 20 bits.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
}

impl GlobalRoute {
    /// Returns the GRH of a packet that has `length` bytes of payload.
    pub fn encode(&self, header: &Header, length: u32) -> [u8; GRH_SIZE] {
        let mut grh = [0; GRH_SIZE];
        let mut writer = Writer::new(&mut grh);
        let class = u32::from(self.traffic_class) << 20;
        writer.put(((GRH_VERSION << 28) | class | (self.flow_label & FLOW_LABEL)).to_be_bytes());
        let length = headers::transport_length(header, length);
        writer.put(u16::try_from(length).unwrap_or(u16::MAX).to_be_bytes());
        writer.put([GRH_NEXT_IS_BTH, self.hop_limit]);
        writer.put(self.source);
        writer.put(self.destination);
        grh
    }

    /// Parses a GRH. `reader` must end after the packet's ICRC.
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (first, length, [next, hop_limit]) = (reader.u32()?, reader.u16()?, reader.take()?);
        let route = Self {
            source: reader.take()?,
            destination: reader.take()?,
            traffic_class: (first >> 20).to_le_bytes()[0],
            flow_label: first & FLOW_LABEL,
            hop_limit,
        };
        ((first >> 28, next, length.into()) == (GRH_VERSION, GRH_NEXT_IS_BTH, reader.0.len()))
            .then_some(route)
            .ok_or(DecodeError::Malformed)
    }
}

/// The fields by which a subnet forwards and filters a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The DLID.
    pub destination: Lid,
    /// The SLID.
    pub source: Lid,
    /// The service level, which has 4 bits.
    pub service_level: u8,
    /// Whether the packet is on virtual lane 15, as subnet management packets (SMPs) are.
    pub is_management: bool,
    /// The P_Key, which is in the BTH.
    pub pkey: PKey,
    /// The GRH, if the packet has one.
    pub global: Option<GlobalRoute>,
}

impl Route {
    fn transport_offset(&self) -> usize {
        LRH_SIZE + self.global.map_or(0, |_| GRH_SIZE)
    }

    /// Returns the MGID of a multicast datagram, or `None` for any other packet.
    pub fn group(&self, header: &Header) -> Option<[u8; 16]> {
        let is_multicast = self.destination.is_multicast()
            && !self.is_management
            && header.destination == Qpn::MULTICAST
            && matches!(header.body, Body::Datagram { .. });
        Some(self.global.filter(|_| is_multicast)?.destination)
    }

    /// Returns the total length, in words of four bytes and without their VCRCs, of the packets that
    /// are [coalesced](Header::split) under `header`. Together they have `length` bytes of payload.
    #[inline]
    pub fn words(&self, header: &Header, packets: u32, length: u32) -> u64 {
        let each = self.transport_offset() + headers::ICRC_SIZE;
        let headers =
            u64::from(packets.max(1)) * each as u64 + headers::coalesced_size(header, packets);
        headers / 4 + u64::from(length.div_ceil(4))
    }
}

/// A valid packet, as parsed by [`decode`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// The fields of the LRH and the GRH, and the P_Key.
    pub route: Route,
    /// The transport headers.
    pub header: Header,
    /// The position of the payload in the packet.
    pub payload: Range<usize>,
}

/// Builds a packet in `buffer`, and calls `fill` to write its `length` bytes of payload. Returns
/// `None` if the payload exceeds the largest MTU.
pub fn encode<'b>(
    buffer: &'b mut [u8; MAX_PACKET],
    route: &Route,
    header: &Header,
    length: u32,
    fill: impl FnOnce(&mut [u8]),
) -> Option<&'b mut [u8]> {
    let words = u16::try_from(route.words(header, 1, length)).ok();
    let words = words.filter(|_| length <= Mtu::MAX.bytes())?;
    let lane = u8::from(route.is_management) * MANAGEMENT_LANE;
    let next = route.global.map_or(NEXT_IS_BTH, |_| NEXT_IS_GRH);

    let mut writer = Writer::new(buffer);
    writer.put([lane << 4, (route.service_level << 4) | next]);
    for field in [route.destination.0, words, route.source.0] {
        writer.put(field.to_be_bytes());
    }
    if let Some(global) = &route.global {
        writer.put(global.encode(header, length));
    }
    headers::write(&mut writer, (header, route.pkey.0), length, fill);
    writer.put(icrc(writer.written(), route.transport_offset()).to_le_bytes());
    writer.put(VCRC.checksum(writer.written()).to_le_bytes());
    Some(writer.finish())
}

/// Validates and parses a packet.
pub fn decode(packet: &[u8]) -> Result<Decoded, DecodeError> {
    let (covered, vcrc) = packet.split_last_chunk().ok_or(DecodeError::Malformed)?;
    if VCRC.checksum(covered) != u16::from_le_bytes(*vcrc) {
        return Err(DecodeError::Crc);
    }
    let decoded = parse(packet)?;
    let (covered, trailer) = covered.split_last_chunk().ok_or(DecodeError::Malformed)?;
    let is_intact = icrc(covered, decoded.route.transport_offset()) == u32::from_le_bytes(*trailer);
    is_intact.then_some(decoded).ok_or(DecodeError::Crc)
}

/// Parses a packet, and checks neither of its CRCs.
pub fn parse(packet: &[u8]) -> Result<Decoded, DecodeError> {
    let (packet, _) = (packet.split_last_chunk::<VCRC_SIZE>()).ok_or(DecodeError::Malformed)?;
    let mut reader = Reader(packet);
    let [lane_and_version, level_and_next] = reader.take()?;
    let (destination, words, source) = (reader.u16()?, reader.u16()?, reader.u16()?);
    let global = match level_and_next & 3 {
        NEXT_IS_BTH => None,
        NEXT_IS_GRH => Some(GlobalRoute::read(&mut reader)?),
        _ => return Err(DecodeError::Malformed),
    };
    let start = packet.len() - reader.0.len();
    let (covered, _) = (packet.split_last_chunk::<ICRC_SIZE>())
        .filter(|_| lane_and_version & 0xf == 0 && usize::from(words & 0x7ff) * 4 == packet.len())
        .ok_or(DecodeError::Malformed)?;

    let (header, pkey, payload) = headers::read(covered, start, Mtu::MAX.bytes())?;
    let route = Route {
        destination: Lid(destination),
        source: Lid(source),
        service_level: level_and_next >> 4,
        is_management: lane_and_version >> 4 == MANAGEMENT_LANE,
        pkey: PKey(pkey),
        global,
    };
    Ok(Decoded {
        route,
        header,
        payload,
    })
}

/// Returns whether an encoded packet is on virtual lane 15.
pub fn is_management(packet: &[u8]) -> bool {
    packet
        .first()
        .is_some_and(|byte| byte >> 4 == MANAGEMENT_LANE)
}

/// Returns whether an encoded packet has a multicast DLID.
pub fn is_multicast(packet: &[u8]) -> bool {
    matches!(*packet, [_, _, high, low, ..] if Lid(u16::from_be_bytes([high, low])).is_multicast())
}

/// Computes the ICRC of a packet whose whole BTH is at `start`. The fields that the network may
/// change count as all ones. With a GRH, that includes the entire LRH (section 7.8.1).
fn icrc(packet: &[u8], start: usize) -> u32 {
    let (head, rest) = packet.split_at(start + BTH_SIZE);
    let mut masked = [0; LRH_SIZE + GRH_SIZE + BTH_SIZE];
    let masked = &mut masked[..head.len()];
    masked.copy_from_slice(head);
    masked[0] |= 0xf0;
    if start > LRH_SIZE {
        masked[..LRH_SIZE].fill(0xff);
        masked[LRH_SIZE] |= 0x0f;
        masked[LRH_SIZE + 1..][..3].fill(0xff);
        masked[LRH_SIZE + 7] = 0xff;
    }
    masked[start + BTH_VARIANT_BYTE] = 0xff;

    let mut crc = libdeflater::Crc::new();
    crc.update(masked);
    crc.update(rest);
    crc.sum()
}
