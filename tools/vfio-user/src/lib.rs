// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Offers an engine's devices to QEMU, over the vfio-user protocol.
//!
//! A [`Server`] decodes QEMU's commands, keeps the PCI configuration space, and passes all else on to
//! the engine's thread. Nothing that a guest can cause is answered with an error, so QEMU has no reason
//! to stop the guest.

#![forbid(unsafe_code)]

mod channel;
mod config;
mod connection;
mod files;
mod header;
mod message;
mod outstanding;

pub use connection::Server;
pub use outstanding::Outstanding;
