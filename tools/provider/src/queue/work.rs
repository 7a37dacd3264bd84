// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting to a send or a receive queue.

use crate::{
    errno::{EINVAL, ENOMEM, Result},
    lock::{Guard, Locking, SpinLock},
    memory::{Doorbell, Ring},
};
use ferrule_hw::{
    doorbell,
    extended::{Format, Side},
    queue::{self, Slot},
};
use std::sync::atomic::AtomicU64;

pub(super) type SendQueue = queue::SendQueue<Vec<Slot>>;
pub(super) type ReceiveQueue = queue::ReceiveQueue<Vec<Slot>>;

/// A work queue's record, a word of the other queue's, and its hint.
type WorkRecord = [AtomicU64; 3];

/// The way into a work queue.
struct Gate<'ctx> {
    /// The error that posters get while it is closed.
    open: Result,
    /// A managed queue has none.
    doorbell: Option<Doorbell<'ctx>>,
    /// Only an extended queue's hint is ever set.
    format: Format,
}

impl Gate<'_> {
    #[inline]
    fn ring(&self, [record, _, hint]: &WorkRecord, value: u64) {
        match (&self.doorbell, self.format) {
            (Some(doorbell), Format::Base) => doorbell.ring(record, value),
            (Some(doorbell), Format::Extended) => doorbell.ring_unless(hint, record, value),
            (None, _) => {}
        }
    }
}

/// A send or a receive queue.
///
/// A poster holds the gate until it has rung, which keeps doorbells in order. It lets go of the
/// requests first, so that a poller never waits for a doorbell, which may trap.
pub(super) struct WorkQueue<'ctx, Q> {
    gate: SpinLock<Gate<'ctx>>,
    /// A queue of no requests has no ring, and is always full.
    requests: SpinLock<Option<Q>>,
}

impl<'ctx, Q> WorkQueue<'ctx, Q> {
    /// A closed queue. `posting` is for the gate, and `completing` for the requests.
    pub(super) fn new(
        requests: Option<Q>,
        doorbell: Option<Doorbell<'ctx>>,
        format: Format,
        posting: Locking,
        completing: Locking,
    ) -> Self {
        let gate = Gate {
            open: Err(EINVAL),
            doorbell,
            format,
        };
        Self {
            gate: SpinLock::new(gate, posting),
            requests: SpinLock::new(requests, completing),
        }
    }

    /// Opens the queue, or closes it with an error. When this returns, nobody is posting to a
    /// closed one.
    pub(super) fn set_open(&self, open: Result) {
        self.gate.lock().open = open;
    }

    /// Runs `action` on the requests, if the queue has a ring.
    #[inline]
    pub(super) fn with_requests<T>(&self, action: impl FnOnce(&mut Q) -> T) -> Option<T> {
        self.requests.lock().as_mut().map(action)
    }

    /// Lets `fill` add requests, then rings for all that it added, even if it failed. That takes one
    /// doorbell, except on a base receive queue.
    #[inline]
    pub(super) fn post(
        &self,
        side: Side,
        record: &WorkRecord,
        doorbell: impl Fn(&Q) -> u64,
        fill: impl FnOnce(&mut Q) -> Result,
    ) -> Result {
        let gate = self.gate.lock();
        gate.open?;
        let mut guard = self.requests.lock();
        let requests = guard.as_mut().ok_or(ENOMEM)?;
        let before = doorbell(requests);
        let result = fill(requests);
        let after = doorbell(requests);
        drop(guard);
        if (side, gate.format) == (Side::Receive, Format::Base) {
            doorbell::one_by_one(before, after).for_each(|value| gate.ring(record, value));
        } else if after != before {
            gate.ring(record, after);
        }
        result
    }
}

/// Send requests that the adapter gets all together, or not at all.
///
/// Other posters wait until it has gone. Pollers do not, so its own thread may poll meanwhile.
/// Dropping it takes back its requests.
pub(crate) struct Batch<'a, 'ctx> {
    gate: Guard<'a, Gate<'ctx>>,
    queue: &'a WorkQueue<'ctx, SendQueue>,
    ring: Ring<'a>,
    record: &'a WorkRecord,
    /// The requests in the ring that no doorbell has announced.
    added: usize,
    /// The doorbell that announces them, or the first error.
    outcome: Result<u64>,
}

impl<'a, 'ctx> Batch<'a, 'ctx> {
    #[inline]
    pub(super) fn new(
        queue: &'a WorkQueue<'ctx, SendQueue>,
        ring: Ring<'a>,
        record: &'a WorkRecord,
    ) -> Self {
        let gate = queue.gate.lock();
        Self {
            outcome: gate.open.map(|()| 0),
            gate,
            queue,
            ring,
            record,
            added: 0,
        }
    }

    /// Lets `post` add one request, unless the batch has failed. If it fails, so does the batch.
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

    /// Fails the batch, unless it has failed already.
    pub(crate) fn refuse(&mut self) {
        self.outcome = self.outcome.and(Err(EINVAL));
    }

    /// Announces the requests, or else returns the first error.
    #[inline]
    pub(crate) fn commit(mut self) -> Result {
        let doorbell = self.outcome?;
        if self.added != 0 {
            self.gate.ring(self.record, doorbell);
            self.added = 0;
        }
        Ok(())
    }
}

impl Drop for Batch<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if self.added != 0 {
            self.queue.with_requests(|queue| queue.withdraw(self.added));
        }
    }
}
