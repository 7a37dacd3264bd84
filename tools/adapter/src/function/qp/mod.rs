// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs: two rings, a state, and the transport between them and the link.

mod attributes;
mod pace;
mod receive;
mod ring;
mod send;
mod state;
mod status;
mod traffic;

use std::time::Duration;

use ferrule_hw::cmd::{AddressVector, CreateQp, QpState, Service};
use ferrule_hw::extended::{ConnectionAttributes, CreateExtendedQp, Format};
use ferrule_hw::{Cqn, Qpn};
use ferrule_transport::{self as transport, Mtu, Psn, Requester, Responder, datagram};

use super::Shared;
use super::contexts::Owner;
use super::limits::{CAPABILITIES, LOG2_SHORT_RING};
use super::mr::Accessor;
use super::refusal::{Refusal, require};
use crate::dma::AddressSpace;
use pace::{Bucket, Congestion};
use receive::{ReceiveQueue, Receiver};
use ring::WorkQueue;
use send::{Posted, Sender};

/// What never changes about a queue pair.
#[derive(Clone, Copy)]
struct Identity {
    qpn: Qpn,
    service: Service,
    format: Format,
    accessor: Accessor,
}

/// A reliable connection, from RTR on.
struct Connection {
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
    Reliable(Option<Box<Connection>>),
    Datagram(datagram::Endpoint),
}

impl Transport {
    fn new(identity: Identity) -> Self {
        match identity.service {
            Service::Reliable => Self::Reliable(None),
            Service::Datagram => Self::Datagram(datagram::Endpoint {
                qpn: transport::Qpn(identity.qpn.0),
                qkey: 0,
                psn: Psn::default(),
            }),
        }
    }
}

/// A queue pair's rings.
struct Queues {
    identity: Identity,
    send: WorkQueue,
    receive: ReceiveQueue,
}

impl Queues {
    fn sender<'a, 'm>(
        &'a mut self,
        shared: &'a mut Shared,
        memory: &'m AddressSpace,
    ) -> Sender<'a, 'm> {
        Sender {
            identity: self.identity,
            queue: &mut self.send,
            shared,
            memory,
            paused: false,
        }
    }

    fn receiver<'a, 'm>(
        &'a mut self,
        shared: &'a mut Shared,
        memory: &'m AddressSpace,
    ) -> Receiver<'a, 'm> {
        Receiver {
            identity: self.identity,
            queue: &mut self.receive,
            shared,
            memory,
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
        orders: Option<[u8; 2]>,
        owner: Owner,
    ) -> Result<Self, Refusal> {
        let [send_order, receive_order] = orders.unwrap_or_default();
        require(send_order.max(receive_order) <= CreateExtendedQp::MAX_ORDER)?;
        require(orders.is_none() || send_order > 0)?;
        let accessor = Accessor {
            pdn: command.pdn,
            privileged: owner == Owner::Kernel,
        };
        let identity = Identity {
            qpn: command.qpn,
            service: command.service,
            format: orders.map_or(Format::Base, |_| Format::Extended),
            accessor,
        };
        let send = WorkQueue::new(&command.send, send_order, LOG2_SHORT_RING)?;
        let ring = WorkQueue::new(
            &command.receive,
            receive_order,
            CAPABILITIES.log2_receive_depth,
        )?;
        Ok(Self {
            owner,
            state: QpState::Reset,
            attributes: ConnectionAttributes::default(),
            used: false,
            queues: Queues {
                identity,
                send,
                receive: ReceiveQueue {
                    ring,
                    claimed: None,
                },
            },
            transport: Transport::new(identity),
            sent: None,
            last_path: None,
            bucket: Bucket::default(),
        })
    }

    pub(super) fn cqns(&self) -> [Cqn; 2] {
        [self.queues.send.cqn, self.queues.receive.ring.cqn]
    }

    pub(super) fn format(&self) -> Format {
        self.queues.identity.format
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state == QpState::Error
    }

    pub(super) fn announce_sends(&mut self, producer: u16) {
        self.queues.send.announce(producer);
    }

    pub(super) fn announce_receives(&mut self, producer: u16) {
        self.queues.receive.ring.announce(producer);
    }

    /// Takes the receive queue's producer index from its doorbell record.
    pub(super) fn look_for_receives(&mut self, memory: &AddressSpace) {
        self.queues.receive.ring.look_ahead(memory);
    }

    fn requester(&self) -> Option<&Requester<Posted>> {
        match &self.transport {
            Transport::Reliable(Some(connection)) => connection.requester.as_ref(),
            _ => None,
        }
    }

    /// Returns the path that its next packet is likely to take, if it may send one.
    pub(super) fn path(&self) -> Option<&AddressVector> {
        match (self.state, &self.transport) {
            (QpState::Error | QpState::SendError, _) => None,
            (_, Transport::Reliable(connection)) => connection.as_ref().map(|held| &held.path),
            (_, Transport::Datagram(_)) => self.last_path.as_ref(),
        }
    }

    /// Returns the service level by which it is scheduled.
    pub(super) fn class(&self) -> u8 {
        match self.queues.identity.qpn {
            // No flow may starve connection management.
            Qpn::GSI => u8::MAX,
            _ => self.path().map_or(0, |path| path.service_level),
        }
    }

    /// Returns when it needs a turn even if nothing happens.
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.bucket.deadline().or_else(|| match &self.transport {
            Transport::Reliable(Some(connection)) if !self.has_failed() => {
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
