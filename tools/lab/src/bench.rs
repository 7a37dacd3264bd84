// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make bench`. Documentation/performance.rst describes the method.

mod chart;
mod checkout;
mod guests;
mod host;
mod page;
mod plot;
mod report;
mod results;
mod rounds;
mod row;
mod rows;
mod source;
mod statistics;
mod target;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::LAB_FAILED;
use crate::cli::BenchOptions;
use checkout::Checkout;
use page::Page;
use results::Results;
use rounds::Limits;
use row::{Program, Version};

/// Runs the benchmark, and returns the exit status.
pub(crate) fn run(options: &BenchOptions) -> Result<u8> {
    let mut rows = rows::select(&options.parts, &options.row)?;
    if let Some(commit) = &options.against {
        rows = row::against(rows, commit);
        ensure!(!rows.is_empty(), "--against compares none of these rows");
    }
    if options.list {
        print!("{}", report::list(&rows));
        return Ok(0);
    }
    if let Some(path) = &options.chart {
        ensure!(
            rows.iter().any(chart::shows),
            "--chart needs a row that has a baseline, and a floor or a goal"
        );
        let dir = path.parent().filter(|dir| *dir != Path::new(""));
        ensure!(
            dir.is_none_or(Path::is_dir) && !path.is_dir(),
            "cannot write the chart to {}",
            path.display()
        );
    }

    let current = Checkout::current()?;
    let page = options.publish.then(|| Page::find(&current)).transpose()?;
    let other = options.against.as_deref();
    let other = other.map(|commit| current.export(commit)).transpose()?;
    let checkout = |program: Program| match (program.version, &other) {
        (Version::Other, Some(other)) => other,
        _ => &current,
    };

    let mut builds = Vec::new();
    for figure in rows.iter().flat_map(row::Row::figures) {
        let (program, build) = (figure.program, figure.program.source.build_command());
        if !build.is_empty() && !builds.contains(&(program.version, build)) {
            builds.push((program.version, build));
            checkout(program).build(build)?;
        }
    }

    let limits = match options.rounds {
        Some(rounds) => Limits::exactly(rounds.into()),
        None => Limits::within(Duration::from_secs(60 * u64::from(options.minutes))),
    };
    let mut results = Vec::from_iter(rows.into_iter().map(Results::new));
    let start = Instant::now();
    rounds::measure(&mut results, limits, |program, names| {
        let start = Instant::now();
        let output = program.source.run(checkout(program), names);
        (output, start.elapsed())
    });

    print!("{}", report::figures(&results));
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&results)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some(page) = page {
        page.publish(&results, &host::description()?, start.elapsed())?;
    }
    Ok(exit_status(&results))
}

/// A goal has no effect on the exit status, so that one which is not reached hides no regression.
fn exit_status(results: &[Results]) -> u8 {
    match results.iter().any(|results| results.has_failed) {
        true => LAB_FAILED,
        false => results.iter().any(Results::is_regression).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use results::tests::with_ratios;

    #[test]
    fn only_a_regression_or_a_failed_measurement_fails_the_run() {
        let status = |ratios: &[f64]| exit_status(&[with_ratios(&[0.9; 3]), with_ratios(ratios)]);
        assert_eq!(status(&[0.9, 0.9, 0.9]), 0);
        assert_eq!(status(&[0.6, 0.6, 0.6]), 0);
        assert_eq!(status(&[0.3, 0.4, 0.6]), 0);
        assert_eq!(status(&[0.3, 0.31, 0.3]), 1);

        let mut failed = with_ratios(&[]);
        failed.has_failed = true;
        assert_eq!(exit_status(&[failed, with_ratios(&[0.3; 3])]), 125);
    }
}
