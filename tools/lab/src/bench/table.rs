// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measuring and judging rows. Each ratio is of two figures from the same round.

use anyhow::Result;

use super::chart::Bar;
use super::guests::beside_guests;
use super::rows::{Figure, Row, Source, Target};
use super::samples::rounded;
use super::{Benchmark, Samples, figure, host, in_guests, verdict};

struct Results {
    row: &'static Row,
    ours: Samples,
    theirs: Samples,
    ratio: Samples,
}

impl Results {
    fn add(&mut self, mut read: impl FnMut(Figure) -> Result<f64>) -> Result<()> {
        let ours = read(self.row.ours)?;
        let rivals = (self.row.rivals.iter()).map(|rival| read(*rival));
        let best = match self.row.target {
            Target::AtLeast(_) => f64::max,
            Target::AtMost(_) => f64::min,
        };
        let theirs = rivals.collect::<Result<Vec<_>>>()?.into_iter().reduce(best);
        self.ours.add(ours);
        self.theirs.add(theirs.unwrap_or(1.0));
        self.ratio.add(ours / theirs.unwrap_or(1.0));
        Ok(())
    }

    fn is_met(&self) -> bool {
        match self.row.target {
            Target::AtLeast(bound) => self.ratio.median() >= bound,
            Target::AtMost(bound) => self.ratio.median() <= bound,
        }
    }
}

pub(super) struct Table(Vec<Results>);

impl Table {
    pub(super) fn new(rows: impl Iterator<Item = &'static Row>) -> Self {
        let results = rows.map(|row| Results {
            row,
            ours: Samples::default(),
            theirs: Samples::default(),
            ratio: Samples::default(),
        });
        Self(results.collect())
    }

    /// Returns the rows that have rivals, as how many times better Ferrule is.
    pub(super) fn bars(&self) -> Vec<Bar> {
        let bar = |results: &Results| {
            let (target, better): (_, fn(f64) -> f64) = match results.row.target {
                Target::AtLeast(bound) => (bound, |ratio| ratio),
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
            .filter(|results| !results.row.rivals.is_empty());
        compared.map(bar).collect()
    }
}

fn run(source: Source) -> Result<String> {
    match source {
        Source::Guests(options, script) => in_guests(options, script),
        Source::Many => beside_guests("--memory=2G", "many", host::adapter),
        Source::Memcpy => host::memcpy(),
        Source::Socket => host::socket(),
    }
}

impl Benchmark for Table {
    fn measure(&mut self, round: &str) -> Result<()> {
        let mut outputs: Vec<(Source, String)> = Vec::new();
        let mut read = |(source, name): Figure| {
            if let Some((_, output)) = outputs.iter().find(|(known, _)| *known == source) {
                return figure(output, name);
            }
            eprintln!("ferrule-lab: {round}: {source:?}");
            outputs.push((source, run(source)?));
            figure(&outputs[outputs.len() - 1].1, name)
        };
        (self.0.iter_mut()).try_for_each(|results| results.add(&mut read))
    }

    fn report(&self) -> bool {
        for results in &self.0 {
            println!("{}", results.row.title);
            results.ours.print("Ferrule");
            if !results.row.rivals.is_empty() {
                results.theirs.print("rival");
                results.ratio.print("ratio");
            }
            let (relation, bound) = match results.row.target {
                Target::AtLeast(bound) => ("at least", rounded(bound)),
                Target::AtMost(bound) => ("at most", rounded(bound)),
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
    fn the_better_rival_counts_whichever_way_is_better() {
        for (title, figures, met) in [
            ("Write, 64", [2000.0, 10.0, 9.0], true),
            ("Write, 64", [2000.0, 9.0, 11.0], false),
            ("Send latency", [25.0, 100.0, 900.0], true),
            ("Send latency", [25.0, 900.0, 99.0], false),
            ("Idle", [1.1, 0.0, 0.0], false),
        ] {
            let mut table = Table::new(ROWS.iter().filter(|row| row.title.starts_with(title)));
            let mut figures = figures.into_iter();
            table.0[0].add(|_| Ok(figures.next().unwrap())).unwrap();
            assert_eq!(table.report(), met, "{title}");
            assert!((table.bars().iter()).all(|bar| (bar.median >= bar.target) == met));
        }
    }
}
