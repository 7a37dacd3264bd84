// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The values of one metric over all rounds.

use std::fmt::{self, Display};

/// Samples in ascending order, which are displayed as their median and their range.
#[derive(Default)]
pub(super) struct Samples(Vec<f64>);

impl Samples {
    pub(super) fn add(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    pub(super) fn median(&self) -> f64 {
        let count = self.0.len();
        (self.0[(count - 1) / 2] + self.0[count / 2]) / 2.0
    }

    pub(super) fn range(&self) -> [f64; 2] {
        [self.0[0], self.0[self.0.len() - 1]]
    }

    pub(super) fn print(&self, label: impl Display) {
        println!("  {label:10} {self}");
    }
}

/// Formats a number with three significant digits, or more if its integer part has more.
pub(super) fn rounded(number: f64) -> String {
    let decimals = [100.0, 10.0, 1.0, 0.1]
        .iter()
        .filter(|bound| number < **bound)
        .count();
    format!("{number:.decimals$}")
}

impl Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, most] = self.range().map(rounded);
        write!(f, "{} ({least} to {most})", rounded(self.median()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_between_the_middle_two() {
        let mut samples = Samples::default();
        for (sample, median) in [(900.0, 900.0), (0.5, 450.25), (2.0, 2.0), (4.0, 3.0)] {
            samples.add(sample);
            assert_eq!(samples.median(), median);
        }
        assert_eq!(samples.to_string(), "3.00 (0.500 to 900)");
    }
}
