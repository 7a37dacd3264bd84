// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rate limiting for log messages.
//!
//! C header: [`include/linux/ratelimit.h`](srctree/include/linux/ratelimit.h)

use crate::bindings;

/// Returns true if the module may log another rate-limited message now.
///
/// Use it for messages that a process or a device can cause at will. All callers in the module
/// share one limit, with the default interval and burst. It may be called in any context.
///
/// Corresponds to the C `__ratelimit`.
pub fn ratelimit() -> bool {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::module_ratelimit() }
}
