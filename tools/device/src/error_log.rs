// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The latest failures of a device, each explained in a sentence.

use std::collections::VecDeque;
use std::time::Duration;

/// The number of failures that a device remembers.
const CAPACITY: usize = 16;

/// A work request or a command that has failed.
pub struct LoggedError {
    /// When it failed, including the adapter's pauses.
    pub time: Duration,
    /// The index of its QP's port, or zero.
    pub port: usize,
    /// What has failed, and why.
    pub message: String,
}

/// The latest failures, oldest first. A reset of the device does not clear them.
#[derive(Default)]
pub(crate) struct ErrorLog(VecDeque<LoggedError>);

impl ErrorLog {
    pub(crate) fn push(&mut self, error: LoggedError) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(error);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &LoggedError> {
        self.0.iter()
    }
}
