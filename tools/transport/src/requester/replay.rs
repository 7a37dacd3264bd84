// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What it costs to ask for a read again.
//!
//! Some responders drop the response that they are sending, and start the new one. Others, such as
//! rxe, finish it and then answer every repeated request in full, even after the read has completed
//! and its region has gone. A peer is taken to be of the second kind until it shows otherwise.

/// A response that lacks no more than this many packets may just have lost its tail.
const TAIL: u64 = 4;
/// A response of up to this many packets is cheap to get twice.
const SHORT: u64 = 16;

#[derive(Debug, Default)]
pub(super) struct Replay {
    /// The serial of the last packet that came after a gap, until the gap is filled.
    stray: Option<u64>,
    restarts: bool,
}

impl Replay {
    /// Returns whether the peer drops a response for a repeated request.
    pub(super) fn restarts(&self) -> bool {
        self.restarts
    }

    /// Returns whether to ask again for this many packets on a mere guess.
    pub(super) fn is_cheap(&self, packets: u64) -> bool {
        self.restarts || packets <= SHORT
    }

    /// Notes a packet of a response that came after a gap.
    pub(super) fn strayed(&mut self, serial: u64) {
        self.stray = Some(serial);
    }

    /// Notes the awaited packet of a read that ends at `end`, and whether it starts a resumption.
    pub(super) fn filled(&mut self, resumed: bool, end: u64) {
        let cut_short = self.stray.take().is_some_and(|serial| serial + TAIL < end);
        self.restarts |= resumed && cut_short;
    }
}
