// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loss probes: early retransmission on a path that has recently lost packets.
//!
//! A responder sends only one NAK for each gap. If the NAK is lost, or the retransmission is lost,
//! or the lost packet was the last one, only a timer can detect the loss. But applications choose
//! ACK timeouts of thousands of round trips. So for a while after a loss, the requester also
//! retransmits when a few round trips pass without a response.

use std::time::Duration;

/// The minimum probe timeout.
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
/// Probing stops once this many packets have been acknowledged without a loss.
const PROBING_PACKETS: u64 = 4096;
const MAX_BACKOFF: u8 = 16;

#[derive(Debug, Default)]
pub(super) struct Probe {
    /// The smoothed round-trip time and its mean deviation (RFC 6298), in nanoseconds.
    estimate: Option<(u64, u64)>,
    /// The serial whose round trip is being measured, and the time when it was sent.
    timed: Option<(u64, Duration)>,
    /// Whether a response could be for an earlier copy of a retransmitted packet, which makes it
    /// useless as a sample (Karn's algorithm).
    ambiguous: bool,
    /// The number of timer expiries since the last round-trip sample. Each doubles the probe
    /// timeout.
    backoff: u8,
    /// The number of packets that must still be acknowledged before probing stops.
    probing_packets: u64,
    /// Whether the ACK timeout has expired. If the peer then responds, the cause was a loss.
    had_timeout: bool,
}

impl Probe {
    /// Returns the probe timeout, or `None` if there has been no recent loss.
    pub(super) fn probe_timeout(&self) -> Option<Duration> {
        (self.probing_packets > 0).then(|| {
            let (mean, deviation) = self.estimate.unwrap_or_default();
            Duration::from_nanos(mean.saturating_add(deviation).saturating_mul(4))
                .max(MIN_TIMEOUT)
                .saturating_mul(1 << self.backoff)
        })
    }

    /// Records the transmission of a packet that requests an ACK. `is_retransmission` marks a
    /// retransmission.
    pub(super) fn sent(&mut self, now: Duration, serial: u64, is_retransmission: bool) {
        if !(is_retransmission && self.ambiguous) {
            self.timed.get_or_insert((serial, now));
        }
    }

    /// Records that `packets` more packets were acknowledged, up to but not including the serial
    /// `acked`.
    pub(super) fn progressed(&mut self, now: Duration, acked: u64, packets: u64) {
        self.probing_packets = self.probing_packets.saturating_sub(packets);
        if std::mem::take(&mut self.had_timeout) {
            self.record_loss();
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

    /// Records that the peer has dropped every packet in flight, so that no earlier copy will be
    /// answered.
    pub(super) fn record_nak(&mut self) {
        (self.timed, self.ambiguous) = (None, false);
    }

    /// Records that the probe timer or the ACK timer expired.
    pub(super) fn record_expiry(&mut self) {
        (self.timed, self.ambiguous) = (None, true);
        self.backoff = MAX_BACKOFF.min(self.backoff + 1);
    }

    /// Records that the full ACK timeout expired.
    pub(super) fn record_timeout(&mut self) {
        self.had_timeout = true;
    }

    /// Records a loss, which turns probing on.
    pub(super) fn record_loss(&mut self) {
        self.probing_packets = PROBING_PACKETS;
    }
}
