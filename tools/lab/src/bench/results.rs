// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The samples of one row, and what follows from them.

use anyhow::{Result, ensure};

use super::row::{Figure, Row};
use super::statistics::Estimate;
use super::target::{Target, Verdict};

pub(super) struct Results {
    pub(super) row: Row,
    /// Ferrule's figure in each round.
    values: Vec<f64>,
    /// The baseline's figure in the same rounds, if the row has a baseline.
    baselines: Vec<f64>,
    /// Whether a measurement has failed, after which the row gets no more rounds.
    pub(super) has_failed: bool,
}

impl Results {
    pub(super) fn new(row: Row) -> Self {
        Self {
            row,
            values: Vec::new(),
            baselines: Vec::new(),
            has_failed: false,
        }
    }

    /// Adds a round, in which `read` returns the value of each figure.
    pub(super) fn add(&mut self, read: impl Fn(&Figure) -> Result<f64>) -> Result<()> {
        let value = read(&self.row.figure)?;
        if let Some(baseline) = &self.row.baseline {
            let baseline = read(&baseline.figure)?;
            ensure!(
                value > 0.0 && baseline > 0.0,
                "a ratio needs positive figures, but they are {value} and {baseline}"
            );
            self.baselines.push(baseline);
        }
        self.values.push(value);
        Ok(())
    }

    pub(super) fn rounds(&self) -> usize {
        self.values.len()
    }

    /// Returns Ferrule's figure.
    pub(super) fn value(&self) -> Option<Estimate> {
        self.refine(match self.row.baseline {
            Some(_) => Estimate::geometric(self.values.iter().copied()),
            None => Estimate::arithmetic(&self.values),
        })
    }

    pub(super) fn baseline(&self) -> Option<Estimate> {
        self.refine(Estimate::geometric(self.baselines.iter().copied()))
    }

    /// Returns the ratio to the baseline. It is taken within each round, so that drift in the
    /// host's speed does not widen the interval.
    pub(super) fn ratio(&self) -> Option<Estimate> {
        let pairs = self.values.iter().zip(&self.baselines);
        self.refine(Estimate::geometric(
            pairs.map(|(value, baseline)| value / baseline),
        ))
    }

    /// Gives the single sample of a deterministic row an interval with no width.
    fn refine(&self, estimate: Option<Estimate>) -> Option<Estimate> {
        let mut estimate = estimate?;
        if self.row.is_deterministic {
            estimate.interval.get_or_insert([estimate.mean; 2]);
        }
        Some(estimate)
    }

    /// Returns what the row's targets apply to.
    pub(super) fn judged(&self) -> Option<Estimate> {
        self.ratio().or(self.value())
    }

    /// Returns the verdict on the row's floor or goal, if it has that `target`.
    pub(super) fn verdict(&self, target: Option<Target>) -> Option<Verdict> {
        let (target, estimate) = (target?, self.judged().filter(|_| !self.has_failed));
        Some(estimate.map_or(Verdict::Undecided, |estimate| target.judge(estimate)))
    }

    pub(super) fn is_regression(&self) -> bool {
        self.verdict(self.row.floor) == Some(Verdict::Missed)
    }

    pub(super) fn is_undecided(&self) -> bool {
        let verdicts = [self.row.floor, self.row.goal].map(|target| self.verdict(target));
        verdicts.contains(&Some(Verdict::Undecided))
    }

    /// Returns whether more rounds may show a regression or decide a goal. Otherwise they are
    /// likely only to confirm a floor that the mean already meets.
    pub(super) fn is_in_doubt(&self) -> bool {
        let mean_misses = |(floor, Estimate { mean, .. }): (Target, Estimate)| {
            let interval = Some([mean; 2]);
            floor.judge(Estimate { mean, interval }) == Verdict::Missed
        };
        self.verdict(self.row.goal) == Some(Verdict::Undecided)
            || (self.row.floor.zip(self.judged())).is_some_and(mean_misses)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::bench::row::Unit;
    use crate::bench::source::Source;
    use crate::cli::BenchPart;

    /// Returns the results of a row with a floor of 0.5 and a goal of 0.85, on a host whose speed
    /// doubles in each round.
    pub(in crate::bench) fn with_ratios(ratios: &[f64]) -> Results {
        let unit = Unit::Speed("MB/s");
        let row = Row::new(BenchPart::Run, "Write", unit, Source::Native, "write");
        let row = row.versus("memcpy", Source::Memcpy, "memcpy");
        let mut results = Results::new(row.floor(0.5).goal(0.85));
        for (ratio, round) in ratios.iter().zip(0..) {
            let speed = 1000.0 * 2.0_f64.powi(round);
            let read = |it: &Figure| Ok(speed * if it.name == "write" { *ratio } else { 1.0 });
            results.add(read).unwrap();
        }
        results
    }

    #[test]
    fn the_ratio_follows_from_the_two_figures() {
        let results = with_ratios(&[0.2, 3.0, 0.7, 0.9]);
        let [value, baseline, ratio] =
            [results.value(), results.baseline(), results.ratio()].map(|it| it.unwrap().mean);
        assert!((value / baseline - ratio).abs() < 1e-9);
    }

    #[test]
    fn drift_that_affects_both_sides_does_not_prevent_a_verdict() {
        let results = with_ratios(&[0.9, 0.901, 0.902]);
        assert_eq!(results.verdict(results.row.goal), Some(Verdict::Met));
    }

    #[test]
    fn one_round_decides_only_a_deterministic_row() {
        let mut results = with_ratios(&[0.1]);
        assert!(results.is_undecided() && !results.is_regression());
        results.row.is_deterministic = true;
        assert!(!results.is_undecided() && results.is_regression());
    }

    #[test]
    fn a_ratio_refuses_a_figure_of_zero() {
        let mut results = with_ratios(&[]);
        assert!(results.add(|_| Ok(0.0)).is_err());
        assert_eq!((results.rounds(), results.ratio()), (0, None));
    }
}
