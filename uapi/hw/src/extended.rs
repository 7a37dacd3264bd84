// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ferrule's extensions to the interface, which no physical adapter has.
//!
//! An adapter announces them in a PCI capability, the driver turns them on with [`Enable`], and
//! each queue opts in by the command that creates it. Whoever does not ask sees the base interface.
//! `Documentation/interface.rst` specifies them.

mod capability;
mod chain;
mod commands;
mod completion;
mod cq;
mod iwarp;
mod memory;
mod qp;
mod srq;
mod work;

pub use capability::Announcement;
pub use chain::{field, Control, Extreme, Managed, Side};
pub use commands::{
    AttachGroup, DetachGroup, Enable, GetWireStats, Limits, SetGidWithMac, SetVlanGid,
};
pub(crate) use completion::QPN as COMPLETION_QPN;
pub use cq::{CreateExtendedCq, ModerateCq, ResizeCq, CLOCK_KHZ, CLOCK_OFFSET, CONSUMER_RECORD};
pub use iwarp::{ConnectIwarpQp, SetIwarpAccess, Start};
pub use memory::{
    AllocWindow, QueryRegion, RegionStatus, RegisterExtendedRegion, ReregisterRegion, WindowKind,
};
pub use qp::{ConnectionAttributes, CreateExtendedQp, ModifyExtendedQp};
pub use srq::{CreateSrq, DestroySrq, ModifySrq, PagedRing, QuerySrq, SrqStatus};
pub use work::{decode_receive, decode_send, encode_receive, encode_send, Receive};
pub(crate) use work::{emit_receive, emit_send};

use crate::{cqe::Completion, ring::BLOCK_WORDS, Malformed};

/// Everything in this module but what follows.
pub const FEATURE_CORE: u32 = 1 << 0;

/// [`Managed`] queues and [`Control`] requests, on extended reliable queue pairs.
pub const FEATURE_CHAINS: u32 = 1 << 1;

/// Hints, by which an adapter that polls a work queue's record spares software the doorbell.
pub const FEATURE_HINTS: u32 = 1 << 2;

/// The same for each completion event queue, whose record must have room for a hint.
pub const FEATURE_EVENT_HINTS: u32 = 1 << 3;

/// [`ModifyExtendedQp`] also works on a base queue pair, and there is [`SetIwarpAccess`].
pub const FEATURE_ATTRIBUTES: u32 = 1 << 4;

/// [`SetGidWithMac`] gives a GID a source MAC address other than the function's own.
pub const FEATURE_SOURCE_MAC: u32 = 1 << 5;

/// A fast registration may give its own page size, and there is [`QueryRegion`].
pub const FEATURE_REGIONS: u32 = 1 << 6;

/// The [`WireStats`](crate::cmd::WireStats) count multicast packets.
pub const FEATURE_MULTICAST_COUNTERS: u32 = 1 << 7;

/// Every feature that is defined.
pub const ALL_FEATURES: u32 = FEATURE_CORE
    | FEATURE_CHAINS
    | FEATURE_HINTS
    | FEATURE_EVENT_HINTS
    | FEATURE_ATTRIBUTES
    | FEATURE_SOURCE_MAC
    | FEATURE_REGIONS
    | FEATURE_MULTICAST_COUNTERS;

/// The bytes from a queue's record to its hint, a word that only the adapter sets.
///
/// Software stores the record, puts a full barrier, and rings the doorbell unless the hint is set.
pub const HINT_OFFSET: usize = 16;

/// The layout of a queue's entries. A queue pair and its completion queues have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// ERDMA's. A send entry takes one to four blocks, and indices count blocks.
    #[default]
    Base,
    /// Ferrule's. All of a queue's entries have one size, and indices count entries.
    Extended,
}

impl Format {
    /// Its name, for people.
    pub const fn name(self) -> &'static core::ffi::CStr {
        match self {
            Self::Base => c"base",
            Self::Extended => c"extended",
        }
    }

    /// The words of `completion`, with the [owner bit](crate::ring::Depth::owner) of its lap.
    #[inline]
    pub fn encode_completion(self, completion: &Completion, owner: bool) -> [u64; BLOCK_WORDS] {
        match self {
            Self::Base => completion.encode(owner),
            Self::Extended => completion::encode(completion, owner),
        }
    }

    /// The completion in `words`.
    #[inline(always)]
    pub fn decode_completion(self, words: &[u64]) -> Result<Completion, Malformed> {
        match self {
            Self::Base => Completion::decode(words),
            Self::Extended => completion::decode(words),
        }
    }
}
