// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The software side of each kind of queue, shared by the driver and the provider.
//!
//! These types keep indices and `wr_id`s in private memory, and validate what the adapter reports
//! against them. They take no locks and allocate nothing. When a method returns a doorbell value,
//! the caller must order it after the WQEs, store it in the doorbell record, and write it to the
//! register.

mod completion;
mod event;
mod geometry;
mod shared;
mod work;

pub use completion::CompletionQueue;
pub use event::EventQueue;
pub use geometry::Geometry;
pub use shared::SharedQueue;
pub use work::{ReceiveQueue, SendQueue, Slot};

/// The reason that a work request could not be posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// The queue is full.
    Full,
    /// The work request has more SGEs or inline data than the queue's WQEs hold.
    TooLong,
    /// The queue's format does not support the opcode.
    Unsupported,
}
