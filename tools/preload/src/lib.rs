// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The library that `ferrule-run` preloads, which stands in for the kernel's RDMA subsystem.
//!
//! It interposes the C library's functions through which libibverbs, librdmacm and their users reach
//! sysfs and `/dev/infiniband`, and passes the calls on device files to the process of the fabric.
//! It is in every process that the command starts, so it does nothing until one of those paths is
//! used.
//!
//! A thread may be cancelled inside any function that this library calls on a program's behalf. No
//! value with a destructor is live during such a call.

#![allow(
    clippy::missing_safety_doc,
    reason = "each function has the contract of the one that it interposes"
)]

mod devices;
mod memory;
mod netlink;
mod next;
mod paths;
mod session;

// Linking the unwinder statically avoids loading the system's libgcc_s ahead of a program's own.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
