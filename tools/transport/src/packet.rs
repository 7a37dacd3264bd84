// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Packets, as typed headers and a reference to their payload (section 9.2).

use crate::{Psn, RnrTimer, Service};

/// A queue pair number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qpn(pub u32);

impl Qpn {
    /// Stands for every queue pair that is attached to a multicast group.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

/// A key to the responder's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rkey(pub u32);

/// A place in the responder's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The region's key.
    pub key: Rkey,
    /// The virtual address.
    pub address: u64,
}

impl Remote {
    /// Moves on by `offset`. Wrapping is for the region's owner to refuse.
    pub(crate) fn after(self, offset: u32) -> Self {
        Self {
            address: self.address.wrapping_add(offset.into()),
            ..self
        }
    }
}

/// A range of the responder's memory: the RETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Where it starts.
    pub start: Remote,
    /// Its length in bytes.
    pub length: u32,
}

impl Extent {
    /// Returns what is left after the first `offset` bytes.
    pub(crate) fn after(self, offset: u32) -> Self {
        Self {
            start: self.start.after(offset),
            length: self.length.saturating_sub(offset),
        }
    }
}

/// An operation on one 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Stores `swap` if the word equals `compare`.
    CompareSwap {
        /// The value to expect.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// Adds to the word.
    FetchAdd(u64),
}

impl Atomic {
    /// The size and the alignment of the word.
    pub const SIZE: u32 = 8;
}

/// A request to finish placing earlier writes: the FETH and its RETH (annex A19).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    /// The memory.
    pub extent: Extent,
    /// Whether the data must become visible to everything in the responder's machine.
    pub global: bool,
    /// Whether the data must outlast a loss of power.
    pub persistent: bool,
    /// Whether it covers all of the region, so that only the key of `extent` counts.
    pub whole_region: bool,
}

/// What the last packet of a send carries besides data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    /// Nothing.
    None,
    /// Immediate data.
    Immediate(u32),
    /// A key for the responder to invalidate.
    Invalidate(Rkey),
}

/// Where a packet is in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The first of several.
    First,
    /// Neither the first nor the last.
    Middle,
    /// The last of several.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    pub(crate) fn new(first: bool, last: bool) -> Self {
        match (first, last) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    pub(crate) fn is_first(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub(crate) fn is_last(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// A packet from a requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Part of a send.
    Send {
        /// Whether it starts the message.
        first: bool,
        /// Present if it ends the message.
        last: Option<Trailer>,
    },
    /// Part of an RDMA write.
    Write {
        /// Present if it starts the message: where the whole message goes.
        first: Option<Extent>,
        /// Present if it ends the message: the immediate data, if any.
        last: Option<Option<u32>>,
    },
    /// An RDMA read, which takes a PSN for each packet of its response.
    Read(Extent),
    /// An atomic.
    Atomic(Remote, Atomic),
    /// A write of one word, whose bytes are the value's, least significant first.
    AtomicWrite(Extent, u64),
    /// A flush.
    Flush(Flush),
}

impl Request {
    /// Returns its opcode on a reliable connection.
    fn opcode(&self) -> u8 {
        match *self {
            Self::Send { first, last } => match (first, last) {
                (true, None) => 0x00,
                (false, None) => 0x01,
                (false, Some(Trailer::None)) => 0x02,
                (false, Some(Trailer::Immediate(_))) => 0x03,
                (true, Some(Trailer::None)) => 0x04,
                (true, Some(Trailer::Immediate(_))) => 0x05,
                (false, Some(Trailer::Invalidate(_))) => 0x16,
                (true, Some(Trailer::Invalidate(_))) => 0x17,
            },
            Self::Write { first, last } => match (first, last) {
                (Some(_), None) => 0x06,
                (None, None) => 0x07,
                (None, Some(None)) => 0x08,
                (None, Some(Some(_))) => 0x09,
                (Some(_), Some(None)) => 0x0a,
                (Some(_), Some(Some(_))) => 0x0b,
            },
            Self::Read(_) => 0x0c,
            Self::Atomic(_, Atomic::CompareSwap { .. }) => 0x13,
            Self::Atomic(_, Atomic::FetchAdd(_)) => 0x14,
            Self::Flush(_) => 0x1c,
            Self::AtomicWrite(..) => 0x1d,
        }
    }

    /// Returns whether it is part of a send or a write: it has a payload, and an ACK answers it.
    pub(crate) fn is_transfer(&self) -> bool {
        matches!(self, Self::Send { .. } | Self::Write { .. })
    }
}

/// Why a responder refuses a packet (section 9.7.5.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// Packets are missing, from this PSN on.
    Sequence,
    /// The request is invalid.
    InvalidRequest,
    /// The request may not access the memory that it names.
    RemoteAccess,
    /// The responder failed for a reason of its own.
    RemoteOperation,
}

/// The verdict in an AETH. Acknowledgements offer no end-to-end credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Everything up to and including this PSN was executed.
    Ack,
    /// The packet with this PSN needs a receive, and there is none.
    NotReady(RnrTimer),
    /// The packet with this PSN was not executed.
    Nak(Nak),
}

/// A packet from a responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// An ACK or a NAK.
    Acknowledge(Syndrome),
    /// Part of the data that a read asked for. An empty one answers an atomic write or a flush.
    Read(Position),
    /// What an atomic found in its word.
    Atomic(u64),
}

/// A packet's opcode and extended headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// A request on a reliable connection.
    Request(Request),
    /// A response on a reliable connection.
    Response {
        /// The response.
        response: Response,
        /// How many messages the responder has finished, modulo 2^24.
        msn: u32,
    },
    /// A request on an unreliable connection: part of a write, or of a send that invalidates nothing.
    Unreliable(Request),
    /// An unreliable datagram.
    Datagram {
        /// The Q_Key, which must be the receiver's.
        qkey: u32,
        /// The sender.
        source: Qpn,
        /// The immediate data, if any.
        immediate: Option<u32>,
    },
    /// A congestion notification, or CNP: the receiver's packets arrive marked (A17.9.3).
    Congestion,
}

impl Body {
    /// Returns the request in it, if it is one of this service.
    pub fn request(&self, service: Service) -> Option<Request> {
        match (*self, service) {
            (Self::Request(request), Service::Reliable)
            | (Self::Unreliable(request), Service::Unreliable) => Some(request),
            _ => None,
        }
    }

    /// Returns whether it is a NAK that ends the connection.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Response { response: Response::Acknowledge(Syndrome::Nak(nak)), .. }
                if *nak != Nak::Sequence
        )
    }

    /// Returns whether its opcode allows a payload.
    pub fn has_payload(&self) -> bool {
        match self {
            Self::Request(request) | Self::Unreliable(request) => request.is_transfer(),
            Self::Response { response, .. } => matches!(response, Response::Read(_)),
            Self::Datagram { .. } => true,
            Self::Congestion => false,
        }
    }

    /// Returns the opcode of the base transport header (section 9.2.1).
    pub fn opcode(&self) -> u8 {
        match *self {
            Self::Request(request) => request.opcode(),
            Self::Unreliable(request) => 0x20 | request.opcode(),
            Self::Response { response, .. } => match response {
                Response::Read(Position::First) => 0x0d,
                Response::Read(Position::Middle) => 0x0e,
                Response::Read(Position::Last) => 0x0f,
                Response::Read(Position::Only) => 0x10,
                Response::Acknowledge(_) => 0x11,
                Response::Atomic(_) => 0x12,
            },
            Self::Datagram {
                immediate: None, ..
            } => 0x64,
            Self::Datagram { .. } => 0x65,
            Self::Congestion => 0x81,
        }
    }
}

/// A packet's transport headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The queue pair that it is for.
    pub destination: Qpn,
    /// Its sequence number.
    pub psn: Psn,
    /// Whether the sender asks for a solicited event.
    pub solicited: bool,
    /// Whether the sender asks for an acknowledgement.
    pub ack_request: bool,
    /// The opcode and the extended headers.
    pub body: Body,
}

/// A reference to the bytes of one packet. The default is empty.
pub trait Payload: Default {
    /// Returns the number of bytes.
    fn length(&self) -> u32;
}

/// A packet.
#[derive(Clone, Debug)]
pub struct Packet<P> {
    /// Its headers.
    pub header: Header,
    /// Its payload.
    pub payload: P,
}
