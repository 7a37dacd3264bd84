// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Software's side of each queue, for the driver and the provider alike.
//!
//! These types keep indices and request identifiers in private memory, and check whatever the
//! adapter reports against them. They take no lock and allocate nothing. Methods that return a
//! doorbell leave it to the caller to store it in the record, order it after the entries, and ring.

mod completion;
mod event;
mod geometry;
mod shared;
mod work;

pub use completion::CompletionQueue;
pub use event::EventQueue;
pub use geometry::Geometry;
pub use shared::SharedQueue;
pub use work::{ReceiveQueue, SendQueue, Slot, Unposted};
