// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending half of a stream: the send buffer, segmentation and the peer's window.
//!
//! An MPA responder's stream begins with the kernel's MPA reply, at negative positions. Nothing
//! else is sent until the reply has been acknowledged, because a peer's kernel treats extra bytes
//! that arrive with it as a protocol error.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::BUFFER_SIZE;
use super::buffer::Buffer;
use super::frame::{Control, Segment, bare};
use super::recovery::Recovery;
use super::sequence::{Position, Sequence, count, span};
use super::watch::Handover;
use crate::RetransmitStats;

pub(super) struct Sender {
    origin: Sequence,
    scale: u8,
    pub(super) segment_size: usize,
    buffer: Buffer,
    acked: Position,
    /// The end of the data sent so far (SND.NXT). A FIN occupies the position `written`.
    sent: Position,
    /// The end of the part of the MPA reply that the kernel has supplied so far.
    supplied: Position,
    written: Position,
    closed: bool,
    /// The end positions of the records that have not been sent.
    records: VecDeque<Position>,
    window_end: Position,
    /// The position in the peer's stream of the segment that last updated the window (SND.WL1).
    window_updated_at: Position,
    /// The last time that the peer acknowledged new data, or had nothing that it could acknowledge.
    progress: Duration,
    recovery: Recovery,
}

impl Sender {
    pub(super) fn new(
        handover: &Handover,
        scale: u8,
        segment_size: usize,
        sack: bool,
        now: Duration,
    ) -> Self {
        let start = -handover.reply;
        let first = handover.kernel.first - handover.send_next;
        Self {
            origin: handover.send_next,
            scale,
            segment_size,
            buffer: Buffer::new(start),
            acked: start,
            sent: start,
            supplied: start,
            written: 0,
            closed: false,
            records: VecDeque::new(),
            window_end: first + i64::from(handover.peer.window),
            window_updated_at: Position::MIN,
            progress: now,
            recovery: Recovery::new(span(segment_size), sack),
        }
    }

    pub(super) fn written(&self) -> Position {
        self.written
    }

    pub(super) fn acked(&self) -> Position {
        self.acked
    }

    /// Returns true if the FIN has been acknowledged.
    pub(super) fn is_finished(&self) -> bool {
        self.acked > self.written
    }

    /// Returns true if only a window update would allow more data to be sent.
    pub(super) fn is_blocked(&self) -> bool {
        self.recovery.is_idle() && self.sent < self.limit()
    }

    /// If data is unacknowledged, returns the time of the last progress.
    pub(super) fn stalled_since(&self) -> Option<Duration> {
        (self.acked < self.sent.max(0)).then_some(self.progress)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.recovery.deadline()
    }

    pub(super) fn take_retransmit_stats(&mut self) -> RetransmitStats {
        std::mem::take(&mut self.recovery.stats)
    }

    /// Returns the sequence number for a segment without data.
    pub(super) fn next(&self) -> Sequence {
        self.origin + self.sent
    }

    /// Returns a sequence number that the peer has already acknowledged. A probe that carries it
    /// forces an ACK.
    pub(super) fn probe_sequence(&self) -> Sequence {
        self.origin + (self.acked - 1)
    }

    pub(super) fn room(&self) -> usize {
        match self.closed {
            true => 0,
            false => BUFFER_SIZE - count(self.written - self.acked.max(0)),
        }
    }

    /// Returns true if the peer has acknowledged every record.
    pub(super) fn is_empty(&self) -> bool {
        self.acked.max(0) >= self.written
    }

    /// Frees the buffers if all data has been acknowledged.
    pub(super) fn shrink(&mut self) {
        if self.acked >= self.written {
            self.buffer.shrink(self.written);
            self.records.shrink_to_fit();
            self.recovery.shrink_memory();
        }
    }

    pub(super) fn memory(&self) -> usize {
        let records = self.records.capacity() * size_of::<Position>();
        self.buffer.memory() + records + self.recovery.memory()
    }

    /// Appends a record of `length` bytes, which must fit, and returns its buffer to be filled in.
    pub(super) fn append(&mut self, length: usize) -> &mut [u8] {
        let start = self.written;
        self.written += span(length);
        if length > 0 {
            self.records.push_back(self.written);
        }
        self.buffer.at(start..self.written)
    }

    /// Stores bytes of the kernel's MPA reply if they are next in order. They must end at or before
    /// position zero.
    pub(super) fn supply(&mut self, start: Position, bytes: &[u8]) {
        let end = start + span(bytes.len());
        if (start..end).contains(&self.supplied) {
            let new = &bytes[count(self.supplied - start)..];
            self.buffer.at(self.supplied..end).copy_from_slice(new);
            self.supplied = end;
        }
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
    }

    /// Frees the buffers. The sender must not transmit afterwards.
    pub(super) fn abandon(&mut self) {
        self.close();
        self.buffer = Buffer::new(self.written);
        self.records = VecDeque::new();
        self.recovery = Recovery::new(span(self.segment_size), false);
    }

    /// Handles the ACK in a segment that starts at position `segment_start` of the peer's stream.
    /// Returns false if the ACK is outside the acceptable range (RFC 5961, section 5.2).
    pub(super) fn acknowledge(
        &mut self,
        segment: &Segment<'_>,
        segment_start: Position,
        now: Duration,
    ) -> bool {
        let position = |number: Sequence| number.position(self.origin, self.acked);
        let acked = segment.ack_number.map(|number| position(number.into()));
        let plausible = self.acked - 2 * span(BUFFER_SIZE)..=self.sent;
        let Some(acked) = acked.filter(|acked| plausible.contains(acked)) else {
            return false;
        };
        if acked < self.acked {
            return true;
        }
        let blocks = (segment.sack_ranges.map(Option::unwrap_or_default))
            .map(|(start, end)| position(Sequence(start))..position(Sequence(end)));
        if acked > self.acked || segment_start >= self.window_updated_at {
            self.window_end = acked + (i64::from(segment.window_len) << self.scale);
            self.window_updated_at = segment_start;
        }
        if acked > self.acked || segment.window_len == 0 {
            self.progress = now;
        }
        self.acked = acked;
        self.buffer.discard(acked.min(self.written));
        (self.recovery).acknowledge(acked, &blocks, segment.is_empty(), now);
        true
    }

    /// Returns the end of the data that is ready to be sent.
    fn limit(&self) -> Position {
        match self.acked < 0 {
            true => self.supplied,
            false => self.written,
        }
    }

    /// Returns the end position of the next new segment, if one can be sent.
    fn next_segment_end(&self) -> Option<Position> {
        if self.closed && self.sent == self.written && self.acked >= 0 {
            return Some(self.sent + 1);
        }
        let most = self.limit().min(self.sent + span(self.segment_size));
        let whole = self.records.iter().take_while(|end| **end <= most).last();
        let mut end = whole.copied().unwrap_or(most);
        // Split a record to fit the window only when nothing is in flight. Otherwise an ACK may
        // soon make room for all of it.
        if self.recovery.is_idle() {
            end = end.min(self.window_end);
        }
        (self.sent < end && end <= self.window_end).then_some(end)
    }

    /// Passes the retransmissions and new segments that are due to `send`.
    pub(super) fn transmit(&mut self, now: Duration, mut send: impl FnMut(Segment<'_>)) {
        let (origin, written) = (self.origin, self.written);
        let mut send = |buffer: &mut Buffer, range: Range<Position>| {
            let sequence = origin + range.start;
            send(match range.end > written {
                true => bare(Control::Fin, sequence),
                false => Segment {
                    payload: buffer.at(range),
                    ..bare(Control::Psh, sequence)
                },
            });
        };
        self.recovery.expire(now);
        let mut room = (self.recovery).retransmit(now, |range| send(&mut self.buffer, range));
        while room > 0 && !self.recovery.is_full() {
            let Some(end) = self.next_segment_end() else {
                break;
            };
            if self.recovery.is_idle() {
                self.progress = now;
            }
            send(&mut self.buffer, self.sent..end);
            self.recovery.record_sent(self.sent..end, now);
            room -= end - self.sent;
            self.sent = end;
            let gone = self.records.partition_point(|record| *record <= end);
            self.records.drain(..gone);
        }
    }
}
