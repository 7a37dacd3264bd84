// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the provider and the driver add to uverbs commands; `ferrule-abi.h` says the same in C.
//!
//! This is upstream's ERDMA ABI, version 1, with a [`Negotiation`] appended to the context request
//! and reply. Either side works with upstream's other side.

use crate::{
    extended::{Format, Managed},
    layout::{bits, bytes, nested},
    limits::PAGE_SIZE,
    ring::Depth,
    Ahn, Cqn, Qpn,
};

/// The uverbs ABI version.
pub const VERSION: u32 = 1;

/// "FERRULE1", as it reads in memory.
pub const SIGNATURE: u64 = u64::from_le_bytes(*b"FERRULE1");

/// The driver answers the creation of an address handle with an [`AhReply`].
pub const FEATURE_AH_NUMBER: u64 = 1 << 0;

/// All of the context's queues are in [`Format::Extended`], and it may use the extensions' verbs.
///
/// Rings have the sizes that [`Geometry`](crate::queue::Geometry) gives. A queue pair that asks for
/// no send requests has no send ring, and one that asks for no receive requests, or has a shared
/// queue, no receive ring.
///
/// [`Format::Extended`]: crate::extended::Format::Extended
pub const FEATURE_EXTENDED_QUEUES: u64 = 1 << 1;

/// The context may make chains. It is granted only with [`FEATURE_EXTENDED_QUEUES`].
pub const FEATURE_CHAINS: u64 = 1 << 2;

/// Each queue pair's two records are followed by their [hints](crate::extended::HINT_OFFSET). It
/// is granted only with [`FEATURE_EXTENDED_QUEUES`].
pub const FEATURE_HINTS: u64 = 1 << 3;

/// Each completion queue's records are followed by a status word, at [`CQ_STATUS_OFFSET`].
pub const FEATURE_CQ_STATUS: u64 = 1 << 4;

/// Where a completion queue's status word is, in bytes from its first record.
///
/// It starts as zero. The driver makes it nonzero once the adapter will write no more to the queue
/// or to the buffers of its requests. The provider then generates the flush completions itself.
pub const CQ_STATUS_OFFSET: usize = 16;

/// Bytes in a queue pair's doorbell records: the send queue's, then the receive queue's.
pub const QP_RECORDS_SIZE: usize = 16;

/// Bytes in an extended completion queue's records: the doorbell's, then the consumer's.
pub const CQ_RECORDS_SIZE: usize = 16;

/// In [`ContextReply::send_doorbell_kind`]: the context has a page of send doorbells to itself.
pub const SEND_DOORBELL_PAGE: u32 = 0;

/// In [`ContextReply::send_doorbell_kind`]: the context has one entry of a page, and all of its
/// queue pairs ring there. With any other kind each has its own place in the page.
pub const SEND_DOORBELL_ENTRY: u32 = 1;

/// Bytes in such an entry.
const SEND_DOORBELL_ENTRY_SIZE: usize = 256;

layout! {
    /// The features that the provider asks for, or that the driver grants: the context request.
    #[derive(Default)]
    pub struct Negotiation[2] {
        /// [`SIGNATURE`], without which `features` means nothing.
        pub signature: u64 = bytes(0, 8),
        /// A mask of the `FEATURE_` constants.
        pub features: u64 = bytes(8, 8),
    }

    /// The reply to the creation of a context.
    ///
    /// The driver repeats it after an extended query of the device that offers room for it, which
    /// is how a process learns of a context that it has imported.
    pub struct ContextReply[7] {
        /// The PCI device identifier.
        pub device_id: u32 = bytes(0, 4),
        /// How send doorbells are shared out. Only Alibaba's driver gives any other kind than
        /// [`SEND_DOORBELL_PAGE`].
        pub send_doorbell_kind: u32 = bytes(8, 4),
        /// With [`SEND_DOORBELL_ENTRY`], the number of the context's entry.
        pub send_doorbell_entry: u32 = bytes(12, 4),
        /// The `mmap` offset of the page of send doorbells.
        pub send_doorbells: u64 = bytes(16, 8),
        /// The `mmap` offset of the page of receive doorbells.
        pub receive_doorbells: u64 = bytes(24, 8),
        /// The `mmap` offset of the page of completion doorbells.
        pub completion_doorbells: u64 = bytes(32, 8),
        /// What the driver grants. Upstream's leaves it as it was, so the provider zeroes it.
        pub granted: Negotiation = nested(40),
    }

    /// The request to create a completion queue, a shared receive queue or a queue pair.
    ///
    /// It also gives the new ring of a queue that is resized, with `records` zero.
    pub struct QueueRequest[3] {
        /// The address of the doorbell records.
        pub records: u64 = bytes(0, 8),
        /// The address of the rings, on a page boundary; see [`receive_offset`]. Zero if none.
        pub rings: u64 = bytes(8, 8),
        /// The bytes at `rings`.
        pub length: u32 = bytes(16, 4),
        /// Zero.
        pub reserved: u32 = bytes(20, 4),
    }

    /// The request to create a queue pair. Its last word may be left out.
    pub struct QpRequest[4] {
        /// Where its queues are.
        pub queues: QueueRequest = nested(0),
        /// Under [`FEATURE_CHAINS`]: which of them are managed.
        pub managed: Managed = bits(24, 1, 0),
    }

    /// The reply to the creation or resizing of a completion queue.
    pub struct CqReply[1] {
        /// Its number.
        pub cqn: Cqn = bytes(0, 4),
        /// Its entries: the number asked for, rounded up to a power of two.
        pub entries: u32 = bytes(4, 4),
    }

    /// The reply to the creation of a queue pair.
    pub struct QpReply[2] {
        /// Its number.
        pub qpn: Qpn = bytes(0, 4),
        /// The blocks in its send queue; zero if it has none.
        pub send_blocks: u32 = bytes(4, 4),
        /// The entries in its receive queue; zero if it has none.
        pub receive_entries: u32 = bytes(8, 4),
        /// Where its receive queue starts; see [`receive_offset`].
        pub receive_offset: u32 = bytes(12, 4),
    }

    /// The reply to the creation of an address handle, under [`FEATURE_AH_NUMBER`].
    pub struct AhReply[1] {
        /// Its number.
        pub ahn: Ahn = bytes(0, 4),
    }
}

impl ContextReply {
    /// The words that upstream's ABI has, and so the least room that a provider may offer.
    pub const BASE_WORDS: usize = 5;

    /// Where in their page all of the context's send doorbells go, if they share one place.
    pub fn shared_send_offset(&self) -> Option<usize> {
        let entry = self.send_doorbell_entry as usize;
        (self.send_doorbell_kind == SEND_DOORBELL_ENTRY)
            .then_some(entry.wrapping_mul(SEND_DOORBELL_ENTRY_SIZE))
    }
}

impl Negotiation {
    /// A signed mask of `features`.
    pub const fn new(features: u64) -> Self {
        Self {
            signature: SIGNATURE,
            features,
        }
    }

    /// Whether the other side is Ferrule.
    pub const fn is_signed(&self) -> bool {
        self.signature == SIGNATURE
    }

    /// The format of the queues of a context that has been granted this.
    pub const fn format(&self) -> Format {
        match self.has(FEATURE_EXTENDED_QUEUES) {
            true => Format::Extended,
            false => Format::Base,
        }
    }

    /// Whether the mask is signed, and has all of `features`.
    pub const fn has(&self, features: u64) -> bool {
        self.is_signed() && self.features & features == features
    }
}

/// Where a queue pair's receive ring starts: on the first page boundary after its send ring.
pub const fn receive_offset(send: Depth) -> usize {
    send.block_bytes().next_multiple_of(PAGE_SIZE)
}
