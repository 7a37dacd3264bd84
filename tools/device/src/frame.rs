// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A packet with its addresses, as a link carries it.

use crate::payload::Payload;
use ferrule_transport::roce::{self, Defect, Gid, MAX_FRAME, ROUTE_HEADER, Route};
use ferrule_transport::{Packet, Payload as _};

/// The unspecified address. A frame from it goes nowhere.
pub const NO_GID: Gid = [0; 16];

/// A packet on its way.
pub struct Frame<'m> {
    /// The fields of the Ethernet, IP and UDP headers.
    pub route: Route,
    /// The transport headers and the payload.
    pub packet: Packet<Payload<'m>>,
    /// How many packets it stands for. Only the local link carries bundles.
    pub packets: u32,
    /// Present if it came over the wire.
    pub(crate) ip_header: Option<&'m [u8]>,
}

impl<'m> Frame<'m> {
    /// Checks a frame from the wire. Its payload stays where it is.
    pub fn decode(bytes: &'m mut [u8]) -> Result<Self, Defect> {
        let decoded = roce::decode(bytes)?;
        let (headers, payload) = bytes[..decoded.payload.end].split_at_mut(decoded.payload.start);
        Ok(Self {
            route: decoded.route,
            packet: Packet {
                header: decoded.header,
                payload: Payload::of(payload),
            },
            packets: 1,
            ip_header: Some(&headers[decoded.ip_header]),
        })
    }

    /// Copies it for the wire. The CRC is the copy's, since the guest may change the original.
    pub fn encode<'b>(&self, buffer: &'b mut [u8; MAX_FRAME]) -> Option<&'b mut [u8]> {
        let Packet { header, payload } = &self.packet;
        roce::encode(buffer, &self.route, header, payload.length(), |place| {
            payload.read(place)
        })
    }

    /// Returns its VLAN. A tag that carries only a priority names none.
    pub(crate) fn vlan(&self) -> Option<u16> {
        self.route.vlan.map(|tag| tag.id).filter(|id| *id != 0)
    }

    /// Returns what goes before a datagram in its receive buffer: the IP header that it had on the
    /// wire, or would have had.
    pub(crate) fn route_header(&self) -> [u8; ROUTE_HEADER] {
        let Packet { header, payload } = &self.packet;
        let Some(arrived) = self.ip_header else {
            return roce::route_header(&self.route, &header.body, payload.length());
        };
        let mut padded = [0; ROUTE_HEADER];
        padded[ROUTE_HEADER - arrived.len()..].copy_from_slice(arrived);
        padded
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
