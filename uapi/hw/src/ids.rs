// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names of the adapter's objects, and of the memory that they reach.

use crate::layout::bytes;
use core::ops::BitOr;

newtypes! {
    /// A queue pair's number.
    Qpn(u32);
    /// A shared receive queue's number.
    Srqn(u32);
    /// A completion queue's number.
    Cqn(u32);
    /// An event queue's number. Queue 0 belongs to the command queue.
    Eqn(u16);
    /// A protection domain's number.
    Pdn(u32);
    /// An address handle's number.
    Ahn(u32);
    /// A memory key, local or remote: a region's index above an 8-bit tag.
    Key(u32);
    /// An address on the bus, as the adapter sees it.
    DmaAddress(u64);
    /// The index of a page of the register BAR.
    DoorbellPage(u16);
    /// The rights that a region grants.
    Access(u8);
}

impl Qpn {
    /// The general services queue pair, which carries connection management.
    pub const GSI: Self = Self(1);
}

impl Key {
    /// The key with `tag` for the region at `index`.
    pub const fn new(index: u32, tag: u8) -> Self {
        Self((index << 8) | tag as u32)
    }

    /// The region's place in the adapter's table.
    pub const fn index(self) -> u32 {
        self.0 >> 8
    }

    /// The part that changes from one use of an index to the next.
    pub const fn tag(self) -> u8 {
        self.0.to_le_bytes()[0]
    }
}

impl DmaAddress {
    /// The address `bytes` further on. It wraps, as the bus does.
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Access {
    /// Peers may run atomics on the region.
    pub const REMOTE_ATOMIC: Self = Self(1 << 0);
    /// Local requests may read the region.
    pub const LOCAL_READ: Self = Self(1 << 1);
    /// Local requests may write the region.
    pub const LOCAL_WRITE: Self = Self(1 << 2);
    /// Peers may read the region.
    pub const REMOTE_READ: Self = Self(1 << 3);
    /// Peers may write the region.
    pub const REMOTE_WRITE: Self = Self(1 << 4);
    /// Extended: windows may be bound to the region.
    pub const BIND: Self = Self(1 << 5);
    /// Extended: peers may flush the region to global visibility.
    pub const REMOTE_FLUSH: Self = Self(1 << 6);

    /// Whether all of `rights` are granted.
    pub const fn contains(self, rights: Self) -> bool {
        self.0 & rights.0 == rights.0
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

layout! {
    /// A scatter/gather element: a range of a registered region.
    #[derive(Default)]
    pub struct Sge[2] {
        /// The first byte, in the region's own address space.
        pub address: u64 = bytes(0, 8),
        /// The number of bytes.
        pub length: u32 = bytes(8, 4),
        /// The region.
        pub key: Key = bytes(12, 4),
    }
}
