// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The congestion window: how many packets may be unacknowledged.

/// Enough packets that one loss usually shows in the next, with no timer.
const FLOOR: u64 = 4;

/// Halves on congestion, and grows by a packet for each window that is acknowledged.
#[derive(Debug)]
pub(super) struct Window {
    limit: u64,
    size: u64,
    /// Packets acknowledged since it last changed.
    acknowledged: u64,
    /// The first serial that was sent after it last shrank.
    shrunk_at: u64,
}

impl Window {
    /// Starts fully open, as suits a network that is meant to lose nothing.
    pub(super) fn new(limit: u16) -> Self {
        Self {
            limit: limit.into(),
            size: limit.into(),
            acknowledged: 0,
            shrunk_at: 0,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn grow(&mut self, packets: u64) {
        self.acknowledged += packets;
        if self.acknowledged >= self.size {
            self.acknowledged = (self.acknowledged - self.size).min(self.size);
            self.size = self.limit.min(self.size + 1);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.size = (self.size / 2).max(FLOOR).min(self.limit);
        self.acknowledged = 0;
    }

    /// Shrinks, unless the packets that were in flight the last time still are.
    pub(super) fn notify(&mut self, acked: u64, sent: u64) {
        if acked >= self.shrunk_at {
            self.shrunk_at = sent;
            self.shrink();
        }
    }
}
