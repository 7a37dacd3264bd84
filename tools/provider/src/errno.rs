// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Error numbers, and the two conventions by which verbs report them.

use ferrule_hw::{Malformed, queue::PostError, sqe::TooLong};
use std::{collections::TryReserveError, ffi::c_int, io, ptr};

/// A positive `errno` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

pub(crate) type Result<T = ()> = std::result::Result<T, Errno>;

pub(crate) const EBUSY: Errno = Errno(libc::EBUSY);
pub(crate) const EINVAL: Errno = Errno(libc::EINVAL);
pub(crate) const EIO: Errno = Errno(libc::EIO);
pub(crate) const ENOENT: Errno = Errno(libc::ENOENT);
pub(crate) const ENOMEM: Errno = Errno(libc::ENOMEM);
pub(crate) const EOPNOTSUPP: Errno = Errno(libc::EOPNOTSUPP);
/// The error for a reply from the driver that violates the ABI.
pub(crate) const EPROTO: Errno = Errno(libc::EPROTO);

impl Errno {
    /// Returns the calling thread's `errno`.
    pub(crate) fn last() -> Self {
        io::Error::last_os_error().raw_os_error().map_or(EIO, Self)
    }

    /// Sets the calling thread's `errno`.
    pub(crate) fn set(self) {
        // SAFETY: The C library gives each thread a valid `errno` of its own.
        unsafe { libc::__errno_location().write(self.0) };
    }
}

impl From<TryReserveError> for Errno {
    fn from(_: TryReserveError) -> Self {
        ENOMEM
    }
}

impl From<PostError> for Errno {
    fn from(reason: PostError) -> Self {
        match reason {
            PostError::Full => ENOMEM,
            PostError::TooLong | PostError::Unsupported => EINVAL,
        }
    }
}

impl From<TooLong> for Errno {
    fn from(_: TooLong) -> Self {
        EINVAL
    }
}

impl From<Malformed> for Errno {
    fn from(_: Malformed) -> Self {
        EPROTO
    }
}

/// Converts the return value of a libibverbs command, which is zero or an `errno` value.
pub(crate) fn check(status: c_int) -> Result {
    match status {
        0 => Ok(()),
        _ => Err(Errno(status)),
    }
}

/// Runs a verb that returns zero or an `errno` value. It also sets `errno`, because applications
/// read that too.
pub(crate) fn status(verb: impl FnOnce() -> Result) -> c_int {
    verb()
        .inspect_err(|error| error.set())
        .map_or_else(|error| error.0, |()| 0)
}

/// Runs a verb that returns a pointer to an object, or null with `errno` set.
pub(crate) fn pointer<T>(verb: impl FnOnce() -> Result<*mut T>) -> *mut T {
    verb()
        .inspect_err(|error| error.set())
        .unwrap_or(ptr::null_mut())
}

/// Runs `function`, and then restores the calling thread's `errno`.
pub(crate) fn preserve<T>(function: impl FnOnce() -> T) -> T {
    let saved = Errno::last();
    let result = function();
    saved.set();
    result
}

/// Prints why the provider cannot work to standard error, for failures that no error number can
/// explain.
pub(crate) fn explain(reason: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "libferrule: cannot be used: {reason}");
}
