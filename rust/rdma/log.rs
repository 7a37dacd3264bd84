// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Limiting how often a driver logs what a process or a device can cause at will.
//!
//! C header: [`include/linux/ratelimit.h`](srctree/include/linux/ratelimit.h)

use crate::bindings;

/// Whether the module may log another such message now. It may be called in any context.
///
/// It corresponds to the C `__ratelimit`, with the default interval and burst.
pub fn ratelimit() -> bool {
    // SAFETY: It has no requirements.
    unsafe { bindings::rdma_log_ratelimit() }
}
