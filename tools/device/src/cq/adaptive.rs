// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moderation that a completion queue finds for itself.
//!
//! An interrupt costs an emulated guest as much as the request that it reports. Holding an event back
//! pays if more entries come meanwhile, and only delays a consumer that needs it to go on. The time
//! to hold it follows the gaps between entries, so it suits a guest of any speed.

use std::time::Duration;

use crate::backoff::Backoff;

/// The entries that an event waits for.
const BATCH: u32 = 8;
/// Entries that come further apart on average are not worth gathering.
const BUSY_GAP: Duration = Duration::from_millis(1);
const LONGEST_HOLD: Duration = Duration::from_millis(4);
/// The latest gap is one part in so many of the average.
const WEIGHT: u32 = 32;

pub(super) struct AdaptiveModeration {
    last_entry: Duration,
    average_gap: Duration,
    backoff: Backoff<1024>,
}

impl AdaptiveModeration {
    pub(super) fn new() -> Self {
        Self {
            last_entry: Duration::ZERO,
            average_gap: LONGEST_HOLD,
            backoff: Backoff::default(),
        }
    }

    pub(super) fn note_entry(&mut self, now: Duration) {
        let gap = now.saturating_sub(std::mem::replace(&mut self.last_entry, now));
        self.average_gap = (self.average_gap * (WEIGHT - 1) + gap.min(LONGEST_HOLD)) / WEIGHT;
    }

    /// Returns the count and the period for the next event.
    pub(super) fn choose(&mut self) -> (u32, Duration) {
        match self.average_gap < BUSY_GAP && self.backoff.allows() {
            true => (BATCH, LONGEST_HOLD.min(self.average_gap * 2 * BATCH)),
            false => (0, Duration::ZERO),
        }
    }

    /// Notes how many entries an event that was held back stood for.
    pub(super) fn note_hold(&mut self, entries: u32) {
        self.backoff.learn(entries >= BATCH);
    }
}
