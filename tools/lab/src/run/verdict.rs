// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Collects and reports the reasons why a run failed.

use std::{
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use super::{adapter::Adapter, failure::Failure, guest::Guest, logs};
use crate::protocol::Plan;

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

/// Returns the exit status of the first failure, and a line for each failure and explanation.
pub(super) fn summarise(
    plan: &Plan,
    failures: &[Failure],
    explanations: &[String],
) -> (u8, String) {
    let explained = explanations.iter().map(|it| format!("earlier, {it}"));
    let lines = (failures.iter().map(|it| it.describe(plan))).chain(explained);
    let text = lines.fold(String::new(), |text, line| {
        text + "ferrule-lab: " + &line + "\n"
    });
    (failures.first().map_or(0, |first| first.status), text)
}

/// Writes `text` to standard error, and gives up after `timeout` if nobody reads it.
pub(super) fn print(text: String, timeout: Duration) {
    if !text.is_empty() {
        let (printed, wait) = mpsc::channel();
        thread::spawn(move || printed.send(io::stderr().write_all(text.as_bytes())));
        let _ = wait.recv_timeout(timeout);
    }
}
