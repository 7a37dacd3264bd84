// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The faults of one direction of a link.

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::units::{Delay, Percent, Rate};

/// The faults of one direction of a link, which are independent of each other.
///
/// As a change, `None` leaves a fault as it is, and zero ends it.
#[derive(Args, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
pub struct Faults {
    /// Drop this percentage of RDMA frames [range: 0 to 100]
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub loss: Option<Percent>,
    /// Hold this percentage of RDMA frames behind up to three others [range: 0 to 100]
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub reorder: Option<Percent>,
    /// Deliver this percentage of RDMA frames twice [range: 0 to 100]
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub duplicate: Option<Percent>,
    /// Flip a bit in this percentage of RDMA frames [range: 0 to 100]
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub corrupt: Option<Percent>,
    /// Mark this percentage of ECN-capable RoCEv2 frames as congested [range: 0 to 100]
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    pub mark: Option<Percent>,
    /// Delay every frame by this time, such as 5ms
    #[arg(long, value_name = "TIME")]
    pub delay: Option<Delay>,
    /// Vary each frame's delay by up to this time either way, without reordering
    #[arg(long, value_name = "TIME")]
    pub jitter: Option<Delay>,
    /// Limit the link to this rate, such as 1gbit
    #[arg(long, value_name = "RATE")]
    pub rate: Option<Rate>,
}

impl Faults {
    /// Returns whether no fault is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the percentages of loss, reordering, duplication, corruption and marking.
    pub fn percentages(&self) -> [Option<Percent>; 5] {
        [
            self.loss,
            self.reorder,
            self.duplicate,
            self.corrupt,
            self.mark,
        ]
    }

    /// Returns these faults after `change`. No fault in the result is zero.
    #[must_use]
    pub fn changed(self, change: Self) -> Self {
        fn merge<T: Default + PartialEq>(old: Option<T>, new: Option<T>) -> Option<T> {
            new.or(old).filter(|value| *value != T::default())
        }
        Self {
            loss: merge(self.loss, change.loss),
            reorder: merge(self.reorder, change.reorder),
            duplicate: merge(self.duplicate, change.duplicate),
            corrupt: merge(self.corrupt, change.corrupt),
            mark: merge(self.mark, change.mark),
            delay: merge(self.delay, change.delay),
            jitter: merge(self.jitter, change.jitter),
            rate: merge(self.rate, change.rate),
        }
    }

    /// Returns `NAME=VALUE` for each fault that is set, where NAME is that of its option.
    pub fn settings(&self) -> Vec<String> {
        let names = ["loss", "reorder", "duplicate", "corrupt", "mark"];
        let random = (names.into_iter().zip(self.percentages()))
            .map(|(name, percent)| percent.map(|percent| format!("{name}={}", percent.0)));
        let timing = [
            self.delay.map(|time| format!("delay={time}")),
            self.jitter.map(|time| format!("jitter={time}")),
            self.rate.map(|rate| format!("rate={rate}")),
        ];
        random.chain(timing).flatten().collect()
    }
}
