// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A completion queue, and the queue pairs that report to it.

use super::{Doorbells, Limits, QueuePair, wc};
use crate::{
    errno::{EINVAL, EIO, EPROTO, Result},
    lock::{Locking, SpinLock},
    memory::{Allocator, Doorbell, Pages, Record, Resource, publish},
    sys::ibv_wc,
};
use ferrule_hw::{
    Cqn, Qpn,
    abi::{CqReply, QueueRequest},
    doorbell::{self, CompletionDoorbell},
    extended::{Format, Side},
    queue,
    ring::Depth,
};
use std::{
    mem,
    ops::Deref,
    ptr,
    sync::atomic::{AtomicU8, Ordering},
};

/// A ring that the driver has yet to hear of.
struct NewRing {
    /// The number of entries to ask the driver for.
    entries: u32,
    depth: Depth,
    pages: Pages,
}

impl NewRing {
    fn new(limits: &Limits, wanted: u32, allocator: Option<Allocator>) -> Result<Self> {
        let entries = limits.completions(wanted)?;
        let depth = Depth::at_least(entries).ok_or(EINVAL)?;
        Ok(Self {
            entries,
            depth,
            pages: Pages::for_ring(depth.block_bytes(), allocator, Resource::CompletionQueue)?,
        })
    }
}

/// The memory of a completion queue that the driver has yet to create.
pub(crate) struct NewCompletionQueue<'ctx> {
    doorbells: &'ctx Doorbells,
    allocator: Option<Allocator>,
    ring: NewRing,
    record: Record<'ctx>,
}

impl<'ctx> NewCompletionQueue<'ctx> {
    pub(crate) fn new(
        doorbells: &'ctx Doorbells,
        limits: &Limits,
        wanted: u32,
        allocator: Option<Allocator>,
    ) -> Result<Self> {
        Ok(Self {
            doorbells,
            allocator,
            ring: NewRing::new(limits, wanted, allocator)?,
            record: doorbells.records.allocate()?,
        })
    }

    /// The number of entries to ask the driver for.
    pub(crate) fn entries(&self) -> u32 {
        self.ring.entries
    }

    pub(crate) fn request(&self) -> Result<QueueRequest> {
        super::request(&self.ring.pages, Some(&self.record))
    }

    /// The queue that the driver has made of the request.
    pub(crate) fn created<P>(
        self,
        reply: &CqReply,
        locking: Locking,
    ) -> Result<CompletionQueue<'ctx, P>> {
        let NewRing { depth, pages, .. } = self.ring;
        if reply.entries != depth.entries() {
            return Err(EPROTO);
        }
        let consumer = Consumer {
            entries: queue::CompletionQueue::new(reply.cqn, depth).in_format(self.doorbells.format),
            ring: pages,
            pairs: Vec::new(),
            stray: false,
            flushing: 0,
        };
        let [record, ..] = self.record.words();
        publish(
            record,
            CompletionDoorbell::before_first(reply.cqn).encode()[0],
        );
        let offset = doorbell::completion_offset(reply.cqn);
        Ok(CompletionQueue {
            consumer: SpinLock::new(consumer, locking),
            events: AtomicU8::new(0),
            doorbell: self.doorbells.completion.doorbell(offset),
            allocator: self.allocator,
            record: self.record,
        })
    }
}

/// A queue pair that reports to a completion queue.
struct Attachment<P> {
    qpn: Qpn,
    pair: P,
    /// Which of its queues do.
    sides: &'static [Side],
}

pub(super) struct Consumer<P> {
    entries: queue::CompletionQueue,
    pub(super) ring: Pages,
    /// Sorted by number.
    pairs: Vec<Attachment<P>>,
    /// An entry matched no request, and the program has not been told.
    stray: bool,
    /// The place in `pairs` that the software flush has reached.
    flushing: usize,
}

/// A completion queue. `P` points to a queue pair.
///
/// A queue pair is only ever reached under the queue's lock, so no poller uses one that has been
/// detached.
pub(crate) struct CompletionQueue<'ctx, P> {
    pub(super) consumer: SpinLock<Consumer<P>>,
    events: AtomicU8,
    doorbell: Doorbell<'ctx>,
    allocator: Option<Allocator>,
    pub(super) record: Record<'ctx>,
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> Consumer<P> {
    /// The place of the queue pair `qpn`, or else where it belongs.
    #[inline]
    fn find(&self, qpn: Qpn) -> std::result::Result<usize, usize> {
        self.pairs
            .binary_search_by_key(&qpn, |attached| attached.qpn)
    }

    #[inline]
    fn complete(&self, words: &[u64]) -> Option<(ibv_wc, u64)> {
        let completion = self.entries.format().decode_completion(words).ok()?;
        let pair = &self.pairs.get(self.find(completion.qpn).ok()?)?.pair;
        let id = pair.retire(completion.source, completion.index)?;
        let wc = wc::describe(&completion, id, pair.service);
        Some((wc, completion.timestamp))
    }

    /// Ends one pending request in place of an adapter that has gone.
    #[cold]
    fn flush_one(&mut self) -> Option<ibv_wc> {
        // The adapter's last entry may have come after the caller found the ring empty.
        if !self.entries.is_empty(&self.ring.ring(0)) {
            return None;
        }
        let count = self.pairs.len();
        (self.flushing..self.flushing + count).find_map(|place| {
            self.flushing = place % count;
            let Attachment { qpn, pair, sides } = self.pairs.get(self.flushing)?;
            let flush = |&side| Some(wc::flushed(*qpn, side, pair.flush_one(side)?));
            sides.iter().find_map(flush)
        })
    }

    /// Tells an extended adapter which entries it may write again. A base one never looks.
    ///
    /// This comes before their requests' places can be used again. Otherwise another thread could
    /// overrun a queue that has room for every request.
    #[inline]
    fn free_entries(&self, record: &Record<'_>) {
        let [_, consumed, ..] = record.words();
        publish(consumed, self.entries.consumed());
    }

    /// Drops the completions of `pair`, and frees the places that they had in its shared queue.
    fn purge(&mut self, pair: &QueuePair<'_>, record: &Record<'_>) {
        let mut shared = pair.shared.map(|shared| shared.lock());
        self.entries.purge(&self.ring.ring(0), pair.qpn, |tag| {
            if let Some(shared) = &mut shared {
                shared.retire(tag);
            }
        });
        self.free_entries(record);
    }

    /// Forgets the queue pair at `place`, and drops its completions.
    fn remove(&mut self, place: usize, record: &Record<'_>) {
        let pair = self.pairs.remove(place).pair;
        self.purge(&pair, record);
    }
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> CompletionQueue<'ctx, P> {
    /// Lets `put` fill the start of `out` from completions and their timestamps; returns how many.
    ///
    /// An entry that matches no request is dropped. A card may write such entries. On an extended
    /// queue one is a fault, which is reported as `EIO` after the completions before it.
    ///
    /// Once the driver has said that the adapter is gone, every pending request is flushed.
    #[inline]
    pub(crate) fn poll<T>(
        &self,
        out: &mut [T],
        put: impl Fn(&mut T, ibv_wc, u64),
    ) -> Result<usize> {
        let consumer = &mut *self.consumer.lock();
        let mut polled = 0;
        while let (Some(place), false) = (out.get_mut(polled), consumer.stray) {
            let Some(words) = consumer.entries.pop(&consumer.ring.ring(0)) else {
                let [_, _, status, _] = self.record.words();
                let is_gone = status.load(Ordering::Acquire) != 0;
                let Some(wc) = is_gone.then(|| consumer.flush_one()).flatten() else {
                    return Ok(polled);
                };
                put(place, wc, 0);
                polled += 1;
                continue;
            };
            consumer.free_entries(&self.record);
            match consumer.complete(&words) {
                Some((wc, timestamp)) => {
                    put(place, wc, timestamp);
                    polled += 1;
                }
                None => consumer.stray = consumer.entries.format() == Format::Extended,
            }
        }
        match polled == 0 && mem::take(&mut consumer.stray) {
            true => Err(EIO),
            false => Ok(polled),
        }
    }

    /// Moves an extended queue to a ring for `wanted` completions. Pollers wait meanwhile.
    ///
    /// `command` tells the driver of the ring and its entries. Nothing changes if it fails.
    pub(crate) fn resize(
        &self,
        limits: &Limits,
        wanted: u32,
        command: impl FnOnce(u32, QueueRequest) -> Result,
    ) -> Result {
        // Whichever ring is left here goes back to the program's allocator after the lock.
        let mut spare = NewRing::new(limits, wanted, self.allocator)?;
        let Consumer { entries, ring, .. } = &mut *self.consumer.lock();
        if entries.waiting(&ring.ring(0)) > wanted {
            return Err(EINVAL);
        }
        entries.prepare(&spare.pages.ring(0), spare.depth);
        command(spare.entries, super::request(&spare.pages, None)?)?;
        entries.resized(spare.depth);
        mem::swap(ring, &mut spare.pages);
        Ok(())
    }

    /// Asks for an event for the next completion.
    ///
    /// The doorbell carries the consumer index, and the adapter answers at once if that is behind.
    /// So no event is lost when a later poll overtakes the doorbell, and no full barrier is needed.
    pub(crate) fn arm(&self, solicited: bool) {
        let mut consumer = self.consumer.lock();
        let events = self.events.load(Ordering::Relaxed);
        let [record, ..] = self.record.words();
        self.doorbell
            .ring(record, consumer.entries.arm(solicited, events));
    }

    pub(crate) fn cqn(&self) -> Cqn {
        self.consumer.lock().entries.cqn()
    }

    /// Counts an event that the program has read.
    pub(crate) fn count_event(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }

    /// Starts to take the completions of those `sides` of a new queue pair.
    ///
    /// The driver may give it the number of one that another thread has destroyed but not yet
    /// detached. That one is detached here.
    pub(crate) fn attach(&self, pair: P, sides: &'static [Side]) -> Result {
        let mut consumer = self.consumer.lock();
        let qpn = pair.qpn;
        consumer.pairs.try_reserve(1)?;
        let place = match consumer.find(qpn) {
            Err(place) => place,
            Ok(place) => {
                consumer.remove(place, &self.record);
                place
            }
        };
        consumer
            .pairs
            .insert(place, Attachment { qpn, pair, sides });
        Ok(())
    }

    /// Drops the completions of a queue pair that the adapter has reset.
    pub(crate) fn purge(&self, pair: &QueuePair<'_>) {
        self.consumer.lock().purge(pair, &self.record);
    }

    /// Forgets a queue pair that the adapter has destroyed, and drops its completions.
    pub(crate) fn detach(&self, pair: &QueuePair<'ctx>) {
        let mut consumer = self.consumer.lock();
        let Ok(place) = consumer.find(pair.qpn) else {
            return;
        };
        let attached = consumer.pairs.get(place);
        if attached.is_some_and(|attached| ptr::eq(&*attached.pair, pair)) {
            consumer.remove(place, &self.record);
        }
    }

    /// Whether a queue pair still reports to this queue.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.consumer.lock().pairs.is_empty()
    }
}
