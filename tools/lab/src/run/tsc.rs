// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Measures the frequency of the host's TSC, which an emulated guest's TSC shares.
//!
//! Linux calibrates the TSC against the PIT at boot. If the host preempts the guest during the
//! calibration, the result can be 30 times too low, which makes every timeout 30 times too short.

use std::{
    iter, thread,
    time::{Duration, Instant},
};

#[cfg(target_arch = "x86_64")]
use safe_arch::read_timestamp_counter;

/// On arm64 the lab only runs as a guest's init, so this is never called.
#[cfg(not(target_arch = "x86_64"))]
fn read_timestamp_counter() -> u64 {
    0
}

/// Returns the TSC frequency in kHz. The measurement takes 20 ms.
pub(super) fn host_khz() -> u128 {
    let start = Reading::best_of(Reading::take);
    thread::sleep(Duration::from_millis(20));
    Reading::best_of(Reading::take).khz_since(&start)
}

/// The TSC's value at some moment between `time` and `time + uncertainty`.
struct Reading {
    ticks: u64,
    time: Instant,
    uncertainty: Duration,
}

impl Reading {
    fn take() -> Self {
        let time = Instant::now();
        let ticks = read_timestamp_counter();
        let uncertainty = time.elapsed();
        Self {
            ticks,
            time,
            uncertainty,
        }
    }

    /// Returns the most precise of 100 readings, since this process can be preempted during any
    /// one.
    fn best_of(take: impl FnMut() -> Self) -> Self {
        iter::repeat_with(take)
            .take(100)
            .min_by_key(|reading| reading.uncertainty)
            .expect("there are readings")
    }

    fn khz_since(&self, start: &Self) -> u128 {
        let ticks = u128::from(self.ticks.wrapping_sub(start.ticks));
        ticks * 1_000_000 / (self.time - start.time).as_nanos()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preemption_does_not_change_the_rate() {
        let zero = Instant::now();
        // A counter at 2 GHz, read `late` nanoseconds after the clock.
        let reading = |time: u64, late: u64| Reading {
            ticks: 2 * (time + late),
            time: zero + Duration::from_nanos(time),
            uncertainty: Duration::from_nanos(late),
        };
        let mut delays = [4_000_000, 30, 9_000_000].into_iter().cycle();
        let start = Reading::best_of(|| reading(0, delays.next().unwrap()));
        let end = Reading::best_of(|| reading(20_000_000, delays.next().unwrap()));
        assert_eq!(end.khz_since(&start), 2_000_000);
    }
}
