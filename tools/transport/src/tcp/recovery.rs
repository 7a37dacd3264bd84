// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loss detection and congestion control for the segments in flight.
//!
//! Losses are detected by RACK-TLP (RFC 8985). The retransmission timeout follows RFC 6298, and the
//! congestion window follows RFC 5681.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::BUFFER_SIZE;
use super::sequence::{Position, span};
use crate::RetransmitStats;

/// The maximum number of segments in flight, which bounds the work done for each ACK.
const MAX_IN_FLIGHT: usize = 256;
const INITIAL_SEGMENTS: i64 = 10;
/// A segment is considered lost once more than this many later segments have overtaken it.
const REORDER_LIMIT: u64 = 3;
const MIN_REORDERING_TIME: Duration = Duration::from_millis(1);
/// Without SACK, this many duplicate ACKs indicate a loss.
const DUPLICATE_ACKS: u32 = 3;
/// The round-trip time that is assumed until one has been measured.
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(50);
/// The number of loss probes that are sent before a retransmission timeout.
const LOSS_PROBES: u32 = 2;
const MIN_PROBE_TIME: Duration = Duration::from_millis(10);
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Delivery {
    Unknown,
    Lost,
    /// The segment is to be retransmitted as a loss probe, regardless of the congestion window.
    Probe,
    Delivered,
}

struct SentSegment {
    range: Range<Position>,
    delivery: Delivery,
    /// The serial number of the segment's first transmission.
    first: u64,
    /// The serial number of the segment's most recent transmission.
    latest: u64,
    sent: Duration,
}

#[derive(Default)]
pub(super) struct Recovery {
    segment: i64,
    sack: bool,
    /// The segments in flight, in stream order.
    in_flight: VecDeque<SentSegment>,
    serial: u64,
    /// The latest transmission that is known to have been delivered or overtaken.
    delivered: u64,
    /// The serial number of the latest retransmission. It may have triggered the ACK of any earlier
    /// segment, so only later segments give round-trip samples.
    retransmitted: u64,
    duplicates: u32,
    window: i64,
    ssthresh: i64,
    /// The recovery point. Losses before this position have already reduced the window.
    recover: Position,
    /// The smoothed round-trip time and its variation.
    round_trip: Option<(Duration, Duration)>,
    /// The number of timer expiries since new data was last acknowledged.
    expiries: u32,
    /// The number of timer expiries since the last round-trip sample.
    backoff: u32,
    timer: Duration,
    pub(super) stats: RetransmitStats,
}

impl Recovery {
    pub(super) fn new(segment: i64, sack: bool) -> Self {
        Self {
            segment,
            sack,
            window: INITIAL_SEGMENTS * segment,
            ssthresh: span(BUFFER_SIZE),
            recover: Position::MIN,
            ..Self::default()
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn shrink_memory(&mut self) {
        self.in_flight.shrink_to_fit();
    }

    pub(super) fn memory(&self) -> usize {
        self.in_flight.capacity() * size_of::<SentSegment>()
    }

    /// Passes the segments to retransmit to `send`, and returns how many new bytes the congestion
    /// window then allows.
    pub(super) fn retransmit(
        &mut self,
        now: Duration,
        mut send: impl FnMut(Range<Position>),
    ) -> i64 {
        let length = |entry: &SentSegment| entry.range.end - entry.range.start;
        let flying = self
            .in_flight
            .iter()
            .filter(|it| it.delivery == Delivery::Unknown);
        let mut room = self.window - flying.map(length).sum::<i64>();
        for (index, entry) in self.in_flight.iter_mut().enumerate() {
            if entry.delivery == Delivery::Probe
                || (entry.delivery == Delivery::Lost && (room > 0 || index == 0))
            {
                self.serial += 1;
                (entry.delivery, entry.latest, entry.sent) = (Delivery::Unknown, self.serial, now);
                self.retransmitted = self.serial;
                room -= length(entry);
                self.stats.retransmissions += 1;
                send(entry.range.clone());
            }
        }
        room
    }

    pub(super) fn is_full(&self) -> bool {
        self.in_flight.len() >= MAX_IN_FLIGHT
    }

    /// Records the first transmission of a segment.
    pub(super) fn record_sent(&mut self, range: Range<Position>, now: Duration) {
        if self.is_idle() {
            self.restart(now);
        }
        self.serial += 1;
        self.in_flight.push_back(SentSegment {
            range,
            delivery: Delivery::Unknown,
            first: self.serial,
            latest: self.serial,
            sent: now,
        });
    }

    /// Handles an ACK of everything before `acked`, with the SACK `blocks`. `bare` is true if the
    /// segment carried no data.
    pub(super) fn acknowledge(
        &mut self,
        acked: Position,
        blocks: &[Range<Position>],
        bare: bool,
        now: Duration,
    ) {
        let Some(gain) = self.in_flight.front().map(|head| acked - head.range.start) else {
            return;
        };
        let mut sample = None;
        for entry in &mut self.in_flight {
            let Range { start, end } = entry.range;
            let covers = |block: &Range<Position>| block.start <= start && end <= block.end;
            if entry.delivery != Delivery::Delivered && (end <= acked || blocks.iter().any(covers))
            {
                entry.delivery = Delivery::Delivered;
                self.delivered = self.delivered.max(entry.first);
                sample = (entry.first > self.retransmitted).then_some(entry.sent);
            }
        }
        if let Some(sent) = sample {
            self.measure(now.saturating_sub(sent));
        }
        let done = self.in_flight.partition_point(|it| it.range.end <= acked);
        self.in_flight.drain(..done);
        let is_recovering = acked < self.recover || self.expiries > 0;
        if gain > 0 {
            (self.expiries, self.duplicates) = (0, 0);
            self.restart(now);
            if self.window < self.ssthresh {
                self.window = self.ssthresh.min(self.window + gain);
            } else if acked >= self.recover {
                self.window =
                    span(BUFFER_SIZE).min(self.window + self.segment * gain / self.window);
            }
        } else if bare {
            self.duplicates = self.duplicates.saturating_add(1);
        }
        let Some(head) = self.in_flight.front_mut() else {
            return;
        };
        head.range.start = acked;
        // A partial ACK during recovery, or of a probe, reveals the next lost segment (RFC 6582).
        let is_missed = self.duplicates >= DUPLICATE_ACKS || (gain > 0 && is_recovering);
        if !self.sack && is_missed && head.first == head.latest {
            head.delivery = Delivery::Lost;
            self.shrink(acked);
        }
    }

    fn measure(&mut self, sample: Duration) {
        self.backoff = 0;
        self.round_trip = Some(match self.round_trip {
            None => (sample, sample / 2),
            Some((mean, variation)) => (
                (7 * mean + sample) / 8,
                (3 * variation + mean.abs_diff(sample)) / 4,
            ),
        });
    }

    fn estimate(&self) -> (Duration, Duration) {
        (self.round_trip).unwrap_or((INITIAL_ROUND_TRIP, INITIAL_ROUND_TRIP / 2))
    }

    fn restart(&mut self, now: Duration) {
        let (mean, variation) = self.estimate();
        let probe = MIN_PROBE_TIME.max(2 * mean);
        let least = match self.expiries < LOSS_PROBES {
            true => probe,
            false => MIN_TIMEOUT.max(mean + 4 * variation),
        };
        let backed_off = probe.saturating_mul(2u32.saturating_pow(self.backoff));
        self.timer = now + least.max(backed_off.min(MAX_BACKOFF));
    }

    /// Halves the congestion window for a loss at the position `lost`, at most once per round trip.
    fn shrink(&mut self, lost: Position) {
        if let Some(last) = self.in_flight.back().filter(|_| lost >= self.recover) {
            self.recover = last.range.end;
            self.ssthresh = (self.window / 2).max(2 * self.segment);
            self.window = self.ssthresh;
        }
    }

    /// Returns the time at which a segment is considered lost, if a later segment has overtaken it.
    fn overdue(&self, entry: &SentSegment) -> Option<Duration> {
        let (mean, _) = self.estimate();
        let overtaken = (self.delivered.checked_sub(entry.latest))
            .filter(|_| entry.delivery == Delivery::Unknown)?;
        Some(match overtaken > REORDER_LIMIT {
            true => Duration::ZERO,
            false => entry.sent + mean + MIN_REORDERING_TIME.max(mean / 4),
        })
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let overdue = self.in_flight.iter().filter_map(|it| self.overdue(it));
        overdue.chain((!self.is_idle()).then_some(self.timer)).min()
    }

    /// Marks overdue segments as lost, and runs the probe and retransmission timer.
    pub(super) fn expire(&mut self, now: Duration) {
        for index in 0..self.in_flight.len() {
            if (self.overdue(&self.in_flight[index])).is_some_and(|time| time <= now) {
                self.in_flight[index].delivery = Delivery::Lost;
                self.shrink(self.in_flight[index].range.start);
                self.restart(now);
            }
        }
        if self.is_idle() || now < self.timer {
            return;
        }
        let head = self.in_flight[0].range.start;
        if self.expiries < LOSS_PROBES {
            // Probe with the last segment, whose SACK reveals every gap, unless the gaps are
            // already known.
            let gaps = self
                .in_flight
                .iter()
                .any(|it| it.delivery != Delivery::Unknown);
            let index = match self.expiries == 0 && self.sack && !gaps {
                true => self.in_flight.len() - 1,
                false => 0,
            };
            self.in_flight[index].delivery = Delivery::Probe;
        } else {
            self.stats.timeouts += 1;
            self.shrink(head);
            self.window = self.segment;
            // The peer may have discarded data that it reported in SACK blocks (RFC 2018, section
            // 8).
            self.in_flight
                .iter_mut()
                .for_each(|it| it.delivery = Delivery::Lost);
        }
        self.expiries = self.expiries.saturating_add(1);
        self.backoff = self.backoff.saturating_add(1);
        self.restart(now);
    }
}
