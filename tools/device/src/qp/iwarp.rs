// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The states of an iWARP QP, and its end of a connection (RFC 5040).

use ferrule_hw::Access;
use ferrule_hw::cmd::{CommandError, IwarpState, QpState};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{ConnectIwarpQp, Start};
use ferrule_hw::limits::MAX_READS;
use ferrule_transport::iwarp::{self, Config, Endpoint, Failure, Host};
use ferrule_transport::{SendError, SendQueue, Target};

use super::attributes;
use super::error::event_for;
use super::queues::QpContext;
use super::send_queue::FetchedSendWqe;
use super::{Qp, Transport};
use crate::dma::Dma;
use crate::payload::Payload;
use crate::port::count;
use crate::refusal::{Result, require};
use crate::resources::{ConnectionEvent, Resources};

impl<'m, M: Dma> Host<FetchedSendWqe> for QpContext<'_, 'm, M> {
    type Payload = Payload<'m>;

    fn queue(&mut self) -> impl SendQueue<FetchedSendWqe, Payload = Payload<'m>> {
        self.queues.context(self.resources, self.memory)
    }

    fn target(&mut self) -> impl Target<Payload = Payload<'m>> {
        self.queues.context(self.resources, self.memory)
    }
}

impl Qp {
    /// Moves the QP to any iWARP state but RTS.
    pub(crate) fn enter(
        &mut self,
        state: IwarpState,
        resources: &mut Resources,
        memory: &impl Dma,
    ) -> Result {
        use IwarpState::{Closing, Error, Idle, ReadyToReceive, Terminate};
        match (self.state, state) {
            (QpState::Reset | QpState::Init, Idle | ReadyToReceive) => {
                self.change_state(QpState::Init, resources, memory);
            }
            (_, Idle) => self.change_state(QpState::Reset, resources, memory),
            (_, Closing | Terminate | Error) => {
                self.change_state(QpState::Error, resources, memory)
            }
            _ => return Err(CommandError::State),
        }
        Ok(())
    }

    /// Enters RTS on a TCP connection that the driver hands over. The link finds the other end
    /// before the next step.
    pub(crate) fn connect(
        &mut self,
        handover: &ConnectIwarpQp,
        resources: &mut Resources,
        memory: &impl Dma,
    ) -> Result {
        if !matches!(self.state, QpState::Reset | QpState::Init) {
            return Err(CommandError::State);
        }
        require(handover.incoming_reads.max(handover.outgoing_reads) <= MAX_READS)?;
        self.change_state(QpState::ReadyToSend, resources, memory);
        let endpoint = Endpoint::new(Config {
            ird: handover.incoming_reads.into(),
            ord: handover.outgoing_reads.into(),
            permissions: attributes::permissions(&self.attributes),
            start: match handover.start {
                Start::AtOnce => iwarp::Start::Open,
                Start::Write => iwarp::Start::Write,
                Start::Read => iwarp::Start::Read,
                Start::Wait => iwarp::Start::Wait,
            },
        });
        self.transport = Transport::Iwarp(Box::new(endpoint.with_budget(&resources.budget)));
        resources
            .connection_events
            .push(ConnectionEvent::Connected(*handover));
        Ok(())
    }

    /// Sets the peer's access rights, from its next message on.
    pub(crate) fn set_access(&mut self, access: Access) {
        self.attributes.access = Some(access);
        if let Transport::Iwarp(endpoint) = &mut self.transport {
            endpoint.set_permissions(attributes::permissions(&self.attributes));
        }
    }

    /// Calls `act` with the QP's endpoint, if it is connected. If the endpoint has then failed, the
    /// QP enters the error state.
    pub(crate) fn with_endpoint<'m, M: Dma, T>(
        &mut self,
        resources: &mut Resources,
        memory: &'m M,
        act: impl FnOnce(&mut Endpoint<FetchedSendWqe>, &mut QpContext<'_, 'm, M>) -> T,
    ) -> Option<T> {
        let Transport::Iwarp(endpoint) = &mut self.transport else {
            return None;
        };
        let result = act(endpoint, &mut self.queues.context(resources, memory));
        if let Some(failure) = endpoint.failure() {
            let config = self.queues.config;
            self.queues
                .context(resources, memory)
                .explain_termination(failure);
            let exact = match failure {
                Failure::Responder(error) => event_for(error, config.format),
                Failure::Request(_) => None,
                Failure::Terminated(_) => {
                    count(&mut resources.ports[0].counters.other_naks_received, 1);
                    None
                }
            };
            // An event is raised even if a CQE has reported the error, because the driver has a
            // socket to close.
            self.report(exact.unwrap_or(EventKind::QpFatal), resources, memory);
            self.fail(resources, memory);
        }
        Some(result)
    }

    /// Ends the QP's connection, if it has one. The oldest send WQE completes with `error`, and the
    /// others are flushed.
    pub(super) fn close(&mut self, error: SendError, resources: &mut Resources, memory: &impl Dma) {
        if let Some(mut endpoint) = self.take_endpoint(resources) {
            endpoint.close(error, &mut self.queues.context(resources, memory));
        }
    }

    /// Removes the QP's endpoint, if it has one, and tells the link to end the connection.
    pub(crate) fn take_endpoint(
        &mut self,
        resources: &mut Resources,
    ) -> Option<Box<Endpoint<FetchedSendWqe>>> {
        match std::mem::replace(&mut self.transport, Transport::Connected(None)) {
            Transport::Iwarp(mut endpoint) => {
                let terminate = endpoint.take_terminate();
                let sent = &mut resources.ports[0].counters.other_naks_sent;
                count(sent, terminate.is_some().into());
                (resources.connection_events)
                    .push(ConnectionEvent::Ended(self.queues.config.qpn, terminate));
                Some(endpoint)
            }
            other => {
                self.transport = other;
                None
            }
        }
    }

    /// Enters the error state because the connection has ended. Unless the end was `orderly`, this
    /// raises QP_FATAL.
    pub(crate) fn disconnect(
        &mut self,
        orderly: bool,
        resources: &mut Resources,
        memory: &impl Dma,
    ) {
        if let Transport::Iwarp(_) = self.transport {
            if !orderly {
                self.close(SendError::RetryExceeded, resources, memory);
                self.report(EventKind::QpFatal, resources, memory);
            }
            self.fail(resources, memory);
        }
    }

    /// Returns whether an incoming iWARP message is waiting for a receive WQE.
    pub(crate) fn is_waiting_for_receive(&self) -> bool {
        matches!(&self.transport, Transport::Iwarp(endpoint) if endpoint.is_waiting_for_receive())
    }
}
