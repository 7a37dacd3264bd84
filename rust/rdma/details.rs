// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Driver-specific attributes of objects, which `rdma -dd resource` shows.
//!
//! C header: [`include/rdma/restrack.h`](srctree/include/rdma/restrack.h)

use crate::prelude::*;

/// A writer for the driver-specific netlink attributes of one object.
///
/// Corresponds to the C `RDMA_NLDEV_ATTR_DRIVER`.
///
/// # Invariants
///
/// `message` is a netlink message that nothing else uses.
///
/// # Examples
///
/// ```
/// use rdma::details::DriverAttrs;
///
/// fn describe(attrs: &DriverAttrs, producer_index: u32) -> Result {
///     attrs.put_string(c"format", c"base")?;
///     attrs.put_u32(c"producer_index", producer_index)
/// }
/// ```
#[doc(alias = "RDMA_NLDEV_ATTR_DRIVER")]
pub struct DriverAttrs {
    message: *mut bindings::sk_buff,
}

impl DriverAttrs {
    /// Opens the driver's nested attribute in `message`, and calls `describe` to fill it.
    ///
    /// # Safety
    ///
    /// `message` must be the argument of a `fill_res_*` callback that this thread runs.
    pub(crate) unsafe fn fill(
        message: *mut bindings::sk_buff,
        describe: impl FnOnce(&Self, &MaySleep) -> Result,
    ) -> c_int {
        to_errno(|| {
            // SAFETY: The message is valid, and this callback may append to it.
            let nest = unsafe { bindings::rdma_nl_start_driver(message) };
            if nest.is_null() {
                return Err(EMSGSIZE);
            }
            // On failure the core discards everything that was written for the object.
            // INVARIANT: The caller guarantees that only this callback uses the message.
            describe(&Self { message }, &MaySleep::check())?;
            // SAFETY: `nest` was started in this message.
            unsafe { bindings::nla_nest_end(message, nest) };
            Ok(())
        })
    }

    /// Adds a named number.
    ///
    /// Corresponds to the C `rdma_nl_put_driver_u32`.
    pub fn put_u32(&self, name: &CStr, value: u32) -> Result {
        // SAFETY: The message is valid, by the type invariant, and `name` is NUL-terminated.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u32(self.message, name.as_char_ptr(), value)
        })
    }

    /// Adds a named string.
    ///
    /// Corresponds to the C `rdma_nl_put_driver_string`.
    pub fn put_string(&self, name: &CStr, value: &CStr) -> Result {
        let (name, value) = (name.as_char_ptr(), value.as_char_ptr());
        // SAFETY: The message is valid, by the type invariant, and both strings are NUL-terminated.
        to_result(unsafe { bindings::rdma_nl_put_driver_string(self.message, name, value) })
    }
}
