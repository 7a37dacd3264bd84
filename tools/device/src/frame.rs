// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 frames and InfiniBand packets, as the links carry them.

use ferrule_hw::cmd::AddressVector;
use ferrule_transport::roce::{self, Coalesced, DecodeError, Ecn, GRH_BYTES, Gid};
use ferrule_transport::{Header, Mac, Mtu, Packet, Payload as _, infiniband};
use vm_memory::VolatileSlice;

use crate::payload::Payload;

/// The unspecified address. A frame with this source GID is dropped.
pub const NO_GID: Gid = [0; 16];

/// The addresses of a packet, on either link layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The fields of the Ethernet, IP and UDP headers of RoCEv2.
    Ethernet(roce::Route),
    /// The fields of the LRH and the GRH, and the P_Key.
    InfiniBand(infiniband::Route),
}

impl Route {
    /// Returns whether the packet is for a multicast group.
    #[inline]
    pub fn is_multicast(&self) -> bool {
        match self {
            Self::Ethernet(route) => Mac(route.destination_mac).is_group(),
            Self::InfiniBand(route) => route.destination.is_multicast(),
        }
    }

    /// Returns whether the packet's source is the destination of `path`.
    #[inline]
    pub(crate) fn is_from(&self, path: &AddressVector) -> bool {
        match self {
            Self::Ethernet(route) => route.source == path.gid,
            Self::InfiniBand(route) => route.source.0 == path.dlid,
        }
    }

    /// Returns whether a switch has marked the packet as having met congestion.
    #[inline]
    pub(crate) fn is_marked(&self) -> bool {
        matches!(self, Self::Ethernet(route) if Ecn::of(route.traffic_class) == Ecn::Congested)
    }

    /// Returns the VLAN ID. A tag that carries only a priority has none.
    pub(crate) fn vlan(&self) -> Option<u16> {
        match self {
            Self::Ethernet(route) => route.vlan.map(|tag| tag.id).filter(|id| *id != 0),
            Self::InfiniBand(_) => None,
        }
    }
}

/// A packet with its addresses. It is encoded only if it goes onto the wire.
pub struct Frame<'m> {
    /// The addresses.
    pub route: Route,
    /// The transport headers and the payload.
    pub packet: Packet<Payload<'m>>,
    /// The number of packets that are coalesced in the frame.
    pub packets: u32,
    /// The length of the payload in each of those packets but the last.
    pub(crate) mtu: Mtu,
    /// The index of the port from which the frame leaves its device. It is zero in a frame that
    /// came from the wire.
    pub port: usize,
    /// The IP header, if the frame came from the wire.
    pub(crate) ip_header: Option<&'m [u8]>,
}

impl<'m> Frame<'m> {
    /// Checks and decodes a RoCEv2 frame from the wire, without copying its payload.
    pub fn decode(bytes: &'m mut [u8]) -> Result<Self, DecodeError> {
        let decoded = roce::decode(bytes)?;
        let (headers, payload) = bytes[..decoded.payload.end].split_at_mut(decoded.payload.start);
        let payload = Payload::of(payload);
        let length = payload.length();
        Ok(Self {
            route: Route::Ethernet(decoded.route),
            packet: Packet {
                header: decoded.header,
                payload,
            },
            packets: 1,
            mtu: Mtu::at_most(length).unwrap_or(Mtu::MIN),
            port: 0,
            ip_header: Some(&headers[decoded.ip_header]),
        })
    }

    /// Checks and decodes an InfiniBand packet from the wire, without copying its payload.
    pub fn decode_infiniband(bytes: &'m mut [u8]) -> Result<Self, DecodeError> {
        let decoded = infiniband::decode(bytes)?;
        let (route, header, payload) = (decoded.route, decoded.header, &mut bytes[decoded.payload]);
        let payload = Payload::of(payload);
        Ok(Self {
            route: Route::InfiniBand(route),
            mtu: Mtu::at_most(payload.length()).unwrap_or(Mtu::MIN),
            packet: Packet { header, payload },
            packets: 1,
            port: 0,
            ip_header: None,
        })
    }

    /// Refers to packets that have arrived as one frame, whose payload is in two parts.
    pub fn of_coalesced(all: &Coalesced, payload: [VolatileSlice<'m>; 2]) -> Self {
        Self {
            route: Route::Ethernet(all.route),
            packet: Packet {
                header: all.header,
                payload: Payload::of_parts(payload),
            },
            packets: all.packets(),
            mtu: all.mtu,
            port: 0,
            ip_header: None,
        }
    }

    /// Describes the packets that are coalesced in the frame, whose RoCEv2 route is `route`.
    pub fn coalesced(&self, route: roce::Route) -> Coalesced {
        Coalesced {
            route,
            header: self.packet.header,
            length: self.packet.payload.length(),
            mtu: self.mtu,
        }
    }

    /// Adds the next packet from the wire to this frame, if it continues the frame's message.
    /// Returns whether it did.
    pub fn append(&mut self, next: &Self) -> bool {
        let (length, mtu) = (self.packet.payload.length(), self.mtu.bytes());
        let fits = length == self.packets * mtu
            && (1..=mtu).contains(&next.packet.payload.length())
            && next.packets == 1
            && length < Coalesced::MAX_PAYLOAD
            && next.route == self.route
            // Each congestion mark is counted.
            && !self.route.is_marked();
        let header = self.packet.header.join(self.packets, &next.packet.header);
        match header.filter(|_| fits && self.packet.payload.append(&next.packet.payload)) {
            Some(header) => (self.packet.header, self.packets) = (header, self.packets + 1),
            None => return false,
        }
        true
    }

    /// Encodes a frame of one packet into `buffer`. The ICRC is computed from the copy of the payload, because
    /// the guest may change the original.
    pub fn encode<'b>(&self, buffer: &'b mut [u8; roce::MAX_FRAME]) -> Option<&'b mut [u8]> {
        let Packet { header, payload } = &self.packet;
        let (length, fill) = (payload.length(), |place: &mut [u8]| payload.read(0, place));
        match &self.route {
            Route::Ethernet(route) => roce::encode(buffer, route, header, length, fill),
            Route::InfiniBand(route) => infiniband::encode(buffer, route, header, length, fill),
        }
    }

    /// Returns the first 40 bytes of a UD receive buffer. On Ethernet, the GRH's place is taken by the IP
    /// header that the frame had on the wire, or would have had.
    pub(crate) fn grh(&self) -> [u8; GRH_BYTES] {
        let (header, length) = (&self.packet.header, self.packet.payload.length());
        let arrived = match (&self.route, self.ip_header) {
            (Route::InfiniBand(route), _) => {
                return (route.global).map_or([0; GRH_BYTES], |grh| grh.encode(header, length));
            }
            (Route::Ethernet(route), None) => return roce::grh(route, header, length),
            (Route::Ethernet(_), Some(arrived)) => arrived,
        };
        let mut padded = [0; GRH_BYTES];
        padded[GRH_BYTES - arrived.len()..].copy_from_slice(arrived);
        padded
    }
}

/// A copy of a frame that has arrived, which can outlive the sender's buffers.
pub(crate) struct OwnedFrame {
    route: Route,
    pub(crate) header: Header,
    packets: u32,
    mtu: Mtu,
    ip_header: Option<Box<[u8]>>,
    payload: Box<[u8]>,
}

impl OwnedFrame {
    /// An upper bound on the memory that a copy takes besides its payload, in a queue that is half full.
    const OVERHEAD: usize = 2 * size_of::<Self>() + 128;

    pub(crate) fn new(frame: &Frame<'_>) -> Self {
        Self {
            route: frame.route,
            header: frame.packet.header,
            packets: frame.packets,
            mtu: frame.mtu,
            ip_header: frame.ip_header.map(Box::from),
            payload: frame.packet.payload.with_bytes(|bytes| Box::from(bytes)),
        }
    }

    /// Returns the bytes of memory that a copy of `frame` would take.
    pub(crate) fn size_for(frame: &Frame<'_>) -> usize {
        Self::OVERHEAD + frame.packet.payload.length() as usize
    }

    /// Returns the bytes of memory that this copy takes.
    pub(crate) fn size(&self) -> usize {
        Self::OVERHEAD + self.payload.len()
    }

    pub(crate) fn borrow(&mut self) -> Frame<'_> {
        Frame {
            route: self.route,
            packet: Packet {
                header: self.header,
                payload: Payload::of(&mut self.payload),
            },
            packets: self.packets,
            mtu: self.mtu,
            port: 0,
            ip_header: self.ip_header.as_deref(),
        }
    }
}

/// The result of one step of a QP.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for each packet"
)]
pub enum Step<'m> {
    /// The QP has nothing to do.
    Idle,
    /// The QP has processed a WQE that sends no packet.
    Worked,
    /// The QP has a frame to send.
    Frame(Frame<'m>),
}
