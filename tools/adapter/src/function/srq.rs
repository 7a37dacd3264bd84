// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.
//!
//! They have no doorbell. The record is read when a queue seems empty, or seems below its limit.

use std::collections::BTreeSet;

use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{CreateSrq, Format, ModifySrq, SrqStatus};
use ferrule_hw::{Qpn, Srqn};

use super::Shared;
use super::eq::{ASYNC_EQ, Subject};
use super::limits::LIMITS;
use super::mr::Accessor;
use super::pages::Ring;
use super::refusal::{Refusal, require};
use super::ring::{Claim, Flaw, WorkQueue};
use crate::dma::{AddressSpace, Fault};

pub(super) struct Srq {
    ring: WorkQueue,
    /// On whose behalf its buffers are filled.
    pub(super) accessor: Accessor,
    /// The queue pairs that receive from it.
    pub(super) users: BTreeSet<Qpn>,
    limit: u16,
    /// Whether its ring or its record could not be reached. It then gives no more entries.
    failed: bool,
}

impl Srq {
    pub(super) fn new(command: &CreateSrq) -> Result<Self, Refusal> {
        let (ring, order) = (Ring::paged(&command.ring)?, command.order);
        Ok(Self {
            ring: WorkQueue::new(ring, order, LIMITS.log2_shared_depth, command.record)?,
            accessor: Accessor {
                pdn: command.pdn,
                privileged: command.privileged,
                qp: None,
            },
            users: BTreeSet::new(),
            limit: 0,
            failed: false,
        })
    }

    pub(super) fn modify(
        &mut self,
        change: &ModifySrq,
        memory: &AddressSpace,
    ) -> Result<(), Refusal> {
        if self.failed {
            return Err(Refusal::State);
        }
        self.ring.try_look_ahead(memory)?;
        let ring = match &change.ring {
            Some(ring) => (self.ring).moved(Ring::paged(ring)?, LIMITS.log2_shared_depth)?,
            None => self.ring,
        };
        require(u32::from(change.limit.unwrap_or(0)) <= ring.capacity())?;
        (self.ring, self.limit) = (ring, change.limit.unwrap_or(self.limit));
        Ok(())
    }

    pub(super) fn status(&self) -> SrqStatus {
        SrqStatus {
            limit: self.limit,
            failed: self.failed,
        }
    }

    fn take(&mut self, length: u32, memory: &AddressSpace) -> Result<Option<Claim>, Fault> {
        if self.ring.available() <= self.limit {
            self.ring.try_look_ahead(memory)?;
        }
        let before = self.ring;
        match self.ring.take_receive(memory, Format::Extended) {
            // With no tag, no completion can report the entry.
            Some(claim) if claim.buffers == Err(Flaw::Unreachable) => Err(Fault),
            Some(claim) if claim.is_shorter_than(length) => {
                self.ring = before;
                Ok(None)
            }
            claim => Ok(claim),
        }
    }
}

impl Shared {
    /// Takes a shared queue's next entry for `qpn`, unless it is shorter than `length`. A queue that
    /// fails takes its queue pairs to the error state.
    pub(super) fn take_shared(
        &mut self,
        srqn: Srqn,
        qpn: Qpn,
        length: u32,
        memory: &AddressSpace,
    ) -> Option<Claim> {
        let (srq, subject) = (self.srqs.get_mut(srqn.0)?, Subject::Srq(srqn));
        if srq.failed {
            self.doomed.push(qpn);
            return None;
        }
        let Ok(claim) = srq.take(length, memory) else {
            srq.failed = true;
            self.events.report(memory, subject, EventKind::SrqError);
            self.doomed.extend(srq.users.iter().rev());
            return None;
        };
        if claim.is_some() && srq.ring.available() < srq.limit {
            srq.limit = 0;
            self.events.report(memory, subject, EventKind::SrqLimit);
        }
        claim
    }

    pub(super) fn destroy_srq(&mut self, srqn: Srqn) -> Result<(), Refusal> {
        if !self.srqs.find(srqn.0)?.users.is_empty() {
            return Err(Refusal::Busy);
        }
        self.events.forget(ASYNC_EQ, Subject::Srq(srqn));
        self.srqs.remove(srqn.0).map(drop)
    }
}
