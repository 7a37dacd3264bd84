// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a benchmark program in guests.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Stdio};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::checkout::Checkout;
use crate::build::Cache;

/// Runs `program` in the guests of `checkout` while `observe` runs on the host, and returns the
/// output of both. There are two guests with one CPU each, unless `options` say otherwise.
///
/// A relative path is in this checkout's workloads/bench, so that another commit is measured by the
/// same script. The script finds the `names` of the figures that are wanted in `FIGURES`.
///
/// `observe` is given the lab process that runs the guests, and the guests' working directory.
pub(super) fn run(
    checkout: &Checkout,
    program: &str,
    options: &str,
    names: &[&str],
    observe: impl FnOnce(&mut Child, &Path) -> Result<String>,
) -> Result<String> {
    let cache = Cache::from_env()?;
    let scripts = cache.checkout.join("workloads");
    let shared_dir = (cache.dir).join(format!("runs/bench-{}", std::process::id()));
    fs::create_dir_all(&shared_dir)?;
    let mut lab = checkout
        .lab(&format!("run --guests=2 --cpus=1 --timeout=300 {options}"))
        .arg(format!("--env=FIGURES={}", names.join(" ")))
        .arg("--share")
        .args([&scripts, &"--".into(), &scripts.join("bench").join(program)])
        .current_dir(&shared_dir)
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut pipe, mut text) = (lab.stdout.take().context("no output")?, String::new());
    let more = thread::scope(|scope| {
        scope.spawn(|| pipe.read_to_string(&mut text));
        observe(&mut lab, &shared_dir)
            .inspect_err(|_| drop(fs::write(shared_dir.join("failed"), "")))
    });
    let status = lab.wait()?;
    fs::remove_dir_all(shared_dir)?;
    ensure!(
        status.success(),
        "cannot measure {program} {options}:\n{text}"
    );
    Ok(text + &more?)
}
