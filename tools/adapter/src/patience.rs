// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether an engine that has run out of work should poll for more, or sleep.
//!
//! Polling pays when a guest posts again within microseconds. It does harm when that guest is
//! waiting for the engine's own CPU. So each vain spell makes the engine sit out more of the next.

use std::time::Duration;

/// How long one spell of polling lasts.
pub(crate) const SPELL: Duration = Duration::from_micros(60);
/// At worst, one wait in so many is spent polling.
const RAREST: u16 = 256;

#[derive(Default)]
pub(crate) struct Patience {
    /// The waits to sit out after the next vain spell.
    penalty: u16,
    /// Those still to be sat out.
    left: u16,
}

impl Patience {
    /// Returns whether this wait should start with a spell of polling.
    pub(crate) fn allows(&mut self) -> bool {
        let allowed = self.left == 0;
        self.left = self.left.saturating_sub(1);
        allowed
    }

    /// Notes whether a spell has `found` work.
    pub(crate) fn learn(&mut self, found: bool) {
        if found {
            self.penalty -= self.penalty.div_ceil(8);
        } else {
            self.left = self.penalty;
            self.penalty = RAREST.min(2 * self.penalty + 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of 10,000 waits poll, when one spell in `period` is in vain.
    fn spells(patience: &mut Patience, period: usize) -> usize {
        let mut spells = 0;
        for _ in 0..10_000 {
            if patience.allows() {
                spells += 1;
                patience.learn(spells % period != 0);
            }
        }
        spells
    }

    #[test]
    fn it_polls_only_while_that_nearly_always_pays() {
        let patience = &mut Patience::default();
        assert!(spells(patience, 1) < 60);
        assert!(spells(patience, 2) < 120);
        assert!(spells(patience, 100) > 9500);
    }
}
