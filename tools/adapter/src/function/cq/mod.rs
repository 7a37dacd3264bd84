// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.
//!
//! The base interface shows a consumer's position only when it arms, so an overrun cannot be seen:
//! new entries overwrite old ones. An extended queue has a record of that position.

mod adaptive;
mod notify;
mod resize;

use std::collections::BTreeSet;
use std::time::Duration;

use ferrule_hw::cmd::CreateCq;
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{CONSUMER_RECORD, CreateExtendedCq, Format, PagedRing};
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::{Cqn, DmaAddress, Eqn, Pdn, Qpn};

use super::Shared;
use super::contexts::Owner;
use super::eq::{ASYNC_EQ, Events, Subject};
use super::limits::CAPABILITIES;
use super::pages::Ring;
use super::qp::Identity;
use super::refusal::{Refusal, require};
use crate::dma::{AddressSpace, Fault};
use notify::Trigger;
use resize::Move;

pub(super) struct Cq {
    cqn: Cqn,
    ring: Ring,
    eqn: Eqn,
    pub(super) record: DmaAddress,
    pub(super) owner: Owner,
    pub(super) format: Format,
    /// The queue pairs that complete here, by domain.
    users: BTreeSet<(Pdn, Qpn)>,
    producer: u32,
    /// The same without wrapping.
    count: u64,
    /// Present if an overrun is an error: the consumer's index when it was last looked at.
    consumer: Option<u32>,
    timestamps: bool,
    trigger: Trigger,
    /// Present while a command is resizing it.
    moving: Option<Move>,
    /// Whether it was overrun, or could not be reached. It then takes no more entries.
    failed: bool,
}

fn ring_of(ring: &PagedRing) -> Result<Ring, Refusal> {
    require(ring.depth.log2() <= CAPABILITIES.log2_completion_depth)?;
    Ring::paged(ring)
}

impl Cq {
    pub(super) fn new(cqn: Cqn, ring: Ring, eqn: Eqn, record: DmaAddress, owner: Owner) -> Self {
        Self {
            cqn,
            ring,
            eqn,
            record,
            owner,
            format: Format::Base,
            users: BTreeSet::new(),
            producer: 0,
            count: 0,
            consumer: None,
            timestamps: false,
            trigger: Trigger::new(false),
            moving: None,
            failed: false,
        }
    }

    pub(super) fn create(
        command: &CreateCq,
        extension: Option<&CreateExtendedCq>,
        owner: Owner,
        events: &Events,
    ) -> Result<Self, Refusal> {
        let ring = ring_of(&PagedRing {
            address: command.ring,
            offset: command.offset,
            pages: command.pages,
            page_order: command.page_order,
            table: command.table,
            depth: command.depth,
        })?;
        require(command.record.0 % 8 == 0)?;
        if !events.takes_completions(command.eqn) {
            return Err(Refusal::Missing);
        }
        let base = Self::new(command.cqn, ring, command.eqn, command.record, owner);
        Ok(match extension {
            None => base,
            Some(extension) => Self {
                format: Format::Extended,
                consumer: (!extension.ignore_overrun).then_some(0),
                timestamps: extension.timestamps,
                trigger: Trigger::new(extension.adaptive),
                ..base
            },
        })
    }

    pub(super) fn add_user(&mut self, qp: &Identity) {
        self.users.insert((qp.accessor.pdn, qp.qpn));
    }

    pub(super) fn remove_user(&mut self, qp: &Identity) {
        self.users.remove(&(qp.accessor.pdn, qp.qpn));
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.users.is_empty()
    }

    /// Returns whether a queue pair of the domain `pdn` completes here.
    pub(super) fn serves(&self, pdn: Pdn) -> bool {
        let first = self.users.range((pdn, Qpn(0))..).next();
        first.is_some_and(|(domain, _)| *domain == pdn)
    }

    /// Returns how many entries it has ever had.
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Drops the events that still wait, before the queue is destroyed.
    pub(super) fn forget_events(&mut self, events: &mut Events) {
        self.stop_timer(events);
        events.forget(self.eqn, Subject::Cq(self.cqn));
        events.forget(ASYNC_EQ, Subject::Cq(self.cqn));
    }

    /// Reads an extended queue's consumer record.
    fn read_consumer(&self, memory: &AddressSpace) -> Result<u32, Fault> {
        let [word] = memory.read(self.record.offset(CONSUMER_RECORD as u64))?;
        Ok((word & 0xffff_ffff) as u32)
    }

    /// Returns whether another entry may be written. A record that makes no sense frees none.
    fn has_room(&mut self, memory: &AddressSpace) -> bool {
        let (producer, entries) = (self.producer, self.ring.depth.entries());
        let fits = |consumer| producer.wrapping_sub(consumer) < entries;
        if self.consumer.is_none_or(fits) {
            return true;
        }
        let Ok(consumer) = self.read_consumer(memory) else {
            return false;
        };
        self.consumer = Some(consumer);
        fits(consumer)
    }

    /// Appends the entry that `encode` makes for an owner bit.
    pub(super) fn push(
        &mut self,
        memory: &AddressSpace,
        events: &mut Events,
        now: Duration,
        solicited: bool,
        encode: impl FnOnce(bool) -> [u64; BLOCK_WORDS],
    ) {
        if self.failed {
            return;
        }
        let words = encode(self.ring.depth.owner(self.producer));
        if !self.has_room(memory) || self.ring.publish(memory, self.producer, &words).is_err() {
            self.failed = true;
            return events.report(memory, Subject::Cq(self.cqn), EventKind::CqError);
        }
        self.producer = self.producer.wrapping_add(1);
        self.count = self.count.saturating_add(1);
        self.added(memory, events, now, solicited);
    }
}

impl Shared {
    /// Reports the end of a request. An extended queue that fails dooms its queue pairs.
    pub(super) fn complete(
        &mut self,
        memory: &AddressSpace,
        cqn: Option<Cqn>,
        mut completion: Completion,
        solicited: bool,
    ) {
        let Some(cq) = cqn.and_then(|cqn| self.cqs.get_mut(cqn.0)) else {
            return;
        };
        let (format, had_failed, now) = (cq.format, cq.failed, self.now);
        if cq.timestamps {
            completion.timestamp = super::ticks(now, self.paused);
        }
        let solicited = solicited || completion.status != Status::Success;
        cq.push(memory, &mut self.events, now, solicited, |owner| {
            format.encode_completion(&completion, owner)
        });
        if cq.count == 1 {
            for extra in self.variations.after_first(&completion, cq.owner) {
                cq.push(memory, &mut self.events, now, false, |owner| {
                    extra.encode(owner)
                });
            }
        }
        self.chains.reach(cq.cqn, cq.count);
        if cq.failed && format == Format::Extended {
            match had_failed {
                true => self.doomed.push(completion.qpn),
                false => (self.doomed).extend(cq.users.iter().rev().map(|(_, qpn)| qpn)),
            }
        }
    }
}
