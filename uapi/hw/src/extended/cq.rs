// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands about extended completion queues.

use super::PagedRing;
use crate::{
    cmd::CreateCq,
    layout::{bit, bytes, nested},
    Cqn,
};

/// Where an extended queue's consumer record is, in bytes after its doorbell record.
///
/// Software stores [`CompletionQueue::consumed`] there after it has read entries, with no
/// doorbell. The adapter looks when the ring seems full, and so can tell an overrun.
///
/// [`CompletionQueue::consumed`]: crate::queue::CompletionQueue::consumed
pub const CONSUMER_RECORD: usize = 8;

/// The rate of the clock behind timestamps: it counts nanoseconds.
pub const CLOCK_KHZ: u64 = 1_000_000;

/// Where in a context's doorbell pages an 8-byte read gives the clock.
pub const CLOCK_OFFSET: usize = 0;

layout! {
    /// Creates a completion queue with entries in the extended format.
    pub struct CreateExtendedCq[6] {
        /// The queue. Its record is two words; see [`CONSUMER_RECORD`].
        pub base: CreateCq = nested(0),
        /// Each entry says when it was written.
        pub timestamps: bool = bit(40, 0),
        /// An overrun overwrites entries, and is no error.
        pub ignore_overrun: bool = bit(40, 1),
        /// Until it is [moderated](ModerateCq), the adapter may delay events while that gathers entries.
        pub adaptive: bool = bit(40, 2),
    }

    /// Moves an extended completion queue to another ring.
    ///
    /// Indices carry on. The adapter copies the entries that the consumer record shows unread, and
    /// refuses if they do not fit. Software takes none meanwhile.
    pub struct ResizeCq[4] {
        /// The queue.
        pub cqn: Cqn = bytes(8, 4),
        /// The new ring, in which no entry is valid; see `CompletionQueue::prepare`.
        pub ring: PagedRing = nested(16),
    }

    /// Delays an extended completion queue's events.
    ///
    /// An armed queue raises its event once `count` entries have come, or `period` has passed
    /// since the first, whichever is sooner. If either is zero it raises the event at once.
    pub struct ModerateCq[2] {
        /// The queue.
        pub cqn: Cqn = bytes(8, 4),
        /// A number of entries.
        pub count: u16 = bytes(12, 2),
        /// A time, in microseconds.
        pub period: u16 = bytes(14, 2),
    }
}
