// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path: queue pairs and completion queues, apart from their C interface.
//!
//! Posting, polling and arming make no system call and no allocation.
//!
//! # Lock order
//!
//! A work queue's requests are locked last: under its gate to post, and under a completion queue's
//! lock to complete. No thread holds two gates, or the locks of two completion queues.

#![forbid(unsafe_code)]

mod completion;
mod pair;
mod shape;
#[cfg(test)]
mod tests;
mod wc;

pub(crate) use completion::{CompletionQueue, NewCompletionQueue};
pub(crate) use pair::{NewQueuePair, QueuePair, Readiness};
pub(crate) use shape::{Limits, Shape};

use crate::{
    errno::{EINVAL, Result},
    memory::{DoorbellPage, Pages, Record, RecordPool},
};
use ferrule_hw::{abi::QueueRequest, extended::Format};

/// What the queues of one context share.
pub(crate) struct Doorbells {
    pub(crate) send: DoorbellPage,
    pub(crate) receive: DoorbellPage,
    pub(crate) completion: DoorbellPage,
    pub(crate) records: RecordPool,
    pub(crate) format: Format,
}

/// Tells the driver where a new queue's memory is.
fn request(rings: &Pages, record: &Record<'_>) -> Result<QueueRequest> {
    Ok(QueueRequest {
        records: record.address(),
        rings: rings.address(),
        length: rings.length().try_into().map_err(|_| EINVAL)?,
        reserved: 0,
    })
}
