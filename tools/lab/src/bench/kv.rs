// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compares the results of kv-bench: ferrule-kv gets through a chain, and by three other methods.

use anyhow::Result;

use super::{Benchmark, Samples, in_guests, metric, verdict};

/// The methods of a get. The others are compared with the first.
const METHODS: [&str; 4] = ["chain", "two-sided", "one-sided", "memcached"];
/// The name and the title of each metric.
const METRICS: [(&str, &str); 6] = [
    ("idle-median", "median (µs)"),
    ("idle-p99", "p99 (µs)"),
    ("loaded-median", "median with 16 writers (µs)"),
    ("loaded-p99", "p99 with 16 writers (µs)"),
    ("requests", "send requests on both adapters"),
    ("cpu", "CPU time in the server's guest (µs)"),
];
/// The number of leading entries in [`METRICS`] that are latencies.
const LATENCIES: usize = 4;
/// The results that RedN reports for a physical adapter: the indices of a metric and a method, and
/// the ratio of that method's value to the chain's.
const PUBLISHED: [(usize, usize, f64); 3] = [(0, 1, 2.6), (0, 2, 1.7), (3, 1, 35.0)];
/// The indices of a metric and a method, and the minimum ratio of that method's value to the
/// chain's.
const TARGETS: [(usize, usize, f64); 4] = [(0, 1, 1.0), (0, 3, 5.0), (3, 1, 5.0), (5, 1, 20.0)];

#[derive(Default)]
pub(super) struct Metrics {
    values: [[Samples; METHODS.len()]; METRICS.len()],
    /// The ratio of each latency to the chain's latency in the same round.
    ratios: [[Samples; METHODS.len()]; LATENCIES],
}

impl Metrics {
    /// Adds one round's output.
    fn add(&mut self, output: &str) -> Result<()> {
        for (row, (name, _)) in METRICS.iter().enumerate() {
            let of = |method| metric(output, &format!("{method}-{name}"));
            for (column, method) in METHODS.into_iter().enumerate() {
                self.values[row][column].add(of(method)?);
                if let Some(ratios) = self.ratios.get_mut(row) {
                    ratios[column].add(of(method)? / of(METHODS[0])?);
                }
            }
        }
        Ok(())
    }
}

impl Benchmark for Metrics {
    fn measure(&mut self, round: &str) -> Result<()> {
        eprintln!("ferrule-lab: {round}: ferrule-kv");
        self.add(&in_guests(
            "--with=libmemcached-tools --with=memcached",
            "kv",
        )?)
    }

    /// Prints the published ratios for comparison only, since they were measured on other hardware.
    fn report(&self) -> bool {
        for (row, (_, title)) in METRICS.iter().enumerate() {
            println!("A get of 64 B: {title}");
            (self.values[row].iter().zip(METHODS)).for_each(|(samples, name)| samples.print(name));
            if let Some(ratios) = self.ratios.get(row) {
                println!("Relative to the chain");
                (ratios.iter().zip(METHODS).skip(1))
                    .for_each(|(samples, name)| samples.print(name));
            }
        }
        for (row, column, published) in PUBLISHED {
            println!(
                "{}, {}: {:.1} times the chain's. RedN reports {published}.",
                METHODS[column],
                METRICS[row].1,
                self.ratios[row][column].median()
            );
        }
        let verdicts = TARGETS.map(|(row, column, least)| {
            let [chain, other] = [0, column].map(|method| self.values[row][method].median());
            let met = other >= least * chain;
            let (method, title) = (METHODS[column], METRICS[row].1);
            println!(
                "{method}, {title}: the target of {least} times the chain's is {}.",
                verdict(met)
            );
            met
        });
        !verdicts.contains(&false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reports a round in which each metric is 1 for the chain and 100 otherwise, except
    /// `exception`.
    fn meets(exception: &str) -> bool {
        let mut output = format!("{exception}\n");
        for method in METHODS {
            let value = if method == "chain" { 1 } else { 100 };
            output.extend(METRICS.map(|(name, _)| format!("{method}-{name} {value}\n")));
        }
        let mut metrics = Metrics::default();
        metrics.add(&output).unwrap();
        metrics.report()
    }

    #[test]
    fn each_target_can_be_missed() {
        assert!(meets("") && meets("chain-cpu 0"));
        for miss in [
            "two-sided-idle-median 0.9",
            "memcached-idle-median 4",
            "two-sided-loaded-p99 4",
            "chain-cpu 6",
        ] {
            assert!(!meets(miss), "{miss}");
        }
    }
}
