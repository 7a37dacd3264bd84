// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tracepoints, in a trace system that has the module's name.
//!
//! Events and kernel completions are traced as they reach a consumer. A driver traces its device's
//! commands itself.

use crate::prelude::*;
use kernel::device::Device;

/// Traces the command `name`, whose reply will have `tag`.
pub fn command(device: &Device, tag: u32, name: &str) {
    // SAFETY: The device is valid, and `name` has that many bytes.
    unsafe { bindings::trace_rdma_command(raw_device(device), tag, name.as_ptr(), name.len()) }
}

/// Traces the reply to a command, with the device's own code for an error.
pub fn reply(device: &Device, tag: u32, error: u32) {
    // SAFETY: The device is valid.
    unsafe { bindings::trace_rdma_reply(raw_device(device), tag, error) }
}
