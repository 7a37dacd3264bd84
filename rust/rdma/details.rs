// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a driver says of its objects in `rdma -dd resource`.

use crate::prelude::*;

/// The named values that describe one object.
///
/// # Invariants
///
/// `message` is a netlink message that nothing else uses.
pub struct DriverAttrs {
    message: *mut bindings::sk_buff,
}

impl DriverAttrs {
    /// Has `describe` add the driver's part to `message`.
    ///
    /// # Safety
    ///
    /// `message` must be the argument of a `fill_res_*` callback that this thread runs.
    pub(crate) unsafe fn fill(
        message: *mut bindings::sk_buff,
        describe: impl FnOnce(&Self, &MaySleep) -> Result,
    ) -> c_int {
        to_errno(|| {
            // SAFETY: The message is valid, and the callback's to add to.
            let nest = unsafe { bindings::rdma_nl_start_driver(message) };
            if nest.is_null() {
                return Err(EMSGSIZE);
            }
            // After an error the core takes back all that it has said of the object.
            // INVARIANT: The caller guarantees it.
            describe(&Self { message }, &MaySleep::claim())?;
            // SAFETY: `nest` was started in this message.
            unsafe { bindings::nla_nest_end(message, nest) };
            Ok(())
        })
    }

    /// Adds a number.
    pub fn put_u32(&self, name: &CStr, value: u32) -> Result {
        // SAFETY: The message is valid, by the type invariant, and `name` is a string.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u32(self.message, name.as_char_ptr(), value)
        })
    }

    /// Adds a word.
    pub fn put_string(&self, name: &CStr, value: &CStr) -> Result {
        let (name, value) = (name.as_char_ptr(), value.as_char_ptr());
        // SAFETY: The message is valid, by the type invariant, and the others are strings.
        to_result(unsafe { bindings::rdma_nl_put_driver_string(self.message, name, value) })
    }
}
