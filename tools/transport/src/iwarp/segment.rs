// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DDP segments, as decoded headers plus a reference to the payload.

use super::Terminate;
use crate::{Atomic, ImmOrInv, Remote, RemoteRange};

/// An atomic operation with the masks of RFC 7306. Verbs cannot request masks, but a peer may send
/// them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskedAtomic {
    /// Adds to the word, as a set of independent fields.
    FetchAdd {
        /// The value to add.
        add: u64,
        /// The Add Mask. Each set bit is the top bit of a field, and its carry is discarded.
        boundaries: u64,
    },
    /// Replaces the bits in `swap_mask` if the bits in `compare_mask` match.
    CompareSwap {
        /// The value to compare the word with.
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
    /// Returns the equivalent unmasked atomic, if the masks have no effect.
    pub(super) fn plain(self) -> Option<Atomic> {
        let plain = match self {
            Self::FetchAdd { add, .. } => Atomic::FetchAdd(add),
            Self::CompareSwap { compare, swap, .. } => Atomic::CompareSwap { compare, swap },
        };
        (self == plain.into()).then_some(plain)
    }

    /// Returns the new value of a word that held `word`.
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
/// An `msn` is a message sequence number. It counts the messages on one DDP queue, starting from 1.
/// Sends and Immediate Data share one queue, and read and atomic requests share another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// A segment of an RDMA Write.
    Write {
        /// The STag and tagged offset at which to place this segment.
        to: Remote,
        /// Whether this is the last segment of the message.
        last: bool,
    },
    /// A segment of an RDMA Read Response.
    ReadResponse {
        /// The STag and tagged offset at which to place this segment.
        to: Remote,
        /// Whether this is the last segment of the message.
        last: bool,
    },
    /// A segment of a Send.
    Send {
        /// The message sequence number.
        msn: u32,
        /// The offset of this segment in the message.
        offset: u32,
        /// Whether this is the last segment of the message.
        last: bool,
        /// Whether the sender requests a solicited event.
        solicited: bool,
        /// The immediate data or the STag to invalidate. Every segment carries it, and the
        /// responder uses the last segment's value.
        imm_or_inv: ImmOrInv,
    },
    /// An Immediate Data message, which consumes a receive WQE and reports the RDMA Write before
    /// it.
    Immediate {
        /// The message sequence number.
        msn: u32,
        /// Whether the sender requests a solicited event.
        solicited: bool,
        /// The immediate data. Verbs uses only the upper 32 bits.
        data: u64,
    },
    /// An RDMA Read Request.
    ReadRequest {
        /// The message sequence number.
        msn: u32,
        /// The Data Sink STag and tagged offset, to which the response is addressed.
        sink: Remote,
        /// The Data Source: the range to read.
        source: RemoteRange,
    },
    /// An Atomic Request.
    AtomicRequest {
        /// The message sequence number.
        msn: u32,
        /// The request identifier, which the response echoes.
        id: u32,
        /// The address of the word.
        word: Remote,
        /// The operation and its operands.
        atomic: MaskedAtomic,
    },
    /// An Atomic Response.
    AtomicResponse {
        /// The message sequence number.
        msn: u32,
        /// The identifier of the request.
        id: u32,
        /// The original value of the word.
        original: u64,
    },
    /// A Terminate, which is the last message of a stream that has failed.
    Terminate(Terminate),
}

/// A DDP segment. Only an RDMA Write, a Read Response and a Send have a payload.
#[derive(Clone, Debug)]
pub struct Segment<P> {
    /// The DDP and RDMAP headers.
    pub header: Header,
    /// The payload.
    pub payload: P,
}

impl<P: Default> From<Header> for Segment<P> {
    fn from(header: Header) -> Self {
        let payload = P::default();
        Self { header, payload }
    }
}
