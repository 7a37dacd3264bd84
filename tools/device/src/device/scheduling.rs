// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting and ending a QP's scheduling quantum.

use std::time::Duration;

use ferrule_hw::Qpn;

use super::Device;
use crate::qp::Qp;

/// How often a QP that waits for room at a switch port checks whether that port has stalled.
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How often a QP checks for something that has no doorbell.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// Why a QP stops running. A doorbell or a packet wakes it in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// The QP has nothing to do until one of its timers expires.
    Idle,
    /// The next hop has no room. [`Device::unblock`] wakes the QP.
    Blocked,
    /// The QP waits for something that will not wake it, so it runs again shortly.
    Retry,
}

impl Device {
    /// Returns the QP that runs next, and its traffic class. The caller ends the QP's quantum with
    /// [`Self::wake`] or [`Self::sleep`].
    pub fn next_ready(&mut self) -> Option<(Qpn, usize)> {
        self.scheduler.pop(self.config.policy, self.resources.now)
    }

    /// Charges a traffic class for the bytes that one of its QPs has moved.
    pub fn charge(&mut self, class: usize, bytes: u32) {
        self.scheduler.charge(self.config.policy, class, bytes);
    }

    /// Makes a QP ready to run.
    pub fn wake(&mut self, qpn: Qpn) {
        if let Some(qp) = self.qps.get(qpn.0) {
            self.scheduler.set_class(qpn, qp.class());
            self.scheduler.wake(qpn);
        }
    }

    /// Sets the time at which a QP that cannot go on runs again.
    pub fn sleep(&mut self, qpn: Qpn, reason: Sleep) {
        let (qp, now) = (self.qps.get(qpn.0), self.resources.now);
        self.scheduler.set_class(qpn, qp.map_or(0, Qp::class));
        let alarm = match reason {
            // A message may be waiting for a WQE in an SRQ, which has no doorbell.
            Sleep::Idle if !qp.is_some_and(Qp::is_waiting_for_receive) => qp.and_then(Qp::deadline),
            Sleep::Idle | Sleep::Retry => Some(now + RETRY_INTERVAL),
            Sleep::Blocked => {
                self.scheduler.block(qpn);
                Some(now + STALL_CHECK_INTERVAL)
            }
        };
        self.scheduler.set_alarm(qpn, alarm);
    }

    /// Wakes the QPs that are [blocked](Sleep::Blocked), because a switch port has room again.
    pub fn unblock(&mut self) {
        self.scheduler.unblock();
    }
}
