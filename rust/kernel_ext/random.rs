// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random numbers.
//!
//! C header: [`include/linux/random.h`](srctree/include/linux/random.h)

use crate::bindings;

/// Returns a number from the kernel's cryptographic generator. It may be called in any context.
///
/// Corresponds to the C `get_random_u32`.
pub fn u32() -> u32 {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::get_random_u32() }
}
