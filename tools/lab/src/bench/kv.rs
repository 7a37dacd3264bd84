// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compares the figures of tools/kv/examples/kv-bench: gets by a chain, and by three other methods.

use anyhow::Result;

use super::{Benchmark, Samples, figure, in_guests};

/// The first is the chain.
const METHODS: [&str; 4] = ["chain", "two-sided", "one-sided", "memcached"];
/// Each figure's name and title.
const FIGURES: [(&str, &str); 7] = [
    ("idle-median", "median (µs)"),
    ("idle-p99", "p99 (µs)"),
    ("loaded-median", "median beside 16 writers (µs)"),
    ("loaded-p99", "p99 beside 16 writers (µs)"),
    ("trips", "round trips"),
    ("requests", "send requests on both adapters"),
    ("cpu", "CPU time in the server's guest (µs)"),
];
/// So many of the figures are latencies.
const LATENCIES: usize = 4;
/// What RedN reports on a physical adapter: a figure, a method, and its ratio to the chain's.
const PUBLISHED: [(usize, usize, f64); 3] = [(0, 1, 2.6), (0, 2, 1.7), (3, 1, 35.0)];

#[derive(Default)]
pub(super) struct Figures {
    values: [[Samples; METHODS.len()]; FIGURES.len()],
    /// Of each latency to the chain's in the same round.
    ratios: [[Samples; METHODS.len()]; LATENCIES],
}

impl Benchmark for Figures {
    fn measure(&mut self, round: &str) -> Result<()> {
        eprintln!("ferrule-lab: {round}: the cache");
        let output = in_guests("--with=libmemcached-tools --with=memcached", "kv")?;
        for (row, (name, _)) in FIGURES.iter().enumerate() {
            let of = |method| figure(&output, &format!("{method}-{name}"));
            for (column, method) in METHODS.into_iter().enumerate() {
                self.values[row][column].add(of(method)?);
                if let Some(ratios) = self.ratios.get_mut(row) {
                    ratios[column].add(of(method)? / of(METHODS[0])?);
                }
            }
        }
        Ok(())
    }

    /// The published ratios are no target, since they are of other hardware.
    fn report(&self) -> bool {
        for (row, (_, title)) in FIGURES.iter().enumerate() {
            println!("A get of 64 B: {title}");
            (self.values[row].iter().zip(METHODS)).for_each(|(samples, name)| samples.print(name));
            if let Some(ratios) = self.ratios.get(row) {
                println!("The same, over the chain's");
                (ratios.iter().zip(METHODS).skip(1))
                    .for_each(|(samples, name)| samples.print(name));
            }
        }
        for (row, column, published) in PUBLISHED {
            println!(
                "{}, {}: {:.1} times the chain's. RedN reports {published}.",
                METHODS[column],
                FIGURES[row].1,
                self.ratios[row][column].median()
            );
        }
        true
    }
}
