// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet network between emulated RDMA devices, their guests and other hosts.
//!
//! The [`Switch`] forwards frames, injects [`Faults`] and writes a [`Capture`]. A *backend* is the
//! code that connects one switch port to the outside, and moves its frames: [`stream`] for a Unix
//! socket, or [`tap`] for a TAP device.

#![forbid(unsafe_code)]

mod capture;
mod clock;
mod faults;
mod queue;
pub mod stream;
mod switch;
pub mod tap;

pub use capture::Capture;
pub use clock::Clock;
pub use faults::{FaultRates, Faults, Percent};
pub use queue::FrameQueue;
pub use switch::{Protocol, Station, Switch, SwitchEvents, TcpSource};
