// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A byte queue whose contents are always contiguous in memory.

use std::ops::Range;

use super::MIN_BUFFER_SIZE;
use super::sequence::{Position, count};

/// A range of a TCP stream. Its capacity stays below three times its peak length.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    /// The stream position of `bytes[0]`.
    base: Position,
}

impl Buffer {
    pub(super) fn new(base: Position) -> Self {
        Self {
            bytes: Vec::new(),
            base,
        }
    }

    /// Returns the bytes in `range`, which must not have been discarded. Bytes that were never
    /// written are zero.
    pub(super) fn at(&mut self, range: Range<Position>) -> &mut [u8] {
        let (start, end) = (count(range.start - self.base), count(range.end - self.base));
        if self.bytes.capacity() < end {
            // Grow by a quarter, because doubling would let every stream exceed the budget by its
            // whole size.
            let capacity = end.max(self.bytes.capacity() / 4 * 5);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        &mut self.bytes[start..end]
    }

    /// Discards the bytes before `position`. The remaining bytes are moved to the front only once
    /// they are no more than the discarded ones.
    pub(super) fn discard(&mut self, position: Position) {
        let discarded = count(position - self.base);
        if 2 * discarded >= self.bytes.len() {
            self.bytes.drain(..discarded.min(self.bytes.len()));
            self.base = position;
        }
    }

    /// Discards the bytes before `position` and frees all spare capacity, if few bytes remain.
    pub(super) fn shrink(&mut self, position: Position) {
        let discarded = count(position - self.base).min(self.bytes.len());
        if self.bytes.len() - discarded <= MIN_BUFFER_SIZE {
            self.bytes.drain(..discarded);
            self.bytes.shrink_to_fit();
            self.base = position;
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity()
    }
}
