// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rewrites the figures in the manual's page about performance.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::checkout::Checkout;
use super::report::{self, number, with_interval};
use super::results::Results;
use super::{chart, plot};
use crate::cli::BenchPart;

const PAGE: &str = "performance.rst";
const CHART: &str = "performance.svg";
const PLOT: &str = "performance-sizes.svg";

/// The comments in the page between which everything is replaced.
const START: &str = ".. The text from here on is written by `make bench-publish`.\n";
const END: &str = ".. The text up to here is written by `make bench-publish`.\n";

const HEADINGS: [&str; 7] = [
    "Measure", "Ferrule", "Baseline", "Ratio", "Rounds", "Floor", "Goal",
];

pub(super) struct Page {
    dir: PathBuf,
}

impl Page {
    /// Finds the page and checks its comments, so that a long run does not end in that error.
    pub(super) fn find(checkout: &Checkout) -> Result<Self> {
        let dir = checkout.dir.join("Documentation");
        let page = Self { dir };
        page.with_figures("")?;
        Ok(page)
    }

    /// Writes the table and the charts of a run that took `time` on `host`.
    pub(super) fn publish(&self, results: &[Results], host: &str, time: Duration) -> Result<()> {
        let figures = format!(
            "All figures are from one run of {:.0} minutes on {host}.\n\n\
             .. image:: {CHART}\n   :alt: Each ratio with its interval, its floor and its goal\n\n\
             {}\n\
             .. image:: {PLOT}\n   :alt: Bandwidth and latency against message size\n",
            time.as_secs_f64() / 60.0,
            table(results)
        );
        for (name, text) in [
            (PAGE, self.with_figures(&figures)?),
            (CHART, chart::draw(results)?),
            (PLOT, plot::draw(results)?),
        ] {
            let path = self.dir.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn with_figures(&self, figures: &str) -> Result<String> {
        let path = self.dir.join(PAGE);
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        replace(&text, figures).with_context(|| {
            format!(
                "{} needs these two lines around its figures:\n{START}{END}",
                path.display()
            )
        })
    }
}

fn replace(text: &str, figures: &str) -> Option<String> {
    let (before, rest) = text.split_once(START)?;
    let (_, after) = rest.split_once(END)?;
    Some(format!("{before}{START}\n{figures}\n{END}{after}"))
}

fn cells(results: &Results) -> [String; HEADINGS.len()] {
    // The interval belongs to whatever the targets apply to.
    let value = match results.row.baseline {
        Some(_) => results.value().map(|value| number(value.mean)),
        None => results.value().map(with_interval),
    };
    [
        // Sphinx would turn an option's two hyphens into a dash.
        Some(results.row.title().replace("--", "\\-\\-")),
        value,
        results.baseline().map(|baseline| number(baseline.mean)),
        results.ratio().map(with_interval),
        Some(report::rounds(results)),
        report::floor(results),
        report::goal(results),
    ]
    .map(Option::unwrap_or_default)
}

/// Returns a reStructuredText table of the rows that are not plotted, with a heading for each part.
fn table(results: &[Results]) -> String {
    let results = Vec::from_iter(results.iter().filter(|it| it.row.part != BenchPart::Sizes));
    let headings = HEADINGS.map(String::from);
    let mut widths = [0; HEADINGS.len()];
    for cells in results.iter().map(|it| cells(it)).chain([headings.clone()]) {
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |cells: [String; HEADINGS.len()]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$} "));
        format!("{}\n", String::from_iter(padded).trim_end())
    };
    let border = line(widths.map(|width| "=".repeat(width)));

    let mut text = format!("{border}{}{border}", line(headings));
    for part in results.chunk_by(|one, other| one.row.part == other.row.part) {
        let name = part[0].row.part;
        let help = (name.to_possible_value()).and_then(|value| Some(value.get_help()?.to_string()));
        let help = help.unwrap_or_default().replace('`', "");
        text += &format!("**{name}: {help}**\n{}\n", "-".repeat(border.len() - 1));
        text.extend(part.iter().map(|results| line(cells(results))));
    }
    text + &border
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::tests::with_ratios;

    #[test]
    fn the_table_has_a_line_for_each_row_under_its_part() {
        let expected = "\
====================== ======= ======== ====================== ====== ========== =================
Measure                Ferrule Baseline Ratio                  Rounds Floor      Goal
====================== ======= ======== ====================== ====== ========== =================
**run: ferrule-run, against memcpy and TCP**
--------------------------------------------------------------------------------------------------
Write (MB/s) vs memcpy 1800    2000     0.900 (0.861 to 0.941) 3      ≥ 0.5: met ≥ 0.85: met
Write (MB/s) vs memcpy 1700    2000     0.850 (0.811 to 0.891) 3      ≥ 0.5: met ≥ 0.85: undecided
====================== ======= ======== ====================== ====== ========== =================
";
        let results = [[0.89, 0.9, 0.91], [0.84, 0.85, 0.86]].map(|ratios| with_ratios(&ratios));
        assert_eq!(table(&results), expected);
    }

    #[test]
    fn only_the_text_between_the_comments_is_replaced() {
        assert_eq!(
            replace(&format!("before\n{START}old\n{END}after\n"), "new\n"),
            Some(format!("before\n{START}\nnew\n\n{END}after\n"))
        );
        assert_eq!(replace(&format!("{END}{START}"), "new\n"), None);
        let manual = include_str!("../../../../Documentation/performance.rst");
        assert!(replace(manual, "").is_some());
    }
}
