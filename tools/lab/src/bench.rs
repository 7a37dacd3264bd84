// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measures Ferrule beside Soft-RoCE with perftest, and then its quality of service.
//! Documentation/performance.rst has the method.

mod qos;

use std::{
    env,
    fmt::Display,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{build::Cache, options::Driver};

/// Ferrule's bandwidth must be this many times Soft-RoCE's.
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
            "  {label:8} {:10.1}  ({least:.1} to {most:.1})",
            self.median()
        );
    }
}

/// Prints the comparison. The exit status says whether every target was met.
pub(crate) fn compare(rounds: u8) -> Result<u8> {
    let drivers = [Driver::Ferrule, Driver::Rxe];
    let (mut bandwidth, mut latency) = <([Samples; 2], [Samples; 2])>::default();
    let mut qos = qos::Figures::default();
    for round in 1..=rounds {
        for (side, driver) in drivers.into_iter().enumerate() {
            eprintln!("ferrule-lab: round {round} of {rounds}: {driver}");
            let output = measure(driver)?;
            bandwidth[side].add(BANDWIDTH.read(&output)?);
            latency[side].add(LATENCY.read(&output)?);
        }
        eprintln!("ferrule-lab: round {round} of {rounds}: quality of service");
        qos.add(&in_two_guests(&["--link=wire"], Path::new(qos::PROGRAM))?)?;
    }

    println!("Between two guests: the median of {rounds} rounds, and the range");
    for (measure, samples) in [(BANDWIDTH, &bandwidth), (LATENCY, &latency)] {
        println!("{}", measure.title);
        samples
            .iter()
            .zip(drivers)
            .for_each(|(samples, driver)| samples.print(driver));
    }
    let [bandwidth, latency] = [bandwidth, latency].map(|[ours, rxe]| ours.median() / rxe.median());
    let met = bandwidth >= TARGET;
    let verdict = verdict(met);
    println!("Latency is {latency:.3} times rxe's.");
    println!("Bandwidth is {bandwidth:.1} times rxe's: the target of {TARGET} is {verdict}.");
    let qos_met = qos.report();
    Ok(u8::from(!(met && qos_met)))
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// Boots two guests, and returns what perftest prints in them.
fn measure(driver: Driver) -> Result<String> {
    in_two_guests(&["--driver", &driver.to_string()], Path::new("bench"))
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
