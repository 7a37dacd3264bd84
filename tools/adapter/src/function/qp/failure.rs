// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a queue pair fails, and the asynchronous events that it raises (InfiniBand specification,
//! 10.10.2 and 11.6.3).

use ferrule_hw::cmd::{QpState, Service};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::Format;
use ferrule_transport::{ReceiveError, ResponderError, SendError, Violation};
use tracing::debug;

use super::{Qp, Transport};
use crate::dma::AddressSpace;
use crate::function::eq::Subject;
use crate::function::{Shared, Step};

impl Qp {
    pub(super) fn report(&self, kind: EventKind, shared: &mut Shared, memory: &AddressSpace) {
        (shared.events).report(memory, Subject::Qp(self.queues.identity.qpn), kind);
    }

    /// Enters the error state, and flushes what is in flight. Later steps flush the rings.
    pub(super) fn fail(&mut self, shared: &mut Shared, memory: &AddressSpace) {
        let before = std::mem::replace(&mut self.state, QpState::Error);
        if let Transport::Connected(Some(connection)) = &mut self.transport {
            if let Some(requester) = &mut connection.requester {
                requester.flush(&mut self.queues.sender(shared, memory));
            }
        }
        self.close(SendError::Flushed, shared, memory);
        self.withdraw_hints(shared, memory);
        self.queues.rings().for_each(|ring| ring.look_ahead(memory));
        if self.queues.identity.srqn.is_some() && before != QpState::Error {
            self.abandon_receive(shared, memory);
            self.report(EventKind::LastReceive, shared, memory);
        }
    }

    /// Fails, if it is in use, because its completion queue or its shared queue has.
    pub(in crate::function) fn abort(&mut self, shared: &mut Shared, memory: &AddressSpace) {
        if !matches!(self.state, QpState::Reset | QpState::Error) {
            self.report(EventKind::QpFatal, shared, memory);
            self.fail(shared, memory);
        }
    }

    /// Gives up a receive that it has taken. A shared queue's is flushed, to free its tag.
    pub(in crate::function) fn abandon_receive(
        &mut self,
        shared: &mut Shared,
        memory: &AddressSpace,
    ) {
        if self.queues.identity.srqn.is_some() {
            self.queues.receiver(shared, memory).flush_one();
        }
        self.queues.receive.claimed = None;
    }

    /// Stops after a send has failed. Only a reliable connection stops receiving too.
    pub(super) fn fail_sending(&mut self, shared: &mut Shared, memory: &AddressSpace) {
        match self.queues.identity.service {
            Service::Reliable => self.fail(shared, memory),
            Service::Unreliable | Service::Datagram => self.state = QpState::SendError,
        }
    }

    /// Fails if its responder has, and has nothing left to tell the peer.
    #[inline]
    pub(super) fn check_responder(&mut self, shared: &mut Shared, memory: &AddressSpace) {
        let Transport::Connected(Some(connection)) = &mut self.transport else {
            return;
        };
        let Some(error) = (connection.responder.failure()).filter(|_| !connection.reported) else {
            return;
        };
        connection.reported = true;
        let (qpn, mtu) = (self.queues.identity.qpn, connection.mtu.bytes());
        debug!(
            "{}: {qpn:?}, with a path MTU of {mtu}, failed as responder: {error:?}",
            shared.mac
        );
        if let Some(kind) = event_for(error, self.queues.identity.format) {
            self.report(kind, shared, memory);
        }
        self.fail(shared, memory);
    }

    /// Flushes one entry of a queue that has stopped.
    pub(super) fn flush<'m>(&mut self, shared: &mut Shared, memory: &'m AddressSpace) -> Step<'m> {
        let mut sender = self.queues.sender(shared, memory);
        match sender.flush_one()
            || (self.has_failed() && self.queues.receiver(shared, memory).flush_one())
        {
            true => Step::Worked,
            false => Step::Idle,
        }
    }
}

/// Returns the event for a responder's failure, unless a completion has reported it.
pub(super) fn event_for(error: ResponderError, format: Format) -> Option<EventKind> {
    match (error, format) {
        (ResponderError::InvalidRequest, _) => Some(EventKind::QpRequestError),
        // The peer had every right.
        (ResponderError::Access(Violation::Unreachable), Format::Extended) => {
            Some(EventKind::QpFatal)
        }
        (ResponderError::Access(_), _)
        | (ResponderError::Receive(ReceiveError::Access(_)), Format::Base) => {
            Some(EventKind::QpAccessError)
        }
        (ResponderError::Receive(_), _) => None,
    }
}
