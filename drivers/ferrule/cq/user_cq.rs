// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The completion queue of a process.

use crate::{
    device::Ferrule,
    placement::Placement,
    records::Record,
    user_ring::{
        self,
        UserRing, //
    }, //
};
use ferrule_hw::{
    abi,
    extended::Format,
    ring::Depth,
    DmaAddress, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Mutex, //
    }, //
};
use rdma::user::User;

/// The pinned memory of a process's completion queue.
pub(super) struct UserCq {
    pub(super) ring: Pin<KBox<Mutex<UserRing>>>,
    record: Record,
    /// Whether the provider has a status word after the records.
    has_status: bool,
    failed: AtomicFlag,
}

impl UserCq {
    pub(super) fn pin(
        device: &Ferrule<'_>,
        user: &User<'_, Ferrule<'_>>,
        depth: Depth,
    ) -> Result<Self> {
        let request = user_ring::request(user, depth.block_bytes())?;
        let ring = UserRing::pin(device, user, request.rings, depth, 1)?;
        let granted = user.context.granted();
        let has_status = granted.has(abi::FEATURE_CQ_STATUS);
        let bytes = match granted.format() {
            _ if has_status => abi::CQ_STATUS_OFFSET + 8,
            Format::Base => 8,
            Format::Extended => abi::CQ_RECORDS_SIZE,
        };
        Ok(Self {
            record: Record::pin(user, request.records, bytes as u64 / 8)?,
            ring: KBox::pin_init(new_mutex!(ring), GFP_KERNEL)?,
            has_status,
            failed: AtomicFlag::new(false),
        })
    }

    /// Where its ring and its doorbell record are.
    pub(super) fn locate(&self) -> (Placement, DmaAddress) {
        (self.ring.lock().placement, self.record.address)
    }

    /// Tells the provider to flush the requests itself, because the adapter has finished with the
    /// queue and with their buffers. Returns false if it has been told before.
    pub(super) fn start_software_flush(&self) -> bool {
        let first = !self.failed.xchg(true, Relaxed);
        if first && self.has_status {
            // `pin` has pinned this word for writing, so it cannot fail.
            let _ = self.record.write(abi::CQ_STATUS_OFFSET, 1);
        }
        first
    }

    /// Has the last word with the provider, and keeps the memory only for the adapter.
    pub(super) fn orphan(&mut self) {
        self.start_software_flush();
        self.record.orphan();
    }
}

impl Drop for UserCq {
    /// When the device is removed, the core destroys a queue that its process goes on polling.
    fn drop(&mut self) {
        self.start_software_flush();
    }
}
