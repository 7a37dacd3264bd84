// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The driver-specific data of uverbs commands. `ferrule-abi.h` declares the same ABI in C.
//!
//! This is version 1 of upstream's ERDMA ABI, with a [`Negotiation`] appended to the request and
//! the reply that allocate a context. Ferrule's driver works with upstream's provider, and
//! Ferrule's provider works with upstream's driver.

pub use crate::ids::SIGNATURE;
use crate::{
    extended::{Format, Managed},
    layout::{bits, bytes, nested},
    limits::PAGE_SIZE,
    ring::Depth,
    Ahn, Cqn, Qpn,
};

/// The uverbs ABI version.
pub const VERSION: u32 = 1;

/// Feature: the driver returns an [`AhReply`] when it creates an address handle.
pub const FEATURE_AH_NUMBER: u64 = 1 << 0;

/// Feature: all queues of the context use [`Format::Extended`], and the context may use the verbs
/// that need the extensions.
///
/// Rings have the sizes that [`Geometry`](crate::queue::Geometry) computes. A QP with a
/// `max_send_wr` of zero has no SQ ring. A QP with a `max_recv_wr` of zero, or with an SRQ, has no
/// RQ ring.
///
/// [`Format::Extended`]: crate::extended::Format::Extended
pub const FEATURE_EXTENDED_QUEUES: u64 = 1 << 1;

/// Feature: the context may use chains. It is granted only with [`FEATURE_EXTENDED_QUEUES`].
pub const FEATURE_CHAINS: u64 = 1 << 2;

/// Feature: each QP's two doorbell records are followed by their [suppression
/// flags](crate::extended::SUPPRESSION_OFFSET). It is granted only with
/// [`FEATURE_EXTENDED_QUEUES`].
pub const FEATURE_DB_SUPPRESSION: u64 = 1 << 3;

/// Feature: each CQ's records are followed by a status word, at [`CQ_STATUS_OFFSET`].
pub const FEATURE_CQ_STATUS: u64 = 1 << 4;

/// Feature: the driver is the user-space one of `ferrule-run`, which can neither trap a write to a
/// register nor pin memory. The provider maps no doorbell page, and makes [`Call`]s instead.
pub const FEATURE_USER_DRIVER: u64 = 1 << 5;

/// The `ioctl` request, on a context's command file descriptor, whose argument points to a [`Call`].
/// It is `_IOWR(RDMA_IOCTL_MAGIC, 0xfe, __u64[4])`.
pub const CALL_IOCTL: u32 = 0xc020_1bfe;

/// The `modalias` of the devices of the user-space driver.
pub const USER_DRIVER_MODALIAS: &core::ffi::CStr = c"platform:ferrule-run";

codes! {
    /// What a [`Call`] asks of the user-space driver.
    pub enum CallKind {
        /// Writes `value` to the doorbell register at `address`, which is an offset that the
        /// [`ContextReply`] has, plus an offset in that page.
        Doorbell = 0,
        /// Reads the timestamp clock into `value`.
        Clock = 1,
        /// Announces that the process has mapped the memfd `fd`, which is sealed against shrinking,
        /// for `value` bytes at `address`. The driver then maps it too, which makes access cheaper.
        Share = 2,
        /// Announces that the mapping at `address`, which was shared, is about to end.
        Unshare = 3,
    }
}

/// The offset of a CQ's status word, in bytes from its doorbell record.
///
/// The word starts as zero. The driver sets it to a nonzero value once the adapter will no longer
/// write to the CQ or to the buffers of its work requests. The provider must then generate the
/// flush completions itself.
pub const CQ_STATUS_OFFSET: usize = 16;

/// The size in bytes of a QP's two doorbell records. The SQ's record comes first.
pub const QP_RECORDS_SIZE: usize = 16;

/// The size in bytes of an extended CQ's doorbell record and the consumer index record after it.
pub const CQ_RECORDS_SIZE: usize = 16;

/// A value of [`ContextReply::send_doorbell_kind`]: the context has its own page of SQ doorbells.
pub const SEND_DOORBELL_PAGE: u32 = 0;

/// A value of [`ContextReply::send_doorbell_kind`]: the context has one entry in a shared page, and
/// all of its QPs ring their SQ doorbells there. With any other kind, each QP has its own offset in
/// the page.
pub const SEND_DOORBELL_ENTRY: u32 = 1;

/// The size in bytes of one entry in a shared page of SQ doorbells.
const SEND_DOORBELL_ENTRY_SIZE: usize = 256;

layout! {
    /// The features that the provider requests, or that the driver grants. It is the driver data of
    /// the request that allocates a context.
    #[derive(Default)]
    pub struct Negotiation[2] {
        /// Must be [`SIGNATURE`], or else `features` is ignored.
        pub signature: u64 = bytes(0, 8),
        /// A mask of the `FEATURE_` constants.
        pub features: u64 = bytes(8, 8),
    }

    /// The driver data of the reply that allocates a context.
    ///
    /// The driver also appends it to the reply to an extended device query, if there is room. That
    /// is how a process learns about a context that it has imported.
    pub struct ContextReply[7] {
        /// The PCI device ID.
        pub device_id: u32 = bytes(0, 4),
        /// How SQ doorbells are allocated. Only Alibaba's driver returns a kind other than
        /// [`SEND_DOORBELL_PAGE`].
        pub send_doorbell_kind: u32 = bytes(8, 4),
        /// With [`SEND_DOORBELL_ENTRY`], the index of the context's entry in the page.
        pub send_doorbell_entry: u32 = bytes(12, 4),
        /// The `mmap` offset of the SQ doorbell page.
        pub send_doorbells: u64 = bytes(16, 8),
        /// The `mmap` offset of the RQ doorbell page.
        pub receive_doorbells: u64 = bytes(24, 8),
        /// The `mmap` offset of the CQ doorbell page.
        pub completion_doorbells: u64 = bytes(32, 8),
        /// The features that the driver grants. Upstream's driver does not write this field, so the
        /// provider zeroes it first.
        pub granted: Negotiation = nested(40),
    }

    /// The driver data of the request that creates a CQ, an SRQ or a QP.
    ///
    /// It also describes the new ring when a queue is resized, in which case `records` is zero.
    pub struct QueueRequest[3] {
        /// The user address of the doorbell records.
        pub records: u64 = bytes(0, 8),
        /// The page-aligned user address of the rings, or zero if there are none. See
        /// [`receive_offset`].
        pub rings: u64 = bytes(8, 8),
        /// The total size of the rings in bytes.
        pub length: u32 = bytes(16, 4),
        /// Must be zero.
        pub reserved: u32 = bytes(20, 4),
    }

    /// The driver data of the request that creates a QP. The last word is optional.
    pub struct QpRequest[4] {
        /// The addresses of the QP's rings and doorbell records.
        pub queues: QueueRequest = nested(0),
        /// With [`FEATURE_CHAINS`], which of the QP's work queues are managed.
        pub managed: Managed = bits(24, 1, 0),
    }

    /// The driver data of the reply that creates or resizes a CQ.
    pub struct CqReply[1] {
        /// The CQ number.
        pub cqn: Cqn = bytes(0, 4),
        /// The number of CQEs in the ring, which is the requested number rounded up to a power of
        /// two.
        pub entries: u32 = bytes(4, 4),
    }

    /// The driver data of the reply that creates a QP.
    pub struct QpReply[2] {
        /// The QP number.
        pub qpn: Qpn = bytes(0, 4),
        /// The number of blocks in the SQ, or zero if there is no SQ.
        pub send_blocks: u32 = bytes(4, 4),
        /// The number of WQEs in the RQ, or zero if there is no RQ.
        pub receive_entries: u32 = bytes(8, 4),
        /// The offset of the RQ from the start of the rings; see [`receive_offset`].
        pub receive_offset: u32 = bytes(12, 4),
    }

    /// A request to the user-space driver; see [`FEATURE_USER_DRIVER`].
    pub struct Call[4] {
        /// What is asked for.
        pub kind: CallKind = bytes(0, 1),
        /// An address in the process, or an offset in the register BAR.
        pub address: u64 = bytes(8, 8),
        /// A register's value, or a length.
        pub value: u64 = bytes(16, 8),
        /// A file descriptor.
        pub fd: u32 = bytes(24, 4),
    }

    /// The driver data of the reply that creates an address handle, with [`FEATURE_AH_NUMBER`].
    pub struct AhReply[1] {
        /// The address handle number.
        pub ahn: Ahn = bytes(0, 4),
    }
}

impl ContextReply {
    /// The size in words of upstream's reply, which is the least room that a provider may offer.
    pub const BASE_WORDS: usize = 5;

    /// Returns the offset in the SQ doorbell page that all QPs of the context share, if they share
    /// one.
    pub fn shared_send_offset(&self) -> Option<usize> {
        let entry = self.send_doorbell_entry as usize;
        (self.send_doorbell_kind == SEND_DOORBELL_ENTRY)
            .then_some(entry.wrapping_mul(SEND_DOORBELL_ENTRY_SIZE))
    }
}

impl Negotiation {
    /// Creates a negotiation that carries the signature and `features`.
    pub const fn new(features: u64) -> Self {
        Self {
            signature: SIGNATURE,
            features,
        }
    }

    /// Returns true if the signature is present, which means that the other side is Ferrule.
    pub const fn is_ferrule(&self) -> bool {
        self.signature == SIGNATURE
    }

    /// Returns the queue format of a context that was granted these features.
    pub const fn format(&self) -> Format {
        match self.has(FEATURE_EXTENDED_QUEUES) {
            true => Format::Extended,
            false => Format::Base,
        }
    }

    /// Returns true if the signature and all of `features` are present.
    pub const fn has(&self, features: u64) -> bool {
        self.is_ferrule() && self.features & features == features
    }
}

/// Returns the offset of a QP's RQ ring, which starts at the first page boundary after its SQ ring.
pub const fn receive_offset(send: Depth) -> usize {
    send.block_bytes().next_multiple_of(PAGE_SIZE)
}
