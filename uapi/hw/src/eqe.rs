// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queue entries: 16 bytes each.

use crate::{
    layout::{bit, bits, bytes, Span},
    Cqn,
};

/// Words in an entry.
pub const WORDS: usize = 2;

pub(crate) const OWNER: Span = bit(0, 31);

codes! {
    /// What an [`AsyncEvent`] reports.
    pub enum EventKind {
        /// A queue pair failed.
        QpFatal = 0,
        /// A queue pair failed on an invalid request from its peer.
        QpRequestError = 1,
        /// A queue pair failed on an access violation by its peer.
        QpAccessError = 2,
        /// A completion queue failed.
        CqError = 3,
        /// A queue pair failed for another reason.
        Other = 4,
        /// Extended: a connected queue pair got its first packet while it was ready to receive.
        Established = 0x40,
        /// Extended: a queue pair that was asked to say so has drained its send queue.
        SendDrained = 0x41,
        /// Extended: a failed queue pair will take no more from its shared receive queue.
        LastReceive = 0x42,
        /// Extended: a shared receive queue has fallen below its limit, which is now zero.
        SrqLimit = 0x43,
        /// Extended: a shared receive queue failed.
        SrqError = 0x44,
    }
}

layout! {
    /// An armed completion queue, or the reply ring, has a new entry.
    pub struct CompletionEvent[WORDS] {
        /// The queue.
        pub cqn: Cqn = bits(0, 19, 0),
        /// See [`Depth::owner`](crate::ring::Depth::owner).
        pub owner: bool = OWNER,
        /// The queue's producer index.
        pub producer: u32 = bits(0, 55, 32),
    }

    /// Something happened that no completion can report.
    pub struct AsyncEvent[WORDS] {
        /// What happened.
        pub kind: EventKind = bits(0, 23, 16),
        /// See [`Depth::owner`](crate::ring::Depth::owner).
        pub owner: bool = OWNER,
        /// The number of the completion queue, shared queue or queue pair, as `kind` says.
        pub object: u32 = bytes(4, 4),
    }

    /// An [`AsyncEvent`] of any kind, since a card may have kinds that no driver names.
    pub struct RawAsyncEvent[WORDS] {
        /// The code of an [`EventKind`], or another.
        pub kind: u8 = bits(0, 23, 16),
        /// See [`Depth::owner`](crate::ring::Depth::owner).
        pub owner: bool = OWNER,
        /// The number of an object. With an unknown `kind` it is a queue pair's.
        pub object: u32 = bytes(4, 4),
    }
}
