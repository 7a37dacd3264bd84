// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbell suppression for send queues: polling their doorbell records instead.
//!
//! # No wake-up is lost
//!
//! Software stores its doorbell record, issues a full barrier, and loads the suppression flag. The
//! device clears that flag, issues a full barrier, and loads the record. One of the two barriers
//! comes first. If it is software's, the device sees the new record. Otherwise software sees that
//! the flag is clear, and rings the doorbell. Until the device clears the flag, it polls the
//! record, and the engine does not sleep.

use std::time::Duration;

use super::Device;
use crate::dma::Dma;

/// The most doorbell records that one call of [`Device::poll_records`] reads.
const RECORDS_PER_POLL: usize = 16;
/// An SQ that has had no new WQE for this long needs its doorbell again, even while other SQs keep
/// the engine awake.
const POLL_TIMEOUT: Duration = Duration::from_millis(200);

impl Device {
    /// Returns whether any SQ doorbell is suppressed, so that [`Self::poll_records`] must be
    /// called.
    pub fn is_polling(&self) -> bool {
        !self.resources.polled_qps.is_empty()
    }

    /// Reads the next few doorbell records, and returns whether any of them announced new WQEs.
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

    /// Ends the suppression of every SQ doorbell. The caller may then sleep, unless the final poll
    /// of the records has found new WQEs.
    pub fn stop_polling(&mut self, memory: &impl Dma) {
        for (qpn, _) in self.resources.polled_qps.drain(..) {
            if (self.qps.get_mut(qpn.0)).is_some_and(|qp| qp.poll_send_record(memory, true)) {
                self.scheduler.wake(qpn);
            }
        }
    }
}
