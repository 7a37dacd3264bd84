// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receiving half of a stream: reassembly, acknowledgements and the receive window.

use std::ops::Range;

use super::buffer::Buffer;
use super::frame::Segment;
use super::sequence::{Position, Sequence, count, span};
use super::{BUFFER_SIZE, MIN_BUFFER_SIZE};

/// The maximum number of separate out-of-order ranges that are kept.
const MAX_OUT_OF_ORDER: usize = 128;
/// The number of duplicate ACKs that a peer without SACK needs to detect a loss.
const DUPLICATE_ACKS: u8 = 3;
/// The smallest growth of the window that triggers a window update.
const WINDOW_STEP: i64 = 16 << 10;

pub(super) struct Receiver {
    origin: Sequence,
    scale: u8,
    sack: bool,
    buffer: Buffer,
    consumed: Position,
    /// The end of the data that has arrived in order.
    filled: Position,
    /// The ranges that have arrived out of order, latest first.
    out_of_order: Vec<Range<Position>>,
    fin: Option<Position>,
    /// The window that was last advertised.
    advertised: Range<Position>,
    acks_due: u8,
}

impl Receiver {
    pub(super) fn new(origin: Sequence, scale: u8, sack: bool) -> Self {
        Self {
            origin,
            scale,
            sack,
            buffer: Buffer::new(0),
            consumed: 0,
            filled: 0,
            out_of_order: Vec::new(),
            fin: None,
            advertised: 0..0,
            // The kernel may have delayed its ACK of the peer's MPA frame.
            acks_due: 1,
        }
    }

    pub(super) fn position(&self, sequence: Sequence) -> Position {
        sequence.position(self.origin, self.filled)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.fin == Some(self.filled)
    }

    /// Returns the position that is expected next (RCV.NXT). A FIN occupies one position.
    pub(super) fn next(&self) -> Position {
        self.filled + i64::from(self.is_finished())
    }

    pub(super) fn last_acknowledged(&self) -> Position {
        self.advertised.start
    }

    pub(super) fn is_empty(&self) -> bool {
        self.consumed == self.filled
    }

    pub(super) fn bytes(&mut self) -> &mut [u8] {
        self.buffer.at(self.consumed..self.filled)
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        self.consumed += span(bytes).min(self.filled - self.consumed);
        self.buffer.discard(self.consumed);
        if self.window() >= (2 * (self.advertised.end - self.next())).max(WINDOW_STEP) {
            self.acknowledge();
        }
    }

    /// Discards all in-order data, and frees its memory.
    pub(super) fn clear(&mut self) {
        self.consume(BUFFER_SIZE);
        self.shrink();
    }

    pub(super) fn shrink(&mut self) {
        self.buffer.shrink(self.consumed);
        self.out_of_order.shrink_to_fit();
    }

    pub(super) fn memory(&self) -> usize {
        self.buffer.memory() + self.out_of_order.capacity() * size_of::<Range<Position>>()
    }

    pub(super) fn acknowledge(&mut self) {
        self.acks_due = self.acks_due.max(1);
    }

    /// Stores the part of a segment that is new and fits in the window. If `low_memory`, the memory
    /// budget is exhausted, so only a little in-order data may grow the buffer and the peer must
    /// retransmit the rest.
    pub(super) fn take(&mut self, start: Position, payload: &[u8], fin: bool, low_memory: bool) {
        let end = start + span(payload.len());
        let highest = self.out_of_order.iter().map(|range| range.end).max();
        let affordable = match low_memory {
            false => self.consumed + span(BUFFER_SIZE),
            true if start > self.filled => self.filled,
            true => (self.consumed + span(MIN_BUFFER_SIZE)).max(highest.unwrap_or(self.filled)),
        };
        let limit = self.fin.map_or(affordable, |fin| fin.min(affordable));
        let new = start.max(self.filled)..end.min(limit);
        if fin && self.fin.is_none() && (highest.unwrap_or(self.filled)..=limit).contains(&end) {
            self.fin = Some(end);
        }
        if start > self.filled && !self.sack {
            self.acks_due = DUPLICATE_ACKS.min(self.acks_due + 1);
        }
        self.acknowledge();
        if new.is_empty() {
            return;
        }
        let bytes = &payload[count(new.start - start)..count(new.end - start)];
        self.buffer.at(new.clone()).copy_from_slice(bytes);
        let mut joined = new;
        self.out_of_order.retain(|range| {
            let apart = range.end < joined.start || joined.end < range.start;
            if !apart {
                joined = joined.start.min(range.start)..joined.end.max(range.end);
            }
            apart
        });
        if joined.start == self.filled {
            self.filled = joined.end;
        } else if self.out_of_order.len() < MAX_OUT_OF_ORDER {
            self.out_of_order.insert(0, joined);
        }
    }

    fn window(&self) -> i64 {
        let free = span(BUFFER_SIZE) - (self.filled - self.consumed);
        (free >> self.scale).min(u16::MAX.into()) << self.scale
    }

    /// Returns true if an ACK must be sent.
    pub(super) fn owes_ack(&self) -> bool {
        self.acks_due > 0
    }

    /// Fills in the acknowledgement number, the window and the SACK blocks of an outgoing segment.
    pub(super) fn report(&mut self, segment: &mut Segment<'_>) {
        self.advertised = self.next()..self.next() + self.window();
        segment.ack_number = Some((self.origin + self.next()).into());
        segment.window_len = u16::try_from(self.window() >> self.scale).unwrap_or(u16::MAX);
        // A data segment has no room for SACK blocks, and does not count as a duplicate ACK.
        if self.out_of_order.is_empty() {
            self.acks_due = 0;
        } else if segment.payload.is_empty() {
            self.acks_due = self.acks_due.saturating_sub(1);
            let out_of_order = self.out_of_order.iter().filter(|_| self.sack);
            for (block, range) in segment.sack_ranges.iter_mut().zip(out_of_order) {
                *block = Some(((self.origin + range.start).0, (self.origin + range.end).0));
            }
        }
    }
}
