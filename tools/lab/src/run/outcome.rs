// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is remembered of a task, for the JUnit report.

use std::{collections::VecDeque, time::Duration};

/// How many of the last bytes of each output are kept for a JUnit report.
const KEPT_OUTPUT: usize = 256 << 10;

/// The status, the duration and the output of a task.
#[derive(Default)]
pub(super) struct Outcome {
    /// The exit status, unless the task never ended.
    pub(super) status: Option<u8>,
    pub(super) time: Duration,
    /// The ends of the standard output and of the standard error.
    pub(super) output: [VecDeque<u8>; 2],
}

impl Outcome {
    pub(super) fn keep(&mut self, which: usize, bytes: &[u8]) {
        let kept = &mut self.output[which];
        kept.extend(bytes);
        kept.drain(..kept.len().saturating_sub(KEPT_OUTPUT));
    }
}
