// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Booting guests for a measurement.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::build::Cache;

/// Returns the figure that a guest has printed behind `name`.
pub(super) fn figure(output: &str, name: &str) -> Result<f64> {
    let value = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [.., label, value] if label == name => value.parse().ok(),
        _ => None,
    };
    (output
        .lines()
        .find_map(value)
        .filter(|value: &f64| value.is_finite()))
    .with_context(|| format!("no figure for {name} in:\n{output}"))
}

/// Returns what `program` prints. A relative name is that of a script in workloads/bench.
///
/// There are two guests of one CPU each, unless `options` say otherwise.
pub(super) fn in_guests(options: &str, program: &str) -> Result<String> {
    beside_guests(options, program, |_, _| Ok(String::new()))
}

/// Does the same, and appends what `beside` returns. That is given the lab that runs the guests, and
/// the folder that they share.
pub(super) fn beside_guests(
    options: &str,
    program: &str,
    beside: impl FnOnce(&mut Child, &Path) -> Result<String>,
) -> Result<String> {
    let cache = Cache::from_env()?;
    let scripts = cache.checkout.join("workloads");
    let meeting = (cache.folder).join(format!("runs/bench-{}", std::process::id()));
    fs::create_dir_all(&meeting)?;
    let mut lab = Command::new(env::current_exe()?)
        .args(["run", "--guests=2", "--cpus=1", "--timeout=900"])
        .args(options.split_whitespace())
        .arg("--share")
        .args([&scripts, &"--".into(), &scripts.join("bench").join(program)])
        .current_dir(&meeting)
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut pipe, mut text) = (lab.stdout.take().context("no output")?, String::new());
    let more = thread::scope(|scope| {
        scope.spawn(|| pipe.read_to_string(&mut text));
        beside(&mut lab, &meeting).inspect_err(|_| drop(fs::write(meeting.join("failed"), "")))
    });
    let status = lab.wait()?;
    fs::remove_dir_all(meeting)?;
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
    fn a_figure_is_a_number_behind_its_whole_name() {
        let output =
            "guest1: == rate\nguest2: message-rate 1\nguest2: rate 812.5\nodd nan\nown 2\n";
        assert_eq!(figure(output, "rate").unwrap(), 812.5);
        assert_eq!(figure(output, "own").unwrap(), 2.0);
        assert!(figure(output, "odd").is_err() && figure(output, "message").is_err());
    }
}
