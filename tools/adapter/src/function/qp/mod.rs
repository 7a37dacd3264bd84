// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs: two rings, a state, and the transport between them and the link.

mod arrival;
mod attributes;
mod entry;
mod failure;
mod hints;
mod pace;
mod queues;
mod receive;
mod send;
mod session;
mod state;
mod status;
mod traffic;

use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{AddressVector, CreateQp, QpState, Service};
use ferrule_hw::extended::{ConnectionAttributes, CreateExtendedQp, Side};
use ferrule_transport::iwarp::Endpoint;
use ferrule_transport::{self as transport, Mtu, Psn, Requester, Responder, datagram};

use super::contexts::Owner;
use super::refusal::Refusal;
use super::srq::Srq;
use super::table::Table;
use crate::dma::AddressSpace;
use pace::{Bucket, Congestion};
use queues::Queues;

pub(super) use queues::{Birth, Identity, Serial};
pub(super) use send::Posted;
pub(super) use session::Reach;

/// A RoCEv2 connection, from RTR on.
struct Connection {
    service: transport::Service,
    path: AddressVector,
    peer: transport::Qpn,
    mtu: Mtu,
    responder: Responder,
    /// Present from RTS on.
    requester: Option<Requester<Posted>>,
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
    Session(Box<Endpoint<Posted>>),
}

impl Transport {
    fn new(identity: Identity) -> Self {
        match identity.service {
            Service::Reliable | Service::Unreliable => Self::Connected(None),
            Service::Datagram => Self::Datagram(datagram::Endpoint {
                qpn: transport::Qpn(identity.qpn.0),
                qkey: 0,
                psn: Psn::default(),
            }),
        }
    }
}

pub(super) struct Qp {
    pub(super) owner: Owner,
    state: QpState,
    /// What an extended queue pair has been given since it was reset.
    attributes: ConnectionAttributes,
    /// Whether it was reset after use, so that its rings must be emptied when it leaves that state.
    used: bool,
    /// Whether it owes an event once its send queue has drained.
    announce_drained: bool,
    queues: Queues,
    transport: Transport,
    /// A datagram that the link is carrying.
    sent: Option<Posted>,
    /// Where its last datagram went.
    last_path: Option<AddressVector>,
    bucket: Bucket,
}

impl Qp {
    pub(super) fn new(
        command: &CreateQp,
        extension: Option<&CreateExtendedQp>,
        birth: Birth,
        state: QpState,
        srqs: &Table<Srq>,
    ) -> Result<Self, Refusal> {
        let queues = Queues::new(command, extension, birth, srqs)?;
        Ok(Self {
            owner: birth.owner,
            state,
            attributes: ConnectionAttributes::default(),
            used: false,
            announce_drained: false,
            transport: Transport::new(queues.identity),
            queues,
            sent: None,
            last_path: None,
            bucket: Bucket::default(),
        })
    }

    pub(super) fn identity(&self) -> Identity {
        self.queues.identity
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state == QpState::Error
    }

    pub(super) fn announce_sends(&mut self, producer: u16) {
        if let Some(ring) = &mut self.queues.send {
            ring.announce(producer);
        }
    }

    pub(super) fn announce_receives(&mut self, producer: u16) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.announce(producer);
        }
    }

    /// Has the indices in its receive completions wrap at the size of the ring.
    pub(super) fn wrap_receive_indices(&mut self) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.wrap_indices();
        }
    }

    /// Lets a managed queue run until it has started `count` requests.
    pub(super) fn enable(&mut self, side: Side, count: u64) {
        let ring = match side {
            Side::Send => &mut self.queues.send,
            Side::Receive => &mut self.queues.receive.ring,
        };
        if let Some(ring) = ring {
            ring.enable(count);
        }
    }

    /// Takes the receive queue's producer index from its doorbell record.
    pub(super) fn look_for_receives(&mut self, memory: &AddressSpace) {
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.look_ahead(memory);
        }
    }

    fn requester(&self) -> Option<&Requester<Posted>> {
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
    pub(super) fn path(&self) -> Option<&AddressVector> {
        match (self.state, &self.transport) {
            (QpState::Error | QpState::SendError, _) | (_, Transport::Session(_)) => None,
            (_, Transport::Connected(connection)) => connection.as_ref().map(|held| &held.path),
            (_, Transport::Datagram(_)) => self.last_path.as_ref(),
        }
    }

    /// Returns the path to the other end of its RoCEv2 connection, and that end's number.
    pub(super) fn peer(&self) -> Option<(&AddressVector, Qpn)> {
        match &self.transport {
            Transport::Connected(Some(held)) => Some((&held.path, Qpn(held.peer.0))),
            _ => None,
        }
    }

    /// Returns that end's number and the path MTU.
    pub(super) fn connection(&self) -> Option<(Qpn, Mtu)> {
        match &self.transport {
            Transport::Connected(Some(held)) => Some((Qpn(held.peer.0), held.mtu)),
            _ => None,
        }
    }

    /// Returns the service level by which it is scheduled.
    pub(super) fn class(&self) -> u8 {
        match self.queues.identity.qpn {
            // No flow may starve connection management.
            Qpn::GSI => u8::MAX,
            // Nor may a chain, which need never end, starve anything.
            _ if self.queues.identity.managed.send => 0,
            _ => self.path().map_or(0, |path| path.service_level),
        }
    }

    /// Returns when it needs a turn even if nothing happens.
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.bucket.deadline().or_else(|| match &self.transport {
            Transport::Connected(Some(connection)) if !self.has_failed() => {
                let timer = connection.requester.as_ref().and_then(Requester::deadline);
                timer
                    .into_iter()
                    .chain(connection.congestion.deadline())
                    .min()
            }
            _ => None,
        })
    }
}
