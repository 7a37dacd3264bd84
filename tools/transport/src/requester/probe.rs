// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Early retransmission on a path that is losing packets.
//!
//! A responder reports a gap once. If that NAK is lost, or the packet is lost again, or it was the
//! last, only a timer can tell, and programs choose timeouts of thousands of round trips. So for a
//! while after a loss, a requester also sends again when a few round trips pass in silence.

use std::time::Duration;

/// The shortest silence that counts.
const FLOOR: Duration = Duration::from_millis(1);
/// After this many packets with no sign of loss, the path is trusted again.
const WARY_PACKETS: u64 = 4096;
const MAX_BACKOFF: u8 = 16;

#[derive(Debug, Default)]
pub(super) struct Probe {
    /// The smoothed round trip and its mean deviation (RFC 6298), in nanoseconds.
    estimate: Option<(u64, u64)>,
    /// The serial that is being timed, and when it was sent.
    timed: Option<(u64, Duration)>,
    /// Whether an earlier copy of what is being sent again may yet be answered.
    ambiguous: bool,
    /// Silences since the last measurement. Each doubles the next wait.
    backoff: u8,
    /// Packets still to be acknowledged before the path is trusted.
    wary: u64,
    /// Whether a timeout has expired. That was a loss if the peer turns out to be alive.
    suspect: bool,
}

impl Probe {
    /// Returns how long a silence may last, unless the path is trusted.
    pub(super) fn patience(&self) -> Option<Duration> {
        (self.wary > 0).then(|| {
            let (mean, deviation) = self.estimate.unwrap_or_default();
            Duration::from_nanos(mean.saturating_add(deviation).saturating_mul(4))
                .max(FLOOR)
                .saturating_mul(1 << self.backoff)
        })
    }

    /// Notes a packet that asks for an answer.
    pub(super) fn sent(&mut self, now: Duration, serial: u64, again: bool) {
        if !(again && self.ambiguous) {
            self.timed.get_or_insert((serial, now));
        }
    }

    /// Notes that `packets` more are acknowledged, and with them every serial below `acked`.
    pub(super) fn progressed(&mut self, now: Duration, acked: u64, packets: u64) {
        self.wary = self.wary.saturating_sub(packets);
        if std::mem::take(&mut self.suspect) {
            self.distrust();
        }
        if let Some((_, sent)) = self.timed.take_if(|(serial, _)| *serial < acked) {
            let sample = now.saturating_sub(sent).as_nanos();
            let sample = u64::try_from(sample).unwrap_or(u64::MAX / 2);
            self.backoff = 0;
            self.estimate = Some(match self.estimate {
                None => (sample, sample / 2),
                Some((mean, deviation)) => (
                    mean - mean / 8 + sample / 8,
                    deviation - deviation / 4 + mean.abs_diff(sample) / 4,
                ),
            });
        }
    }

    /// Notes that the peer has dropped everything that was in flight.
    pub(super) fn refused(&mut self) {
        (self.timed, self.ambiguous) = (None, false);
    }

    /// Notes that a timer has expired.
    pub(super) fn silence(&mut self) {
        (self.timed, self.ambiguous) = (None, true);
        self.backoff = MAX_BACKOFF.min(self.backoff + 1);
    }

    /// Notes that a whole timeout has passed in silence.
    pub(super) fn timed_out(&mut self) {
        self.suspect = true;
    }

    /// Notes a loss.
    pub(super) fn distrust(&mut self) {
        self.wary = WARY_PACKETS;
    }
}
