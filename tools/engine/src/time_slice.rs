// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asks the host's scheduler to run the adapter as soon as it wakes.
//!
//! A guest that polls a CQ keeps its CPU for a whole time slice of several milliseconds, and so can
//! delay the very thread that would write the CQE. From Linux 6.12 on, any process may request a
//! shorter slice. It then gets no more CPU time, but is scheduled sooner.

#![allow(unsafe_code, reason = "the C library has no wrapper for these calls")]

/// The shortest time slice that Linux allows, in nanoseconds.
const MIN_SLICE: u64 = 100_000;

/// Shortens the time slice of this thread and of the threads that it starts. Older kernels ignore
/// the request.
pub fn shorten_time_slice() {
    // SAFETY: Zeros are a valid `sched_attr`. The first call gets its true size, and the second
    // only reads it.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        // A thread ID of zero means the calling thread.
        let (tid, size) = (0, size_of_val(&attributes));
        let known = libc::syscall(libc::SYS_sched_getattr, tid, &raw mut attributes, size, 0) == 0;
        // Respect any other scheduling policy that the user has chosen.
        if known && attributes.sched_policy == libc::SCHED_OTHER.unsigned_abs() {
            attributes.sched_runtime = MIN_SLICE;
            libc::syscall(libc::SYS_sched_setattr, tid, &raw const attributes, 0);
        }
    }
}
