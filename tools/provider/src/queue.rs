// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path: work queues and CQs, without their C interface.
//!
//! Posting, polling and arming do not allocate. Under a kernel driver they make no system calls.
//!
//! # Lock order
//!
//! Each work queue has a *post lock*, which serialises posting, and a *WQE lock*, which protects
//! its list of outstanding WQEs. An SRQ has only a WQE lock.
//!
//! A WQE lock is always taken last: under the post lock to post, and under a CQ's lock to complete.
//! The holder of a post lock may poll a CQ. No thread takes a post lock while it holds a CQ's lock
//! or a WQE lock, and no thread holds the locks of two CQs. An application holds a CQ's poll lock
//! from `ibv_start_poll` to `ibv_end_poll`, so it chooses the order of that lock and the post
//! locks.

#![forbid(unsafe_code)]

mod completion;
mod pair;
#[cfg(test)]
pub(crate) mod rig;
mod shape;
mod shared;
#[cfg(test)]
mod tests;
mod wc;
mod work;

pub(crate) use completion::{CompletionQueue, NewCompletionQueue};
pub(crate) use pair::{NewQueuePair, QpLocking, QueuePair, Readiness};
pub(crate) use shape::{Limits, QpSizes};
pub(crate) use shared::SharedQueue;
pub(crate) use work::Batch;

use crate::{
    errno::{EINVAL, Result},
    memory::{Allocator, DoorbellPage, DoorbellRecord, Pages, RecordPool, RingSource, UserDriver},
};
use ferrule_hw::{abi::QueueRequest, extended::Format, queue::Slot};

/// The doorbell pages and doorbell records that the queues of one context share.
pub(crate) struct Doorbells {
    pub(crate) send: DoorbellPage,
    /// The offset in the SQ doorbell page that all QPs use, if the context has only one entry in
    /// that page.
    pub(crate) shared_send_offset: Option<usize>,
    pub(crate) receive: DoorbellPage,
    pub(crate) completion: DoorbellPage,
    pub(crate) records: RecordPool,
    pub(crate) format: Format,
    pub(crate) user_driver: Option<UserDriver>,
}

impl Doorbells {
    /// Returns the source of the rings of a queue whose parent domain has `allocator`.
    fn ring_source(&self, allocator: Option<Allocator>) -> RingSource {
        RingSource {
            allocator,
            user_driver: self.user_driver,
        }
    }
}

/// Builds the driver data that describes a queue's memory. A resize passes no `record`, because the
/// queue keeps its doorbell record.
fn request(rings: &Pages, record: Option<&DoorbellRecord<'_>>) -> Result<QueueRequest> {
    Ok(QueueRequest {
        records: record.map_or(0, DoorbellRecord::address),
        rings: rings.address(),
        length: rings.length().try_into().map_err(|_| EINVAL)?,
        reserved: 0,
    })
}

fn slots(count: usize) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    slots.try_reserve_exact(count)?;
    slots.resize(count, Slot::default());
    Ok(slots)
}
