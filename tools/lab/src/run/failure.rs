// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One reason why a run has failed.

use crate::{LAB_FAILED, protocol::Plan};

pub(super) struct Failure {
    /// The lab's exit status, if this is the first failure.
    pub(super) status: u8,
    cause: String,
    /// The file name of the log that has the details.
    log: Option<String>,
    /// Whether this is the exit status of COMMAND in a guest.
    pub(super) is_command: bool,
}

impl Failure {
    pub(super) fn new(status: u8, cause: String, log: Option<String>) -> Self {
        let is_command = false;
        Self {
            status,
            cause,
            log,
            is_command,
        }
    }

    /// Creates the failure of COMMAND in a guest.
    pub(super) fn of_command(status: u8, cause: String, log: String) -> Self {
        Self {
            is_command: true,
            ..Self::new(status, cause, Some(log))
        }
    }

    /// Returns the cause, with the host's path of the log.
    pub(super) fn describe(&self, plan: &Plan) -> String {
        match &self.log {
            Some(log) => format!("{} (log: {})", self.cause, plan.logs.join(log).display()),
            None => self.cause.clone(),
        }
    }

    /// Creates a failure of the lab, the adapter or a guest's kernel, rather than of COMMAND.
    pub(super) fn of_lab(cause: String, log: String) -> Self {
        Self::new(LAB_FAILED, cause, Some(log))
    }
}
