// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tracking of the outstanding WRs of kernel consumers.
//!
//! For most consumers `wr_id` is a pointer, which they dereference when the WR completes, so a
//! driver never sees it. The driver gives each WR an *index*, normally that of its WQE, and names
//! that index in the completion. Whichever index it names, the consumer receives a completion only
//! for an outstanding WR, and only once.
//!
//! The WRs of an SQ or an RQ complete in order, so they are kept in a FIFO. The driver keeps its
//! [`Tail`] under the lock with which it posts, and its [`Head`] under the lock with which it polls.
//! The FIFO has no lock of its own, so posting and polling never wait for each other.

mod fifo;
mod srq;

pub(crate) use fifo::{
    Fifo,
    Origin, //
};
pub use fifo::{
    Head,
    Tail, //
};
pub(crate) use srq::SrqSlots;

/// One of the two work queues of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    /// The send queue.
    Send,
    /// The receive queue, or the SRQ that replaces it.
    Receive,
}

/// What is remembered of an outstanding WR.
#[derive(Clone, Copy, Default)]
pub(crate) struct PendingWr {
    pub(crate) wr_id: u64,
    /// Whether the consumer expects no completion if the WR succeeds.
    pub(crate) unsignaled: bool,
    /// The total length of the SGEs of a receive WR, or zero for a send WR.
    pub(crate) buffer_len: u32,
}
