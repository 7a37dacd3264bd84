// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue of bytes that are always contiguous.

use std::ops::Range;

use super::SMALL_BUFFER;
use super::sequence::{Position, count};

/// A stretch of a stream. It uses less than three times the memory of its longest contents.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    /// The position of `bytes[0]`.
    base: Position,
}

impl Buffer {
    pub(super) fn new(base: Position) -> Self {
        Self {
            bytes: Vec::new(),
            base,
        }
    }

    /// Returns bytes that have not been discarded. Those never written are zero.
    pub(super) fn at(&mut self, range: Range<Position>) -> &mut [u8] {
        let (start, end) = (count(range.start - self.base), count(range.end - self.base));
        if self.bytes.capacity() < end {
            // Doubling would let every stream overrun the budget by its whole size.
            let capacity = end.max(self.bytes.capacity() / 4 * 5);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        &mut self.bytes[start..end]
    }

    /// Discards what comes before a position. The rest moves only when it is the smaller part.
    pub(super) fn discard(&mut self, position: Position) {
        let dead = count(position - self.base);
        if 2 * dead >= self.bytes.len() {
            self.bytes.drain(..dead.min(self.bytes.len()));
            self.base = position;
        }
    }

    /// Gives back the memory that the bytes from a position on do not need, if they are few.
    pub(super) fn shrink(&mut self, position: Position) {
        let dead = count(position - self.base).min(self.bytes.len());
        if self.bytes.len() - dead <= SMALL_BUFFER {
            self.bytes.drain(..dead);
            self.bytes.shrink_to_fit();
            self.base = position;
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity()
    }
}
