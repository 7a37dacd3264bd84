// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ferrule's extensions to the adapter's interface, which no physical card has.
//!
//! The adapter advertises them in a PCI capability, the driver turns them on with [`Enable`], and
//! each queue opts in through the command that creates it. Software that does none of this sees the
//! base interface. `Documentation/interface.rst` specifies the extensions.

mod capability;
mod completion;
pub mod field;
mod work;

pub use crate::cmd::extended::*;
pub use crate::sqe::compute::{Computation, Element, Function, Kind, Operand, Operator};
pub use crate::sqe::control::{Control, MinMax, Side};
pub use capability::PciCapability;
pub(crate) use completion::QPN as COMPLETION_QPN;
pub use work::{decode_receive, decode_send, encode_receive, encode_send, Receive};
pub(crate) use work::{emit_receive, emit_send};

use crate::{
    cqe::{self, Completion, PlainCompletion},
    ring::BLOCK_WORDS,
    Malformed,
};

/// Feature: every extension that has no feature bit of its own.
pub const FEATURE_CORE: u32 = 1 << 0;

/// Feature: [`Managed`] queues and [`Control`] work requests, on extended RC QPs.
pub const FEATURE_CHAINS: u32 = 1 << 1;

/// Feature: doorbell suppression for work queues; see [`SUPPRESSION_OFFSET`].
pub const FEATURE_DB_SUPPRESSION: u32 = 1 << 2;

/// Feature: doorbell suppression for every completion EQ. Each such EQ's doorbell record must be
/// followed by room for the flag.
pub const FEATURE_EQ_DB_SUPPRESSION: u32 = 1 << 3;

/// Feature: [`ModifyExtendedQp`] also works on a base QP, and [`SetIwarpAccess`] is available.
pub const FEATURE_ATTRIBUTES: u32 = 1 << 4;

/// Feature: [`SetGidWithMac`] can give a GID a source MAC address other than the device's own.
pub const FEATURE_SOURCE_MAC: u32 = 1 << 5;

/// Feature: a fast registration may specify its page size, and [`QueryRegion`] is available.
pub const FEATURE_MR_EXTENSIONS: u32 = 1 << 6;

/// Feature: [`WireStats`](crate::cmd::WireStats) counts multicast packets.
pub const FEATURE_MULTICAST_COUNTERS: u32 = 1 << 7;

/// Feature: the device may have several ports; see [`QueryPort`]. Without it, software sees only the
/// first.
pub const FEATURE_PORTS: u32 = 1 << 8;

/// Feature: on-demand paging; see [`RegisterPagedRegion`].
pub const FEATURE_PAGING: u32 = 1 << 9;
/// Feature: XRC QPs and SRQs, except in iWARP mode.
pub const FEATURE_XRC: u32 = 1 << 10;
/// Feature: device memory and zero-based MRs; see [`RegisterDeviceRegion`].
pub const FEATURE_DEVICE_MEMORY: u32 = 1 << 11;
/// The mask of all defined features.
pub const ALL_FEATURES: u32 = FEATURE_CORE
    | FEATURE_CHAINS
    | FEATURE_DB_SUPPRESSION
    | FEATURE_EQ_DB_SUPPRESSION
    | FEATURE_ATTRIBUTES
    | FEATURE_SOURCE_MAC
    | FEATURE_MR_EXTENSIONS
    | FEATURE_MULTICAST_COUNTERS
    | FEATURE_PORTS
    | FEATURE_PAGING
    | FEATURE_XRC
    | FEATURE_DEVICE_MEMORY;

/// The offset in bytes from a doorbell record to its suppression flag, a word that only the adapter
/// sets.
///
/// The flag is nonzero while the adapter is polling the doorbell record. Software stores the
/// record, executes a full memory barrier, and then rings the doorbell only if the flag is zero.
pub const SUPPRESSION_OFFSET: usize = 16;

/// The format of a queue's WQEs or CQEs. A QP and its CQs must have the same format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// ERDMA's format. A send WQE occupies one to four blocks, and indices count blocks.
    #[default]
    Base,
    /// Ferrule's format. All WQEs of a queue have the same size, and indices count WQEs.
    Extended,
}

impl Format {
    /// Returns the format's name, for display.
    pub const fn name(self) -> &'static core::ffi::CStr {
        match self {
            Self::Base => c"base",
            Self::Extended => c"extended",
        }
    }

    /// Encodes a CQE in this format, with the given [owner bit](crate::ring::Depth::owner).
    #[inline]
    pub fn encode_completion(self, completion: &Completion, owner: bool) -> [u64; BLOCK_WORDS] {
        match self {
            Self::Base => completion.encode(owner),
            Self::Extended => completion::encode(completion, owner),
        }
    }

    /// Decodes a CQE of this format, if it is of one of the commonest kinds.
    #[inline(always)]
    pub fn decode_plain_completion(self, words: &[u64; BLOCK_WORDS]) -> Option<PlainCompletion> {
        match self {
            Self::Base => cqe::FIELDS.decode(words),
            Self::Extended => completion::FIELDS.decode(words),
        }
    }

    /// Returns the [timestamp](Completion::timestamp) of a CQE of this format.
    #[inline(always)]
    pub fn timestamp(self, words: &[u64]) -> u64 {
        match self {
            Self::Base => 0,
            Self::Extended => completion::TIMESTAMP.read(words),
        }
    }

    /// Decodes a CQE of this format.
    #[inline(always)]
    pub fn decode_completion(self, words: &[u64]) -> Result<Completion, Malformed> {
        match self {
            Self::Base => Completion::decode(words),
            Self::Extended => completion::decode(words),
        }
    }
}
