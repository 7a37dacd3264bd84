// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The buffers of uverbs commands, and the device query that several verbs share.

use crate::errno::{Result, check};
use crate::sys;

/// A uverbs command or reply: the core part `C`, followed by `N` words of driver data.
///
/// The driver data is stored as bytes, because it follows the core part without padding and may be
/// unaligned.
#[repr(C)]
pub(super) struct Message<C, const N: usize> {
    core: C,
    driver: [[u8; 8]; N],
}

impl<C: Default, const N: usize> Message<C, N> {
    /// Creates a command with `words` as its driver data.
    pub(super) fn new(words: [u64; N]) -> Self {
        Self {
            core: C::default(),
            driver: words.map(u64::to_le_bytes),
        }
    }

    /// Creates a buffer for a reply. It is zeroed, because a driver may fill in only part of it.
    pub(super) fn reply() -> Self {
        Self::new([0; N])
    }

    /// Returns a pointer to the whole message, with the type that libibverbs expects.
    pub(super) fn as_mut_ptr(&mut self) -> *mut C {
        (&raw mut *self).cast()
    }

    /// Returns a pointer to the whole message, and its size.
    pub(super) fn buffer(&mut self) -> (*mut C, usize) {
        (self.as_mut_ptr(), self.size())
    }

    /// Returns the size of the whole message in bytes.
    pub(super) const fn size(&self) -> usize {
        size_of::<Self>()
    }

    /// Returns the core part.
    pub(super) fn core(&self) -> &C {
        &self.core
    }

    /// Returns the driver data.
    pub(super) fn words(&self) -> [u64; N] {
        self.driver.map(u64::from_le_bytes)
    }
}

/// Calls an `ibv_cmd_*` function, and converts its status to a `Result`. Each [`Message`] after the
/// arguments is appended to them as a pointer and its size. If none is given, a command and a reply
/// without driver data are appended.
macro_rules! execute {
    ($function:ident($($argument:expr),*)) => {{
        let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
        execute!($function($($argument),*), command, reply)
    }};
    ($function:ident($($argument:expr),*) $(, $message:ident)+) => {
        $crate::errno::check($crate::sys::$function(
            $($argument),* $(, $message.as_mut_ptr(), $message.size())+
        ))
    };
}
pub(super) use execute;

/// Queries the device into `attributes`, and returns the firmware version and `N` words of driver
/// data.
///
/// The driver returns data only if `size` is larger than a `struct ibv_device_attr`.
///
/// # Safety
///
/// `context` must be open, `input` must be null or valid, and `attributes` must be valid for `size`
/// bytes.
pub(super) unsafe fn query_device<const N: usize>(
    context: *mut sys::ibv_context,
    input: *const sys::ibv_query_device_ex_input,
    attributes: *mut sys::ibv_device_attr_ex,
    size: usize,
) -> Result<(u64, [u64; N])> {
    let mut reply = Message::<sys::ib_uverbs_ex_query_device_resp, N>::reply();
    let mut reply_size = reply.size();
    // SAFETY: The caller guarantees that its arguments are valid, and the reply is passed with its
    // own size.
    check(unsafe {
        sys::ibv_cmd_query_device_any(
            context,
            input,
            attributes,
            size,
            reply.as_mut_ptr(),
            &mut reply_size,
        )
    })?;
    Ok((reply.core().fw_ver, reply.words()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;

    #[test]
    fn driver_data_follows_a_short_reply_directly() {
        type Reply = Message<sys::ib_uverbs_create_ah_resp, 1>;
        assert_eq!(offset_of!(Reply, driver), 4);
        assert_eq!(Reply::reply().size(), 12);
    }
}
