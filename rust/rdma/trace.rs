// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tracepoints, in a trace system that is named after the module.
//!
//! This crate traces events and the completions of kernel CQs as they reach a consumer. A driver
//! calls the functions here to trace the commands that it sends to its device.

use crate::prelude::*;
use kernel::device::Device;

/// Traces the submission of the command `name`. `tag` matches it with its reply.
pub fn command(device: &Device, tag: u32, name: &str) {
    // SAFETY: The device is valid, and `name` is valid for `name.len()` bytes.
    unsafe { bindings::trace_rdma_command(raw_device(device), tag, name.as_ptr(), name.len()) }
}

/// Traces the reply to the command with `tag`. `error` is the device's own status code.
pub fn reply(device: &Device, tag: u32, error: u32) {
    // SAFETY: The device is valid.
    unsafe { bindings::trace_rdma_reply(raw_device(device), tag, error) }
}
