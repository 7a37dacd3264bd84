// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Exponential backoff for speculative waits.
//!
//! The engine polls for a guest's next WQE, and a CQ delays an event in the hope of more CQEs. Both
//! waits are harmful if the guest is itself waiting, whether for the engine's CPU or for the
//! delayed event. So each wait that finds nothing makes the caller skip more of the following
//! waits.

/// Decides whether to wait. At most `MAX_SKIPS` waits in a row are skipped.
#[derive(Default)]
pub struct Backoff<const MAX_SKIPS: u16> {
    /// The number of waits to skip after the next one that finds nothing.
    penalty: u16,
    /// The number of waits that are still to be skipped.
    left: u16,
}

impl<const MAX_SKIPS: u16> Backoff<MAX_SKIPS> {
    /// Returns whether the caller should wait this time.
    pub fn allows(&mut self) -> bool {
        let allowed = self.left == 0;
        self.left = self.left.saturating_sub(1);
        allowed
    }

    /// Records whether a wait has `found` what it was waiting for.
    pub fn learn(&mut self, found: bool) {
        if found {
            self.penalty -= self.penalty.div_ceil(8);
        } else {
            self.left = self.penalty;
            self.penalty = MAX_SKIPS.min(2 * self.penalty + 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of 10,000 waits are allowed, when one in every `period` finds nothing.
    fn waits(backoff: &mut Backoff<256>, period: usize) -> usize {
        let mut waits = 0;
        for _ in 0..10_000 {
            if backoff.allows() {
                waits += 1;
                backoff.learn(waits % period != 0);
            }
        }
        waits
    }

    #[test]
    fn it_polls_only_while_that_nearly_always_pays() {
        let backoff = &mut Backoff::default();
        assert!(waits(backoff, 1) < 60);
        assert!(waits(backoff, 2) < 120);
        assert!(waits(backoff, 100) > 9500);
    }
}
