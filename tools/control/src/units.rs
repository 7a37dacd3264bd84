// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The quantities in orders: percentages, times, bit rates and object numbers.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Gives a type the same spelling in JSON as on a command line.
macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(input)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use serde_as_text;

serde_as_text!(Delay, Rate);

/// A percentage of frames, from 0 to 100.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Percent(pub f64);

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(percent: f64) -> Result<Self, String> {
        match percent.is_sign_positive() && percent <= 100.0 {
            true => Ok(Self(percent)),
            false => Err("expected a percentage from 0 to 100, such as 5 or 0.1".into()),
        }
    }
}

impl From<Percent> for f64 {
    fn from(percent: Percent) -> Self {
        percent.0
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

/// Parses a time with its unit. Only zero may lack the unit.
pub(crate) fn time(text: &str) -> Result<Duration, String> {
    // humantime panics on some sums near 2^64 seconds, which take more characters than this.
    const MAX_LENGTH: usize = 20;
    (Some(text).filter(|text| text.len() <= MAX_LENGTH))
        .and_then(|text| humantime::parse_duration(text).ok())
        .ok_or_else(|| "expected a time with its unit, such as 200us, 5ms or 1.5s".into())
}

/// The time for which a link holds a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay(pub Duration);

impl Delay {
    const MAX: Duration = Duration::from_secs(60);
}

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match time(text)? {
            time if time > Self::MAX => Err(format!("the limit is {:?}", Self::MAX)),
            time => Ok(Self(time)),
        }
    }
}

impl Display for Delay {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let parts = humantime::format_duration(self.0).to_string();
        out.write_str(&parts.replace(' ', ""))
    }
}

/// The speed of a link in bits per second, or zero for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(pub u64);

impl Rate {
    /// The units of tc(8), largest first.
    const UNITS: [(&str, u32); 4] = [
        ("gbit", 1_000_000_000),
        ("mbit", 1_000_000),
        ("kbit", 1_000),
        ("bit", 1),
    ];
}

impl FromStr for Rate {
    type Err = String;

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the range is checked"
    )]
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let in_unit = |(name, size): (&str, u32)| {
            Some(text.strip_suffix(name)?.parse::<f64>().ok()? * f64::from(size))
        };
        let zero = (text == "0").then_some(0.0);
        (Self::UNITS.into_iter().find_map(in_unit).or(zero))
            .filter(|bits| *bits == 0.0 || (1e3..=1e12).contains(bits))
            .map(|bits| Self(bits.round() as u64))
            .ok_or_else(|| {
                "expected a rate from 1kbit to 1000gbit, such as 100mbit, or 0 for no limit".into()
            })
    }
}

impl Display for Rate {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let fits = |(_, size): &(&str, u32)| self.0 >= u64::from(*size);
        match Self::UNITS.into_iter().find(fits) {
            Some((name, size)) => write!(out, "{}{name}", self.0 as f64 / f64::from(size)),
            None => out.write_str("0"),
        }
    }
}

/// Parses the number of a QP or a CQ. Programs print those in decimal or in hexadecimal.
pub(crate) fn object_number(text: &str) -> Result<u32, String> {
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    }
    .map_err(|_| "expected a number, such as 291 or 0x123".into())
}
