// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a queue pair fails, and the asynchronous events that it raises (InfiniBand specification,
//! 10.10.2 and 11.6.3).

use ferrule_hw::cmd::{QpState, Service};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::Format;
use ferrule_transport::{ReceiveError, ResponderError, SendError, Violation};
use tracing::debug;

use super::{Qp, Transport};
use crate::dma::Dma;
use crate::eq::EventSource;
use crate::frame::Step;
use crate::resources::Resources;

impl Qp {
    pub(super) fn report(&self, kind: EventKind, resources: &mut Resources, memory: &impl Dma) {
        (resources.events).report(memory, EventSource::Qp(self.queues.config.qpn), kind);
    }

    /// Enters the error state, and flushes what is in flight. Later steps flush the rings.
    pub(super) fn fail(&mut self, resources: &mut Resources, memory: &impl Dma) {
        let before = std::mem::replace(&mut self.state, QpState::Error);
        if let Transport::Connected(Some(connection)) = &mut self.transport {
            if let Some(requester) = &mut connection.requester {
                requester.flush(&mut self.queues.sender(resources, memory));
            }
        }
        self.close(SendError::Flushed, resources, memory);
        self.end_suppression(resources, memory);
        self.queues
            .rings()
            .for_each(|ring| ring.read_record(memory));
        if self.queues.config.srqn.is_some() && before != QpState::Error {
            self.abandon_receive(resources, memory);
            self.report(EventKind::LastReceive, resources, memory);
        }
    }

    /// Fails, if it is in use, because its completion queue or its shared queue has.
    pub(crate) fn abort(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if !matches!(self.state, QpState::Reset | QpState::Error) {
            self.report(EventKind::QpFatal, resources, memory);
            self.fail(resources, memory);
        }
    }

    /// Gives up a receive that it has taken. A shared queue's is flushed, to free its tag.
    pub(crate) fn abandon_receive(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if self.queues.config.srqn.is_some() {
            self.queues.receiver(resources, memory).flush_one();
        }
        self.queues.receive.current = None;
    }

    /// Stops after a send has failed. Only a reliable connection stops receiving too.
    pub(super) fn fail_sending(&mut self, resources: &mut Resources, memory: &impl Dma) {
        match self.queues.config.service {
            Service::Reliable => self.fail(resources, memory),
            Service::Unreliable | Service::Datagram => self.state = QpState::SendError,
        }
    }

    /// Fails if its responder has, and has nothing left to tell the peer.
    #[inline]
    pub(super) fn check_responder(&mut self, resources: &mut Resources, memory: &impl Dma) {
        let Transport::Connected(Some(connection)) = &mut self.transport else {
            return;
        };
        let Some(error) = (connection.responder.failure()).filter(|_| !connection.reported) else {
            return;
        };
        connection.reported = true;
        let (qpn, mtu) = (self.queues.config.qpn, connection.mtu.bytes());
        debug!(
            "{}: {qpn:?}, with a path MTU of {mtu}, failed as responder: {error:?}",
            resources.port.mac
        );
        if let Some(kind) = event_for(error, self.queues.config.format) {
            self.report(kind, resources, memory);
        }
        self.fail(resources, memory);
    }

    /// Flushes one entry of a queue that has stopped.
    pub(super) fn flush<'m>(
        &mut self,
        resources: &mut Resources,
        memory: &'m impl Dma,
    ) -> Step<'m> {
        let mut sender = self.queues.sender(resources, memory);
        match sender.flush_one()
            || (self.has_failed() && self.queues.receiver(resources, memory).flush_one())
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
