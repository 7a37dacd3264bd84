// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measures Ferrule beside Soft-RoCE and Soft-iWARP with perftest, and then its quality of service
//! and its cache. Documentation/performance.rst has the method.

mod kv;
mod qos;

use std::{
    env,
    fmt::Display,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::{
    build::Cache,
    options::{BenchPart, Driver, Mode},
};

/// Ferrule's bandwidth must be this many times the software driver's.
const TARGET: f64 = 50.0;

const BANDWIDTH: Measure = Measure {
    title: "ib_write_bw, 64 KiB (MiB/s)",
    size: "65536",
    // "BW average"
    column: 3,
};
const LATENCY: Measure = Measure {
    title: "ib_write_lat, 8 B (µs)",
    size: "8",
    // "t_typical"
    column: 4,
};

/// A figure in perftest's table of results.
struct Measure {
    title: &'static str,
    /// The message size, which starts the row.
    size: &'static str,
    column: usize,
}

impl Measure {
    /// Finds the figure in the client's output.
    fn read(&self, output: &str) -> Result<f64> {
        let rows = output
            .lines()
            .filter_map(|line| line.strip_prefix("guest2: "));
        let mut rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.find(|row| row.first() == Some(&self.size))
            .and_then(|row| row.get(self.column)?.parse().ok())
            .filter(|figure| *figure > 0.0)
            .with_context(|| format!("no figure for {} in:\n{output}", self.title))
    }
}

#[derive(Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn add(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> f64 {
        let count = self.0.len();
        (self.0[(count - 1) / 2] + self.0[count / 2]) / 2.0
    }

    fn print(&self, label: impl Display) {
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        println!(
            "  {label:10} {:10.1}  ({least:.1} to {most:.1})",
            self.median()
        );
    }
}

/// Ferrule's figures in one mode, and then those of the software driver for that mode.
struct Comparison {
    mode: Mode,
    drivers: [Driver; 2],
    bandwidth: [Samples; 2],
    latency: [Samples; 2],
}

impl Comparison {
    fn new(mode: Mode, software: Driver) -> Self {
        Self {
            mode,
            drivers: [Driver::Ferrule, software],
            bandwidth: Default::default(),
            latency: Default::default(),
        }
    }
}

impl Benchmark for Comparison {
    /// Boots two guests on each driver, and adds what perftest prints in them.
    fn measure(&mut self, round: &str) -> Result<()> {
        let mode = self.mode.to_string();
        for (side, driver) in self.drivers.into_iter().enumerate() {
            eprintln!("ferrule-lab: {round}: {driver}, {mode}");
            let options = ["--mode", &mode, "--driver", &driver.to_string()];
            let output = in_two_guests(&options, Path::new("bench"))?;
            self.bandwidth[side].add(BANDWIDTH.read(&output)?);
            self.latency[side].add(LATENCY.read(&output)?);
        }
        Ok(())
    }

    fn report(&self) -> bool {
        let figures = [(BANDWIDTH, &self.bandwidth), (LATENCY, &self.latency)];
        let [bandwidth, latency] = figures.map(|(measure, [ours, theirs])| {
            println!("{}: {}", self.mode, measure.title);
            ours.print(self.drivers[0]);
            theirs.print(self.drivers[1]);
            ours.median() / theirs.median()
        });
        let met = bandwidth >= TARGET;
        let (other, verdict) = (self.drivers[1], verdict(met));
        println!("Latency is {latency:.3} times {other}'s.");
        println!(
            "Bandwidth is {bandwidth:.1} times {other}'s: the target of {TARGET} is {verdict}."
        );
        met
    }
}

/// Something that is measured once in each round, and then judged.
trait Benchmark {
    fn measure(&mut self, round: &str) -> Result<()>;

    /// Prints the figures, and returns whether the targets are met.
    fn report(&self) -> bool;
}

fn benchmark(part: BenchPart) -> Box<dyn Benchmark> {
    match part {
        BenchPart::Roce => Box::new(Comparison::new(Mode::Roce, Driver::Rxe)),
        BenchPart::Iwarp => Box::new(Comparison::new(Mode::Iwarp, Driver::Siw)),
        BenchPart::Qos => Box::<qos::Figures>::default(),
        BenchPart::Kv => Box::<kv::Figures>::default(),
    }
}

/// Measures `parts`, or else all. The exit status says whether every target was met.
pub(crate) fn compare(rounds: u8, parts: &[BenchPart]) -> Result<u8> {
    let all = BenchPart::value_variants().iter().copied();
    let chosen = all.filter(|part| parts.is_empty() || parts.contains(part));
    let mut benchmarks = Vec::from_iter(chosen.map(benchmark));
    for round in 1..=rounds {
        for benchmark in &mut benchmarks {
            benchmark.measure(&format!("round {round} of {rounds}"))?;
        }
    }
    println!("The median of {rounds} rounds, and the range");
    let missed = benchmarks.iter().filter(|benchmark| !benchmark.report());
    Ok(u8::from(missed.count() > 0))
}

/// Returns the figure that `guest` has printed behind `name`.
fn figure(output: &str, guest: u8, name: &str) -> Result<f64> {
    let start = format!("guest{guest}: {name} ");
    (output.lines())
        .find_map(|line| line.strip_prefix(&start)?.parse().ok())
        .with_context(|| format!("no figure for {name} in:\n{output}"))
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// Returns what `program` prints. A relative name is that of a script in tools/lab/guest.
fn in_two_guests(options: &[&str], program: &Path) -> Result<String> {
    let cache = Cache::from_env()?;
    let scripts = cache.checkout.join("tools/lab/guest");
    let meeting = cache
        .folder
        .join(format!("runs/bench-{}", std::process::id()));
    fs::create_dir_all(&meeting)?;
    let output = Command::new(env::current_exe()?)
        .args(["run", "--guests=2", "--cpus=1", "--timeout=600"])
        .args(options)
        .arg("--share")
        .args([&scripts, &"--".into(), &scripts.join(program)])
        .current_dir(&meeting)
        .stderr(Stdio::inherit())
        .output()?;
    fs::remove_dir_all(meeting)?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "cannot measure with {}:\n{text}",
        options.join(" ")
    );
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_come_from_the_clients_rows() {
        let output = "\
guest1:  65536      100              0.00               1.00   \t\t   0.1
guest2:  #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]
guest2:  65536      100              0.00               812.50 \t\t   0.013
guest2:  8       1000          20.50          900.00       31.25  \t       40.00
";
        assert_eq!(BANDWIDTH.read(output).unwrap(), 812.5);
        assert_eq!(LATENCY.read(output).unwrap(), 31.25);
        assert!(LATENCY.read("guest2:  8 1000 0 0 0.00\n").is_err());
    }

    #[test]
    fn the_median_is_the_middle_or_between_the_middle_two() {
        let mut samples = Samples::default();
        for (sample, median) in [(9.0, 9.0), (1.0, 5.0), (2.0, 2.0), (4.0, 3.0)] {
            samples.add(sample);
            assert_eq!(samples.median(), median);
        }
    }
}
