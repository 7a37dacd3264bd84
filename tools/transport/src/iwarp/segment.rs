// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DDP segments, as a typed header and a reference to their payload.

use super::Terminate;
use crate::{Atomic, Extent, Remote, Trailer};

/// An atomic with the masks of RFC 7306, which verbs cannot ask for but a peer may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskedAtomic {
    /// Adds to each field of the word.
    FetchAdd {
        /// The value to add.
        add: u64,
        /// The bits that carry nothing into the next.
        boundaries: u64,
    },
    /// Replaces some bits if some bits are as expected.
    CompareSwap {
        /// The value to expect.
        compare: u64,
        /// The bits to compare.
        compare_mask: u64,
        /// The value to store.
        swap: u64,
        /// The bits to store.
        swap_mask: u64,
    },
}

impl From<Atomic> for MaskedAtomic {
    fn from(atomic: Atomic) -> Self {
        match atomic {
            Atomic::FetchAdd(add) => Self::FetchAdd { add, boundaries: 0 },
            Atomic::CompareSwap { compare, swap } => Self::CompareSwap {
                compare,
                compare_mask: u64::MAX,
                swap,
                swap_mask: u64::MAX,
            },
        }
    }
}

impl MaskedAtomic {
    /// Returns the plain atomic that does the same, if its masks change nothing.
    pub(super) fn plain(self) -> Option<Atomic> {
        let plain = match self {
            Self::FetchAdd { add, .. } => Atomic::FetchAdd(add),
            Self::CompareSwap { compare, swap, .. } => Atomic::CompareSwap { compare, swap },
        };
        (self == plain.into()).then_some(plain)
    }

    /// Returns what it leaves in a word that held `word`.
    pub(super) fn apply(self, word: u64) -> u64 {
        match self {
            Self::FetchAdd { add, boundaries } => {
                (word & !boundaries).wrapping_add(add & !boundaries) ^ ((word ^ add) & boundaries)
            }
            Self::CompareSwap {
                compare,
                compare_mask,
                swap,
                swap_mask,
            } if (word ^ compare) & compare_mask == 0 => (word & !swap_mask) | (swap & swap_mask),
            Self::CompareSwap { .. } => word,
        }
    }
}

/// A segment's DDP and RDMAP headers.
///
/// An `msn` numbers the messages of one DDP queue, from 1. Sends and immediate data share a queue,
/// and so do the requests for reads and atomics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// Part of an RDMA write.
    Write {
        /// Where this part goes.
        to: Remote,
        /// Whether it ends the message.
        last: bool,
    },
    /// Part of the data that a read asked for.
    ReadResponse {
        /// Where this part goes.
        to: Remote,
        /// Whether it ends the message.
        last: bool,
    },
    /// Part of a send.
    Send {
        /// The message's number.
        msn: u32,
        /// Where this part is in the message.
        offset: u32,
        /// Whether it ends the message.
        last: bool,
        /// Whether the sender asks for a solicited event.
        solicited: bool,
        /// What the message carries besides data. Each part repeats it, and the last one counts.
        trailer: Trailer,
    },
    /// Immediate data, which consumes a receive and reports the write before it.
    Immediate {
        /// The message's number.
        msn: u32,
        /// Whether the sender asks for a solicited event.
        solicited: bool,
        /// The data. Verbs has room for the upper half.
        data: u64,
    },
    /// An RDMA read.
    ReadRequest {
        /// The message's number.
        msn: u32,
        /// Where the response goes.
        sink: Remote,
        /// What to read.
        source: Extent,
    },
    /// An atomic.
    AtomicRequest {
        /// The message's number.
        msn: u32,
        /// What the response repeats.
        id: u32,
        /// The word.
        word: Remote,
        /// What to do with it.
        atomic: MaskedAtomic,
    },
    /// What an atomic found in its word.
    AtomicResponse {
        /// The message's number.
        msn: u32,
        /// The request's `id`.
        id: u32,
        /// What the word held.
        original: u64,
    },
    /// The last message of a stream that has failed.
    Terminate(Terminate),
}

/// A DDP segment. Only a write, a read's response and a send have a payload.
#[derive(Clone, Debug)]
pub struct Segment<P> {
    /// Its headers.
    pub header: Header,
    /// Its payload.
    pub payload: P,
}

impl<P: Default> From<Header> for Segment<P> {
    fn from(header: Header) -> Self {
        let payload = P::default();
        Self { header, payload }
    }
}
