// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.
//!
//! The base interface shows a consumer's position only when it arms, so an overrun cannot be seen:
//! new entries overwrite old ones.

use ferrule_hw::cmd::CreateCq;
use ferrule_hw::doorbell::CompletionDoorbell;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::Format;
use ferrule_hw::limits::{INLINE_PAGES, PAGE_SHIFT};
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::{Cqn, DmaAddress, Eqn};

use super::contexts::Owner;
use super::eq::{ASYNC_EQ, Event, Events, Subject};
use super::limits::CAPABILITIES;
use super::pages::{Geometry, PageList, Ring};
use super::refusal::{Refusal, require};
use crate::dma::AddressSpace;

/// A doorbell has only these bits of the consumer's index.
const INDEX_MASK: u32 = (1 << 24) - 1;

/// Which entries raise an event. Arming only ever widens it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    No,
    Solicited,
    Any,
}

pub(super) struct Cq {
    cqn: Cqn,
    ring: Ring,
    eqn: Eqn,
    pub(super) record: DmaAddress,
    pub(super) owner: Owner,
    pub(super) format: Format,
    /// The work queues that complete here.
    pub(super) users: u32,
    producer: u32,
    /// How many entries have followed the latest solicited or failed one.
    since_solicited: u32,
    armed: Armed,
    /// Whether its ring could not be reached. It then takes no more entries.
    failed: bool,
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
            users: 0,
            producer: 0,
            since_solicited: u32::MAX,
            armed: Armed::No,
            failed: false,
        }
    }

    pub(super) fn create(
        command: &CreateCq,
        format: Format,
        owner: Owner,
        events: &Events,
    ) -> Result<Self, Refusal> {
        require(command.depth.log2() <= CAPABILITIES.log2_completion_depth)?;
        require((command.table || command.pages == 1) && command.record.0 % 8 == 0)?;
        if !events.takes_completions(command.eqn) {
            return Err(Refusal::Missing);
        }
        let geometry = Geometry {
            list: match command.table {
                true => PageList::flat(command.ring),
                false => PageList::Inline([command.ring; INLINE_PAGES]),
            },
            count: command.pages.into(),
            shift: PAGE_SHIFT + command.page_order,
            offset: command.offset.into(),
        };
        let ring = Ring::new(&geometry, command.depth)?;
        Ok(Self {
            format,
            ..Self::new(command.cqn, ring, command.eqn, command.record, owner)
        })
    }

    /// Drops the events that still wait for room, before the queue is destroyed.
    pub(super) fn forget_events(&self, events: &mut Events) {
        events.forget(self.eqn, Subject::Cq(self.cqn));
        events.forget(ASYNC_EQ, Subject::Cq(self.cqn));
    }

    /// Appends the entry that `encode` makes for an owner bit.
    pub(super) fn push(
        &mut self,
        memory: &AddressSpace,
        events: &mut Events,
        solicited: bool,
        encode: impl FnOnce(bool) -> [u64; BLOCK_WORDS],
    ) {
        if self.failed {
            return;
        }
        let words = encode(self.ring.depth.owner(self.producer));
        let block = self.ring.block(memory, self.producer);
        if block
            .and_then(|block| memory.publish(block, &words))
            .is_err()
        {
            self.failed = true;
            let event = Event::Async(EventKind::CqError);
            return events.post(memory, ASYNC_EQ, Subject::Cq(self.cqn), event);
        }
        self.producer = self.producer.wrapping_add(1);
        self.since_solicited = if solicited {
            0
        } else {
            self.since_solicited.saturating_add(1)
        };
        if self.armed == Armed::Any || (self.armed == Armed::Solicited && solicited) {
            self.notify(memory, events);
        }
    }

    /// Arms the queue. The doorbell races with new entries, so an unread one counts as new.
    pub(super) fn ring(
        &mut self,
        memory: &AddressSpace,
        events: &mut Events,
        doorbell: CompletionDoorbell,
    ) {
        if !doorbell.arm {
            return;
        }
        let unread = self.producer.wrapping_sub(doorbell.consumer) & INDEX_MASK;
        let (armed, missed) = match doorbell.solicited {
            true => (Armed::Solicited, self.since_solicited < unread),
            false => (Armed::Any, unread > 0),
        };
        self.armed = self.armed.max(armed);
        if missed {
            self.notify(memory, events);
        }
    }

    fn notify(&mut self, memory: &AddressSpace, events: &mut Events) {
        self.armed = Armed::No;
        events.post(
            memory,
            self.eqn,
            Subject::Cq(self.cqn),
            Event::Completion(self.producer),
        );
    }
}
