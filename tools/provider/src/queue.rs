// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path: work queues and completion queues, apart from their C interface.
//!
//! Posting, polling and arming make no system call and no allocation.
//!
//! # Lock order
//!
//! A work queue's requests, or a shared queue's, are locked last: under a gate to post, and under a
//! completion queue's lock to complete. The holder of a gate may poll. Nothing waits for a gate
//! under any of those, and no thread holds the locks of two completion queues. A program holds the
//! reader's lock from `ibv_start_poll` to `ibv_end_poll`, so it chooses that lock's order with a gate.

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
pub(crate) use pair::{NewQueuePair, PairLocking, QueuePair, Readiness};
pub(crate) use shape::{Limits, Shape};
pub(crate) use shared::SharedQueue;
pub(crate) use work::Batch;

use crate::{
    errno::{EINVAL, Result},
    memory::{DoorbellPage, Pages, Record, RecordPool},
};
use ferrule_hw::{abi::QueueRequest, extended::Format, queue::Slot};

/// What the queues of one context share.
pub(crate) struct Doorbells {
    pub(crate) send: DoorbellPage,
    /// Where all send doorbells go, if the context has only one place in that page.
    pub(crate) shared_send_offset: Option<usize>,
    pub(crate) receive: DoorbellPage,
    pub(crate) completion: DoorbellPage,
    pub(crate) records: RecordPool,
    pub(crate) format: Format,
}

/// Tells the driver where a queue's memory is. One that is being resized keeps its record.
fn request(rings: &Pages, record: Option<&Record<'_>>) -> Result<QueueRequest> {
    Ok(QueueRequest {
        records: record.map_or(0, Record::address),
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
