// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The SQ and the RQ of a QP.

use ferrule_hw::cmd::Refusal;
use ferrule_hw::cmd::{CreateQp, Service, WorkRing};
use ferrule_hw::extended::{CreateExtendedQp, FEATURE_CHAINS, FEATURE_HINTS, Format, Managed};

use super::config::{QpConfig, QpOrigin};
use super::receive_queue::{ReceiveContext, ReceiveQueue};
use super::send_queue::SendContext;
use crate::limits::{CAPABILITIES, LOG2_SHORT_RING};
use crate::mr::Accessor;
use crate::page_table::Ring;
use crate::refusal::require;
use crate::resources::Resources;
use crate::srq::Srq;
use crate::table::Table;
use crate::user_context::QueueOwner;
use crate::work_queue::WorkQueue;

/// The SQ and the RQ of a QP, and the configuration that applies to them.
pub(super) struct Queues {
    pub(super) config: QpConfig,
    pub(super) send: Option<WorkQueue>,
    pub(super) receive: ReceiveQueue,
}

impl Queues {
    pub(super) fn new(
        command: &CreateQp,
        extension: Option<&CreateExtendedQp>,
        origin: QpOrigin,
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

        let with = |feature| extension.filter(|_| origin.features & feature != 0);
        if with(FEATURE_HINTS).is_some_and(|qp| qp.hints) {
            send.iter_mut()
                .chain(&mut ring)
                .for_each(WorkQueue::allow_suppression);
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
            privileged: origin.owner == QueueOwner::Kernel,
            qp: Some(origin.serial),
        };
        let receive_accessor = match srqn {
            Some(srqn) => srqs.get(srqn.0).ok_or(Refusal::Missing)?.accessor,
            None => accessor,
        };
        require(accessor.privileged || !receive_accessor.privileged)?;
        let config = QpConfig {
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
            accessor: receive_accessor,
            current: None,
        };
        Ok(Self {
            config,
            send,
            receive,
        })
    }

    /// Returns the SQ and the RQ, as far as the QP has them.
    pub(super) fn rings(&mut self) -> impl Iterator<Item = &mut WorkQueue> {
        self.send.iter_mut().chain(&mut self.receive.ring)
    }

    pub(super) fn sender<'a, 'm, M>(
        &'a mut self,
        resources: &'a mut Resources,
        memory: &'m M,
    ) -> SendContext<'a, 'm, M> {
        SendContext {
            config: &self.config,
            queue: self.send.as_mut(),
            resources,
            memory,
        }
    }

    pub(super) fn receiver<'a, 'm, M>(
        &'a mut self,
        resources: &'a mut Resources,
        memory: &'m M,
    ) -> ReceiveContext<'a, 'm, M> {
        ReceiveContext {
            config: &self.config,
            queue: &mut self.receive,
            resources,
            memory,
        }
    }
}
