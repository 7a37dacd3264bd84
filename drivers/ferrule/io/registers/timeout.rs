// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Timeouts that do not count the time for which the guest or the adapter was paused.
//!
//! A virtual machine can be stopped for minutes while its clock runs on, and so can an emulated
//! adapter. Neither pause is a failure of the adapter. A timeout therefore counts one second at a
//! time, however long each really took, and reads a register after each. That read does not return
//! until the adapter runs.

use crate::io::registers::Registers;
use ferrule_hw::regs;
use kernel::time::{
    Delta,
    Instant,
    Monotonic, //
};

/// A limit on how long the adapter may take to do something.
pub(crate) struct Timeout {
    seconds_left: u32,
    second_started: Instant<Monotonic>,
}

impl Timeout {
    /// Starts a timeout. One pause can use up one second, so `seconds` should be at least two.
    pub(crate) fn start(seconds: u32) -> Self {
        Self {
            seconds_left: seconds,
            second_started: Instant::now(),
        }
    }

    /// Returns whether the time is up. The caller must poll much more often than once a second.
    pub(crate) fn has_expired(&mut self, registers: &Registers<'_>) -> bool {
        if self.second_started.elapsed() >= Delta::from_secs(1) {
            self.seconds_left = match registers.read(regs::STATUS) {
                // A PCI function that has been removed reads as all ones, and will never answer.
                Ok(u32::MAX) | Err(_) => 0,
                Ok(_) => self.seconds_left.saturating_sub(1),
            };
            self.second_started = Instant::now();
        }
        self.seconds_left == 0
    }
}
