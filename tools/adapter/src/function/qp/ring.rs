// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's side of a send or a receive ring.

use ferrule_hw::cmd::WorkRing;
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::limits::PAGE_SHIFT;
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::{Cqn, DmaAddress};

use crate::dma::{AddressSpace, Fault};
use crate::function::pages::{Geometry, PageList, Ring};
use crate::function::refusal::{Refusal, require};

/// A ring of requests. Its indices count units of `2^order` blocks, and wrap at 2^16.
pub(super) struct WorkQueue {
    ring: Ring,
    order: u8,
    pub(super) cqn: Cqn,
    record: DmaAddress,
    /// What the record held before the last reset, until a doorbell shows that it is in use again.
    stale_record: Option<u64>,
    producer: u16,
    consumer: u16,
}

impl WorkQueue {
    pub(super) fn new(command: &WorkRing, order: u8, max_log2: u8) -> Result<Self, Refusal> {
        let units = command.depth.log2().checked_sub(order);
        require(units.is_some_and(|log2| log2 <= max_log2) && command.record.0 % 8 == 0)?;
        let geometry = Geometry {
            list: match command.table {
                true => PageList::flat(command.addresses[0]),
                false => PageList::Inline(command.addresses),
            },
            count: command.pages.into(),
            shift: PAGE_SHIFT + command.page_order,
            offset: command.offset.into(),
        };
        Ok(Self {
            ring: Ring::new(&geometry, command.depth)?,
            order,
            cqn: command.cqn,
            record: command.record,
            stale_record: None,
            producer: 0,
            consumer: 0,
        })
    }

    /// Returns the number of words in a unit.
    pub(super) fn unit_words(&self) -> usize {
        BLOCK_WORDS << self.order
    }

    /// Returns the number of units that are posted and not yet taken.
    pub(super) fn available(&self) -> u16 {
        self.producer.wrapping_sub(self.consumer)
    }

    /// Takes the index in a doorbell.
    pub(super) fn announce(&mut self, producer: u16) {
        self.stale_record = None;
        self.advance(producer);
    }

    /// Takes the index in the doorbell record, which is written before each doorbell.
    pub(super) fn look_ahead(&mut self, memory: &AddressSpace) {
        match memory.read(self.record) {
            Ok([word]) if Some(word) != self.stale_record => self.advance(producer_in(word)),
            _ => {}
        }
    }

    /// Moves the producer on. A doorbell that the record has overtaken looks the same as one that
    /// claims more than the ring holds, and both are ignored.
    fn advance(&mut self, producer: u16) {
        let claimed = producer.wrapping_sub(self.consumer);
        if claimed > self.available()
            && u32::from(claimed) <= self.ring.depth.entries() >> self.order
        {
            self.producer = producer;
        }
    }

    /// Empties the ring for use after a reset.
    ///
    /// Kernel drivers start again from zero, and may leave the old index in the record. Providers
    /// either zero both or, like the stock one, carry on counting.
    pub(super) fn restart(&mut self, memory: &AddressSpace, kernel: bool) {
        let [word] = memory.read(self.record).unwrap_or_default();
        self.stale_record = Some(word);
        self.consumer = if kernel { 0 } else { producer_in(word) };
        self.producer = self.consumer;
    }

    /// Copies out blocks, from `skip` units after the next on.
    pub(super) fn peek(
        &self,
        memory: &AddressSpace,
        skip: u16,
        words: &mut [u64],
    ) -> Result<(), Fault> {
        let unit = u32::from(self.consumer.wrapping_add(skip));
        self.ring.read(memory, unit << self.order, words)
    }

    /// Takes up to `units` units, and returns the index of the first.
    pub(super) fn take(&mut self, units: u16) -> u16 {
        let index = self.consumer;
        self.consumer = index.wrapping_add(units.min(self.available()));
        index
    }
}

fn producer_in(record: u64) -> u16 {
    WorkDoorbell::decode(&[record]).map_or(0, |doorbell| doorbell.producer)
}
