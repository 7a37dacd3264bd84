// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers by which user space names IDs and memberships.

/// The number by which user space names an ID. It is at most [`MAX_HANDLE`].
pub(crate) type Handle = u32;

pub(crate) const MAX_HANDLE: Handle = 0x7fff_ffff;

/// Advances `last` to the next handle that is not `in_use`, and returns it.
///
/// Handles are used in rotation, so that a late MAD does not reach an unrelated ID.
pub(crate) fn next_handle(last: &mut u32, in_use: impl Fn(&u32) -> bool) -> u32 {
    loop {
        *last = (*last + 1) & MAX_HANDLE;
        if !in_use(last) {
            return *last;
        }
    }
}
