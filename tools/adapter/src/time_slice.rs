// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asking the host's scheduler to run the adapter as soon as it wakes.
//!
//! A guest that polls for a completion keeps its CPU for a whole time slice, of milliseconds, even
//! from the thread that would write that completion. From Linux 6.12 on, any process may ask for
//! shorter slices. It then gets no more time, but gets it sooner.

#![allow(unsafe_code, reason = "the C library has no wrapper for these calls")]

/// The shortest slice that Linux gives, in nanoseconds.
const SHORTEST: u64 = 100_000;

/// Shortens the slices of this thread and of those that it starts. An older kernel ignores that.
pub(crate) fn shorten() {
    // SAFETY: Zeros are a valid `sched_attr`, which goes with its size. The second call only reads.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let (own, size) = (0, size_of_val(&attributes));
        let known = libc::syscall(libc::SYS_sched_getattr, own, &raw mut attributes, size, 0) == 0;
        // Whoever has chosen another policy knows better.
        if known && attributes.sched_policy == libc::SCHED_OTHER.unsigned_abs() {
            attributes.sched_runtime = SHORTEST;
            libc::syscall(libc::SYS_sched_setattr, own, &raw const attributes, 0);
        }
    }
}
