// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Yields the CPU while a CQ stays empty.
//!
//! Under the user-space driver the adapter is a process, which competes for the CPUs with the
//! processes that wait for its CQEs. Contexts of a kernel driver have polling functions that do not
//! count.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

/// The number of consecutive empty polls of a CQ for each call of `sched_yield`.
const EMPTY_POLLS_PER_YIELD: u32 = 16;

/// Counts the empty polls of a CQ since its last completion or yield. Concurrent pollers may lose
/// counts, which only delays a yield.
#[derive(Default)]
pub(in crate::verbs) struct EmptyPolls(AtomicU32);

impl EmptyPolls {
    /// Counts a poll, and returns true if it is time to yield.
    fn count(&self, was_empty: bool) -> bool {
        let polls = match was_empty {
            true => self.0.load(Ordering::Relaxed).saturating_add(1),
            false => 0,
        };
        let is_due = polls >= EMPTY_POLLS_PER_YIELD;
        (self.0).store(if is_due { 0 } else { polls }, Ordering::Relaxed);
        is_due
    }

    /// Calls `poll`, which returns `empty` with none of the CQ's locks held if there is no CQE, and
    /// yields if it is time to.
    ///
    /// The CQ is polled again after a yield. Otherwise the caller could see a peer's disconnection
    /// just after a stale report of an empty CQ, and destroy the QP with its last CQEs unread.
    pub(super) fn poll_or_yield<T: PartialEq>(&self, empty: &T, poll: impl Fn() -> T) -> T {
        let result = poll();
        if !self.count(result == *empty) {
            return result;
        }
        thread::yield_now();
        poll()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_consecutive_empty_polls_lead_to_a_yield() {
        let polls = EmptyPolls::default();
        let almost_yields = || (1..EMPTY_POLLS_PER_YIELD).all(|_| !polls.count(true));
        assert!(almost_yields() && !polls.count(false));
        for _ in 0..2 {
            assert!(almost_yields() && polls.count(true));
        }
    }

    #[test]
    fn a_cqe_that_arrives_during_a_yield_is_returned() {
        let (polls, calls) = (EmptyPolls::default(), AtomicU32::new(0));
        let poll = || calls.fetch_add(1, Ordering::Relaxed) >= EMPTY_POLLS_PER_YIELD;
        assert!((1..EMPTY_POLLS_PER_YIELD).all(|_| !polls.poll_or_yield(&false, poll)));
        assert!(polls.poll_or_yield(&false, poll));
    }
}
