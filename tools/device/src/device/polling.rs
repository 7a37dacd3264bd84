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

use super::Device;
use crate::dma::Dma;

/// The records that are looked at in one turn.
const RECORDS_PER_POLL: usize = 16;
/// A queue that has had no new request for this long is left to its doorbell, even while others
/// keep the engine awake.
const POLL_TIMEOUT: Duration = Duration::from_millis(200);

impl Device {
    /// Returns whether some software relies on [`Self::poll_records`].
    pub fn is_polling(&self) -> bool {
        !self.resources.polled_qps.is_empty()
    }

    /// Looks at the next few records, and returns whether one had new requests.
    #[inline]
    pub fn poll_records(&mut self, memory: &impl Dma) -> bool {
        let (list, now, mut found) = (&mut self.resources.polled_qps, self.resources.now, false);
        let next = &mut self.next_polled;
        for _ in 0..RECORDS_PER_POLL.min(list.len()) {
            *next = if *next + 1 < list.len() { *next + 1 } else { 0 };
            let (qpn, last) = &mut list[*next];
            let (qpn, quiet) = (*qpn, now.saturating_sub(*last) >= POLL_TIMEOUT);
            if (self.qps.get_mut(qpn.0)).is_some_and(|qp| qp.poll_send_record(memory, quiet)) {
                (*last, found) = (now, true);
                self.scheduler.wake(qpn);
            }
            if quiet {
                list.swap_remove(*next);
            }
        }
        found
    }

    /// Leaves every queue to its doorbell, so that the engine may sleep if there is no work then.
    pub fn stop_polling(&mut self, memory: &impl Dma) {
        for (qpn, _) in self.resources.polled_qps.drain(..) {
            if (self.qps.get_mut(qpn.0)).is_some_and(|qp| qp.poll_send_record(memory, true)) {
                self.scheduler.wake(qpn);
            }
        }
    }
}
