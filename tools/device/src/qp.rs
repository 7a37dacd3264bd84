// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs (QPs): an SQ and an RQ, a state, and the transport that connects them to the link.

mod attributes;
mod config;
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
use config::QpConfig;
use queues::Queues;
use rate::{Congestion, RateLimiter};

pub(crate) use config::QpOrigin;
pub(crate) use iwarp::IwarpContext;
pub(crate) use send_queue::SendWqe;

/// The RC or UC connection of a RoCEv2 QP, from the RTR state on.
struct Connection {
    service: transport::Service,
    path: AddressVector,
    peer: transport::Qpn,
    mtu: Mtu,
    responder: Responder,
    /// Present from the RTS state on.
    requester: Option<Requester<SendWqe>>,
    /// The responder and the requester alternate in sending first, so that neither starves the
    /// other.
    responder_first: bool,
    /// Whether a failure of the responder has already been handled.
    reported: bool,
    congestion: Congestion,
}

/// The transport state of a QP, which depends on its type.
enum Transport {
    Connected(Option<Box<Connection>>),
    Datagram(datagram::Endpoint),
    /// An iWARP connection. Before and after the connection, the QP has `Connected(None)`.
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

/// A queue pair.
pub(crate) struct Qp {
    pub(crate) owner: QueueOwner,
    state: QpState,
    /// The attributes that extended commands have set since the QP was last reset.
    attributes: ConnectionAttributes,
    /// Whether the QP has been reset after use, so that its queues must be emptied when it leaves
    /// the RESET state.
    used: bool,
    /// Whether to raise SQ_DRAINED once the SQ has drained.
    notify_drained: bool,
    queues: Queues,
    transport: Transport,
    /// The WQE of a datagram that the link is still carrying.
    sent: Option<SendWqe>,
    /// The address vector of the last datagram.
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

    /// Makes the WQE index in receive CQEs wrap at the size of the RQ.
    pub(crate) fn wrap_receive_indices(&mut self) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.wrap_indices();
        }
    }

    /// Lets a managed queue run until it has started `count` WQEs in all.
    pub(crate) fn enable(&mut self, side: Side, count: u64) {
        let ring = match side {
            Side::Send => &mut self.queues.send,
            Side::Receive => &mut self.queues.receive.ring,
        };
        if let Some(ring) = ring {
            ring.enable(count);
        }
    }

    /// Reads the RQ's producer index from its doorbell record.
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

    /// Returns whether every send WQE that has started has completed.
    fn is_drained(&self) -> bool {
        self.requester().is_none_or(Requester::is_drained)
    }

    /// Returns the address vector that the QP's next RoCEv2 packet is likely to use, if it may send
    /// one.
    pub(crate) fn path(&self) -> Option<&AddressVector> {
        match (self.state, &self.transport) {
            (QpState::Error | QpState::SendError, _) | (_, Transport::Iwarp(_)) => None,
            (_, Transport::Connected(connection)) => {
                connection.as_ref().map(|connection| &connection.path)
            }
            (_, Transport::Datagram(_)) => self.last_path.as_ref(),
        }
    }

    /// Returns the address vector and the remote QPN of a connected RoCEv2 QP.
    pub(crate) fn peer(&self) -> Option<(&AddressVector, Qpn)> {
        match &self.transport {
            Transport::Connected(Some(connection)) => {
                Some((&connection.path, Qpn(connection.peer.0)))
            }
            _ => None,
        }
    }

    /// Returns the remote QPN and the path MTU of a connected RoCEv2 QP.
    pub(crate) fn connection(&self) -> Option<(Qpn, Mtu)> {
        match &self.transport {
            Transport::Connected(Some(connection)) => {
                Some((Qpn(connection.peer.0), connection.mtu))
            }
            _ => None,
        }
    }

    /// Returns the service level by which the QP is scheduled.
    pub(crate) fn class(&self) -> u8 {
        match self.queues.config.qpn {
            // No other traffic may starve connection management.
            Qpn::GSI => u8::MAX,
            // A chain need never end, so it must not starve other traffic.
            _ if self.queues.config.managed.send => 0,
            _ => self.path().map_or(0, |path| path.service_level),
        }
    }

    /// Returns when the QP's next timer expires.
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
