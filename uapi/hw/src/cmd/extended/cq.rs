// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands for extended CQs.

use super::PagedRing;
use crate::{
    cmd::CreateCq,
    layout::{bit, bytes, nested},
    Cqn,
};

/// The offset of an extended CQ's consumer index record, in bytes from its doorbell record.
///
/// After polling, software stores [`CompletionQueue::consumed`] there without ringing a doorbell.
/// The adapter reads the record when the ring appears to be full, and so can detect an overrun.
///
/// [`CompletionQueue::consumed`]: crate::queue::CompletionQueue::consumed
pub const CONSUMER_RECORD: usize = 8;

/// The frequency of the timestamp clock, which counts nanoseconds.
pub const CLOCK_KHZ: u64 = 1_000_000;

/// The offset in a context's doorbell pages at which an 8-byte read returns the timestamp clock.
pub const CLOCK_OFFSET: usize = 0;

layout! {
    /// Creates a CQ whose CQEs have the extended format.
    pub struct CreateExtendedCq[6] {
        /// The fields of the base command. The doorbell record is followed by a second word; see
        /// [`CONSUMER_RECORD`].
        pub base: CreateCq = nested(0),
        /// Whether each CQE carries a timestamp.
        pub timestamps: bool = bit(40, 0),
        /// Whether an overrun overwrites old CQEs instead of being an error.
        pub ignore_overrun: bool = bit(40, 1),
        /// Whether the adapter may delay events to batch more CQEs, until [`ModerateCq`] sets
        /// explicit values.
        pub adaptive: bool = bit(40, 2),
    }

    /// Moves an extended CQ to a new ring.
    ///
    /// The indices continue from their current values. The adapter copies the CQEs that the
    /// consumer index record shows as unpolled, and rejects the command if they do not fit.
    /// Software must not poll meanwhile.
    pub struct ResizeCq[4] {
        /// The CQ number.
        pub cqn: Cqn = bytes(8, 4),
        /// The new ring, which must hold no valid CQE; see `CompletionQueue::prepare`.
        pub ring: PagedRing = nested(16),
    }

    /// Sets the event moderation of an extended CQ.
    ///
    /// An armed CQ raises its event once `count` CQEs have arrived, or once `period` has passed
    /// since the first, whichever is sooner. If either is zero, the event is raised immediately.
    pub struct ModerateCq[2] {
        /// The CQ number.
        pub cqn: Cqn = bytes(8, 4),
        /// The number of CQEs that triggers the event.
        pub count: u16 = bytes(12, 2),
        /// The longest delay, in microseconds.
        pub period: u16 = bytes(14, 2),
    }
}
