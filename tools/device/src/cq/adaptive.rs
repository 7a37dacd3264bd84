// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Adaptive moderation of completion events.
//!
//! An interrupt costs an emulated guest as much as the work request that it reports. Delaying an
//! event saves interrupts if more CQEs arrive meanwhile, but it slows down a consumer that cannot
//! continue without the event. The delay follows the average gap between CQEs, so it suits a guest
//! of any speed.

use std::time::Duration;

use crate::backoff::Backoff;

/// The number of CQEs that a delayed event waits for.
const BATCH: u32 = 8;
/// Events are delayed only if the average gap between CQEs is shorter than this.
const BUSY_GAP: Duration = Duration::from_millis(1);
const LONGEST_HOLD: Duration = Duration::from_millis(4);
/// The weight of the latest gap in the moving average is one divided by this number.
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

    pub(super) fn record_cqe(&mut self, now: Duration) {
        let gap = now.saturating_sub(std::mem::replace(&mut self.last_entry, now));
        self.average_gap = (self.average_gap * (WEIGHT - 1) + gap.min(LONGEST_HOLD)) / WEIGHT;
    }

    /// Returns the moderation count and period for the next event.
    pub(super) fn choose(&mut self) -> (u32, Duration) {
        match self.average_gap < BUSY_GAP && self.backoff.allows() {
            true => (BATCH, LONGEST_HOLD.min(self.average_gap * 2 * BATCH)),
            false => (0, Duration::ZERO),
        }
    }

    /// Records how many CQEs a delayed event has reported.
    pub(super) fn record_delayed_event(&mut self, entries: u32) {
        self.backoff.learn(entries >= BATCH);
    }
}
