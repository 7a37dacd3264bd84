// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random numbers, for the keys and queue pair numbers that a peer should not be able to predict.
//!
//! C header: [`include/linux/random.h`](srctree/include/linux/random.h)

use crate::bindings;

/// A number from the kernel's cryptographic generator, in any context. It corresponds to the C
/// `get_random_u32`.
pub fn u32() -> u32 {
    // SAFETY: It has no requirements.
    unsafe { bindings::get_random_u32() }
}
