// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Collects and reports the reasons why a run failed.

use std::{
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use super::{adapter::Adapter, guest::Guest, logs};
use crate::{LAB_FAILED, protocol::Plan};

pub(super) struct Failure {
    /// The lab's exit status, if this is the first failure.
    status: u8,
    cause: String,
    /// The file name of the log that has the details.
    log: Option<String>,
}

impl Failure {
    pub(super) fn new(status: u8, cause: String, log: Option<String>) -> Self {
        Self { status, cause, log }
    }

    /// Creates a failure of the lab, the adapter or a guest's kernel, rather than of COMMAND.
    pub(super) fn of_lab(cause: String, log: String) -> Self {
        Self::new(LAB_FAILED, cause, Some(log))
    }
}

/// Returns the first fault in each adapter's log and in each kernel log.
pub(super) fn faults_in_logs(adapters: &[Adapter], guests: &[Guest]) -> Vec<Failure> {
    let mut failures = Vec::new();
    for Adapter { log, .. } in adapters {
        if let Some(line) = logs::adapter_fault(&logs::read(log)) {
            failures.push(Failure::of_lab(format!("adapter: {line}"), log.clone()));
        }
    }
    for guest in guests {
        if let Some(line) = logs::kernel_fault(&logs::read(&guest.log()), &guest.pauses) {
            let cause = format!("{}: {line}", guest.id);
            failures.push(Failure::of_lab(cause, guest.log()));
        }
    }
    failures
}

/// Prints every failure, and returns the exit status of the first. Printing is abandoned after
/// `timeout` if nobody reads standard error.
pub(super) fn report(plan: &Plan, failures: &[Failure], timeout: Duration) -> u8 {
    let Some(first) = failures.first() else {
        return 0;
    };
    let mut text = String::new();
    for Failure { cause, log, .. } in failures {
        let path = log.as_ref().map(|log| plan.logs.join(log));
        let log = path.map(|path| format!(" (log: {})", path.display()));
        text += &format!("ferrule-lab: {cause}{}\n", log.unwrap_or_default());
    }
    let (printed, wait) = mpsc::channel();
    thread::spawn(move || printed.send(io::stderr().write_all(text.as_bytes())));
    let _ = wait.recv_timeout(timeout);
    first.status
}
