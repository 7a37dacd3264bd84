// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loss detection and congestion control for the segments in flight.
//!
//! Losses are detected by RACK-TLP (RFC 8985). The retransmission timeout follows RFC 6298, and the
//! congestion window follows RFC 5681.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::BUFFER;
use super::sequence::{Position, span};
use crate::Tally;

/// The maximum number of segments in flight, which bounds the work done for each ACK.
const MAX_FLIGHTS: usize = 256;
const INITIAL_SEGMENTS: i64 = 10;
/// A segment is considered lost once more than this many later segments have overtaken it.
const REORDERING: u64 = 3;
const MIN_REORDERING_TIME: Duration = Duration::from_millis(1);
/// Without SACK, this many duplicate ACKs indicate a loss.
const DUPLICATES: u32 = 3;
/// The round-trip time that is assumed until one has been measured.
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(50);
/// The number of loss probes that are sent before a retransmission timeout.
const PROBES: u32 = 2;
const MIN_PROBE_TIME: Duration = Duration::from_millis(10);
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unknown,
    Lost,
    /// The segment is to be retransmitted as a loss probe, regardless of the congestion window.
    Probe,
    Delivered,
}

struct Flight {
    range: Range<Position>,
    fate: Fate,
    /// The serial number of the segment's first transmission. `latest` is that of its most recent
    /// one.
    first: u64,
    latest: u64,
    sent: Duration,
}

pub(super) struct Recovery {
    segment: i64,
    selective: bool,
    /// The segments in flight, in stream order.
    flights: VecDeque<Flight>,
    serial: u64,
    /// The latest transmission that is known to have been delivered or overtaken.
    delivered: u64,
    /// The serial number of the latest retransmission. It may have triggered the ACK of any earlier
    /// segment, so only later segments give round-trip samples.
    repeated: u64,
    duplicates: u32,
    window: i64,
    threshold: i64,
    /// The recovery point. Losses before this position have already reduced the window.
    recover: Position,
    /// The smoothed round-trip time and its variation.
    round_trip: Option<(Duration, Duration)>,
    /// The number of timer expiries since new data was last acknowledged.
    strikes: u32,
    /// The number of timer expiries since the last round-trip sample.
    backoff: u32,
    timer: Duration,
    pub(super) tally: Tally,
}

impl Recovery {
    pub(super) fn new(segment: i64, selective: bool) -> Self {
        Self {
            segment,
            selective,
            flights: VecDeque::new(),
            serial: 0,
            delivered: 0,
            repeated: 0,
            duplicates: 0,
            window: INITIAL_SEGMENTS * segment,
            threshold: span(BUFFER),
            recover: Position::MIN,
            round_trip: None,
            strikes: 0,
            backoff: 0,
            timer: Duration::ZERO,
            tally: Tally::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    pub(super) fn shrink_memory(&mut self) {
        self.flights.shrink_to_fit();
    }

    pub(super) fn memory(&self) -> usize {
        self.flights.capacity() * size_of::<Flight>()
    }

    /// Passes the segments to retransmit to `send`, and returns how many new bytes the congestion
    /// window then allows.
    pub(super) fn repeat(&mut self, now: Duration, mut send: impl FnMut(Range<Position>)) -> i64 {
        let length = |flight: &Flight| flight.range.end - flight.range.start;
        let flying = self.flights.iter().filter(|it| it.fate == Fate::Unknown);
        let mut room = self.window - flying.map(length).sum::<i64>();
        for (index, flight) in self.flights.iter_mut().enumerate() {
            if flight.fate == Fate::Probe || (flight.fate == Fate::Lost && (room > 0 || index == 0))
            {
                self.serial += 1;
                (flight.fate, flight.latest, flight.sent) = (Fate::Unknown, self.serial, now);
                self.repeated = self.serial;
                room -= length(flight);
                self.tally.retransmissions += 1;
                send(flight.range.clone());
            }
        }
        room
    }

    pub(super) fn is_full(&self) -> bool {
        self.flights.len() >= MAX_FLIGHTS
    }

    /// Records the first transmission of a segment.
    pub(super) fn launch(&mut self, range: Range<Position>, now: Duration) {
        if self.is_idle() {
            self.restart(now);
        }
        self.serial += 1;
        self.flights.push_back(Flight {
            range,
            fate: Fate::Unknown,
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
        let Some(gain) = self.flights.front().map(|head| acked - head.range.start) else {
            return;
        };
        let mut sample = None;
        for flight in &mut self.flights {
            let Range { start, end } = flight.range;
            let covers = |block: &Range<Position>| block.start <= start && end <= block.end;
            if flight.fate != Fate::Delivered && (end <= acked || blocks.iter().any(covers)) {
                flight.fate = Fate::Delivered;
                self.delivered = self.delivered.max(flight.first);
                sample = (flight.first > self.repeated).then_some(flight.sent);
            }
        }
        if let Some(sent) = sample {
            self.measure(now.saturating_sub(sent));
        }
        let done = self.flights.partition_point(|it| it.range.end <= acked);
        self.flights.drain(..done);
        if gain > 0 {
            (self.strikes, self.duplicates) = (0, 0);
            self.restart(now);
            if self.window < self.threshold {
                self.window = self.threshold.min(self.window + gain);
            } else if acked >= self.recover {
                self.window = span(BUFFER).min(self.window + self.segment * gain / self.window);
            }
        } else if bare {
            self.duplicates = self.duplicates.saturating_add(1);
        }
        let Some(head) = self.flights.front_mut() else {
            return;
        };
        head.range.start = acked;
        // A partial ACK during recovery reveals the next lost segment (RFC 6582).
        let is_missed = self.duplicates >= DUPLICATES || (gain > 0 && acked < self.recover);
        if !self.selective && is_missed && head.first == head.latest {
            head.fate = Fate::Lost;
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
        let least = match self.strikes < PROBES {
            true => probe,
            false => MIN_TIMEOUT.max(mean + 4 * variation),
        };
        let backed_off = probe.saturating_mul(2u32.saturating_pow(self.backoff));
        self.timer = now + least.max(backed_off.min(MAX_BACKOFF));
    }

    /// Halves the congestion window for a loss at the position `lost`, at most once per round trip.
    fn shrink(&mut self, lost: Position) {
        if let Some(last) = self.flights.back().filter(|_| lost >= self.recover) {
            self.recover = last.range.end;
            self.threshold = (self.window / 2).max(2 * self.segment);
            self.window = self.threshold;
        }
    }

    /// Returns the time at which a segment is considered lost, if a later segment has overtaken it.
    fn overdue(&self, flight: &Flight) -> Option<Duration> {
        let (mean, _) = self.estimate();
        let overtaken =
            (self.delivered.checked_sub(flight.latest)).filter(|_| flight.fate == Fate::Unknown)?;
        Some(match overtaken > REORDERING {
            true => Duration::ZERO,
            false => flight.sent + mean + MIN_REORDERING_TIME.max(mean / 4),
        })
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let overdue = self.flights.iter().filter_map(|it| self.overdue(it));
        overdue.chain((!self.is_idle()).then_some(self.timer)).min()
    }

    /// Marks overdue segments as lost, and runs the probe and retransmission timer.
    pub(super) fn expire(&mut self, now: Duration) {
        for index in 0..self.flights.len() {
            if (self.overdue(&self.flights[index])).is_some_and(|time| time <= now) {
                self.flights[index].fate = Fate::Lost;
                self.shrink(self.flights[index].range.start);
                self.restart(now);
            }
        }
        if self.is_idle() || now < self.timer {
            return;
        }
        let head = self.flights[0].range.start;
        if self.strikes < PROBES {
            // Probe with the last segment, whose SACK reveals every gap, unless the gaps are
            // already known.
            let gaps = self.flights.iter().any(|it| it.fate != Fate::Unknown);
            let index = match self.strikes == 0 && self.selective && !gaps {
                true => self.flights.len() - 1,
                false => 0,
            };
            self.flights[index].fate = Fate::Probe;
        } else {
            self.tally.timeouts += 1;
            self.shrink(head);
            self.window = self.segment;
            // The peer may have discarded data that it reported in SACK blocks (RFC 2018, section
            // 8).
            self.flights.iter_mut().for_each(|it| it.fate = Fate::Lost);
        }
        self.strikes = self.strikes.saturating_add(1);
        self.backoff = self.backoff.saturating_add(1);
        self.restart(now);
    }
}
