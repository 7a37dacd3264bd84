// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs: two rings, a state, and the transport between them and the link.

mod attributes;
mod error;
mod iwarp;
mod queues;
mod rate;
mod receive_queue;
mod rx;
mod send_queue;
mod state;
mod status;
mod suppression;
mod tx;
mod wqe;

use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{AddressVector, CreateQp, QpState, Service};
use ferrule_hw::extended::{ConnectionAttributes, CreateExtendedQp, Side};
use ferrule_transport::iwarp::Endpoint;
use ferrule_transport::{self as transport, Mtu, Psn, Requester, Responder, datagram};

use ferrule_hw::cmd::Refusal;

use crate::dma::Dma;
use crate::srq::Srq;
use crate::table::Table;
use crate::user_context::QueueOwner;
use queues::Queues;
use rate::{Congestion, RateLimiter};

pub(crate) use iwarp::IwarpContext;
pub(crate) use queues::{QpConfig, QpOrigin};
pub(crate) use send_queue::SendWqe;

/// A RoCEv2 connection, from RTR on.
struct Connection {
    service: transport::Service,
    path: AddressVector,
    peer: transport::Qpn,
    mtu: Mtu,
    responder: Responder,
    /// Present from RTS on.
    requester: Option<Requester<SendWqe>>,
    /// The two halves take turns, so that neither starves the other.
    responder_first: bool,
    /// Whether the responder's failure has been acted on.
    reported: bool,
    congestion: Congestion,
}

enum Transport {
    Connected(Option<Box<Connection>>),
    Datagram(datagram::Endpoint),
    /// An iWARP connection. Before and after it, the queue pair has `Connected(None)`.
    Iwarp(Box<Endpoint<SendWqe>>),
}

impl Transport {
    fn new(config: QpConfig) -> Self {
        match config.service {
            Service::Reliable | Service::Unreliable => Self::Connected(None),
            Service::Datagram => Self::Datagram(datagram::Endpoint {
                qpn: transport::Qpn(config.qpn.0),
                qkey: 0,
                psn: Psn::default(),
            }),
        }
    }
}

pub(crate) struct Qp {
    pub(crate) owner: QueueOwner,
    state: QpState,
    /// What an extended queue pair has been given since it was reset.
    attributes: ConnectionAttributes,
    /// Whether it was reset after use, so that its rings must be emptied when it leaves that state.
    used: bool,
    /// Whether it owes an event once its send queue has drained.
    notify_drained: bool,
    queues: Queues,
    transport: Transport,
    /// A datagram that the link is carrying.
    sent: Option<SendWqe>,
    /// Where its last datagram went.
    last_path: Option<AddressVector>,
    rate_limiter: RateLimiter,
}

impl Qp {
    pub(crate) fn new(
        command: &CreateQp,
        extension: Option<&CreateExtendedQp>,
        origin: QpOrigin,
        state: QpState,
        srqs: &Table<Srq>,
    ) -> Result<Self, Refusal> {
        let queues = Queues::new(command, extension, origin, srqs)?;
        Ok(Self {
            owner: origin.owner,
            state,
            attributes: ConnectionAttributes::default(),
            used: false,
            notify_drained: false,
            transport: Transport::new(queues.config),
            queues,
            sent: None,
            last_path: None,
            rate_limiter: RateLimiter::default(),
        })
    }

    pub(crate) fn config(&self) -> QpConfig {
        self.queues.config
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state == QpState::Error
    }

    pub(crate) fn set_send_producer(&mut self, producer: u16) {
        if let Some(ring) = &mut self.queues.send {
            ring.set_producer(producer);
        }
    }

    pub(crate) fn set_receive_producer(&mut self, producer: u16) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.set_producer(producer);
        }
    }

    /// Has the indices in its receive completions wrap at the size of the ring.
    pub(crate) fn wrap_receive_indices(&mut self) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.wrap_indices();
        }
    }

    /// Lets a managed queue run until it has started `count` requests.
    pub(crate) fn enable(&mut self, side: Side, count: u64) {
        let ring = match side {
            Side::Send => &mut self.queues.send,
            Side::Receive => &mut self.queues.receive.ring,
        };
        if let Some(ring) = ring {
            ring.enable(count);
        }
    }

    /// Takes the receive queue's producer index from its doorbell record.
    pub(crate) fn poll_receive_record(&mut self, memory: &impl Dma) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.read_record(memory);
        }
    }

    fn requester(&self) -> Option<&Requester<SendWqe>> {
        match &self.transport {
            Transport::Connected(Some(connection)) => connection.requester.as_ref(),
            _ => None,
        }
    }

    /// Returns whether every send that has started has completed.
    fn is_drained(&self) -> bool {
        self.requester().is_none_or(Requester::is_drained)
    }

    /// Returns the path that its next packet is likely to take, if it may send one.
    pub(crate) fn path(&self) -> Option<&AddressVector> {
        match (self.state, &self.transport) {
            (QpState::Error | QpState::SendError, _) | (_, Transport::Iwarp(_)) => None,
            (_, Transport::Connected(connection)) => connection.as_ref().map(|held| &held.path),
            (_, Transport::Datagram(_)) => self.last_path.as_ref(),
        }
    }

    /// Returns the path to the other end of its RoCEv2 connection, and that end's number.
    pub(crate) fn peer(&self) -> Option<(&AddressVector, Qpn)> {
        match &self.transport {
            Transport::Connected(Some(held)) => Some((&held.path, Qpn(held.peer.0))),
            _ => None,
        }
    }

    /// Returns that end's number and the path MTU.
    pub(crate) fn connection(&self) -> Option<(Qpn, Mtu)> {
        match &self.transport {
            Transport::Connected(Some(held)) => Some((Qpn(held.peer.0), held.mtu)),
            _ => None,
        }
    }

    /// Returns the service level by which it is scheduled.
    pub(crate) fn class(&self) -> u8 {
        match self.queues.config.qpn {
            // No flow may starve connection management.
            Qpn::GSI => u8::MAX,
            // Nor may a chain, which need never end, starve anything.
            _ if self.queues.config.managed.send => 0,
            _ => self.path().map_or(0, |path| path.service_level),
        }
    }

    /// Returns when it needs a turn even if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.rate_limiter
            .deadline()
            .or_else(|| match &self.transport {
                Transport::Connected(Some(connection)) if !self.has_failed() => {
                    let timer = connection.requester.as_ref().and_then(Requester::deadline);
                    timer
                        .into_iter()
                        .chain(connection.congestion.deadline())
                        .min()
                }
                Transport::Iwarp(endpoint) => endpoint.deadline(),
                _ => None,
            })
    }
}
