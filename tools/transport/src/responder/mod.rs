// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receiving half of a reliable connection (section 9.7.4).

mod replies;

use crate::{
    Arrival, Atomic, Body, Extent, Header, MAX_MESSAGE, Mtu, Nak, Packet, Payload, Permissions,
    Psn, Qpn, ReceiveError, Remote, Request, ResponderError, Right, RnrTimer, Syndrome, Target,
    Trailer, Violation,
};
use replies::Replies;

/// A responder's attributes.
#[derive(Clone, Copy, Debug)]
pub struct ResponderConfig {
    /// The queue pair at the other end.
    pub peer: Qpn,
    /// The path MTU, which must be the peer's.
    pub mtu: Mtu,
    /// How long the peer should wait when there is no receive.
    pub rnr_timer: RnrTimer,
    /// How many reads and atomics the peer may have outstanding.
    pub max_reads: u8,
    /// What the peer may do.
    pub permissions: Permissions,
}

/// The message whose packets are arriving.
#[derive(Clone, Copy, Debug)]
enum Incoming {
    None,
    /// A send, which holds a receive.
    Send {
        received: u32,
    },
    Write {
        extent: Extent,
        received: u32,
    },
}

/// Why a packet with the expected PSN was not executed.
enum Refusal {
    NotReady,
    Fatal(ResponderError),
}

const INVALID: Refusal = Refusal::Fatal(ResponderError::InvalidRequest);

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Self::Fatal(ResponderError::Access(violation))
    }
}

impl From<ReceiveError> for Refusal {
    fn from(error: ReceiveError) -> Self {
        Self::Fatal(ResponderError::Receive(error))
    }
}

/// Executes requests exactly once and in order, and answers them.
#[derive(Debug)]
pub struct Responder {
    config: ResponderConfig,
    expected: Psn,
    /// Counts finished messages, in the same 24 bits as a PSN.
    msn: Psn,
    incoming: Incoming,
    /// Whether the peer was told to resume at `expected`. It is told only once.
    stalled: bool,
    replies: Replies,
    error: Option<ResponderError>,
}

impl Responder {
    /// Makes a responder that expects the number `psn` first.
    pub fn new(config: ResponderConfig, psn: Psn) -> Self {
        Self {
            config,
            expected: psn,
            msn: Psn::default(),
            incoming: Incoming::None,
            stalled: false,
            replies: Replies::new(config.mtu, config.max_reads),
            error: None,
        }
    }

    /// Changes what may change on a live connection. It applies to the requests that come next.
    pub fn set_rules(&mut self, permissions: Permissions, rnr_timer: RnrTimer) {
        (self.config.permissions, self.config.rnr_timer) = (permissions, rnr_timer);
    }

    /// Returns the PSN that it expects next.
    pub fn psn(&self) -> Psn {
        self.expected
    }

    /// Returns whether [`transmit`](Self::transmit) has a packet to give.
    pub fn has_output(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Returns whether that packet is part of a read's response.
    pub fn has_data(&self) -> bool {
        self.replies.starts_with_data()
    }

    /// Returns why it stopped, once it has nothing left to tell the peer.
    pub fn failure(&self) -> Option<ResponderError> {
        self.error.filter(|_| !self.has_output())
    }

    /// Makes the next response, if there is one.
    pub fn transmit<T: Target>(&mut self, target: &mut T) -> Option<Packet<T::Payload>> {
        let reply = self.replies.next(self.msn, target)?;
        if let Some(violation) = reply.violation {
            self.abandon(ResponderError::Access(violation), target);
        }
        Some(Packet {
            header: Header {
                destination: self.config.peer,
                psn: reply.psn,
                solicited: false,
                ack_request: false,
                body: Body::Response {
                    response: reply.response,
                    msn: reply.msn.get(),
                },
            },
            payload: reply.payload,
        })
    }

    /// Handles a request. Other packets are ignored.
    pub fn receive<T: Target>(&mut self, packet: &Packet<T::Payload>, target: &mut T) {
        let Header {
            psn,
            body: Body::Request(request),
            ack_request,
            ..
        } = packet.header
        else {
            return;
        };
        if self.error.is_some() {
            return;
        }
        if psn.precedes(self.expected) {
            return self.duplicate(psn, request);
        }
        if psn != self.expected {
            if !self.stalled {
                self.stall(Syndrome::Nak(Nak::Sequence));
            }
            return;
        }
        match self.execute(request, packet, target) {
            Ok(packets) => {
                self.expected = psn.after(packets);
                self.stalled = false;
                self.replies.withdraw_nak();
                if ack_request && matches!(request, Request::Send { .. } | Request::Write { .. }) {
                    self.replies.acknowledge(psn, Syndrome::Ack);
                }
            }
            Err(Refusal::NotReady) => self.stall(Syndrome::NotReady(self.config.rnr_timer)),
            Err(Refusal::Fatal(error)) => {
                self.stall(Syndrome::Nak(nak_for(error)));
                self.abandon(error, target);
            }
        }
    }

    fn stall(&mut self, syndrome: Syndrome) {
        self.stalled = true;
        self.replies.acknowledge(self.expected, syndrome);
    }

    /// Stops for good, and fails the receive that a half-arrived send holds.
    fn abandon(&mut self, error: ResponderError, target: &mut impl Target) {
        let holds_receive = matches!(self.incoming, Incoming::Send { .. });
        self.incoming = Incoming::None;
        let error = match error {
            ResponderError::InvalidRequest if holds_receive => {
                ResponderError::Receive(ReceiveError::InvalidRequest)
            }
            error => error,
        };
        match error {
            ResponderError::Receive(error) => target.reject(error),
            _ if holds_receive => target.reject(ReceiveError::Flushed),
            _ => {}
        }
        self.error.get_or_insert(error);
    }

    /// Answers a request that was executed before (section 9.7.5.1.2).
    fn duplicate(&mut self, psn: Psn, request: Request) {
        match request {
            Request::Send { .. } | Request::Write { .. } => {
                self.replies.repeat_ack(self.expected.previous());
            }
            Request::Read(extent) => {
                let executed = self.config.mtu.packets(extent.length) <= self.expected.since(psn);
                if executed && self.config.permissions.read {
                    self.replies.repeat_read(psn, self.msn, extent);
                }
            }
            Request::Atomic(..) => self.replies.repeat_atomic(psn, self.msn),
        }
    }

    /// Executes the expected packet, and returns how many PSNs it takes.
    fn execute<T: Target>(
        &mut self,
        request: Request,
        packet: &Packet<T::Payload>,
        target: &mut T,
    ) -> Result<u32, Refusal> {
        match request {
            Request::Send { first, last } => self.send(first, last, packet, target).map(|()| 1),
            Request::Write { first, last } => self.write(first, last, packet, target).map(|()| 1),
            Request::Read(_) | Request::Atomic(..)
                if !matches!(self.incoming, Incoming::None)
                    || packet.payload.length() != 0
                    || !self.replies.has_room() =>
            {
                Err(INVALID)
            }
            Request::Read(extent) => self.read(extent, target),
            Request::Atomic(word, atomic) => self.atomic(word, atomic, target).map(|()| 1),
        }
    }

    /// Returns whether a packet in this place may have this length (section 9.7.4.1.6).
    fn fits(&self, first: bool, last: bool, length: u32) -> bool {
        let mtu = self.config.mtu.bytes();
        if last {
            length <= mtu && (first || length > 0)
        } else {
            length == mtu
        }
    }

    fn finish_message(&mut self) {
        self.incoming = Incoming::None;
        self.msn = self.msn.after(1);
    }

    fn send<T: Target>(
        &mut self,
        first: bool,
        last: Option<Trailer>,
        packet: &Packet<T::Payload>,
        target: &mut T,
    ) -> Result<(), Refusal> {
        let length = packet.payload.length();
        let offset = match self.incoming {
            Incoming::None if first => 0,
            Incoming::Send { received } if !first => received,
            _ => return Err(INVALID),
        };
        if !self.fits(first, last.is_some(), length) || offset + length > MAX_MESSAGE {
            return Err(INVALID);
        }
        if first && !target.claim() {
            return Err(Refusal::NotReady);
        }
        let received = offset + length;
        self.incoming = Incoming::Send { received };
        if length > 0 {
            target.fill(offset, &packet.payload, last.is_some())?;
        }
        if let Some(trailer) = last {
            if let Trailer::Invalidate(key) = trailer {
                target.invalidate(key).map_err(ReceiveError::Invalidation)?;
            }
            target.deliver(Arrival::Send(trailer), received, packet.header.solicited);
            self.finish_message();
        }
        Ok(())
    }

    fn write<T: Target>(
        &mut self,
        first: Option<Extent>,
        last: Option<Option<u32>>,
        packet: &Packet<T::Payload>,
        target: &mut T,
    ) -> Result<(), Refusal> {
        let length = packet.payload.length();
        let (extent, offset) = match (self.incoming, first) {
            (Incoming::None, Some(extent)) => (extent, 0),
            (Incoming::Write { extent, received }, None) => (extent, received),
            _ => return Err(INVALID),
        };
        let rest = extent.after(offset);
        let agrees = if last.is_some() {
            length == rest.length
        } else {
            length < rest.length
        };
        if !self.config.permissions.write
            || !self.fits(first.is_some(), last.is_some(), length)
            || !agrees
            || extent.length > MAX_MESSAGE
        {
            return Err(INVALID);
        }
        if first.is_some() && extent.length > 0 {
            target.check(extent, Right::Write)?;
        }
        let immediate = last.flatten();
        if immediate.is_some() && !target.claim() {
            return Err(Refusal::NotReady);
        }
        if length > 0 {
            let written = target.write(rest.start, &packet.payload, last.is_some());
            if written.is_err() && immediate.is_some() {
                target.reject(ReceiveError::Flushed);
            }
            written?;
        }
        self.incoming = Incoming::Write {
            extent,
            received: offset + length,
        };
        if let Some(immediate) = immediate {
            target.deliver(
                Arrival::Write(immediate),
                extent.length,
                packet.header.solicited,
            );
        }
        if last.is_some() {
            self.finish_message();
        }
        Ok(())
    }

    fn read(&mut self, extent: Extent, target: &mut impl Target) -> Result<u32, Refusal> {
        if !self.config.permissions.read || extent.length > MAX_MESSAGE {
            return Err(INVALID);
        }
        if extent.length > 0 {
            target.check(extent, Right::Read)?;
        }
        self.finish_message();
        self.replies.read(self.expected, self.msn, extent);
        Ok(self.config.mtu.packets(extent.length))
    }

    fn atomic(
        &mut self,
        word: Remote,
        atomic: Atomic,
        target: &mut impl Target,
    ) -> Result<(), Refusal> {
        if !self.config.permissions.atomic || word.address % u64::from(Atomic::SIZE) != 0 {
            return Err(INVALID);
        }
        let original = target.atomic(word, atomic)?;
        self.finish_message();
        self.replies.atomic(self.expected, self.msn, original);
        Ok(())
    }
}

/// Chooses what the requester is told (section 9.9.3).
fn nak_for(error: ResponderError) -> Nak {
    match error {
        ResponderError::InvalidRequest
        | ResponderError::Receive(ReceiveError::Length | ReceiveError::InvalidRequest) => {
            Nak::InvalidRequest
        }
        ResponderError::Access(Violation::Unreachable)
        | ResponderError::Receive(ReceiveError::Protection(_) | ReceiveError::Flushed) => {
            Nak::RemoteOperation
        }
        ResponderError::Access(_) | ResponderError::Receive(ReceiveError::Invalidation(_)) => {
            Nak::RemoteAccess
        }
    }
}
