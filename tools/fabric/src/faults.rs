// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults on purpose. What happens to the nth RDMA frame depends only on the seed and on n.

use std::str::FromStr;
use std::time::Duration;

use fastrand::Rng;
use ferrule_transport::roce;

/// A frame is held back behind at most this many others.
const MAX_OVERTAKERS: u8 = 3;
/// A frame is held back for at most this long.
const MAX_DELAY: Duration = Duration::from_micros(500);
/// The invariant CRC leaves out a byte of the base transport header, and covers all from here on.
const COVERED_FROM: usize = 5;
/// TCP's checksum covers every byte from here on, even behind a VLAN tag and an IPv6 header.
const TCP_COVERED_FROM: usize = 14 + 4 + 40;

/// A share of frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (text.parse().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(Self)
            .ok_or_else(|| "expected a percentage from 0 to 100, such as 0.5".into())
    }
}

/// How often each fault happens. They are independent.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(
    feature = "clap",
    command(next_help_heading = "Faults, in percent of RDMA frames; each implies --link wire")
)]
pub struct FaultRates {
    /// Drop frames
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "P", allow_negative_numbers = true)
    )]
    pub loss: Option<Percent>,

    /// Hold frames back behind up to three others
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "P", allow_negative_numbers = true)
    )]
    pub reorder: Option<Percent>,

    /// Deliver frames twice
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "P", allow_negative_numbers = true)
    )]
    pub duplicate: Option<Percent>,

    /// Flip a bit that the invariant CRC or TCP's checksum covers
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "P", allow_negative_numbers = true)
    )]
    pub corrupt: Option<Percent>,

    /// Mark ECN-capable frames as having met congestion
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "P", allow_negative_numbers = true)
    )]
    pub mark: Option<Percent>,
}

impl FaultRates {
    fn all(&self) -> [Option<Percent>; 5] {
        [
            self.loss,
            self.reorder,
            self.duplicate,
            self.corrupt,
            self.mark,
        ]
    }

    /// Returns whether any rate has been given.
    pub fn any(&self) -> bool {
        self.all().iter().any(Option::is_some)
    }
}

struct DelayedFrame {
    from: usize,
    frame: Vec<u8>,
    overtakers: u8,
    until: Duration,
}

/// The faults that the switch injects.
pub struct Faults {
    rates: FaultRates,
    rng: Rng,
    /// Oldest first. Each later frame brings them all nearer to release, which bounds them.
    held: Vec<DelayedFrame>,
}

impl Faults {
    /// Creates the faults. The same `seed` always gives the same pattern.
    pub fn new(rates: FaultRates, seed: u64) -> Self {
        Self {
            rates,
            rng: Rng::with_seed(seed),
            held: Vec::new(),
        }
    }

    pub(crate) fn any(&self) -> bool {
        self.rates.any()
    }

    /// Takes a frame from the port `from`, and gives `deliver` those that go on now. Only RoCEv2's
    /// frames suffer, and those of an `offloaded` TCP stream.
    pub(crate) fn pass(
        &mut self,
        from: usize,
        frame: &mut [u8],
        offloaded: bool,
        now: Duration,
        mut deliver: impl FnMut(usize, &[u8]),
    ) {
        let covered = self.any().then(|| match offloaded {
            true => Some(TCP_COVERED_FROM),
            false => roce::transport_offset(frame).map(|offset| offset + COVERED_FROM),
        });
        let Some(covered) = covered.flatten() else {
            return deliver(from, frame);
        };
        // However many numbers this frame uses, the next one's are the same.
        let mut rng = self.rng.fork();
        let [lose, reorder, duplicate, corrupt, mark] =
            (self.rates.all()).map(|rate| rng.f64() * 100.0 < rate.unwrap_or_default().0);
        let overtakers = rng.u8(1..=MAX_OVERTAKERS);

        if mark {
            roce::mark_congestion(frame);
        }
        if corrupt && frame.len() > covered {
            frame[rng.usize(covered..frame.len())] ^= 1 << rng.u8(..8);
        }
        for held in &mut self.held {
            held.overtakers -= 1;
        }
        if !lose {
            if duplicate {
                deliver(from, frame);
            }
            if reorder {
                self.held.push(DelayedFrame {
                    from,
                    frame: frame.into(),
                    overtakers,
                    until: now + MAX_DELAY,
                });
            } else {
                deliver(from, frame);
            }
        }
        self.release(|held| held.overtakers == 0, deliver);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.held.first().map(|held| held.until)
    }

    /// Gives `deliver` the frames that have waited long enough.
    pub(crate) fn expire(&mut self, now: Duration, deliver: impl FnMut(usize, &[u8])) {
        self.release(|held| held.until <= now, deliver);
    }

    fn release(
        &mut self,
        is_due: impl Fn(&DelayedFrame) -> bool,
        mut deliver: impl FnMut(usize, &[u8]),
    ) {
        self.held.retain(|held| {
            let due = is_due(held);
            if due {
                deliver(held.from, &held.frame);
            }
            !due
        });
    }
}
