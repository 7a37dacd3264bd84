// SPDX-License-Identifier: GPL-2.0 OR MIT

//! End-to-end tests that act on a run from the host: they pause its processes or pull a guest's
//! cable while RDMA traffic flows, and check that RDMA works afterwards.

mod cases;
mod lab;
mod processes;

use std::{thread, time::Duration};

use anyhow::Result;

use self::{
    cases::{Case, Paused},
    lab::Lab,
};
use crate::cli::OutageSuite;

/// This is longer than the driver's command timeout, and than the kernel's timeout for a stalled
/// CPU.
const SHORT_PAUSE: Duration = Duration::from_secs(25);
const LONG_PAUSE: Duration = Duration::from_secs(600);

const ROCE: &str = "--mode roce";
const ROCE_WIRE: &str = "--mode roce --link wire";
const IWARP: &str = "--mode iwarp";
const IWARP_WIRE: &str = "--mode iwarp --link wire";

/// Returns each run of a suite: its options, and the cases that it goes through in order.
fn runs(suite: OutageSuite) -> Vec<(String, Vec<Case>)> {
    let pauses = |length| Paused::EACH.map(|paused| Case::Pause(paused, length));
    let small = |options| format!("{options} --cpus 1 --memory 512M");
    let mut runs = Vec::new();
    match suite {
        OutageSuite::Quick => {
            let cases = [&[Case::PulledCable], &pauses(SHORT_PAUSE)[..]].concat();
            runs.push((ROCE.into(), cases));
        }
        OutageSuite::Long => {
            // A second CPU may spin for the whole pause, waiting for a CPU that QEMU has blocked.
            for options in [ROCE, IWARP_WIRE] {
                runs.extend(pauses(LONG_PAUSE).map(|case| (small(options), vec![case])));
            }
            for options in [ROCE_WIRE, IWARP, IWARP_WIRE] {
                runs.push((small(options), vec![Case::PulledCable]));
            }
        }
    }
    runs
}

/// Runs all of a suite's runs concurrently, and returns the exit status.
pub(crate) fn test(suite: OutageSuite) -> u8 {
    let runs = runs(suite);
    let total: usize = runs.iter().map(|(_, cases)| cases.len()).sum();
    let passed: usize = thread::scope(|scope| {
        let threads = (runs.iter().enumerate())
            .map(|(index, (options, cases))| scope.spawn(move || test_run(index, options, cases)));
        let threads = Vec::from_iter(threads);
        threads.into_iter().flat_map(|thread| thread.join()).sum()
    });
    println!("{passed} passed, {} failed, 0 skipped", total - passed);
    u8::from(passed != total)
}

/// Prints the result of each case of a run, and returns how many passed. A failure ends the run,
/// and fails the cases that remain.
fn test_run(index: usize, options: &str, cases: &[Case]) -> usize {
    let mut passed = 0;
    let result = Lab::start(index, options).and_then(|mut lab| -> Result<()> {
        for (number, case) in (1..).zip(cases) {
            let mut result = case.run(&mut lab);
            // The lab's verdict on the guests' logs is part of the last case.
            if number == cases.len() {
                result = result.and_then(|()| lab.finish());
            }
            result.map_err(|error| lab.explain(&error))?;
            println!("ok {options}: {case}");
            passed += 1;
        }
        Ok(())
    });
    if let Err(error) = result {
        let mut text = format!("# {error:#}").replace('\n', "\n# ");
        for case in &cases[passed..] {
            text += &format!("\nnot ok {options}: {case}");
        }
        println!("{text}");
    }
    passed
}
