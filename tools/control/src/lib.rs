// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The orders that operate an emulated RDMA fabric, and their command-line client.
//!
//! An [`Order`] and its [`Reply`] are each one line of JSON on the adapter's control socket. The
//! orders that inject or end faults are [`Action`]s, which are spelled in the same way on a command
//! line and in a [`Scenario`]. This crate does not execute orders, so a client needs no engine.

#![forbid(unsafe_code)]

mod action;
mod command;
pub mod descriptor;
mod faults;
mod order;
mod port;
mod scenario;
pub mod status;
mod units;
mod vxlan;

pub use action::{Action, Cable, Direction, Packets, Verb, WcStatus};
pub use command::{Command, ctl_main};
pub use faults::Faults;
pub use order::{Client, Order, Orders, Reply, serve};
pub use port::{Group, PortSpec, Target};
pub use scenario::Scenario;
pub use units::{Delay, Percent, Rate};
pub use vxlan::Vxlan;
