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

    /// Counts a poll, and yields if it is time to. After an empty poll the caller should hold none
    /// of the CQ's locks.
    pub(super) fn count_and_yield(&self, was_empty: bool) {
        if self.count(was_empty) {
            thread::yield_now();
        }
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
}
