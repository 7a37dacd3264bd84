// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a queue pair is made with: its identity and its rings.

use ferrule_hw::cmd::{CreateQp, Service, WorkRing};
use ferrule_hw::extended::{CreateExtendedQp, FEATURE_CHAINS, FEATURE_HINTS, Format, Managed};
use ferrule_hw::{Cqn, Qpn, Srqn};

use super::receive::{ReceiveQueue, Receiver};
use super::send::Sender;
use crate::dma::AddressSpace;
use crate::function::Shared;
use crate::function::contexts::Owner;
use crate::function::limits::{CAPABILITIES, LOG2_SHORT_RING};
use crate::function::mr::Accessor;
use crate::function::pages::Ring;
use crate::function::refusal::{Refusal, require};
use crate::function::ring::WorkQueue;
use crate::function::srq::Srq;
use crate::function::table::Table;

/// Tells a queue pair from every other that has had its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::function) struct Serial(pub(in crate::function) u64);

/// What a new queue pair gets from its function.
#[derive(Clone, Copy)]
pub(in crate::function) struct Birth {
    pub(in crate::function) owner: Owner,
    pub(in crate::function) serial: Serial,
    /// The extensions that the driver has turned on.
    pub(in crate::function) features: u32,
}

/// What never changes about a queue pair.
#[derive(Clone, Copy)]
pub(in crate::function) struct Identity {
    pub(in crate::function) qpn: Qpn,
    pub(in crate::function) service: Service,
    pub(in crate::function) format: Format,
    pub(in crate::function) srqn: Option<Srqn>,
    /// Absent if it has no send queue.
    pub(super) send_cqn: Option<Cqn>,
    /// Absent if it has neither a receive queue nor a shared one.
    pub(super) receive_cqn: Option<Cqn>,
    pub(in crate::function) accessor: Accessor,
    /// Whether it takes the requests of chains.
    pub(super) chains: bool,
    pub(in crate::function) managed: Managed,
}

impl Identity {
    pub(in crate::function) fn cqns(&self) -> impl Iterator<Item = Cqn> + use<> {
        self.send_cqn.into_iter().chain(self.receive_cqn)
    }
}

pub(super) struct Queues {
    pub(super) identity: Identity,
    pub(super) send: Option<WorkQueue>,
    pub(super) receive: ReceiveQueue,
}

impl Queues {
    pub(super) fn new(
        command: &CreateQp,
        extension: Option<&CreateExtendedQp>,
        birth: Birth,
        srqs: &Table<Srq>,
    ) -> Result<Self, Refusal> {
        let (format, send_order, receive_order, srqn) = match extension {
            None => {
                require(command.service != Service::Unreliable)?;
                (Format::Base, Some(0), Some(0), None)
            }
            Some(qp) => {
                require(qp.send_order != Some(0))?;
                require(qp.receive_order.is_none() || qp.shared.is_none())?;
                (Format::Extended, qp.send_order, qp.receive_order, qp.shared)
            }
        };
        let queue = |ring: &WorkRing, order: Option<u8>, max_log2| {
            order
                .map(|order| WorkQueue::new(Ring::for_work(ring)?, order, max_log2, ring.record))
                .transpose()
        };
        let mut send = queue(&command.send, send_order, LOG2_SHORT_RING)?;
        let max_log2 = CAPABILITIES.log2_receive_depth;
        let mut ring = queue(&command.receive, receive_order, max_log2)?;

        let with = |feature| extension.filter(|_| birth.features & feature != 0);
        if with(FEATURE_HINTS).is_some_and(|qp| qp.hints) {
            send.iter_mut()
                .chain(&mut ring)
                .for_each(WorkQueue::give_hints);
        }
        let managed = with(FEATURE_CHAINS);
        let managed = managed.map_or(Managed::default(), |qp| qp.managed);
        for (wanted, queue) in [(managed.send, &mut send), (managed.receive, &mut ring)] {
            if wanted {
                require(command.service == Service::Reliable)?;
                queue.as_mut().ok_or(Refusal::Invalid)?.manage();
            }
        }

        let accessor = Accessor {
            pdn: command.pdn,
            privileged: birth.owner == Owner::Kernel,
            qp: Some(birth.serial),
        };
        let filler = match srqn {
            Some(srqn) => srqs.get(srqn.0).ok_or(Refusal::Missing)?.accessor,
            None => accessor,
        };
        require(accessor.privileged || !filler.privileged)?;
        let identity = Identity {
            qpn: command.qpn,
            service: command.service,
            format,
            srqn,
            send_cqn: send.is_some().then_some(command.send.cqn),
            receive_cqn: (ring.is_some() || srqn.is_some()).then_some(command.receive.cqn),
            accessor,
            chains: with(FEATURE_CHAINS).is_some(),
            managed,
        };
        let receive = ReceiveQueue {
            ring,
            accessor: filler,
            claimed: None,
        };
        Ok(Self {
            identity,
            send,
            receive,
        })
    }

    /// Returns those of the two rings that it has.
    pub(super) fn rings(&mut self) -> impl Iterator<Item = &mut WorkQueue> {
        self.send.iter_mut().chain(&mut self.receive.ring)
    }

    pub(super) fn sender<'a, 'm>(
        &'a mut self,
        shared: &'a mut Shared,
        memory: &'m AddressSpace,
    ) -> Sender<'a, 'm> {
        Sender {
            identity: &self.identity,
            queue: self.send.as_mut(),
            shared,
            memory,
        }
    }

    pub(super) fn receiver<'a, 'm>(
        &'a mut self,
        shared: &'a mut Shared,
        memory: &'m AddressSpace,
    ) -> Receiver<'a, 'm> {
        Receiver {
            identity: &self.identity,
            queue: &mut self.receive,
            shared,
            memory,
        }
    }
}
