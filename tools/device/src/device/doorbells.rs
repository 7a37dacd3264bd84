// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Handling doorbells. A doorbell is ignored if its queue does not exist, or if it was rung on a
//! page that belongs to another user context.

use ferrule_hw::doorbell::{CompletionDoorbell, EventDoorbell, WorkDoorbell};
use ferrule_hw::extended::Side;
use ferrule_hw::{Eqn, regs};

use super::Device;
use crate::dma::Dma;
use crate::eq::ASYNC_EQ;
use crate::user_context::{DoorbellType, QueueOwner};

impl Device {
    pub(super) fn ring(&mut self, offset: usize, value: u64, memory: &impl Dma) {
        let page = self.contexts.classify(offset);
        if self.card.is_some() {
            self.inspect_doorbell(offset, value, memory);
        }
        match (page, &self.card) {
            (None, _) => self.ring_register(offset, value, memory),
            (Some((owner, DoorbellType::Send)), _) => self.ring_send(owner, value, memory),
            (Some((owner, _)), None) => self.ring_rq_or_cq(owner, value, memory),
            (Some((owner, DoorbellType::Receive)), _) => self.ring_receive(owner, value),
            (Some((owner, DoorbellType::Completion)), _) => {
                self.ring_completion(owner, value, memory)
            }
        };
    }

    fn ring_register(&mut self, offset: usize, value: u64, memory: &impl Dma) -> Option<()> {
        let (commands, events) = (self.commands.as_mut()?, &mut self.resources.events);
        let event = EventDoorbell::decode(&[value]).ok()?;
        match offset {
            regs::COMMAND_DOORBELL => {
                commands.set_producer(WorkDoorbell::decode(&[value]).ok()?.producer)
            }
            regs::REPLY_DOORBELL => {
                let doorbell = CompletionDoorbell::decode(&[value]).ok()?;
                (commands.replies).ring(memory, events, doorbell);
            }
            regs::AEQ_DOORBELL => events.ring(memory, ASYNC_EQ, event),
            regs::EQ_DOORBELLS..regs::COMMAND_DOORBELL => {
                let eqn = Eqn(((offset - regs::EQ_DOORBELLS) / 8).try_into().ok()?);
                events.ring(memory, eqn, event);
            }
            _ => {}
        }
        Some(())
    }

    fn ring_send(&mut self, owner: QueueOwner, value: u64, memory: &impl Dma) -> Option<()> {
        let WorkDoorbell { qpn, producer } = WorkDoorbell::decode(&[value]).ok()?;
        let qp = self.qps.get_mut(qpn.0).filter(|qp| qp.owner == owner)?;
        // A card flushes the WQEs that are posted to a QP in the error state only after a `Reflush`
        // command.
        if self.card.is_some() && qp.has_failed() {
            return None;
        }
        qp.with_queue(Side::Send, |sq| sq.ring(producer, memory));
        qp.suppress_send_doorbell(&mut self.resources, memory);
        self.scheduler.wake(qpn);
        Some(())
    }

    /// Handles an RQ doorbell on the `erdma` profile.
    fn ring_receive(&mut self, owner: QueueOwner, value: u64) -> Option<()> {
        let WorkDoorbell { qpn, producer } = WorkDoorbell::decode(&[value]).ok()?;
        let qp = (self.qps.get_mut(qpn.0)).filter(|qp| qp.owner == owner && !qp.has_failed())?;
        qp.with_queue(Side::Receive, |rq| rq.set_producer(producer));
        if qp.is_waiting_for_receive() {
            self.scheduler.wake(qpn);
        }
        Some(())
    }

    /// Handles a CQ doorbell on the `erdma` profile.
    fn ring_completion(&mut self, owner: QueueOwner, value: u64, memory: &impl Dma) -> Option<()> {
        let doorbell = CompletionDoorbell::decode(&[value]).ok()?;
        let cq = (self.resources.cqs.get_mut(doorbell.cqn.0)).filter(|cq| cq.owner == owner)?;
        cq.ring(memory, &mut self.resources.events, doorbell);
        Some(())
    }

    /// Handles an RQ or a CQ doorbell on the `extended` profile, which accepts either on either
    /// page.
    ///
    /// Only a CQ doorbell should have the arm bit. But rdma-core's erdma provider leaves that bit
    /// of an RQ doorbell uninitialised, so an ambiguous value is compared with the doorbell records
    /// to find its queue.
    fn ring_rq_or_cq(&mut self, owner: QueueOwner, value: u64, memory: &impl Dma) -> Option<()> {
        let receive = WorkDoorbell::decode(&[value]).ok()?;
        let completion = CompletionDoorbell::decode(&[value]).ok()?;
        let qp = self
            .qps
            .get_mut(receive.qpn.0)
            .filter(|qp| qp.owner == owner);
        let cq = self.resources.cqs.get_mut(completion.cqn.0);
        let cq = cq.filter(|cq| cq.owner == owner && completion.arm);
        let qp = match (qp, cq) {
            (None, cq) => {
                cq?.ring(memory, &mut self.resources.events, completion);
                return Some(());
            }
            (Some(qp), None) if !completion.arm => {
                qp.with_queue(Side::Receive, |rq| rq.ring(receive.producer, memory));
                qp.suppress_receive_doorbell(memory);
                qp
            }
            (Some(qp), cq) => {
                // If the CQ's record holds a newer value, the doorbell for that value is still to
                // come.
                if let Some(cq) = cq.filter(|cq| memory.read(cq.record) == Ok([value])) {
                    cq.ring(memory, &mut self.resources.events, completion);
                }
                qp.with_queue(Side::Receive, |rq| rq.read_record(memory));
                qp
            }
        };
        if qp.has_failed() || qp.is_waiting_for_receive() {
            self.scheduler.wake(receive.qpn);
        }
        Some(())
    }
}
