// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Floors and goals, and the rule that decides whether a row meets one.

use std::fmt::{self, Display};

use super::statistics::Estimate;

/// The fraction by which a value may differ from a [`Target::Near`].
const TOLERANCE: f64 = 0.1;

/// A bound on a row's ratio, or on its value if it has no baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Near(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The whole confidence interval meets the target.
    Met,
    /// No part of the confidence interval meets the target.
    Missed,
    Undecided,
}

impl Target {
    pub(super) fn value(self) -> f64 {
        let (Self::AtLeast(value) | Self::AtMost(value) | Self::Near(value)) = self;
        value
    }

    pub(super) fn judge(self, estimate: Estimate) -> Verdict {
        let (least, most) = match self {
            Self::AtLeast(bound) => (bound, f64::INFINITY),
            Self::AtMost(bound) => (f64::NEG_INFINITY, bound),
            Self::Near(ideal) => (ideal * (1.0 - TOLERANCE), ideal * (1.0 + TOLERANCE)),
        };
        match estimate.interval {
            Some([low, high]) if least <= low && high <= most => Verdict::Met,
            Some([low, high]) if high < least || most < low => Verdict::Missed,
            _ => Verdict::Undecided,
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "≥ {bound}"),
            Self::AtMost(bound) => write!(f, "≤ {bound}"),
            Self::Near(ideal) => write!(f, "{ideal} ± {:.0}%", TOLERANCE * 100.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Target::*;
    use Verdict::*;

    #[test]
    fn a_verdict_needs_the_whole_interval_on_one_side() {
        for (target, interval, verdict) in [
            (AtLeast(1.0), Some([0.85, 1.3]), Undecided),
            (AtLeast(1.0), Some([1.0, 1.3]), Met),
            (AtLeast(1.0), Some([0.85, 0.99]), Missed),
            (AtLeast(0.1), None, Undecided),
            (AtMost(1.0), Some([0.85, 1.3]), Undecided),
            (AtMost(1.0), Some([0.85, 1.0]), Met),
            (AtMost(1.0), Some([1.01, 1.3]), Missed),
            (Near(10.0), Some([9.1, 10.9]), Met),
            (Near(10.0), Some([8.0, 12.0]), Undecided),
            (Near(10.0), Some([10.5, 11.5]), Undecided),
            (Near(10.0), Some([8.0, 8.9]), Missed),
            (Near(10.0), Some([11.1, 12.0]), Missed),
        ] {
            let mean = interval.map_or(1.0, |[low, high]: [f64; 2]| (low + high) / 2.0);
            let estimate = Estimate { mean, interval };
            assert_eq!(target.judge(estimate), verdict, "{target} {interval:?}");
        }
    }
}
