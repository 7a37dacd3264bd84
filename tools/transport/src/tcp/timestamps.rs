// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Continues the kernel's timestamps to the peer, and the peer's to the kernel (RFC 7323).

use std::time::Duration;

use super::frame::Timestamp;
use super::sequence::Sequence;
use super::watch::Handover;

/// Twice Linux's tick. A clock that got ahead of the kernel's would make the peer refuse the
/// kernel's next SYN on the same ports.
const TICK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct Timestamps {
    /// A value of our clock, and its time.
    clock: (Sequence, Duration),
    /// The latest from each.
    kernel: Sequence,
    peer: Sequence,
}

impl Timestamps {
    /// Returns `None` unless both ends offered them.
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

    /// Returns whether a segment from the peer is older than one that was accepted.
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
