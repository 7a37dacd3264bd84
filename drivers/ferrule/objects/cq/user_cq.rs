// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory of a CQ that a process polls.
//!
//! # Lock order
//!
//! `UserCq::ring` is held while the resize command runs, so it comes before the command queue's
//! lock.

use crate::{
    io::ring_pages::RingLocation,
    objects::process::{
        doorbell_record::DoorbellRecord,
        user_ring::{
            read_queue_request,
            UserRing, //
        },
        Process, //
    },
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    abi,
    ring::Depth, //
};

/// The pinned ring and doorbell record of a user CQ.
pub(super) struct UserCq {
    pub(super) ring: Pin<KBox<Mutex<UserRing>>>,
    record: DoorbellRecord,
    /// True if the provider has a status word after the doorbell record, which the driver sets to
    /// start a software flush.
    has_status_word: bool,
    flush_started: AtomicFlag,
}

impl UserCq {
    /// Pins the memory that the request of `process` names, for a CQ of `depth` CQEs.
    pub(super) fn pin(
        resources: &Resources<'_>,
        process: Process<'_>,
        depth: Depth,
    ) -> Result<Self> {
        let request = read_queue_request(process, depth)?;
        let ring = UserRing::pin(resources, process, request.rings, depth, 1)?;
        let has_status_word = process.features.has(abi::FEATURE_CQ_STATUS);
        let record_size = process.features.cq_record_size();
        Ok(Self {
            record: DoorbellRecord::pin(process, request.records, record_size)?,
            ring: KBox::pin_init(new_mutex!(ring), GFP_KERNEL)?,
            has_status_word,
            flush_started: AtomicFlag::new(false),
        })
    }

    pub(super) fn locate(&self) -> RingLocation {
        (self.ring.lock().pages, self.record.address)
    }

    /// Tells the provider to generate flush completions itself, because the adapter has finished
    /// with the CQ and with the buffers of its work requests. Returns false if it was told before.
    pub(super) fn start_software_flush(&self) -> bool {
        let is_first = !self.flush_started.xchg(true, Relaxed);
        if is_first && self.has_status_word {
            // The write cannot fail, because `pin` has pinned the status word for writing.
            let _ = self.record.write(abi::CQ_STATUS_OFFSET, 1);
        }
        is_first
    }

    /// Starts the software flush now, so that the driver never has to write to the process's memory
    /// later. That memory stays pinned, because the adapter may still use it.
    pub(super) fn orphan(&mut self) {
        self.start_software_flush();
        self.record.orphan();
    }
}

impl Drop for UserCq {
    fn drop(&mut self) {
        // When the device is removed, the RDMA core destroys CQs that their processes still poll.
        self.start_software_flush();
    }
}
