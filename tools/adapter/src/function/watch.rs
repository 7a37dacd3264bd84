// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling the records of busy send queues, so that their doorbells need not be rung.
//!
//! # No wake-up is lost
//!
//! Software stores its record, fences, and loads the hint. The adapter clears the hint, fences, and
//! loads the record. The two fences are in some order. If software's is first, the adapter's load
//! sees the new record. Otherwise software's load sees no hint, and it rings. Until the adapter
//! clears a hint, the queue is on the list here and the engine does not sleep.

use std::time::Duration;

use ferrule_hw::Qpn;

use super::Function;
use crate::dma::AddressSpace;

/// The records that are looked at in one turn.
const LOOKS: usize = 16;
/// A queue that has had no new request for this long is left to its doorbell, even while others
/// keep the engine awake.
const QUIET: Duration = Duration::from_millis(200);

/// The queue pairs whose send hints are set, each with the time of its last request.
#[derive(Default)]
pub(super) struct Watchlist {
    entries: Vec<(Qpn, Duration)>,
    next: usize,
}

impl Watchlist {
    pub(super) fn add(&mut self, qpn: Qpn, now: Duration) {
        self.entries.push((qpn, now));
    }

    pub(super) fn remove(&mut self, qpn: Qpn) {
        self.entries.retain(|(watched, _)| *watched != qpn);
    }
}

impl Function {
    /// Returns whether some software relies on [`Self::look`].
    pub(crate) fn is_watching(&self) -> bool {
        !self.shared.watchlist.entries.is_empty()
    }

    /// Looks at the next few records, and returns whether one had new requests.
    #[inline]
    pub(crate) fn look(&mut self, memory: &AddressSpace) -> bool {
        let (list, now, mut found) = (&mut self.shared.watchlist, self.shared.now, false);
        for _ in 0..LOOKS.min(list.entries.len()) {
            list.next = if list.next + 1 < list.entries.len() {
                list.next + 1
            } else {
                0
            };
            let (qpn, last) = &mut list.entries[list.next];
            let (qpn, quiet) = (*qpn, now.saturating_sub(*last) >= QUIET);
            if (self.qps.get_mut(qpn.0)).is_some_and(|qp| qp.look_for_sends(memory, quiet)) {
                (*last, found) = (now, true);
                self.schedule.wake(qpn);
            }
            if quiet {
                list.entries.swap_remove(list.next);
            }
        }
        found
    }

    /// Leaves every queue to its doorbell, so that the engine may sleep if there is no work then.
    pub(crate) fn stop_watching(&mut self, memory: &AddressSpace) {
        for (qpn, _) in self.shared.watchlist.entries.drain(..) {
            if (self.qps.get_mut(qpn.0)).is_some_and(|qp| qp.look_for_sends(memory, true)) {
                self.schedule.wake(qpn);
            }
        }
    }
}
