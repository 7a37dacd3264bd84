// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rate-limited logging of the reason why a verb failed.

use crate::prelude::*;
use kernel::fmt;

/// Logs why a verb is refused, which the error number alone does not tell, and returns `error`.
///
/// These messages do not count against [`kernel_ext::log::ratelimit`], so a process cannot use them
/// to suppress the messages about device errors.
pub fn refuse(error: Error, why: fmt::Arguments<'_>) -> Error {
    // SAFETY: The function has no preconditions.
    if unsafe { bindings::rdma_refusal_ratelimit() } {
        pr_info!("refused with {error:?}: {why}\n");
    }
    error
}
