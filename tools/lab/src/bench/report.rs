// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Puts the results into words, for the terminal and for the manual's table.

use super::results::Results;
use super::row::Row;
use super::statistics::{CONFIDENCE, Estimate};
use super::target::{Target, Verdict};

/// Formats a number with three significant digits, or more if its integer part has more.
pub(super) fn number(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let bounds = [100.0, 10.0, 1.0, 0.1, 0.01, 0.001];
    let decimals = bounds.iter().filter(|bound| value < **bound).count();
    format!("{value:.decimals$}")
}

/// Formats a mean, and its interval if that has any width.
pub(super) fn with_interval(estimate: Estimate) -> String {
    match estimate.interval {
        Some([low, high]) if low < high => {
            let [mean, low, high] = [estimate.mean, low, high].map(number);
            format!("{mean} ({low} to {high})")
        }
        _ => number(estimate.mean),
    }
}

/// Returns a target with its verdict, which is `missed` if the row misses it.
fn judgement(results: &Results, target: Option<Target>, missed: &str) -> Option<String> {
    let verdict = match results.verdict(target)? {
        Verdict::Met => "met",
        Verdict::Missed => missed,
        Verdict::Undecided => "undecided",
    };
    Some(format!("{}: {verdict}", target?))
}

/// Returns the row's floor with its verdict.
pub(super) fn floor(results: &Results) -> Option<String> {
    judgement(results, results.row.floor, "REGRESSION")
}

/// Returns the row's goal with its verdict.
pub(super) fn goal(results: &Results) -> Option<String> {
    judgement(results, results.row.goal, "not reached")
}

/// Returns the number of rounds, and says if the next one failed.
pub(super) fn rounds(results: &Results) -> String {
    match results.has_failed {
        true => format!("{}, then FAILED", results.rounds()),
        false => results.rounds().to_string(),
    }
}

/// Returns a line for each row, with its part, its title and its targets.
pub(super) fn list(rows: &[Row]) -> String {
    let mut text = String::new();
    for row in rows {
        text += &format!("{:10} {}", row.part.to_string(), row.title());
        text.extend(row.floor.map(|floor| format!("; floor {floor}")));
        text.extend(row.goal.map(|goal| format!("; goal {goal}")));
        text.push('\n');
    }
    text
}

/// Returns every row's figures and verdicts, and then a count of the verdicts.
pub(super) fn figures(all: &[Results]) -> String {
    let mut text = format!("Means, with {CONFIDENCE}% confidence intervals\n");
    for results in all {
        text += &format!("{}\n", results.row.title());
        for (label, value) in [
            ("Ferrule", results.value().map(with_interval)),
            ("baseline", results.baseline().map(with_interval)),
            ("ratio", results.ratio().map(with_interval)),
            ("rounds", Some(rounds(results))),
            ("floor", floor(results)),
            ("goal", goal(results)),
        ] {
            text.extend(value.map(|value| format!("  {label:10} {value}\n")));
        }
    }

    let floors = Vec::from_iter(all.iter().filter_map(|it| it.verdict(it.row.floor)));
    let goals = Vec::from_iter(all.iter().filter_map(|it| it.verdict(it.row.goal)));
    for (title, verdicts, missed) in [
        ("Floors", floors, "regressed"),
        ("Goals", goals, "not reached"),
    ] {
        let count = |verdict| verdicts.iter().filter(|it| **it == verdict).count();
        if !verdicts.is_empty() {
            text += &format!(
                "{title}: {} met, {} {missed}, {} undecided\n",
                count(Verdict::Met),
                count(Verdict::Missed),
                count(Verdict::Undecided)
            );
        }
    }
    for results in all {
        if results.has_failed {
            text += &format!("Failed: {}\n", results.row.title());
        } else if results.is_regression() {
            text += &format!("Regression: {}\n", results.row.title());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::tests::with_ratios;

    #[test]
    fn a_number_has_three_significant_digits() {
        assert_eq!(
            [17831.2, 29.24, 1.0, 0.634, 0.04251, 0.0].map(number),
            ["17831", "29.2", "1.00", "0.634", "0.0425", "0"]
        );
    }

    #[test]
    fn a_goal_that_is_not_reached_is_told_apart_from_a_regression() {
        let ratios = [[0.9; 3], [0.6; 3], [0.3; 3], [0.85, 1.0, 1.3]];
        let text = figures(&ratios.map(|ratios| with_ratios(&ratios)));
        let lines = text.lines().filter(|line| line.contains(':'));
        assert_eq!(
            Vec::from_iter(lines.map(str::trim)),
            [
                "floor      ≥ 0.5: met",
                "goal       ≥ 0.85: met",
                "floor      ≥ 0.5: met",
                "goal       ≥ 0.85: not reached",
                "floor      ≥ 0.5: REGRESSION",
                "goal       ≥ 0.85: not reached",
                "floor      ≥ 0.5: undecided",
                "goal       ≥ 0.85: undecided",
                "Floors: 2 met, 1 regressed, 1 undecided",
                "Goals: 1 met, 2 not reached, 1 undecided",
                "Regression: Write (MB/s) vs memcpy",
            ]
        );
    }
}
