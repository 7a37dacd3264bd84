// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Helpers for failing a command with a [`CommandError`], which is the error code in its reply.

use ferrule_hw::cmd::CommandError;

use crate::dma::Fault;

/// A result whose error is by default the reason for refusing a command.
pub(crate) type Result<T = (), E = CommandError> = std::result::Result<T, E>;

impl From<Fault> for CommandError {
    fn from(_: Fault) -> Self {
        Self::Fault
    }
}

/// Refuses a command as invalid unless `condition` holds.
pub(crate) fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(CommandError::Invalid)
}
