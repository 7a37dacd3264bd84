// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receiving half of a connection (sections 9.7.4 and 9.8.2).

mod execute;
mod replies;
mod unreliable;

use crate::{
    Body, Extent, Header, Mtu, Nak, Packet, Permissions, Psn, Qpn, ReceiveError, Request,
    ResponderError, RnrTimer, Service, Syndrome, Target, Violation,
};
use replies::{Empty, Replies};

/// A responder's attributes.
#[derive(Clone, Copy, Debug)]
pub struct ResponderConfig {
    /// The service. An unreliable one has no use for the RNR timer or `max_reads`.
    pub service: Service,
    /// The queue pair at the other end.
    pub peer: Qpn,
    /// The path MTU, which must be the peer's.
    pub mtu: Mtu,
    /// How long the peer should wait when there is no receive.
    pub rnr_timer: RnrTimer,
    /// How many reads, atomics and atomic writes the peer may have outstanding.
    pub max_reads: u8,
    /// What the peer may do.
    pub permissions: Permissions,
}

/// The message whose packets are arriving.
#[derive(Clone, Copy, Debug)]
enum Incoming {
    None,
    Send {
        received: u32,
    },
    Write {
        extent: Extent,
        received: u32,
    },
    /// An unreliable message that has been given up.
    Dropped,
}

/// Whether a request has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Established {
    No,
    Unreported,
    Reported,
}

/// Why a packet with the expected PSN was not executed.
enum Refusal {
    NotReady,
    /// Too many answers are waiting, so the packet is as good as lost.
    Busy,
    Fatal(ResponderError),
}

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

/// Executes requests.
///
/// A reliable one executes each exactly once and in order, and answers it. An unreliable one
/// completes the messages that arrive whole, and says nothing.
#[derive(Debug)]
pub struct Responder {
    config: ResponderConfig,
    expected: Psn,
    /// Counts finished messages, in the same 24 bits as a PSN.
    msn: Psn,
    incoming: Incoming,
    /// How many packets the one that it is handling stands for.
    packets: u32,
    /// Whether it has claimed a receive and not finished it.
    holds_receive: bool,
    established: Established,
    dropped: u32,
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
            packets: 1,
            holds_receive: false,
            established: Established::No,
            dropped: 0,
            stalled: false,
            replies: Replies::new(config.mtu, config.max_reads),
            error: None,
        }
    }

    /// Takes the permissions, the RNR timer and `max_reads` of `config`, for the requests that come
    /// next. The rest cannot change.
    pub fn reconfigure(&mut self, config: ResponderConfig) {
        self.config = ResponderConfig {
            permissions: config.permissions,
            rnr_timer: config.rnr_timer,
            max_reads: config.max_reads,
            ..self.config
        };
        self.replies.set_max_reads(config.max_reads);
    }

    /// Returns true once, after the first request has arrived: communication is established.
    pub fn take_established(&mut self) -> bool {
        let news = self.established == Established::Unreported;
        if news {
            self.established = Established::Reported;
        }
        news
    }

    /// Returns how many unreliable messages it has dropped since the last call, of those that it
    /// saw a part of.
    pub fn take_dropped(&mut self) -> u32 {
        std::mem::take(&mut self.dropped)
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
        self.transmit_bundle(1, target)
    }

    /// Does the same, but may make a [bundle](crate::Requester::transmit_bundle) of up to `most`.
    #[inline]
    pub fn transmit_bundle<T: Target>(
        &mut self,
        most: u32,
        target: &mut T,
    ) -> Option<Packet<T::Payload>> {
        let reply = self.replies.next(self.msn, most, target)?;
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

    /// Handles a request of its service. Other packets are ignored.
    pub fn receive<T: Target>(&mut self, packet: &Packet<T::Payload>, target: &mut T) {
        self.receive_bundle(packet, 1, target);
    }

    /// Does the same for what stands for so many `packets` of a send or a write.
    #[inline]
    pub fn receive_bundle<T: Target>(
        &mut self,
        packet: &Packet<T::Payload>,
        packets: u32,
        target: &mut T,
    ) {
        self.packets = packets.max(1);
        let request = packet.header.body.request(self.config.service);
        let Some(request) = request.filter(|_| self.error.is_none()) else {
            return;
        };
        if self.established == Established::No {
            self.established = Established::Unreported;
        }
        match self.config.service {
            Service::Reliable => self.receive_reliably(request, packet, target),
            Service::Unreliable => self.receive_unreliably(request, packet, target),
        }
    }

    fn receive_reliably<T: Target>(
        &mut self,
        request: Request,
        packet: &Packet<T::Payload>,
        target: &mut T,
    ) {
        let psn = packet.header.psn;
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
                if packet.header.ack_request && request.is_transfer() {
                    self.replies
                        .acknowledge(self.expected.previous(), Syndrome::Ack);
                }
            }
            Err(Refusal::Busy) => {}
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

    /// Stops for good, and fails the receive that it holds.
    fn abandon(&mut self, error: ResponderError, target: &mut impl Target) {
        let holds_receive = std::mem::take(&mut self.holds_receive);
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
            Request::AtomicWrite(..) => {
                self.replies.repeat_empty(psn, self.msn, Empty::AtomicWrite);
            }
            Request::Flush(_) => self.replies.repeat_empty(psn, self.msn, Empty::Flush),
        }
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
        | ResponderError::Receive(
            ReceiveError::Access(Violation::Unreachable)
            | ReceiveError::Protection(_)
            | ReceiveError::Flushed,
        ) => Nak::RemoteOperation,
        ResponderError::Access(_)
        | ResponderError::Receive(ReceiveError::Access(_) | ReceiveError::Invalidation(_)) => {
            Nak::RemoteAccess
        }
    }
}
