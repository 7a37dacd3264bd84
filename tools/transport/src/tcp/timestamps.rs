// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP timestamps (RFC 7323), continued from the kernel's clock towards the peer and from the
//! peer's clock towards the kernel.

use std::time::Duration;

use super::frame::Timestamp;
use super::sequence::Sequence;
use super::watch::Handover;

/// The period of the timestamp clock, which is twice Linux's. If this clock ran ahead of the
/// kernel's, the peer would reject the kernel's next SYN on the same ports.
const TICK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct Timestamps {
    /// A value of the timestamp clock, and the time at which it had that value.
    clock: (Sequence, Duration),
    /// The latest timestamp from the kernel.
    kernel: Sequence,
    /// The latest timestamp from the peer.
    peer: Sequence,
}

impl Timestamps {
    /// Returns `None` unless both ends negotiated timestamps.
    pub(super) fn new(handover: &Handover) -> Option<Self> {
        let (clock, (peer, _)) = handover.kernel.timestamp.zip(handover.peer.timestamp)?;
        Some(Self {
            clock,
            kernel: clock.0,
            peer,
        })
    }

    fn read(&self, now: Duration) -> Sequence {
        let ticks = now.saturating_sub(self.clock.1).as_millis() / TICK.as_millis();
        self.clock.0 + i64::try_from(ticks).unwrap_or(0)
    }

    pub(super) fn kernel_sent(&mut self, stamp: Timestamp, now: Duration) {
        self.kernel = Sequence(stamp.tsval);
        if self.kernel - self.read(now) > 0 {
            self.clock = (self.kernel, now);
        }
    }

    /// Returns true if a segment from the peer is older than one already accepted (PAWS).
    pub(super) fn is_old(&self, stamp: Timestamp) -> bool {
        Sequence(stamp.tsval) - self.peer < 0
    }

    pub(super) fn peer_sent(&mut self, stamp: Timestamp) {
        self.peer = Sequence(stamp.tsval);
    }

    pub(super) fn for_peer(&self, now: Duration) -> Timestamp {
        Timestamp::new(self.read(now).0, self.peer.0)
    }

    pub(super) fn for_kernel(&self) -> Timestamp {
        Timestamp::new(self.peer.0, self.kernel.0)
    }
}
