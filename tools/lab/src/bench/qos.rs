// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks the results of selftests/qos.c: rate limits, and latency by priority next to bulk flows.

use anyhow::Result;

use super::{Benchmark, Samples, in_guests, metric, verdict};

const PROGRAM: &str = "/usr/local/libexec/ferrule-selftests/ferrule/qos";

/// The rate limits, in Mbit/s.
const LIMITS: [u16; 3] = [10, 100, 1000];
/// The percentage by which a rate may differ from its limit.
const TOLERANCE: f64 = 10.0;

/// The latency cases: without bulk flows, at a higher priority than theirs, and at the same
/// priority.
const PRIORITIES: [&str; 3] = ["alone", "higher", "equal"];
/// The maximum ratio of the latency at a higher priority to the latency without bulk flows.
const SLOWDOWN: f64 = 2.0;

#[derive(Default)]
pub(super) struct Metrics {
    rates: [Samples; LIMITS.len()],
    latencies: [Samples; PRIORITIES.len()],
}

impl Metrics {
    /// Adds one round's output.
    fn add(&mut self, output: &str) -> Result<()> {
        let metric = |name: &str| metric(output, name);
        for (samples, limit) in self.rates.iter_mut().zip(LIMITS) {
            samples.add(metric(&format!("rate-{limit}"))?);
        }
        for (samples, name) in self.latencies.iter_mut().zip(PRIORITIES) {
            samples.add(metric(name)?);
        }
        Ok(())
    }
}

impl Benchmark for Metrics {
    fn measure(&mut self, round: &str) -> Result<()> {
        eprintln!("ferrule-lab: {round}: quality of service");
        self.add(&in_guests("--link=wire", PROGRAM)?)
    }

    fn report(&self) -> bool {
        println!("Writes on the wire link under a rate limit (Mbit/s)");
        let mut error: f64 = 0.0;
        for (samples, limit) in self.rates.iter().zip(LIMITS) {
            samples.print(limit.to_string());
            error = error.max((samples.median() / f64::from(limit) - 1.0).abs() * 100.0);
        }
        println!("Latency of an 8 B write, alone and by its priority relative to bulk flows (µs)");
        for (samples, name) in self.latencies.iter().zip(PRIORITIES) {
            samples.print(name);
        }

        let [alone, higher, equal] = self.latencies.each_ref().map(Samples::median);
        let (rates_hold, latency_holds) = (
            error <= TOLERANCE,
            higher <= SLOWDOWN * alone && higher < equal,
        );
        println!(
            "Rates are within {error:.1}% of their limits: the target of {TOLERANCE}% is {}.",
            verdict(rates_hold)
        );
        println!(
            "At a higher priority, latency is {:.2} times that alone and {:.2} times that at an \
             equal one: the targets of {SLOWDOWN} and below 1 are {}.",
            higher / alone,
            higher / equal,
            verdict(latency_holds)
        );
        rates_hold && latency_holds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "\
guest1: rate-10 9.5
guest1: rate-100 105
guest1: rate-1000 990
guest1: alone 30
guest1: higher 45
guest1: equal 400
";

    fn meets(output: &str) -> Result<bool> {
        let mut metrics = Metrics::default();
        metrics.add(output).map(|()| metrics.report())
    }

    #[test]
    fn each_target_can_be_missed() {
        assert!(meets(GOOD).unwrap());
        for (good, bad) in [("9.5", "8.9"), ("105", "111"), ("45", "61"), ("400", "44")] {
            assert!(!meets(&GOOD.replace(good, bad)).unwrap(), "{bad}");
        }
        assert!(meets(&GOOD.replace("equal", "other")).is_err());
    }
}
