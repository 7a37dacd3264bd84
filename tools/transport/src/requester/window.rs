// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The congestion window, which limits the number of unacknowledged packets.

/// The minimum window. It is large enough that a later packet usually reveals a loss before the
/// timer does.
const MIN_SIZE: u64 = 4;

/// An AIMD window: it halves on congestion, and grows by one packet for each full window that is
/// acknowledged.
#[derive(Debug)]
pub(super) struct Window {
    limit: u64,
    size: u64,
    /// The number of packets acknowledged since the size last changed.
    acknowledged: u64,
    /// The first serial that was sent after a CNP last shrank the window.
    shrunk_at: u64,
}

impl Window {
    /// Creates a fully open window, because RoCE networks are meant to be lossless.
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
        self.size = (self.size / 2).max(MIN_SIZE).min(self.limit);
        self.acknowledged = 0;
    }

    /// Handles a CNP by shrinking the window, at most once per round trip.
    pub(super) fn handle_cnp(&mut self, acked: u64, sent: u64) {
        if acked >= self.shrunk_at {
            self.shrunk_at = sent;
            self.shrink();
        }
    }
}
