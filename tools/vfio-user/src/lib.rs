// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves an engine's devices to QEMU over the vfio-user protocol.
//!
//! In this crate a *command* is a vfio-user message from QEMU, and not an entry of the device's
//! command queue. A [`Server`] decodes these commands, emulates the PCI configuration space, and
//! forwards everything else to the engine's thread. No command that a guest can cause gets an error
//! reply, so QEMU has no reason to stop the guest.

#![forbid(unsafe_code)]

mod channel;
mod config;
mod connection;
mod files;
mod header;
mod message;
mod outstanding;

pub use connection::Server;
pub use outstanding::OutstandingCommand;
