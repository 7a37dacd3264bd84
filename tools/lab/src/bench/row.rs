// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A row of the benchmark's table: one figure, its baseline and its targets.

use super::source::Source;
use super::target::Target;
use crate::cli::BenchPart;

/// The floors of a comparison with another commit, which allow a figure to become 5% worse.
const AGAINST_LEAST: f64 = 0.95;
const AGAINST_MOST: f64 = 1.05;

/// The version of Ferrule that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    Current,
    /// The commit that `--against` names.
    Other,
}

/// What runs once in a round, however many rows use its figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Program {
    pub(super) version: Version,
    pub(super) source: Source,
}

/// The number that a program prints after `name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Figure {
    pub(super) program: Program,
    pub(super) name: String,
}

impl Figure {
    fn new(source: Source, name: &str) -> Self {
        let version = Version::Current;
        Self {
            program: Program { version, source },
            name: name.into(),
        }
    }
}

/// The unit of a figure, which also says whether more of it is better.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Speed(&'static str),
    Cost(&'static str),
}

pub(super) struct Baseline {
    pub(super) title: String,
    pub(super) figure: Figure,
}

pub(super) struct Row {
    pub(super) part: BenchPart,
    measure: String,
    unit: Unit,
    pub(super) figure: Figure,
    pub(super) baseline: Option<Baseline>,
    /// A row that misses its floor is a regression.
    pub(super) floor: Option<Target>,
    /// A row that misses its goal is only reported.
    pub(super) goal: Option<Target>,
    /// Whether every round gives the same figures, so that one is enough.
    pub(super) is_deterministic: bool,
    /// Whether a round takes so long that the row starts with only one.
    pub(super) is_slow: bool,
    /// Whether the ratio of this figure between two commits means anything.
    is_comparable: bool,
}

impl Row {
    pub(super) fn new(
        part: BenchPart,
        measure: &str,
        unit: Unit,
        source: Source,
        name: &str,
    ) -> Self {
        Self {
            part,
            measure: measure.into(),
            unit,
            figure: Figure::new(source, name),
            baseline: None,
            floor: None,
            goal: None,
            is_deterministic: false,
            is_slow: false,
            is_comparable: true,
        }
    }

    pub(super) fn versus(mut self, title: &str, source: Source, name: &str) -> Self {
        self.baseline = Some(Baseline {
            title: title.into(),
            figure: Figure::new(source, name),
        });
        self
    }

    pub(super) fn floor(mut self, bound: f64) -> Self {
        self.floor = Some(self.no_worse_than(bound));
        self
    }

    pub(super) fn goal(mut self, bound: f64) -> Self {
        self.goal = Some(self.no_worse_than(bound));
        self
    }

    /// Sets the floor of a figure that should be accurate, and neither large nor small.
    pub(super) fn near(mut self, ideal: f64) -> Self {
        (self.floor, self.is_comparable) = (Some(Target::Near(ideal)), false);
        self
    }

    /// Marks a figure that can be zero, and so cannot be part of a ratio.
    pub(super) fn possibly_zero(mut self) -> Self {
        self.is_comparable = false;
        self
    }

    pub(super) fn deterministic(mut self) -> Self {
        self.is_deterministic = true;
        self
    }

    pub(super) fn slow(mut self) -> Self {
        self.is_slow = true;
        self
    }

    fn no_worse_than(&self, bound: f64) -> Target {
        match self.unit {
            Unit::Speed(_) => Target::AtLeast(bound),
            Unit::Cost(_) => Target::AtMost(bound),
        }
    }

    /// Returns Ferrule's figure, and then the baseline's if there is one.
    pub(super) fn figures(&self) -> impl Iterator<Item = &Figure> {
        let baseline = self.baseline.as_ref().map(|baseline| &baseline.figure);
        [&self.figure].into_iter().chain(baseline)
    }

    pub(super) fn title(&self) -> String {
        let (Unit::Speed(unit) | Unit::Cost(unit)) = self.unit;
        match &self.baseline {
            Some(baseline) => format!("{} ({unit}) vs {}", self.measure, baseline.title),
            None => format!("{} ({unit})", self.measure),
        }
    }
}

/// Returns a row for each of Ferrule's figures in `rows`, with the same figure of `commit` as its
/// baseline.
pub(super) fn against(rows: Vec<Row>, commit: &str) -> Vec<Row> {
    let mut compared: Vec<Row> = Vec::new();
    for mut row in rows {
        if !row.is_comparable || compared.iter().any(|known| known.figure == row.figure) {
            continue;
        }
        let (title, mut figure) = (commit.into(), row.figure.clone());
        figure.program.version = Version::Other;
        row.baseline = Some(Baseline { title, figure });
        row.floor = Some(match row.unit {
            Unit::Speed(_) => Target::AtLeast(AGAINST_LEAST),
            Unit::Cost(_) => Target::AtMost(AGAINST_MOST),
        });
        row.goal = None;
        compared.push(row);
    }
    compared
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_commit_replaces_the_baselines_and_the_targets() {
        let row = |name, unit| Row::new(BenchPart::Run, name, unit, Source::Native, name);
        let (speed, cost) = (Unit::Speed("MB/s"), Unit::Cost("µs"));
        let rows = vec![
            (row("write", speed).versus("memcpy", Source::Memcpy, "memcpy")).goal(0.85),
            row("write", speed).versus("TCP", Source::Tcp, "bandwidth"),
            row("delay", cost).near(10.0),
            row("idle", cost).possibly_zero(),
            row("read", cost).floor(3.0),
        ];
        let rows = against(rows, "v1");
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| (row.title(), row.floor, row.goal))),
            [
                (
                    "write (MB/s) vs v1".into(),
                    Some(Target::AtLeast(0.95)),
                    None
                ),
                ("read (µs) vs v1".into(), Some(Target::AtMost(1.05)), None),
            ]
        );
        let figures =
            (rows[0].figures()).map(|it| (it.program.version, it.program.source, &*it.name));
        assert_eq!(
            Vec::from_iter(figures),
            [Version::Current, Version::Other].map(|version| (version, Source::Native, "write"))
        );
    }
}
