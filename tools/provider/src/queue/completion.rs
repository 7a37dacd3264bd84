// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A CQ, and the list of QPs that complete on it.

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

/// A CQ ring that has not been given to the driver yet.
struct NewRing {
    /// The number of CQEs to request from the driver.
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

/// The memory of a CQ that the driver has not created yet.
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

    /// Returns the number of CQEs to request from the driver.
    pub(crate) fn entries(&self) -> u32 {
        self.ring.entries
    }

    pub(crate) fn request(&self) -> Result<QueueRequest> {
        super::request(&self.ring.pages, Some(&self.record))
    }

    /// Validates the driver's reply, and returns the finished CQ.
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

/// A QP that completes on a CQ.
struct Attachment<P> {
    qpn: Qpn,
    pair: P,
    /// Which of the QP's work queues complete on this CQ.
    sides: &'static [Side],
}

pub(super) struct Consumer<P> {
    entries: queue::CompletionQueue,
    pub(super) ring: Pages,
    /// The attached QPs, sorted by QP number.
    pairs: Vec<Attachment<P>>,
    /// Whether a CQE matched no outstanding WQE, and the error has not been reported yet.
    stray: bool,
    /// The index in `pairs` that the software flush has reached.
    flushing: usize,
}

/// A CQ. `P` is a pointer to a QP.
///
/// An attached QP is accessed only under the CQ's lock, so a poller never uses one that has been
/// detached.
pub(crate) struct CompletionQueue<'ctx, P> {
    pub(super) consumer: SpinLock<Consumer<P>>,
    events: AtomicU8,
    doorbell: Doorbell<'ctx>,
    allocator: Option<Allocator>,
    pub(super) record: Record<'ctx>,
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> Consumer<P> {
    /// Returns the index of the QP `qpn` in `pairs`, or else the index at which to insert it.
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

    /// Generates the flush completion of one outstanding WQE, for an adapter that has been removed
    /// or has failed.
    #[cold]
    fn flush_one(&mut self) -> Option<ibv_wc> {
        // The adapter's last CQE may have arrived after the caller found the ring empty.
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

    /// Updates the consumer index record, which tells an extended adapter which CQEs it may
    /// overwrite. A base adapter never reads it.
    ///
    /// This must happen before the WQEs of those CQEs are retired. Otherwise another thread could
    /// post again and overrun a CQ that has room for every outstanding WQE.
    #[inline]
    fn free_entries(&self, record: &Record<'_>) {
        let [_, consumed, ..] = record.words();
        publish(consumed, self.entries.consumed());
    }

    /// Removes the CQEs of `pair`, and retires the SRQ WQEs that they refer to.
    fn purge(&mut self, pair: &QueuePair<'_>, record: &Record<'_>) {
        let mut shared = pair.shared.map(|shared| shared.lock());
        self.entries.purge(&self.ring.ring(0), pair.qpn, |tag| {
            if let Some(shared) = &mut shared {
                shared.retire(tag);
            }
        });
        self.free_entries(record);
    }

    /// Detaches the QP at `place` in `pairs`, and removes its CQEs.
    fn remove(&mut self, place: usize, record: &Record<'_>) {
        let pair = self.pairs.remove(place).pair;
        self.purge(&pair, record);
    }
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> CompletionQueue<'ctx, P> {
    /// Polls up to `out.len()` completions, and returns how many there were. `put` stores each work
    /// completion and its timestamp in an element of `out`.
    ///
    /// A CQE that matches no outstanding WQE is dropped, because a card may write such CQEs. On an
    /// extended CQ it is an error, which is reported as `EIO` after the completions that precede
    /// it.
    ///
    /// Once the driver has set the CQ's status word, every outstanding WQE is flushed in software.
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

    /// Moves an extended CQ to a new ring that holds `wanted` CQEs. Pollers wait meanwhile.
    ///
    /// `command` sends the number of CQEs and the new ring to the driver. If it fails, the CQ is
    /// unchanged.
    pub(crate) fn resize(
        &self,
        limits: &Limits,
        wanted: u32,
        command: impl FnOnce(u32, QueueRequest) -> Result,
    ) -> Result {
        // This is declared before the guard, so that whichever ring is left in it is returned to
        // the application's allocator after the lock is released.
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

    /// Arms the CQ to raise an event for the next completion.
    ///
    /// The doorbell carries the consumer index, and the adapter raises the event at once if there
    /// are newer CQEs. No event is lost if a later poll overtakes the doorbell, so no full barrier
    /// is needed.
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

    /// Counts a completion event that the application has read.
    pub(crate) fn count_event(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }

    /// Attaches a new QP, whose work queues `sides` complete on this CQ.
    ///
    /// The driver may have reused the number of a QP that another thread has destroyed but not yet
    /// detached. In that case the old QP is detached here.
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

    /// Removes the CQEs of a QP that the adapter has reset.
    pub(crate) fn purge(&self, pair: &QueuePair<'_>) {
        self.consumer.lock().purge(pair, &self.record);
    }

    /// Detaches a QP that the adapter has destroyed, and removes its CQEs.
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

    /// Returns true if any QP is still attached.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.consumer.lock().pairs.is_empty()
    }
}
