// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells. One that names a queue of another owner, or none, is ignored.

use ferrule_hw::doorbell::{CompletionDoorbell, EventDoorbell, WorkDoorbell};
use ferrule_hw::{Eqn, regs};
use ferrule_transport::iwarp::Endpoint;

use super::Function;
use super::contexts::{Owner, Purpose};
use super::eq::ASYNC_EQ;
use crate::dma::AddressSpace;

impl Function {
    pub(super) fn ring(&mut self, offset: usize, value: u64, memory: &AddressSpace) {
        let page = self.contexts.classify(offset);
        if self.card.is_some() {
            self.inspect_doorbell(offset, value, memory);
        }
        match (page, &self.card) {
            (None, _) => self.ring_register(offset, value, memory),
            (Some((owner, Purpose::Send)), _) => self.ring_send(owner, value, memory),
            (Some((owner, _)), None) => self.ring_either(owner, value, memory),
            (Some((owner, Purpose::Receive)), _) => self.ring_receive(owner, value),
            (Some((owner, Purpose::Completion)), _) => self.ring_completion(owner, value, memory),
        };
    }

    fn ring_register(&mut self, offset: usize, value: u64, memory: &AddressSpace) -> Option<()> {
        let (commands, events) = (self.commands.as_mut()?, &mut self.shared.events);
        let event = EventDoorbell::decode(&[value]).ok()?;
        match offset {
            regs::COMMAND_DOORBELL => {
                commands.announce(WorkDoorbell::decode(&[value]).ok()?.producer)
            }
            regs::REPLY_DOORBELL => {
                let doorbell = CompletionDoorbell::decode(&[value]).ok()?;
                (commands.replies).ring(memory, events, self.shared.now, doorbell);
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

    fn ring_send(&mut self, owner: Owner, value: u64, memory: &AddressSpace) -> Option<()> {
        let WorkDoorbell { qpn, producer } = WorkDoorbell::decode(&[value]).ok()?;
        let qp = self.qps.get_mut(qpn.0).filter(|qp| qp.owner == owner)?;
        // A card needs `Reflush` for what is posted to a failed queue pair.
        if self.card.is_some() && qp.has_failed() {
            return None;
        }
        qp.announce_sends(producer);
        qp.hint_at_sends(&mut self.shared, memory);
        self.schedule.wake(qpn);
        Some(())
    }

    /// Rings a card's receive doorbell.
    fn ring_receive(&mut self, owner: Owner, value: u64) -> Option<()> {
        let WorkDoorbell { qpn, producer } = WorkDoorbell::decode(&[value]).ok()?;
        let qp = (self.qps.get_mut(qpn.0)).filter(|qp| qp.owner == owner && !qp.has_failed())?;
        qp.announce_receives(producer);
        if qp.endpoint().is_some_and(Endpoint::lacks_receive) {
            self.schedule.wake(qpn);
        }
        Some(())
    }

    /// Rings a card's completion doorbell.
    fn ring_completion(&mut self, owner: Owner, value: u64, memory: &AddressSpace) -> Option<()> {
        let (doorbell, shared) = (CompletionDoorbell::decode(&[value]).ok()?, &mut self.shared);
        let cq = (shared.cqs.get_mut(doorbell.cqn.0)).filter(|cq| cq.owner == owner)?;
        cq.ring(memory, &mut shared.events, shared.now, doorbell);
        Some(())
    }

    /// Rings a receive or a completion doorbell. The extended profile takes either on either page.
    ///
    /// Only the latter should have the arming bit. But the stock provider leaves that bit of a
    /// receive doorbell uninitialised, so a word that could be either is settled by the records.
    fn ring_either(&mut self, owner: Owner, value: u64, memory: &AddressSpace) -> Option<()> {
        let receive = WorkDoorbell::decode(&[value]).ok()?;
        let completion = CompletionDoorbell::decode(&[value]).ok()?;
        let qp = self
            .qps
            .get_mut(receive.qpn.0)
            .filter(|qp| qp.owner == owner);
        let cq = self.shared.cqs.get_mut(completion.cqn.0);
        let cq = cq.filter(|cq| cq.owner == owner && completion.arm);
        let qp = match (qp, cq) {
            (None, cq) => {
                cq?.ring(memory, &mut self.shared.events, self.shared.now, completion);
                return Some(());
            }
            (Some(qp), None) if !completion.arm => {
                qp.announce_receives(receive.producer);
                qp.hint_at_receives(memory);
                qp
            }
            (Some(qp), cq) => {
                // If the record is newer, its own doorbell is on the way.
                if let Some(cq) = cq.filter(|cq| memory.read(cq.record) == Ok([value])) {
                    cq.ring(memory, &mut self.shared.events, self.shared.now, completion);
                }
                qp.look_for_receives(memory);
                qp
            }
        };
        if qp.has_failed() || qp.endpoint().is_some_and(Endpoint::lacks_receive) {
            self.schedule.wake(receive.qpn);
        }
        Some(())
    }
}
