// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a benchmark program in guests, and parses its output.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::build::Cache;

/// Returns the number that follows `name` at the end of a line of `output`.
pub(super) fn metric(output: &str, name: &str) -> Result<f64> {
    let value = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [.., label, value] if label == name => value.parse().ok(),
        _ => None,
    };
    (output
        .lines()
        .find_map(value)
        .filter(|value: &f64| value.is_finite()))
    .with_context(|| format!("no value for {name} in:\n{output}"))
}

/// Runs `program` in guests and returns its output. A relative path is in workloads/bench.
///
/// There are two guests with one CPU each, unless `options` say otherwise.
pub(super) fn in_guests(options: &str, program: &str) -> Result<String> {
    in_guests_observed(options, program, |_, _| Ok(String::new()))
}

/// Runs `program` in guests while `observe` runs on the host, and returns the output of both.
///
/// `observe` is given the lab process that runs the guests, and the guests' working directory.
pub(super) fn in_guests_observed(
    options: &str,
    program: &str,
    observe: impl FnOnce(&mut Child, &Path) -> Result<String>,
) -> Result<String> {
    let cache = Cache::from_env()?;
    let scripts = cache.checkout.join("workloads");
    let shared_dir = (cache.dir).join(format!("runs/bench-{}", std::process::id()));
    fs::create_dir_all(&shared_dir)?;
    let mut lab = Command::new(env::current_exe()?)
        .args(["run", "--guests=2", "--cpus=1", "--timeout=900"])
        .args(options.split_whitespace())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_a_finite_number_after_its_whole_name() {
        let output =
            "guest1: == rate\nguest2: message-rate 1\nguest2: rate 812.5\nodd nan\nown 2\n";
        assert_eq!(metric(output, "rate").unwrap(), 812.5);
        assert_eq!(metric(output, "own").unwrap(), 2.0);
        assert!(metric(output, "odd").is_err() && metric(output, "message").is_err());
    }
}
