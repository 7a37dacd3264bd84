// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make bench`. Documentation/performance.rst describes the method.

mod chart;
mod guests;
mod host;
mod kv;
mod qos;
mod rows;
mod samples;
mod table;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cli::BenchPart;
use guests::{in_guests, metric};
use samples::Samples;
use table::Table;

/// A set of measurements that is repeated in each round and then compared with its targets.
trait Benchmark {
    fn measure(&mut self, round: &str) -> Result<()>;

    /// Prints the results, and returns whether all targets are met.
    fn report(&self) -> bool;
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// Measures `parts`, or all if none is given. The exit status is 1 if a target is missed.
pub(crate) fn compare(rounds: u8, parts: &[BenchPart], chart: Option<&Path>) -> Result<u8> {
    let parts = if parts.is_empty() {
        BenchPart::value_variants()
    } else {
        parts
    };
    let mut table = Table::new(rows::ROWS.iter().filter(|row| parts.contains(&row.part)));
    let (mut qos, mut kv) = (qos::Metrics::default(), kv::Metrics::default());
    let mut benchmarks: Vec<&mut dyn Benchmark> = vec![&mut table];
    if parts.contains(&BenchPart::Qos) {
        benchmarks.push(&mut qos);
    }
    if parts.contains(&BenchPart::Kv) {
        benchmarks.push(&mut kv);
    }
    for round in 1..=rounds {
        for benchmark in &mut benchmarks {
            benchmark.measure(&format!("round {round} of {rounds}"))?;
        }
    }
    println!("The median of {rounds} rounds, and the range");
    let missed = benchmarks
        .iter()
        .filter(|benchmark| !benchmark.report())
        .count();
    if let Some(path) = chart {
        fs::write(path, chart::draw(&table.bars()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(u8::from(missed > 0))
}
