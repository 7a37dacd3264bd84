// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A completion queue, and the queue pairs that report to it.

use super::{Doorbells, Limits, QueuePair, wc};
use crate::{
    errno::{EINVAL, EIO, EPROTO, Result},
    lock::SpinLock,
    memory::{Doorbell, Pages, Record},
    sys::ibv_wc,
};
use ferrule_hw::{
    Qpn,
    abi::{CqReply, QueueRequest},
    doorbell, queue,
    ring::Depth,
};
use std::{
    mem,
    ops::Deref,
    ptr,
    sync::atomic::{AtomicU8, Ordering},
};

/// The memory of a completion queue that the driver has yet to create.
pub(crate) struct NewCompletionQueue<'ctx> {
    doorbells: &'ctx Doorbells,
    /// The number of entries to ask the driver for.
    pub(crate) entries: i32,
    depth: Depth,
    ring: Pages,
    record: Record<'ctx>,
}

impl<'ctx> NewCompletionQueue<'ctx> {
    pub(crate) fn new(doorbells: &'ctx Doorbells, limits: &Limits, wanted: i32) -> Result<Self> {
        let entries = limits.completions(wanted)?;
        let depth = Depth::at_least(entries).ok_or(EINVAL)?;
        Ok(Self {
            doorbells,
            entries: entries.try_into().map_err(|_| EINVAL)?,
            depth,
            ring: Pages::new(depth.block_bytes())?,
            record: doorbells.records.allocate()?,
        })
    }

    pub(crate) fn request(&self) -> Result<QueueRequest> {
        super::request(&self.ring, &self.record)
    }

    /// The queue that the driver has made of the request.
    pub(crate) fn created<P>(self, reply: &CqReply) -> Result<CompletionQueue<'ctx, P>> {
        if reply.entries != self.depth.entries() {
            return Err(EPROTO);
        }
        let offset = doorbell::completion_offset(reply.cqn);
        Ok(CompletionQueue {
            consumer: SpinLock::new(Consumer {
                entries: queue::CompletionQueue::new(reply.cqn, self.depth)
                    .in_format(self.doorbells.format),
                pairs: Vec::new(),
                stray: false,
            }),
            events: AtomicU8::new(0),
            doorbell: self.doorbells.completion.doorbell(offset),
            ring: self.ring,
            record: self.record,
        })
    }
}

struct Consumer<P> {
    entries: queue::CompletionQueue,
    /// Sorted by number.
    pairs: Vec<(Qpn, P)>,
    /// An entry matched no request, and the program has not been told.
    stray: bool,
}

/// A completion queue. `P` points to a queue pair.
///
/// A queue pair is only ever reached under the queue's lock, so no poller uses one that has been
/// detached.
pub(crate) struct CompletionQueue<'ctx, P> {
    consumer: SpinLock<Consumer<P>>,
    events: AtomicU8,
    doorbell: Doorbell<'ctx>,
    pub(super) ring: Pages,
    record: Record<'ctx>,
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> Consumer<P> {
    /// The place of the queue pair `qpn`, or else where it belongs.
    #[inline]
    fn find(&self, qpn: Qpn) -> std::result::Result<usize, usize> {
        self.pairs.binary_search_by_key(&qpn, |(qpn, _)| *qpn)
    }

    #[inline]
    fn complete(&self, words: &[u64]) -> Option<ibv_wc> {
        let completion = self.entries.format().decode_completion(words).ok()?;
        let (_, pair) = self.pairs.get(self.find(completion.qpn).ok()?)?;
        let id = pair.retire(completion.source, completion.index)?;
        Some(wc::describe(&completion, id, pair.service))
    }
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> CompletionQueue<'ctx, P> {
    /// Lets `put` fill the start of `out` with completions, and returns how many.
    ///
    /// An entry that matches no request is the adapter's fault. It is dropped, and reported as
    /// `EIO` once the completions before it have been returned.
    #[inline]
    pub(crate) fn poll<T>(&self, out: &mut [T], put: impl Fn(&mut T, ibv_wc)) -> Result<usize> {
        let ring = self.ring.ring(0);
        let mut consumer = self.consumer.lock();
        let mut polled = 0;
        while let (Some(place), false) = (out.get_mut(polled), consumer.stray) {
            let Some(words) = consumer.entries.pop(&ring) else {
                return Ok(polled);
            };
            match consumer.complete(&words) {
                Some(completion) => {
                    put(place, completion);
                    polled += 1;
                }
                None => consumer.stray = true,
            }
        }
        match polled == 0 && mem::take(&mut consumer.stray) {
            true => Err(EIO),
            false => Ok(polled),
        }
    }

    /// Asks for an event for the next completion.
    ///
    /// The doorbell carries the consumer index, and the adapter answers at once if that is behind.
    /// So no event is lost when a later poll overtakes the doorbell, and no full barrier is needed.
    pub(crate) fn arm(&self, solicited: bool) {
        let mut consumer = self.consumer.lock();
        let events = self.events.load(Ordering::Relaxed);
        let [record, _] = self.record.words();
        self.doorbell
            .ring(record, consumer.entries.arm(solicited, events));
    }

    /// Counts an event that the program has read.
    pub(crate) fn count_event(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }

    /// Starts to take the completions of a new queue pair.
    ///
    /// The driver may give it the number of one that another thread has destroyed but not yet
    /// detached. That one is detached here.
    pub(crate) fn attach(&self, pair: P) -> Result {
        let mut consumer = self.consumer.lock();
        let qpn = pair.qpn;
        consumer.pairs.try_reserve(1)?;
        let place = match consumer.find(qpn) {
            Err(place) => place,
            Ok(place) => {
                consumer.pairs.remove(place);
                consumer.entries.purge(&self.ring.ring(0), qpn);
                place
            }
        };
        consumer.pairs.insert(place, (qpn, pair));
        Ok(())
    }

    /// Drops the completions of a queue pair that the adapter has reset.
    pub(crate) fn purge(&self, pair: &QueuePair<'_>) {
        let mut consumer = self.consumer.lock();
        consumer.entries.purge(&self.ring.ring(0), pair.qpn);
    }

    /// Forgets a queue pair that the adapter has destroyed, and drops its completions.
    pub(crate) fn detach(&self, pair: &QueuePair<'ctx>) {
        let mut consumer = self.consumer.lock();
        let Ok(place) = consumer.find(pair.qpn) else {
            return;
        };
        let attached = consumer.pairs.get(place);
        if attached.is_some_and(|(_, attached)| ptr::eq(&**attached, pair)) {
            consumer.pairs.remove(place);
            consumer.entries.purge(&self.ring.ring(0), pair.qpn);
        }
    }

    /// Whether a queue pair still reports to this queue.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.consumer.lock().pairs.is_empty()
    }
}
