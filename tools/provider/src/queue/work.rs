// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting to an SQ or an RQ.

use crate::{
    errno::{EINVAL, ENOMEM, Result},
    lock::{Guard, Locking, SpinLock},
    memory::{Doorbell, Ring},
};
use ferrule_hw::{
    Sge, doorbell,
    extended::{Format, Side},
    queue::{self, Slot},
};
use std::{iter, sync::atomic::AtomicU64};

pub(super) type SendQueue = queue::SendQueue<Vec<Slot>>;
pub(super) type ReceiveQueue = queue::ReceiveQueue<Vec<Slot>>;

/// A work queue's doorbell record, one word that belongs to the other work queue, and the
/// suppression flag.
type WorkRecord = [AtomicU64; 3];

/// The state that a work queue's post lock protects.
struct PostState<'ctx> {
    /// `Ok` while the queue is open for posting, and otherwise the error that posting returns.
    open: Result,
    /// The doorbell register, or `None` for a managed queue.
    doorbell: Option<Doorbell<'ctx>>,
    /// The WQE format. Only an extended queue has doorbell suppression.
    format: Format,
}

impl PostState<'_> {
    #[inline(always)]
    fn ring(&self, [record, _, suppression_flag]: &WorkRecord, value: u64) {
        match (&self.doorbell, self.format) {
            (Some(doorbell), Format::Base) => doorbell.ring(record, value),
            (Some(doorbell), Format::Extended) => {
                doorbell.ring_unless_suppressed(suppression_flag, record, value)
            }
            (None, _) => {}
        }
    }
}

/// An SQ or an RQ.
///
/// A thread that posts holds the post lock until it has rung the doorbell, which keeps doorbells in
/// order. It releases the WQE lock first, so that a poller never waits for a doorbell write, which
/// may trap to the hypervisor.
pub(super) struct WorkQueue<'ctx, Q> {
    post_lock: SpinLock<PostState<'ctx>>,
    /// The outstanding WQEs, under the WQE lock. A queue of size zero has no ring, and is always
    /// full.
    requests: SpinLock<Option<Q>>,
}

impl<'ctx, Q> WorkQueue<'ctx, Q> {
    /// Creates a queue that is closed for posting. `posting` configures the post lock, and
    /// `completing` the WQE lock.
    pub(super) fn new(
        requests: Option<Q>,
        doorbell: Option<Doorbell<'ctx>>,
        format: Format,
        posting: Locking,
        completing: Locking,
    ) -> Self {
        let post_lock = PostState {
            open: Err(EINVAL),
            doorbell,
            format,
        };
        Self {
            post_lock: SpinLock::new(post_lock, posting),
            requests: SpinLock::new(requests, completing),
        }
    }

    /// Opens the queue for posting, or closes it with an error. When this returns, no thread is
    /// posting to a closed queue.
    pub(super) fn set_open(&self, open: Result) {
        self.post_lock.lock().open = open;
    }

    /// Runs `action` under the WQE lock. Returns `None` if the queue has no ring.
    #[inline]
    pub(super) fn with_requests<T>(&self, action: impl FnOnce(&mut Q) -> T) -> Option<T> {
        self.requests.lock().as_mut().map(action)
    }

    /// Calls `fill` to post WQEs, and then rings the doorbell for all that it posted, even if it
    /// returned an error. A base RQ gets one doorbell for each WQE, and other queues get one in
    /// total.
    #[inline(always)]
    pub(super) fn post(
        &self,
        side: Side,
        record: &WorkRecord,
        doorbell: impl Fn(&Q) -> u64,
        fill: impl FnOnce(&mut Q) -> Result,
    ) -> Result {
        let post_lock = self.post_lock.lock();
        post_lock.open?;
        let mut guard = self.requests.lock();
        let requests = guard.as_mut().ok_or(ENOMEM)?;
        let before = doorbell(requests);
        let result = fill(requests);
        let after = doorbell(requests);
        drop(guard);
        if (side, post_lock.format) == (Side::Receive, Format::Base) {
            doorbell::one_per_wqe(before, after).for_each(|value| post_lock.ring(record, value));
        } else if after != before {
            post_lock.ring(record, after);
        }
        result
    }
}

impl WorkQueue<'_, ReceiveQueue> {
    /// Posts one WQE with the `wr_id` `id` and one SGE, and rings the doorbell.
    #[inline(always)]
    pub(super) fn post_single(
        &self,
        record: &WorkRecord,
        ring: &Ring<'_>,
        id: u64,
        sge: Sge,
    ) -> Result {
        let post_lock = self.post_lock.lock();
        post_lock.open?;
        let mut guard = self.requests.lock();
        let requests = guard.as_mut().ok_or(ENOMEM)?;
        requests.post(ring, id, iter::once(sge))?;
        let doorbell = requests.doorbell();
        drop(guard);
        post_lock.ring(record, doorbell);
        Ok(())
    }
}

/// A batch of send WQEs that is posted either whole or not at all.
///
/// The batch holds the post lock, so other threads cannot post until it ends. It does not block
/// polling, even by its own thread. Dropping it without a commit removes its WQEs.
pub(crate) struct Batch<'a, 'ctx> {
    post_lock: Guard<'a, PostState<'ctx>>,
    queue: &'a WorkQueue<'ctx, SendQueue>,
    ring: Ring<'a>,
    record: &'a WorkRecord,
    /// The number of WQEs in the ring that no doorbell has announced.
    added: usize,
    /// The doorbell value that announces the batch, or the first error.
    outcome: Result<u64>,
}

impl<'a, 'ctx> Batch<'a, 'ctx> {
    #[inline]
    pub(super) fn new(
        queue: &'a WorkQueue<'ctx, SendQueue>,
        ring: Ring<'a>,
        record: &'a WorkRecord,
    ) -> Self {
        let post_lock = queue.post_lock.lock();
        Self {
            outcome: post_lock.open.map(|()| 0),
            post_lock,
            queue,
            ring,
            record,
            added: 0,
        }
    }

    /// Calls `post` to add one WQE, unless the batch has already failed. An error from `post` fails
    /// the batch.
    #[inline]
    pub(crate) fn add(&mut self, post: impl FnOnce(&mut SendQueue, &Ring<'_>) -> Result) {
        self.outcome = self.outcome.and_then(|_| {
            let mut guard = self.queue.requests.lock();
            let requests = guard.as_mut().ok_or(ENOMEM)?;
            post(requests, &self.ring)?;
            self.added += 1;
            Ok(requests.doorbell())
        });
    }

    /// Fails the batch with `EINVAL`, unless it has already failed.
    pub(crate) fn fail(&mut self) {
        self.outcome = self.outcome.and(Err(EINVAL));
    }

    /// Rings the doorbell for the batch, or returns its first error.
    #[inline]
    pub(crate) fn commit(mut self) -> Result {
        let doorbell = self.outcome?;
        if self.added != 0 {
            self.post_lock.ring(self.record, doorbell);
            self.added = 0;
        }
        Ok(())
    }
}

impl Drop for Batch<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if self.added != 0 {
            self.queue
                .with_requests(|queue| queue.roll_back(self.added));
        }
    }
}
