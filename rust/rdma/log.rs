// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Limiting how often a driver logs what a process or a device can cause at will.
//!
//! C header: [`include/linux/ratelimit.h`](srctree/include/linux/ratelimit.h)

use crate::prelude::*;
use kernel::fmt;

/// Logs why a verb is refused, which the error number alone does not say, and returns `error`.
///
/// These messages have a rate limit of their own, so a process cannot crowd out a device's errors.
pub fn refuse(error: Error, why: fmt::Arguments<'_>) -> Error {
    // SAFETY: It has no requirements.
    if unsafe { bindings::rdma_refusal_ratelimit() } {
        pr_info!("refused with {error:?}: {why}\n");
    }
    error
}
