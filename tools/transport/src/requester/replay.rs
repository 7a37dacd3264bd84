// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Detects how the peer handles a duplicate RDMA read request, which decides the cost of retrying a
//! read.
//!
//! Some responders abandon the response that they are sending, and start the new one. Others, such
//! as rxe, finish it and then answer every duplicate request in full, even after the read has
//! completed and its MR has been deregistered. The requester assumes the second behaviour until it
//! observes the first.

/// A response that stops within this many packets of its end may have lost its tail rather than
/// been abandoned.
const TAIL_PACKETS: u64 = 4;
/// A response of up to this many packets is cheap to receive twice.
const CHEAP_PACKETS: u64 = 16;

#[derive(Debug, Default)]
pub(super) struct Replay {
    /// The serial of the latest out-of-order response packet, until the gap before it is filled.
    out_of_order: Option<u64>,
    restarts: bool,
}

impl Replay {
    /// Returns true if the peer is known to abandon a response when it gets a duplicate request.
    pub(super) fn restarts(&self) -> bool {
        self.restarts
    }

    /// Returns true if it is worth requesting this many packets again without evidence of a loss.
    pub(super) fn is_cheap(&self, packets: u64) -> bool {
        self.restarts || packets <= CHEAP_PACKETS
    }

    /// Records a read response packet that arrived after a gap.
    pub(super) fn record_out_of_order(&mut self, serial: u64) {
        self.out_of_order = Some(serial);
    }

    /// Records the expected packet of a read whose serials end at `end`. `resumed` is true if the
    /// packet starts the response to a retried request.
    pub(super) fn record_in_order(&mut self, resumed: bool, end: u64) {
        let cut_short = self
            .out_of_order
            .take()
            .is_some_and(|serial| serial + TAIL_PACKETS < end);
        self.restarts |= resumed && cut_short;
    }
}
