// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Traffic classes, and how they share a device.

use std::fmt::{self, Display, Formatter};
use std::num::NonZeroU8;
use std::str::FromStr;

/// The number of traffic classes. A class with a higher number is more urgent.
pub const CLASSES: usize = 8;

/// Which traffic class runs next when several have work.
#[derive(Clone, Copy, Debug, Default)]
pub enum Policy {
    /// The most urgent class runs, except that each class that waits keeps a small share.
    #[default]
    Priority,
    /// The class that has sent the fewest bytes in proportion to its weight runs.
    Weights([NonZeroU8; CLASSES]),
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "priority" {
            return Ok(Self::Priority);
        }
        let list =
            (text.strip_prefix("weights=")).ok_or("expected priority or weights=W0,...,W7")?;
        let weights: Option<Vec<_>> = list.split(',').map(|part| part.parse().ok()).collect();
        (weights.and_then(|weights| weights.try_into().ok()))
            .map(Self::Weights)
            .ok_or_else(|| format!("expected {CLASSES} weights, each from 1 to 255"))
    }
}

impl Display for Policy {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Priority => out.write_str("priority"),
            Self::Weights(weights) => {
                write!(
                    out,
                    "weights={}",
                    weights.map(|it| it.to_string()).join(",")
                )
            }
        }
    }
}
