// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why a command fails.

use ferrule_hw::Malformed;

use crate::dma::Fault;

/// The error code in a command's reply. A refused command changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The command is unknown, or one of its fields is out of range.
    Invalid = 1,
    /// It names an object that does not exist.
    Missing = 2,
    /// The number that it gives a new object is taken.
    Exists = 3,
    /// Another object still uses this one.
    Busy = 4,
    /// The queue pair cannot go to that state from its present one, or the queue has failed.
    State = 5,
    /// There are no doorbell pages left, or there is no room for a member of a group.
    Exhausted = 6,
    /// Its memory cannot be reached.
    Fault = 7,
}

impl From<Malformed> for Refusal {
    fn from(_: Malformed) -> Self {
        Self::Invalid
    }
}

impl From<Fault> for Refusal {
    fn from(_: Fault) -> Self {
        Self::Fault
    }
}

/// Refuses a command as invalid unless `condition` holds.
pub(super) fn require(condition: bool) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(Refusal::Invalid)
}
