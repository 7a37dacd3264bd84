// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's side of a send ring, a receive ring or a shared one.

use std::sync::atomic::{Ordering::SeqCst, fence};

use ferrule_hw::DmaAddress;
use ferrule_hw::cmd::Refusal;
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::extended::{self, CreateExtendedQp, Format, HINT_OFFSET};
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::rqe::ReceiveEntry;
use ferrule_hw::sqe::Scatter;

use crate::dma::{Dma, Fault};
use crate::page_table::Ring;
use crate::refusal::require;

/// Words in the longest entry.
const MAX_WORDS: usize = BLOCK_WORDS << CreateExtendedQp::MAX_ORDER;

/// Why a receive entry has no buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WqeError {
    Unreachable,
    Malformed,
}

/// A private copy of a receive entry, from when it is taken to its completion.
pub(crate) struct ReceiveWqe {
    pub(crate) index: u16,
    /// What a shared queue's completion has in the place of `index`.
    pub(crate) tag: u16,
    pub(crate) buffers: Result<Scatter, WqeError>,
}

impl ReceiveWqe {
    /// Returns whether its buffers are known to have room for fewer than `length` bytes.
    #[inline]
    pub(crate) fn is_shorter_than(&self, length: u32) -> bool {
        length != 0 && (self.buffers.as_ref()).is_ok_and(|list| list.length() < length.into())
    }
}

/// How far a managed queue has run, and may.
#[derive(Clone, Copy, Default)]
struct EnableState {
    started: u64,
    allowed: u64,
    /// Whether a send has started and not completed.
    busy: bool,
}

/// A ring of requests. Its indices count units of `2^order` blocks, and wrap at 2^16.
#[derive(Clone, Copy)]
pub(crate) struct WorkQueue {
    ring: Ring,
    order: u8,
    record: DmaAddress,
    /// What the record held before the last reset, until a doorbell shows that it is in use again.
    stale_record: Option<u64>,
    producer: u16,
    consumer: u16,
    /// Present if it is managed. `producer` then means nothing.
    managed: Option<EnableState>,
    /// Present if its record has a hint: whether that is set.
    suppressed: Option<bool>,
    /// The bits of a receive's index that its completion has.
    index_mask: u16,
}

impl WorkQueue {
    /// Makes an empty queue, if `ring` has from one to `2^max_log2` units.
    pub(crate) fn new(
        ring: Ring,
        order: u8,
        max_log2: u8,
        record: DmaAddress,
    ) -> Result<Self, Refusal> {
        let units = ring.depth.log2().checked_sub(order);
        require(units.is_some_and(|log2| log2 <= max_log2) && record.0 % 8 == 0)?;
        require(order <= CreateExtendedQp::MAX_ORDER)?;
        Ok(Self {
            ring,
            order,
            record,
            stale_record: None,
            producer: 0,
            consumer: 0,
            managed: None,
            suppressed: None,
            index_mask: u16::MAX,
        })
    }

    /// Makes a new queue a managed one.
    pub(crate) fn manage(&mut self) {
        (self.managed, self.suppressed) = (Some(EnableState::default()), None);
    }

    /// Has the indices in the completions of a new receive queue wrap at its size.
    pub(crate) fn wrap_indices(&mut self) {
        self.index_mask = u16::try_from(self.capacity() - 1).unwrap_or(u16::MAX);
    }

    /// Notes that a new queue's record has a hint.
    pub(crate) fn allow_suppression(&mut self) {
        self.suppressed = Some(false);
    }

    fn store_suppression(&mut self, memory: &impl Dma, set: bool) -> bool {
        let changes = self.suppressed == Some(!set);
        if changes {
            self.suppressed = Some(set);
            // If the adapter cannot reach it, nothing that the adapter does is worse for that.
            let _ = memory.publish(self.record.offset(HINT_OFFSET as u64), &[set.into()]);
        }
        changes
    }

    /// Tells software that it need not ring, and returns whether that is news.
    pub(crate) fn suppress_doorbell(&mut self, memory: &impl Dma) -> bool {
        self.store_suppression(memory, true)
    }

    /// Tells software to ring again, and returns whether that is news. What it has posted without
    /// ringing is in the record by then.
    pub(crate) fn require_doorbell(&mut self, memory: &impl Dma) -> bool {
        let cleared = self.store_suppression(memory, false);
        if cleared {
            fence(SeqCst);
        }
        cleared
    }

    pub(crate) fn is_managed(&self) -> bool {
        self.managed.is_some()
    }

    /// Lets a managed queue start `count` requests in all. No leave is taken back.
    pub(crate) fn enable(&mut self, count: u64) {
        if let Some(managed) = &mut self.managed {
            managed.allowed = managed.allowed.max(count);
        }
    }

    /// Puts a managed queue back at its start, with no leave to run.
    pub(crate) fn disable(&mut self) {
        if self.is_managed() {
            (self.managed, self.consumer) = (Some(EnableState::default()), 0);
        }
    }

    /// Says whether a send is under way, during which a managed queue reads no other.
    pub(crate) fn set_busy(&mut self, busy: bool) {
        if let Some(managed) = &mut self.managed {
            managed.busy = busy;
        }
    }

    /// Returns the same queue in another ring, if what is posted fits there.
    pub(crate) fn moved(self, ring: Ring, max_log2: u8) -> Result<Self, Refusal> {
        let empty = Self::new(ring, self.order, max_log2, self.record)?;
        require(u32::from(self.available()) <= empty.capacity())?;
        Ok(Self { ring, ..self })
    }

    /// Returns the number of units that it holds.
    pub(crate) fn capacity(&self) -> u32 {
        self.ring.depth.entries() >> self.order
    }

    /// Returns the number of units that are posted and not yet taken. A managed queue offers one
    /// at a time.
    pub(crate) fn available(&self) -> u16 {
        match self.managed {
            None => self.producer.wrapping_sub(self.consumer),
            Some(managed) => (managed.started < managed.allowed && !managed.busy).into(),
        }
    }

    /// Takes the index in a doorbell.
    pub(crate) fn set_producer(&mut self, producer: u16) {
        self.stale_record = None;
        self.advance(producer);
    }

    /// Takes the index in the doorbell record, which is written before each doorbell.
    pub(crate) fn try_read_record(&mut self, memory: &impl Dma) -> Result<(), Fault> {
        let [word] = memory.read(self.record)?;
        if Some(word) != self.stale_record {
            self.advance(producer_in(word));
        }
        Ok(())
    }

    /// Does the same for a queue that can do without its record, because it has a doorbell.
    pub(crate) fn read_record(&mut self, memory: &impl Dma) {
        let _ = self.try_read_record(memory);
    }

    /// Moves the producer on. A doorbell that the record has overtaken looks the same as one that
    /// claims more than the ring holds, and both are ignored.
    fn advance(&mut self, producer: u16) {
        let announced = producer.wrapping_sub(self.consumer);
        if announced > self.available() && u32::from(announced) <= self.capacity() {
            self.producer = producer;
        }
    }

    /// Empties the ring for use after a reset.
    ///
    /// Kernel drivers start again from zero, and may leave the old index in the record. Providers
    /// either zero both or, like the stock one, carry on counting.
    pub(crate) fn restart(&mut self, memory: &impl Dma, kernel: bool) {
        if self.is_managed() {
            return;
        }
        let [word] = memory.read(self.record).unwrap_or_default();
        self.stale_record = Some(word);
        self.consumer = if kernel { 0 } else { producer_in(word) };
        self.producer = self.consumer;
    }

    /// Copies out blocks, from `skip` units after the next on.
    pub(crate) fn peek(
        &self,
        memory: &impl Dma,
        skip: u16,
        words: &mut [u64],
    ) -> Result<(), Fault> {
        let unit = u32::from(self.consumer.wrapping_add(skip));
        self.ring.read(memory, unit << self.order, words)
    }

    /// Decodes the next entry, which is one unit long.
    ///
    /// Most use no more than their first `SHORT` words. The rest are fetched only if what `decode`
    /// makes of those is not `whole`.
    #[inline]
    pub(crate) fn decode<const SHORT: usize, T>(
        &self,
        memory: &impl Dma,
        decode: impl Fn(&[u64]) -> T,
        whole: impl Fn(&T) -> bool,
    ) -> Result<T, Fault> {
        let size = BLOCK_WORDS << self.order;
        let start = &mut [0; SHORT][..size.min(SHORT)];
        self.peek(memory, 0, start)?;
        let entry = decode(start);
        if size <= SHORT || whole(&entry) {
            return Ok(entry);
        }
        let all = &mut [0; MAX_WORDS][..size];
        self.peek(memory, 0, all)?;
        Ok(decode(all))
    }

    /// Takes the next receive entry, if one is posted.
    #[inline]
    pub(crate) fn take_receive(&mut self, memory: &impl Dma, format: Format) -> Option<ReceiveWqe> {
        if self.available() == 0 {
            return None;
        }
        let decode = |words: &[u64]| match format {
            Format::Base => extended::Receive {
                tag: 0,
                buffers: ReceiveEntry::decode(words).map(|entry| entry.buffer.into()),
            },
            Format::Extended => extended::decode_receive(words),
        };
        let entry = self.decode::<BLOCK_WORDS, _>(memory, decode, |entry| entry.buffers.is_ok());
        let (tag, buffers) = match entry {
            Ok(entry) => (entry.tag, entry.buffers.map_err(|_| WqeError::Malformed)),
            Err(Fault) => (0, Err(WqeError::Unreachable)),
        };
        Some(ReceiveWqe {
            index: self.take(1) & self.index_mask,
            tag,
            buffers,
        })
    }

    /// Does the same without reading it, for a flush. A managed queue has nothing to flush.
    pub(crate) fn skip_receive(&mut self) -> Option<ReceiveWqe> {
        (self.available() > 0 && !self.is_managed()).then(|| ReceiveWqe {
            index: self.take(1) & self.index_mask,
            tag: 0,
            buffers: Ok(Scatter::default()),
        })
    }

    /// Takes up to `units` units, and returns the index of the first.
    pub(crate) fn take(&mut self, units: u16) -> u16 {
        let (index, units) = (self.consumer, units.min(self.available()));
        self.consumer = index.wrapping_add(units);
        if let Some(managed) = &mut self.managed {
            managed.started += u64::from(units);
        }
        index
    }
}

fn producer_in(record: u64) -> u16 {
    WorkDoorbell::decode(&[record]).map_or(0, |doorbell| doorbell.producer)
}
