// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fault injection. What happens to the nth RDMA frame depends only on the seed and on n.

use std::str::FromStr;
use std::time::Duration;

use fastrand::Rng;
use ferrule_transport::roce;

/// The maximum number of frames that may overtake a delayed frame.
const MAX_OVERTAKERS: u8 = 3;
/// The longest that a frame is delayed.
const MAX_DELAY: Duration = Duration::from_micros(500);
/// The offset in the BTH from which the ICRC covers every byte. The ICRC does not cover the byte
/// before this offset.
const ICRC_COVERED_FROM: usize = 5;
/// The offset in a frame from which the TCP checksum covers every byte, even after a VLAN tag and
/// an IPv6 header.
const TCP_COVERED_FROM: usize = 14 + 4 + 40;

/// A percentage of frames, from 0 to 100.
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

/// The probability of each fault. The faults are independent of each other.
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

/// A frame that is held back so that later frames overtake it.
struct DelayedFrame {
    from: usize,
    frame: Vec<u8>,
    /// The number of later frames after which this frame is released.
    overtakers: u8,
    /// When this frame is released at the latest.
    deadline: Duration,
}

/// The switch's fault injector.
pub struct Faults {
    rates: FaultRates,
    rng: Rng,
    /// The delayed frames, oldest first. Every later frame brings each of them closer to release,
    /// which bounds their number.
    delayed: Vec<DelayedFrame>,
}

impl Faults {
    /// Creates a fault injector. The same `seed` always gives the same pattern of faults.
    pub fn new(rates: FaultRates, seed: u64) -> Self {
        Self {
            rates,
            rng: Rng::with_seed(seed),
            delayed: Vec::new(),
        }
    }

    pub(crate) fn any(&self) -> bool {
        self.rates.any()
    }

    /// Injects faults into a frame from the port `from`, and calls `deliver` for each frame that is
    /// to be forwarded now. Faults apply only to RoCEv2 frames and to those of an `offloaded` TCP
    /// stream.
    pub(crate) fn inject(
        &mut self,
        from: usize,
        frame: &mut [u8],
        offloaded: bool,
        now: Duration,
        mut deliver: impl FnMut(usize, &[u8]),
    ) {
        let covered = self.any().then(|| match offloaded {
            true => Some(TCP_COVERED_FROM),
            false => roce::transport_offset(frame).map(|offset| offset + ICRC_COVERED_FROM),
        });
        let Some(covered) = covered.flatten() else {
            return deliver(from, frame);
        };
        // Each frame has its own generator, so the numbers that it draws do not affect later
        // frames.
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
        for delayed in &mut self.delayed {
            delayed.overtakers -= 1;
        }
        if !lose {
            if duplicate {
                deliver(from, frame);
            }
            if reorder {
                self.delayed.push(DelayedFrame {
                    from,
                    frame: frame.into(),
                    overtakers,
                    deadline: now + MAX_DELAY,
                });
            } else {
                deliver(from, frame);
            }
        }
        self.release(|delayed| delayed.overtakers == 0, deliver);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.delayed.first().map(|delayed| delayed.deadline)
    }

    /// Calls `deliver` for each delayed frame whose deadline has passed.
    pub(crate) fn expire(&mut self, now: Duration, deliver: impl FnMut(usize, &[u8])) {
        self.release(|delayed| delayed.deadline <= now, deliver);
    }

    fn release(
        &mut self,
        is_due: impl Fn(&DelayedFrame) -> bool,
        mut deliver: impl FnMut(usize, &[u8]),
    ) {
        self.delayed.retain(|delayed| {
            let due = is_due(delayed);
            if due {
                deliver(delayed.from, &delayed.frame);
            }
            !due
        });
    }
}
