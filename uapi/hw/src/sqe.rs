// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Send queue entries. A base one is one to four blocks, which may go round the end of the ring.

mod codec;
mod data;
mod payload;
mod scatter;

pub use codec::{blocks, Encoded};
pub(crate) use data::{emit_elements, emit_words};
pub use data::{Buffers, Data, Lent};
pub use payload::{Payload, TooLong};
pub use scatter::Scatter;

use crate::{
    cqe::Opcode,
    extended::{Control, WindowKind},
    limits::INLINE_PAGES,
    Access, Ahn, DmaAddress, Key, Qpn, Sge,
};

/// Blocks in the longest entry.
pub const MAX_BLOCKS: u32 = 4;

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The first byte, in the region's own address space.
    pub address: u64,
    /// The peer's region.
    pub key: Key,
}

/// What a connected send carries beside its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    None,
    /// Immediate data, in the CPU's byte order.
    Immediate(u32),
    /// One of the peer's keys, to invalidate.
    Invalidate(Key),
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The path.
    pub ahn: Ahn,
    /// The queue pair at its end.
    pub qpn: Qpn,
    /// That queue pair's key.
    pub qkey: u32,
}

/// An operation on one aligned 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Stores `swap` if the word equals `compare`.
    CompareSwap {
        /// The value expected.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Adds to the word.
    FetchAdd(u64),
}

impl Atomic {
    /// The atomic that `opcode` asks for, with the two words that an entry has for it.
    pub(crate) fn new(opcode: Opcode, swap_or_add: u64, compare: u64) -> Self {
        match opcode {
            Opcode::FetchAdd => Self::FetchAdd(swap_or_add),
            _ => Self::CompareSwap {
                compare,
                swap: swap_or_add,
            },
        }
    }

    /// Those two words.
    #[inline]
    pub(crate) const fn operands(self) -> (u64, u64) {
        match self {
            Self::CompareSwap { compare, swap } => (swap, compare),
            Self::FetchAdd(add) => (add, 0),
        }
    }
}

/// A fast registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registration {
    /// The region's index, and its new tag.
    pub key: Key,
    /// The address of the first byte. Its low bits are that byte's offset in the first page.
    pub start: u64,
    /// The number of bytes.
    pub length: u32,
    /// The rights to grant.
    pub access: Access,
    /// The number of pages.
    pub pages: u32,
    /// log2 of their size, or `None` for the size that the region was created with. Only an
    /// extended entry has room for it; see [`FEATURE_REGIONS`](crate::extended::FEATURE_REGIONS).
    pub page_shift: Option<u8>,
    /// The pages' addresses, or `None` to use the table that the region was created with.
    pub inline: Option<[DmaAddress; INLINE_PAGES]>,
}

/// The binding of a memory window to part of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The window's key, as it is now. Only its index counts for a type 2 window.
    pub window: Key,
    /// The window's type, as the request takes it to be.
    pub kind: WindowKind,
    /// The tag of the window's new key.
    pub tag: u8,
    /// The region.
    pub region: Key,
    /// The first byte, in the region's own address space.
    pub start: u64,
    /// The number of bytes. With none, a type 1 window is unbound and `region` means nothing.
    pub length: u64,
    /// The remote rights to grant.
    pub access: Access,
    /// The peer names the first byte 0, not `start`. Only a type 2 window can do so.
    pub zero_based: bool,
}

/// What a flush asks of the peer (InfiniBand specification, annex A19).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    /// The first byte.
    pub start: Remote,
    /// The number of bytes.
    pub length: u32,
    /// Make earlier writes visible to all.
    pub global: bool,
    /// Make them persistent.
    pub persistent: bool,
    /// Flush the whole region, whatever the range.
    pub whole_region: bool,
}

/// What a send entry asks for, with its own copy of any data.
pub type Operation = OperationOf<Payload, Scatter>;

/// What a send entry asks for. `D` is its [`Data`], and `B` the [`Buffers`] of a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationOf<D, B> {
    /// A message to the connected peer.
    Send {
        /// The message.
        payload: D,
        /// What goes with it.
        extra: Extra,
    },
    /// A message from an unconnected queue pair.
    Datagram {
        /// The message.
        payload: D,
        /// Immediate data, in the CPU's byte order.
        immediate: Option<u32>,
        /// Where it goes.
        to: Destination,
    },
    /// RDMA write.
    Write {
        /// The bytes to write.
        payload: D,
        /// Immediate data, in the CPU's byte order.
        immediate: Option<u32>,
        /// Where they go.
        to: Remote,
    },
    /// RDMA read.
    Read {
        /// Where the bytes come from.
        from: Remote,
        /// Where they go, and how many.
        into: B,
        /// A local key to invalidate afterwards.
        invalidate: Option<Key>,
    },
    /// An atomic on the peer's memory.
    Atomic {
        /// What to do.
        atomic: Atomic,
        /// The word.
        target: Remote,
        /// Where its old value goes.
        into: Sge,
    },
    /// Fast registration.
    Register(Registration),
    /// Invalidation of a local key.
    Invalidate(Key),
    /// Extended: binding of a window.
    Bind(Binding),
    /// Extended: a write of one aligned 64-bit word, which the peer sees whole or not at all.
    AtomicWrite {
        /// The word's bytes, as a little-endian number.
        value: u64,
        /// Where it goes.
        to: Remote,
    },
    /// Extended: a flush of the peer's memory.
    Flush(Flush),
    /// Chains: a request that sends nothing.
    Control(Control),
}

impl<D, B> OperationOf<D, B> {
    /// The operation's code, in its entry and in its completion.
    #[inline(always)]
    pub const fn opcode(&self) -> Opcode {
        match self {
            Self::Send { extra, .. } => match extra {
                Extra::None => Opcode::Send,
                Extra::Immediate(_) => Opcode::SendWithImmediate,
                Extra::Invalidate(_) => Opcode::SendWithInvalidate,
            },
            Self::Datagram { immediate, .. } => match immediate {
                None => Opcode::Send,
                Some(_) => Opcode::SendWithImmediate,
            },
            Self::Write { immediate, .. } => match immediate {
                None => Opcode::Write,
                Some(_) => Opcode::WriteWithImmediate,
            },
            Self::Read { invalidate, .. } => match invalidate {
                None => Opcode::Read,
                Some(_) => Opcode::ReadWithInvalidate,
            },
            Self::Atomic { atomic, .. } => match atomic {
                Atomic::CompareSwap { .. } => Opcode::CompareSwap,
                Atomic::FetchAdd(_) => Opcode::FetchAdd,
            },
            Self::Register(_) => Opcode::RegisterRegion,
            Self::Invalidate(_) => Opcode::LocalInvalidate,
            Self::Bind(_) => Opcode::BindWindow,
            Self::AtomicWrite { .. } => Opcode::AtomicWrite,
            Self::Flush(_) => Opcode::Flush,
            Self::Control(control) => control.opcode(),
        }
    }
}

/// A send queue entry, with its own copy of any data.
pub type SendEntry = SendEntryOf<Payload, Scatter>;

/// A send queue entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendEntryOf<D, B> {
    /// What to do.
    pub operation: OperationOf<D, B>,
    /// Report success with a completion. Failure is always reported.
    pub signaled: bool,
    /// Raise a solicited event at the peer.
    pub solicited: bool,
    /// Wait for earlier reads and atomics.
    pub fence: bool,
}
