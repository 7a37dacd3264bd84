// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A CQ, and the list of QPs that complete on it.

use super::{Doorbells, Limits, QueuePair, SharedQueue, wc};
use crate::{
    errno::{EINVAL, EIO, EPROTO, Result},
    lock::{Locking, SpinLock},
    memory::{Allocator, Doorbell, DoorbellRecord, Pages, Resource, RingSource, publish},
    sys::ibv_wc,
};
use ferrule_hw::{
    Cqn, Qpn, Srqn,
    abi::{CqReply, QueueRequest},
    cmd::Service,
    cqe::Source,
    doorbell::{self, CompletionDoorbell},
    extended::{Format, Side},
    queue,
    ring::{BLOCK_WORDS, Depth},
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
    fn new(limits: &Limits, wanted: u32, source: RingSource) -> Result<Self> {
        let entries = limits.completions(wanted)?;
        let depth = Depth::at_least(entries).ok_or(EINVAL)?;
        Ok(Self {
            entries,
            depth,
            pages: Pages::for_ring(depth.block_bytes(), source, Resource::CompletionQueue)?,
        })
    }
}

/// The memory of a CQ that the driver has not created yet.
pub(crate) struct NewCompletionQueue<'ctx> {
    doorbells: &'ctx Doorbells,
    source: RingSource,
    ring: NewRing,
    record: DoorbellRecord<'ctx>,
}

impl<'ctx> NewCompletionQueue<'ctx> {
    pub(crate) fn new(
        doorbells: &'ctx Doorbells,
        limits: &Limits,
        wanted: u32,
        allocator: Option<Allocator>,
    ) -> Result<Self> {
        let source = doorbells.ring_source(allocator);
        Ok(Self {
            doorbells,
            source,
            ring: NewRing::new(limits, wanted, source)?,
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
            qps: Vec::new(),
            xrc_srqs: Vec::new(),
            unmatched_cqe: false,
            flushing: 0,
        };
        let [record, ..] = self.record.words();
        let [initial] = CompletionDoorbell::before_first(reply.cqn).encode();
        publish(record, initial);
        let offset = doorbell::completion_offset(reply.cqn);
        Ok(CompletionQueue {
            consumer: SpinLock::new(consumer, locking),
            events: AtomicU8::new(0),
            doorbell: self.doorbells.completion.doorbell(offset),
            source: self.source,
            record: self.record,
        })
    }
}

/// A QP that completes on a CQ.
struct Attachment<P> {
    qpn: Qpn,
    qp: P,
    /// Which of the QP's work queues complete on this CQ.
    sides: &'static [Side],
}

pub(super) struct Consumer<'ctx, P> {
    entries: queue::CompletionQueue,
    pub(super) ring: Pages,
    /// The attached QPs, sorted by QP number.
    qps: Vec<Attachment<P>>,
    /// The XRC SRQs that complete on this CQ, ordered by their numbers.
    xrc_srqs: Vec<(Srqn, &'ctx SharedQueue<'ctx>)>,
    /// Whether a CQE matched no outstanding WQE, and the error has not been reported yet.
    unmatched_cqe: bool,
    /// The index in `qps` that the software flush has reached.
    flushing: usize,
}

/// A CQ. `P` is a pointer to a QP.
///
/// An attached QP is accessed only under the CQ's lock, so a poller never uses one that has been
/// detached.
pub(crate) struct CompletionQueue<'ctx, P> {
    pub(super) consumer: SpinLock<Consumer<'ctx, P>>,
    events: AtomicU8,
    doorbell: Doorbell<'ctx>,
    source: RingSource,
    pub(super) record: DoorbellRecord<'ctx>,
}

impl<'ctx, P: Deref<Target = QueuePair<'ctx>>> Consumer<'ctx, P> {
    /// Returns the index of the QP `qpn` in `qps`, or else the index at which to insert it.
    #[inline]
    fn find(&self, qpn: Qpn) -> std::result::Result<usize, usize> {
        self.qps.binary_search_by_key(&qpn, |attached| attached.qpn)
    }

    /// Retires the WQE of one of the commonest CQEs. Returns `None`, having done nothing, for any other
    /// CQE, and if the WQE is not outstanding.
    #[inline(always)]
    fn complete_plain(&self, words: &[u64; BLOCK_WORDS]) -> Option<ibv_wc> {
        let cqe = self.entries.format().decode_plain_completion(words)?;
        let qp = &self.qps.get(self.find(cqe.qpn).ok()?)?.qp;
        let source = match cqe.operation.is_receive() {
            true if qp.service == Service::Datagram => return None,
            true => Source::Receive,
            false => Source::Send,
        };
        Some(wc::from_plain(&cqe, qp.retire(source, cqe.index)?))
    }

    /// Retires the WQE of any CQE, and returns its work completion and its timestamp.
    #[inline(never)]
    fn complete(&self, words: &[u64]) -> Option<(ibv_wc, u64)> {
        let completion = self.entries.format().decode_completion(words).ok()?;
        let (id, service) = match completion.xrc_srqn() {
            Some(srqn) => (self.retire_xrc(srqn, completion.index)?, Service::XrcTarget),
            None => {
                let qp = &self.qps.get(self.find(completion.qpn).ok()?)?.qp;
                (qp.retire(completion.source, completion.index)?, qp.service)
            }
        };
        Some((wc::from_cqe(&completion, id, service), completion.timestamp))
    }

    fn find_xrc(&self, srqn: Srqn) -> std::result::Result<usize, usize> {
        self.xrc_srqs
            .binary_search_by_key(&srqn, |(number, _)| *number)
    }

    #[inline(never)]
    fn retire_xrc(&self, srqn: Srqn, tag: u16) -> Option<u64> {
        self.xrc_srqs
            .get(self.find_xrc(srqn).ok()?)?
            .1
            .lock()
            .retire(tag)
    }

    /// Removes the XRC SRQ at `place`, which the adapter has destroyed, with its CQEs.
    fn remove_xrc(&mut self, place: usize, record: &DoorbellRecord<'_>) {
        let (srqn, _) = self.xrc_srqs.remove(place);
        self.entries.purge_xrc(&self.ring.ring(0), srqn);
        self.free_entries(record);
    }

    /// Generates the flush completion of one outstanding WQE, for an adapter that has been removed
    /// or has failed.
    #[cold]
    fn flush_one(&mut self) -> Option<ibv_wc> {
        // The adapter's last CQE may have arrived after the caller found the ring empty.
        if !self.entries.is_empty(&self.ring.ring(0)) {
            return None;
        }
        // No QP has taken the WQEs of an XRC SRQ, so their completions name none.
        if let Some(id) = self
            .xrc_srqs
            .iter()
            .find_map(|(_, srq)| srq.lock().flush_one())
        {
            return Some(wc::flushed(Qpn(0), Side::Receive, id));
        }
        let count = self.qps.len();
        (self.flushing..self.flushing + count).find_map(|place| {
            self.flushing = place % count;
            let Attachment { qpn, qp, sides } = self.qps.get(self.flushing)?;
            let flush = |&side| Some(wc::flushed(*qpn, side, qp.flush_one(side)?));
            sides.iter().find_map(flush)
        })
    }

    /// Updates the consumer index record, which tells an extended adapter which CQEs it may
    /// overwrite. A base adapter never reads it.
    ///
    /// This must happen before the WQEs of those CQEs are retired. Otherwise another thread could
    /// post again and overrun a CQ that has room for every outstanding WQE.
    #[inline]
    fn free_entries(&self, record: &DoorbellRecord<'_>) {
        let [_, consumed, ..] = record.words();
        publish(consumed, self.entries.consumed());
    }

    /// Removes the CQEs of `qp`, and retires the SRQ WQEs that they refer to.
    fn purge(&mut self, qp: &QueuePair<'_>, record: &DoorbellRecord<'_>) {
        let mut shared = qp.shared.map(|shared| shared.lock());
        self.entries.purge(&self.ring.ring(0), qp.qpn, |tag| {
            if let Some(shared) = &mut shared {
                shared.retire(tag);
            }
        });
        self.free_entries(record);
    }

    /// Detaches the QP at `place` in `qps`, and removes its CQEs.
    fn remove(&mut self, place: usize, record: &DoorbellRecord<'_>) {
        let qp = self.qps.remove(place).qp;
        self.purge(&qp, record);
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
        while let (Some(place), false) = (out.get_mut(polled), consumer.unmatched_cqe) {
            let Some(words) = consumer.entries.pop(&consumer.ring.ring(0)) else {
                let [_, _, status, _] = self.record.words();
                let needs_software_flush = status.load(Ordering::Acquire) != 0;
                let Some(wc) = needs_software_flush.then(|| consumer.flush_one()).flatten() else {
                    return Ok(polled);
                };
                put(place, wc, 0);
                polled += 1;
                continue;
            };
            consumer.free_entries(&self.record);
            if let Some(wc) = consumer.complete_plain(&words) {
                put(place, wc, consumer.entries.format().timestamp(&words));
                polled += 1;
                continue;
            }
            match consumer.complete(&words) {
                Some((wc, timestamp)) => {
                    put(place, wc, timestamp);
                    polled += 1;
                }
                None => consumer.unmatched_cqe = consumer.entries.format() == Format::Extended,
            }
        }
        match polled == 0 && mem::take(&mut consumer.unmatched_cqe) {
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
        // This variable ends up holding the unused ring, old or new. It is declared before the
        // guard, so that the ring is returned to the application's allocator after the lock is
        // released.
        let mut spare = NewRing::new(limits, wanted, self.source)?;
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
    pub(crate) fn attach(&self, qp: P, sides: &'static [Side]) -> Result {
        let mut consumer = self.consumer.lock();
        let qpn = qp.qpn;
        consumer.qps.try_reserve(1)?;
        let place = match consumer.find(qpn) {
            Err(place) => place,
            Ok(place) => {
                consumer.remove(place, &self.record);
                place
            }
        };
        consumer.qps.insert(place, Attachment { qpn, qp, sides });
        Ok(())
    }

    /// Removes the CQEs of a QP that the adapter has reset.
    pub(crate) fn purge(&self, qp: &QueuePair<'_>) {
        self.consumer.lock().purge(qp, &self.record);
    }

    /// Detaches a QP that the adapter has destroyed, and removes its CQEs.
    pub(crate) fn detach(&self, qp: &QueuePair<'ctx>) {
        let mut consumer = self.consumer.lock();
        let Ok(place) = consumer.find(qp.qpn) else {
            return;
        };
        let attached = consumer.qps.get(place);
        if attached.is_some_and(|attached| ptr::eq(&*attached.qp, qp)) {
            consumer.remove(place, &self.record);
        }
    }

    /// Returns true if any QP is still attached.
    pub(crate) fn is_in_use(&self) -> bool {
        let consumer = self.consumer.lock();
        !(consumer.qps.is_empty() && consumer.xrc_srqs.is_empty())
    }

    /// Lets polls find a new XRC SRQ. An earlier one with its number has been destroyed by another thread.
    pub(crate) fn attach_xrc(&self, srqn: Srqn, srq: &'ctx SharedQueue<'ctx>) -> Result {
        let mut consumer = self.consumer.lock();
        consumer.xrc_srqs.try_reserve(1)?;
        let (Ok(place) | Err(place)) = consumer
            .find_xrc(srqn)
            .inspect(|place| consumer.remove_xrc(*place, &self.record));
        consumer.xrc_srqs.insert(place, (srqn, srq));
        Ok(())
    }

    /// Forgets an XRC SRQ that the adapter has destroyed, and removes its CQEs.
    pub(crate) fn detach_xrc(&self, srqn: Srqn, srq: &SharedQueue<'ctx>) {
        let mut consumer = self.consumer.lock();
        let is_own = |place: &usize| {
            consumer
                .xrc_srqs
                .get(*place)
                .is_some_and(|(_, other)| ptr::eq(*other, srq))
        };
        if let Some(place) = consumer.find_xrc(srqn).ok().filter(is_own) {
            consumer.remove_xrc(place, &self.record);
        }
    }
}
