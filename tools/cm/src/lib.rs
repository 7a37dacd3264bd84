// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA connection manager for RoCEv2, as a state machine with no I/O, thread or clock.
//!
//! A [`ConnectionManager`] takes the place of the kernel's `ucma.c`, `cma.c` and `cm.c`. librdmacm
//! reaches it through the commands of `rdma_user_cm.h`, and peers through IB CM MADs on QP1. It
//! makes no exception for a local peer: the [`Host`] brings those MADs back like any others.
//!
//! `AF_IB`, XRC and alternate paths are not supported.

#![forbid(unsafe_code)]

mod abi;
mod address;
mod channel;
mod cm;
mod handle;
mod host;
mod id;
mod layout;
mod manager;
mod path;
mod ports;
mod timers;

pub use host::{FileId, Host, MAD_SIZE, Neighbour, Process, Source};
pub use id::Summary;
pub use manager::ConnectionManager;

/// The value of `/sys/class/misc/rdma_cm/abi_version`.
pub const ABI_VERSION: u32 = 4;
