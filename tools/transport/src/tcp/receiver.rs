// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receiving half of a stream: reassembly, acknowledgements and the receive window.

use std::ops::Range;

use super::buffer::Buffer;
use super::frame::Segment;
use super::sequence::{Position, Sequence, count, span};
use super::{BUFFER, SMALL_BUFFER};

/// The maximum number of separate out-of-order ranges that are kept.
const MAX_ISLANDS: usize = 128;
/// The number of duplicate ACKs that a peer without SACK needs to detect a loss.
const DUPLICATES: u8 = 3;
/// The smallest growth of the window that triggers a window update.
const WINDOW_STEP: i64 = 16 << 10;

pub(super) struct Receiver {
    origin: Sequence,
    scale: u8,
    selective: bool,
    buffer: Buffer,
    consumed: Position,
    /// The end of the data that has arrived in order.
    filled: Position,
    /// The ranges that have arrived out of order, latest first.
    islands: Vec<Range<Position>>,
    fin: Option<Position>,
    /// The window that was last advertised.
    announced: Range<Position>,
    acks_due: u8,
}

impl Receiver {
    pub(super) fn new(origin: Sequence, scale: u8, selective: bool) -> Self {
        Self {
            origin,
            scale,
            selective,
            buffer: Buffer::new(0),
            consumed: 0,
            filled: 0,
            islands: Vec::new(),
            fin: None,
            announced: 0..0,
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
        self.announced.start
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
        if self.window() >= (2 * (self.announced.end - self.next())).max(WINDOW_STEP) {
            self.acknowledge();
        }
    }

    /// Discards all in-order data, and frees its memory.
    pub(super) fn clear(&mut self) {
        self.consume(BUFFER);
        self.shrink();
    }

    pub(super) fn shrink(&mut self) {
        self.buffer.shrink(self.consumed);
        self.islands.shrink_to_fit();
    }

    pub(super) fn memory(&self) -> usize {
        self.buffer.memory() + self.islands.capacity() * size_of::<Range<Position>>()
    }

    pub(super) fn acknowledge(&mut self) {
        self.acks_due = self.acks_due.max(1);
    }

    /// Stores the part of a segment that is new and fits in the window. If `frugal`, the memory
    /// budget is exhausted, so only a little in-order data may grow the buffer and the peer must
    /// retransmit the rest.
    pub(super) fn take(&mut self, start: Position, payload: &[u8], fin: bool, frugal: bool) {
        let end = start + span(payload.len());
        let reach = self.islands.iter().map(|island| island.end).max();
        let affordable = match frugal {
            false => self.consumed + span(BUFFER),
            true if start > self.filled => self.filled,
            true => (self.consumed + span(SMALL_BUFFER)).max(reach.unwrap_or(self.filled)),
        };
        let limit = self.fin.map_or(affordable, |fin| fin.min(affordable));
        let new = start.max(self.filled)..end.min(limit);
        if fin && self.fin.is_none() && (reach.unwrap_or(self.filled)..=limit).contains(&end) {
            self.fin = Some(end);
        }
        if start > self.filled && !self.selective {
            self.acks_due = DUPLICATES.min(self.acks_due + 1);
        }
        self.acknowledge();
        if new.is_empty() {
            return;
        }
        let bytes = &payload[count(new.start - start)..count(new.end - start)];
        self.buffer.at(new.clone()).copy_from_slice(bytes);
        let mut joined = new;
        self.islands.retain(|island| {
            let apart = island.end < joined.start || joined.end < island.start;
            if !apart {
                joined = joined.start.min(island.start)..joined.end.max(island.end);
            }
            apart
        });
        if joined.start == self.filled {
            self.filled = joined.end;
        } else if self.islands.len() < MAX_ISLANDS {
            self.islands.insert(0, joined);
        }
    }

    fn window(&self) -> i64 {
        let free = span(BUFFER) - (self.filled - self.consumed);
        (free >> self.scale).min(u16::MAX.into()) << self.scale
    }

    /// Returns true if an ACK must be sent.
    pub(super) fn owes_ack(&self) -> bool {
        self.acks_due > 0
    }

    /// Fills in the acknowledgement number, the window and the SACK blocks of an outgoing segment.
    pub(super) fn report(&mut self, segment: &mut Segment<'_>) {
        self.announced = self.next()..self.next() + self.window();
        segment.ack_number = Some((self.origin + self.next()).into());
        segment.window_len = u16::try_from(self.window() >> self.scale).unwrap_or(u16::MAX);
        // A data segment has no room for SACK blocks, and does not count as a duplicate ACK.
        if self.islands.is_empty() {
            self.acks_due = 0;
        } else if segment.payload.is_empty() {
            self.acks_due = self.acks_due.saturating_sub(1);
            let islands = self.islands.iter().filter(|_| self.selective);
            for (block, island) in segment.sack_ranges.iter_mut().zip(islands) {
                *block = Some(((self.origin + island.start).0, (self.origin + island.end).0));
            }
        }
    }
}
