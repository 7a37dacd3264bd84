// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether to wait for something that may not come.
//!
//! The engine polls for a guest's next request, and a completion queue holds an event back for more
//! entries. Either does harm when the guest is itself waiting, for the engine's CPU or for that
//! event. So each vain wait rules out more of the next.

/// At worst it allows one wait in `MAX_SKIPS`.
#[derive(Default)]
pub struct Backoff<const MAX_SKIPS: u16> {
    /// The waits to sit out after the next vain one.
    penalty: u16,
    /// Those still to be sat out.
    left: u16,
}

impl<const MAX_SKIPS: u16> Backoff<MAX_SKIPS> {
    /// Returns whether to wait this time.
    pub fn allows(&mut self) -> bool {
        let allowed = self.left == 0;
        self.left = self.left.saturating_sub(1);
        allowed
    }

    /// Notes whether a wait has `found` what it was for.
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

    /// Returns how many of 10,000 waits poll, when one spell in `period` is in vain.
    fn spells(backoff: &mut Backoff<256>, period: usize) -> usize {
        let mut spells = 0;
        for _ in 0..10_000 {
            if backoff.allows() {
                spells += 1;
                backoff.learn(spells % period != 0);
            }
        }
        spells
    }

    #[test]
    fn it_polls_only_while_that_nearly_always_pays() {
        let backoff = &mut Backoff::default();
        assert!(spells(backoff, 1) < 60);
        assert!(spells(backoff, 2) < 120);
        assert!(spells(backoff, 100) > 9500);
    }
}
