// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measures the rows and checks their targets. Each ratio is between values from the same round.

use anyhow::Result;

use super::chart::Bar;
use super::guests::in_guests_observed;
use super::rows::{Metric, Row, Source, TOLERANCE, Target};
use super::samples::rounded;
use super::{Benchmark, Samples, host, in_guests, metric, verdict};

struct Results {
    row: &'static Row,
    ours: Samples,
    baseline: Samples,
    ratio: Samples,
}

impl Results {
    fn add(&mut self, mut read: impl FnMut(Metric) -> Result<f64>) -> Result<()> {
        let ours = read(self.row.ours)?;
        let baselines = (self.row.baselines.iter()).map(|metric| read(*metric));
        let best = match self.row.target {
            Target::AtLeast(_) => f64::max,
            Target::AtMost(_) | Target::Near(_) => f64::min,
        };
        let baseline = baselines
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .reduce(best);
        self.ours.add(ours);
        self.baseline.add(baseline.unwrap_or(1.0));
        self.ratio.add(ours / baseline.unwrap_or(1.0));
        Ok(())
    }

    fn is_met(&self) -> bool {
        match self.row.target {
            Target::AtLeast(bound) => self.ratio.median() >= bound,
            Target::AtMost(bound) => self.ratio.median() <= bound,
            Target::Near(ideal) => (self.ratio.median() / ideal - 1.0).abs() <= TOLERANCE,
        }
    }
}

pub(super) struct Table(Vec<Results>);

impl Table {
    pub(super) fn new(rows: impl Iterator<Item = &'static Row>) -> Self {
        let results = rows.map(|row| Results {
            row,
            ours: Samples::default(),
            baseline: Samples::default(),
            ratio: Samples::default(),
        });
        Self(results.collect())
    }

    /// Returns a chart bar for each row that has a baseline.
    pub(super) fn bars(&self) -> Vec<Bar> {
        let bar = |results: &Results| {
            let (target, better): (_, fn(f64) -> f64) = match results.row.target {
                Target::AtLeast(bound) | Target::Near(bound) => (bound, |ratio| ratio),
                Target::AtMost(bound) => (bound, f64::recip),
            };
            Bar {
                title: results.row.title,
                median: better(results.ratio.median()),
                range: results.ratio.range().map(better),
                target: better(target),
            }
        };
        let compared = self
            .0
            .iter()
            .filter(|results| !results.row.baselines.is_empty());
        compared.map(bar).collect()
    }
}

fn run(source: Source) -> Result<String> {
    match source {
        Source::Guests(options, script) => in_guests(options, script),
        Source::Many => in_guests_observed("--memory=2G", "many", host::adapter),
        Source::Memcpy => host::memcpy(),
        Source::Socket => host::socket(),
        Source::Tcp => host::tcp(),
        Source::Native => host::native(),
        Source::Commands => host::commands(),
    }
}

impl Benchmark for Table {
    fn measure(&mut self, round: &str) -> Result<()> {
        let mut outputs: Vec<(Source, String)> = Vec::new();
        let mut read = |(source, name): Metric| {
            if let Some((_, output)) = outputs.iter().find(|(known, _)| *known == source) {
                return metric(output, name);
            }
            eprintln!("ferrule-lab: {round}: {source:?}");
            outputs.push((source, run(source)?));
            metric(&outputs[outputs.len() - 1].1, name)
        };
        (self.0.iter_mut()).try_for_each(|results| results.add(&mut read))
    }

    fn report(&self) -> bool {
        for results in &self.0 {
            println!("{}", results.row.title);
            results.ours.print("Ferrule");
            if !results.row.baselines.is_empty() {
                results.baseline.print("baseline");
                results.ratio.print("ratio");
            }
            let (relation, bound) = match results.row.target {
                Target::AtLeast(bound) => ("at least", rounded(bound)),
                Target::AtMost(bound) => ("at most", rounded(bound)),
                Target::Near(ideal) => ("within 10% of", rounded(ideal)),
            };
            println!(
                "  target     {relation} {bound}: {}",
                verdict(results.is_met())
            );
        }
        self.0.iter().all(Results::is_met)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::rows::ROWS;

    #[test]
    fn the_best_baseline_is_used_for_either_kind_of_target() {
        for (title, metrics, met) in [
            ("Write, 64", [2000.0, 10.0, 9.0], true),
            ("Write, 64", [2000.0, 9.0, 11.0], false),
            ("Send latency", [25.0, 100.0, 900.0], true),
            ("Send latency", [25.0, 900.0, 99.0], false),
            ("Idle", [1.1, 0.0, 0.0], false),
            ("Round trip", [8.9, 0.0, 0.0], false),
            ("Round trip", [10.9, 0.0, 0.0], true),
            ("Round trip", [11.1, 0.0, 0.0], false),
        ] {
            let mut table = Table::new(ROWS.iter().filter(|row| row.title.starts_with(title)));
            let mut metrics = metrics.into_iter();
            table.0[0].add(|_| Ok(metrics.next().unwrap())).unwrap();
            assert_eq!(table.report(), met, "{title}");
            assert!((table.bars().iter()).all(|bar| (bar.median >= bar.target) == met));
        }
    }
}
