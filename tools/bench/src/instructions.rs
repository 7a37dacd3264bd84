// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts the engine's instructions for a small RDMA write.
//!
//! The program runs twice under callgrind, with different numbers of writes. The difference leaves out
//! the set-up, and includes the doorbells, the event loop, both devices and the CQEs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::engine::{drain, with_small_writes};
use crate::measure::report;

/// The number of writes for each doorbell.
const DEPTH: u32 = 1024;
/// The numbers of doorbells in the two runs.
const LAPS: [u32; 2] = [1, 33];

pub(crate) fn execute(laps: u32, signal_every: u32) {
    with_small_writes((DEPTH, signal_every), |guest, flow| {
        for _ in 0..laps {
            flow.post_all();
            drain(guest);
        }
        flow.verify();
    });
}

/// Returns the number of instructions in a run of [`execute`].
fn count(laps: u32, signal_every: u32) -> Result<f64> {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .arg(std::env::current_exe()?)
        .args(["small-writes", &laps.to_string(), &signal_every.to_string()])
        .output()
        .context("cannot run valgrind")?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "the run under valgrind has failed:\n{log}"
    );
    let total = log.lines().find_map(|line| line.split_once("Collected : "));
    Ok(total.context("callgrind has printed no count")?.1.parse()?)
}

pub(crate) fn run() -> Result<()> {
    let [few, many] = LAPS;
    // By default perftest signals one work request in 100.
    for (name, every) in [("write-64", 100), ("write-64-signaled", 1)] {
        let instructions = count(many, every)? - count(few, every)?;
        let writes = f64::from((many - few) * DEPTH);
        report(&format!("{name}-instructions"), instructions / writes);
    }
    Ok(())
}
