// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Means of the rounds, with confidence intervals from Student's t distribution.

use distrs::StudentsT;

/// The confidence level of an interval, in percent.
///
/// A row is judged again after each round, and each time is another chance of a wrong verdict. The
/// level is above the usual 95% to make up for that.
pub(super) const CONFIDENCE: f64 = 98.0;

/// A mean, and its confidence interval unless there was only one sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Estimate {
    pub(super) mean: f64,
    pub(super) interval: Option<[f64; 2]>,
}

impl Estimate {
    /// Returns the arithmetic mean of a quantity that cannot be negative, if there are samples.
    pub(super) fn arithmetic(samples: &[f64]) -> Option<Self> {
        Some(Self::of(samples)?.map(|value| value.max(0.0)))
    }

    /// Returns the geometric mean of positive samples, if there are any.
    ///
    /// The geometric mean of ratios equals the ratio of the geometric means, which is true of
    /// neither the median nor the arithmetic mean.
    pub(super) fn geometric(samples: impl Iterator<Item = f64>) -> Option<Self> {
        Some(Self::of(&Vec::from_iter(samples.map(f64::ln)))?.map(f64::exp))
    }

    fn of(samples: &[f64]) -> Option<Self> {
        let degrees_of_freedom = samples.len().checked_sub(1)? as f64;
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let interval = (samples.len() > 1).then(|| {
            let squares = samples.iter().map(|sample| (sample - mean).powi(2));
            let standard_error = (squares.sum::<f64>() / degrees_of_freedom / count).sqrt();
            let quantile = StudentsT::ppf(0.5 + CONFIDENCE / 200.0, degrees_of_freedom);
            [-quantile, quantile].map(|factor| mean + factor * standard_error)
        });
        Some(Self { mean, interval })
    }

    fn map(self, function: fn(f64) -> f64) -> Self {
        Self {
            mean: function(self.mean),
            interval: self.interval.map(|ends| ends.map(function)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(estimate: Option<Estimate>, expected: [f64; 3]) {
        let Estimate { mean, interval } = estimate.unwrap();
        let [low, high] = interval.unwrap();
        for (actual, expected) in [low, mean, high].into_iter().zip(expected) {
            assert!((actual - expected).abs() < 0.001, "{estimate:?}");
        }
    }

    #[test]
    fn the_intervals_agree_with_a_table_of_the_t_distribution() {
        // The 99th percentile is 3.747 for four degrees of freedom, and 6.965 for two.
        let half = 3.747 * 0.5_f64.sqrt();
        assert_close(
            Estimate::arithmetic(&[8.0, 9.0, 10.0, 11.0, 12.0]),
            [10.0 - half, 10.0, 10.0 + half],
        );
        let factor = 1.1_f64.powf(6.965 / 3.0_f64.sqrt());
        assert_close(
            Estimate::geometric([2.0 / 1.1, 2.0, 2.2].into_iter()),
            [2.0 / factor, 2.0, 2.0 * factor],
        );
    }

    #[test]
    fn an_interval_needs_two_samples_and_stops_at_zero() {
        assert_eq!(Estimate::arithmetic(&[]), None);
        assert_eq!(Estimate::arithmetic(&[3.0]).unwrap().interval, None);
        assert_close(Estimate::arithmetic(&[0.0, 0.0]), [0.0; 3]);
        assert_close(Estimate::arithmetic(&[0.0, 0.2]), [0.0, 0.1, 3.282]);
    }
}
