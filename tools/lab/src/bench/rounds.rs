// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides which rows are measured next, and when to stop.
//!
//! A round belongs to one part, and runs the programs of that part's rows one after another. Every
//! row first gets its least number of rounds. The parts with undecided rows then share the time
//! that is left, so that a quick part gets more rounds than a slow one.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::results::Results;
use super::row::{Figure, Program, Row, Version};
use crate::cli::BenchPart;

const LEAST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 20;
/// A part with a row in doubt gets this many times the share of another part.
const DOUBT_WEIGHT: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    least: usize,
    least_if_slow: usize,
    most: usize,
    /// No round beyond the least number starts after this time.
    time: Duration,
}

impl Limits {
    pub(super) fn exactly(rounds: usize) -> Self {
        Self {
            least: rounds,
            least_if_slow: rounds,
            most: rounds,
            time: Duration::ZERO,
        }
    }

    pub(super) fn within(time: Duration) -> Self {
        Self {
            least: LEAST_ROUNDS,
            least_if_slow: 1,
            most: MOST_ROUNDS,
            time,
        }
    }

    /// Returns why a row needs another round, if it does.
    fn need(self, results: &Results) -> Option<Need> {
        let (least, most) = match &results.row {
            row if row.is_deterministic => (1, 1),
            row if row.is_slow => (self.least_if_slow, self.most),
            _ => (self.least, self.most),
        };
        match results.rounds() {
            rounds if results.has_failed || rounds >= most => None,
            rounds if rounds < least => Some(Need::Least),
            _ => results.is_undecided().then_some(Need::Undecided),
        }
    }
}

/// A reason for another round. The more urgent one comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Least,
    Undecided,
}

/// The progress of one part.
struct Part {
    name: BenchPart,
    rounds: usize,
    /// The time of the latest round.
    round_time: Duration,
    /// The time of the rounds for undecided rows.
    extra_time: Duration,
}

impl Part {
    /// Returns why the part needs another round, if it does, and its place in the queue among the
    /// parts with that need. The lowest place is first.
    fn rank(&self, results: &[Results], limits: Limits) -> Option<(Need, u128)> {
        let rows = results.iter().filter(|it| it.row.part == self.name);
        let need = rows.clone().filter_map(|it| limits.need(it)).min()?;
        if need == Need::Least {
            return Some((need, self.rounds as u128));
        }
        let is_in_doubt = (rows.filter(|it| limits.need(it).is_some())).any(Results::is_in_doubt);
        let weight = if is_in_doubt { DOUBT_WEIGHT } else { 1 };
        // Two rounds hardly ever give a verdict, so a second one is charged with the third.
        let ahead = if self.rounds == 1 { 2 } else { 1 };
        Some((
            need,
            ((self.extra_time + self.round_time * ahead) / weight).as_nanos(),
        ))
    }
}

/// Measures rounds until every row is decided or a limit is reached.
///
/// `run` runs a program for the figures with the given names, and returns its output and the time
/// that it took. If it fails, the rows that need it fail and the others continue.
pub(super) fn measure(
    results: &mut [Results],
    limits: Limits,
    mut run: impl FnMut(Program, &[&str]) -> (Result<String>, Duration),
) {
    let mut parts: Vec<Part> = Vec::new();
    for name in results.iter().map(|results| results.row.part) {
        if parts.iter().all(|part| part.name != name) {
            parts.push(Part {
                name,
                rounds: 0,
                round_time: Duration::ZERO,
                extra_time: Duration::ZERO,
            });
        }
    }

    let mut elapsed = Duration::ZERO;
    while let Some(((need, _), part)) = (parts.iter_mut())
        .filter_map(|part| Some((part.rank(results, limits)?, part)))
        .min_by_key(|(rank, _)| *rank)
    {
        if need == Need::Undecided && elapsed >= limits.time {
            break;
        }
        let is_needed = |it: &Results| it.row.part == part.name && limits.need(it) == Some(need);
        let mut needed = Vec::from_iter(results.iter_mut().filter(|it| is_needed(it)));
        let mut programs = programs(needed.iter().map(|results| &results.row));
        // The order alternates, so that neither side of a ratio always runs first.
        if part.rounds % 2 == 1 {
            programs.reverse();
        }
        part.rounds += 1;

        let (mut outputs, start) = (Vec::new(), elapsed);
        for (program, names) in programs {
            let version = match program.version {
                Version::Current => "",
                Version::Other => ", of the other commit",
            };
            eprintln!(
                "ferrule-lab: {:4} s: {}, round {}: {}{version}",
                elapsed.as_secs(),
                part.name,
                part.rounds,
                program.source
            );
            let (output, time) = run(program, &names);
            elapsed += time;
            match output {
                Ok(output) => outputs.push((program, output)),
                Err(error) => eprintln!("ferrule-lab: {error:#}"),
            }
        }
        part.round_time = elapsed - start;
        if need == Need::Undecided {
            part.extra_time += part.round_time;
        }
        for results in &mut needed {
            if let Err(error) = results.add(|figure| read(&outputs, figure)) {
                eprintln!("ferrule-lab: {}: {error:#}", results.row.title());
                results.has_failed = true;
            }
        }
    }
}

/// Returns the programs that `rows` need, each with the names of its figures.
fn programs<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<(Program, Vec<&'a str>)> {
    let mut programs: Vec<(Program, Vec<&str>)> = Vec::new();
    for Figure { program, name } in rows.flat_map(Row::figures) {
        match programs.iter_mut().find(|(known, _)| known == program) {
            Some((_, names)) if names.contains(&name.as_str()) => {}
            Some((_, names)) => names.push(name),
            None => programs.push((*program, vec![name])),
        }
    }
    programs
}

/// Returns the number that follows the figure's name at the end of a line of its program's output.
fn read(outputs: &[(Program, String)], Figure { program, name }: &Figure) -> Result<f64> {
    let Some((_, output)) = outputs.iter().find(|(known, _)| known == program) else {
        bail!("{} has failed", program.source);
    };
    let value = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [.., label, value] if label == name => value.parse().ok(),
        _ => None,
    };
    (output.lines().find_map(value))
        .filter(|value: &f64| value.is_finite())
        .with_context(|| format!("no value for {name} in:\n{output}"))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::bench::row::Unit;
    use crate::bench::source::Source;

    const SECOND: Duration = Duration::from_secs(1);

    fn row(part: BenchPart, source: Source, name: &str) -> Row {
        Row::new(part, name, Unit::Speed("MB/s"), source, name)
    }

    /// Measures `rows` with programs in which `steady` is always 2, and `noisy` is alternately 1
    /// and 3. `Tcp` takes ten seconds and the others one, and `Socket` fails.
    fn simulate<const N: usize>(rows: [Row; N], limits: Limits) -> ([Results; N], Vec<String>) {
        let (mut results, mut runs) = (rows.map(Results::new), Vec::new());
        let mut sources = Vec::new();
        measure(&mut results, limits, |Program { source, .. }, names| {
            let noisy = 1 + 2 * (sources.iter().filter(|known| **known == source).count() % 2);
            sources.push(source);
            runs.push(format!("{source:?} {}", names.join(" ")));
            let output = match source {
                Source::Socket => Err(anyhow!("no socket")),
                _ => Ok(format!("steady 2\nnoisy {noisy}\n")),
            };
            (output, SECOND * if source == Source::Tcp { 10 } else { 1 })
        });
        (results, runs)
    }

    fn rounds<const N: usize>(rows: [Row; N], limits: Limits) -> [usize; N] {
        simulate(rows, limits).0.each_ref().map(Results::rounds)
    }

    #[test]
    fn only_an_undecided_row_gets_more_rounds() {
        let row = |name| row(BenchPart::Run, Source::Native, name);
        let rows = || {
            [
                row("steady").deterministic(),
                row("noisy"),
                row("steady").floor(1.0).goal(3.0),
                row("noisy").floor(0.5),
                row("noisy").goal(2.0),
            ]
        };
        assert_eq!(
            rounds(rows(), Limits::within(99 * SECOND)),
            [1, 3, 3, 7, 20]
        );
        assert_eq!(rounds(rows(), Limits::within(5 * SECOND)), [1, 3, 3, 5, 5]);
        assert_eq!(
            rounds(rows(), Limits::within(Duration::ZERO)),
            [1, 3, 3, 3, 3]
        );
        assert_eq!(rounds(rows(), Limits::exactly(2)), [1, 2, 2, 2, 2]);
    }

    #[test]
    fn the_parts_share_time_and_a_goal_gets_more_of_it_than_a_floor() {
        let rows = [
            row(BenchPart::Run, Source::Tcp, "noisy").goal(2.0),
            row(BenchPart::Bulk, Source::Memcpy, "noisy").goal(2.0),
            row(BenchPart::Lab, Source::Commands, "noisy").floor(1.6),
        ];
        // The first three rounds take 36 s. The other 22 s are shared as 10, 10 and 2.
        assert_eq!(rounds(rows, Limits::within(58 * SECOND)), [4, 13, 5]);
    }

    #[test]
    fn a_slow_row_gets_a_second_round_sooner_if_it_may_have_regressed() {
        let rows = |floor| {
            [
                row(BenchPart::Run, Source::Tcp, "steady")
                    .slow()
                    .floor(floor),
                row(BenchPart::Bulk, Source::Memcpy, "noisy").floor(1.6),
                row(BenchPart::Lab, Source::Commands, "noisy").slow(),
            ]
        };
        assert_eq!(rounds(rows(1.0), Limits::within(25 * SECOND)), [1, 14, 1]);
        assert_eq!(rounds(rows(3.0), Limits::within(25 * SECOND)), [2, 7, 1]);
        assert_eq!(rounds(rows(1.0), Limits::exactly(3)), [3, 3, 3]);
    }

    #[test]
    fn a_program_runs_once_in_a_round_and_the_order_alternates() {
        let rows = ["steady", "noisy"].map(|name| {
            row(BenchPart::Run, Source::Native, name).versus("TCP", Source::Tcp, "steady")
        });
        let (ours, baseline) = ("Native steady noisy", "Tcp steady");
        assert_eq!(
            simulate(rows, Limits::exactly(3)).1,
            [ours, baseline, baseline, ours, ours, baseline]
        );
    }

    #[test]
    fn a_failure_ends_only_the_rows_that_it_affects() {
        let row = |name| row(BenchPart::Run, Source::Native, name);
        let rows = [
            row("steady").versus("socket", Source::Socket, "steady"),
            row("absent"),
            row("steady"),
        ];
        let (results, _) = simulate(rows, Limits::exactly(3));
        assert_eq!(
            results.map(|results| (results.has_failed, results.rounds())),
            [(true, 0), (true, 0), (false, 3)]
        );
    }

    #[test]
    fn a_figure_is_a_finite_number_after_its_whole_name() {
        let output =
            "guest1: == rate\nguest2: message-rate 1\nguest2: rate 812.5\nodd nan\nown 2\n";
        let value = |name| {
            let figure = row(BenchPart::Run, Source::Native, name).figure;
            read(&[(figure.program, output.into())], &figure).ok()
        };
        assert_eq!(
            ["rate", "own", "odd", "message"].map(value),
            [Some(812.5), Some(2.0), None, None]
        );
    }
}
