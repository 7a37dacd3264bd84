// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A shared receive queue (SRQ).

use super::Doorbells;
use crate::{
    errno::{EINVAL, Result},
    lock::{Guard, Locking, SpinLock},
    memory::{Allocator, DoorbellRecord, Pages, Resource, Ring, RingSource, publish},
};
use ferrule_hw::{
    abi::QueueRequest,
    queue::{self, Geometry, Slot},
};
use std::mem;

type Requests = queue::SharedQueue<Vec<Slot>>;

/// The part of an SRQ that is protected by the SRQ's lock, and that a resize replaces.
pub(super) struct Producer {
    requests: Requests,
    pub(super) ring: Pages,
    /// The tag at which [`Self::flush_one`] starts to search.
    last_flushed: u16,
}

impl Producer {
    /// Retires the WQE with `tag`, and returns its `wr_id`.
    #[inline]
    pub(super) fn retire(&mut self, tag: u16) -> Option<u64> {
        self.requests.retire(tag)
    }

    /// Retires an arbitrary outstanding WQE for a software flush, and returns its `wr_id`.
    pub(super) fn flush_one(&mut self) -> Option<u64> {
        self.last_flushed = self.requests.next_pending(self.last_flushed)?;
        self.retire(self.last_flushed)
    }
}

/// An SRQ.
///
/// An SRQ has no doorbell register to wait for, so it needs only one lock. That lock is never
/// elided, because a QP of any thread may be attached to the SRQ later.
pub(crate) struct SharedQueue<'ctx> {
    producer: SpinLock<Producer>,
    source: RingSource,
    pub(super) record: DoorbellRecord<'ctx>,
}

fn ring(geometry: Geometry, source: RingSource) -> Result<Pages> {
    let bytes = geometry.depth().block_bytes();
    Pages::for_ring(bytes, source, Resource::SharedQueue)
}

impl<'ctx> SharedQueue<'ctx> {
    /// Allocates an empty SRQ, which the driver has not created yet.
    pub(crate) fn new(
        doorbells: &'ctx Doorbells,
        geometry: Geometry,
        allocator: Option<Allocator>,
    ) -> Result<Self> {
        let slots = super::slots(geometry.requests() as usize)?;
        let source = doorbells.ring_source(allocator);
        let producer = Producer {
            requests: Requests::new(geometry, slots).ok_or(EINVAL)?,
            ring: ring(geometry, source)?,
            last_flushed: 0,
        };
        Ok(Self {
            producer: SpinLock::new(producer, Locking::default()),
            source,
            record: doorbells.records.allocate()?,
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, Producer> {
        self.producer.lock()
    }

    pub(crate) fn request(&self) -> Result<QueueRequest> {
        super::request(&self.lock().ring, Some(&self.record))
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.lock().requests.geometry()
    }

    /// Calls `fill` to post WQEs, and then publishes all that it posted, even if it returned an
    /// error.
    #[inline]
    pub(crate) fn post(&self, fill: impl FnOnce(&mut Requests, &Ring<'_>) -> Result) -> Result {
        let Producer { requests, ring, .. } = &mut *self.lock();
        let result = fill(requests, &ring.ring(0));
        let [record, ..] = self.record.words();
        publish(record, requests.record());
        result
    }

    /// Moves the SRQ to a new ring of `geometry`. `command` sends that ring to the driver.
    ///
    /// Threads that post or poll wait meanwhile. If the command fails, the SRQ is unchanged.
    pub(crate) fn resize(
        &self,
        geometry: Geometry,
        command: impl FnOnce(QueueRequest) -> Result,
    ) -> Result {
        // This variable ends up holding the unused ring, old or new. It is declared before the
        // guard, so that the ring is returned to the application's allocator after the lock is
        // released.
        let mut spare = ring(geometry, self.source)?;
        let Producer { requests, ring, .. } = &mut *self.lock();
        let slots = super::slots(requests.slots_for(geometry))?;
        let resized = requests.resized(&ring.ring(0), &spare.ring(0), geometry, slots);
        let resized = resized.ok_or(EINVAL)?;
        command(super::request(&spare, None)?)?;
        *requests = resized;
        mem::swap(ring, &mut spare);
        Ok(())
    }
}
