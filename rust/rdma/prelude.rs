// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `kernel` prelude, and the few other names that nearly every module of this crate uses.

pub(crate) use bindings_ext as bindings;
pub(crate) use kernel::{
    error::to_result,
    prelude::*, //
};
pub(crate) use kernel_ext::sync::MaySleep;

/// Runs the body of a callback, and returns zero or a negative error number, as C expects.
pub(crate) fn to_errno(body: impl FnOnce() -> Result) -> c_int {
    body().map_or_else(Error::to_errno, |()| 0)
}

/// Returns a pointer to the C `struct device`, of which `device` is a transparent wrapper.
pub(crate) fn raw_device(device: &kernel::device::Device) -> *mut bindings::device {
    core::ptr::from_ref(device).cast_mut().cast()
}
