// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers that identify the adapter's objects, and the types that describe memory and
//! addresses to it.

use crate::layout::bytes;
use core::ops::BitOr;

/// The ASCII string "FERRULE1", as a little-endian word. It identifies Ferrule in the PCI
/// capability and in the user ABI.
pub const SIGNATURE: u64 = u64::from_le_bytes(*b"FERRULE1");

newtypes! {
    /// A queue pair (QP) number.
    Qpn(u32);
    /// A shared receive queue (SRQ) number.
    Srqn(u32);
    /// A completion queue (CQ) number.
    Cqn(u32);
    /// An event queue (EQ) number. EQ 0 serves the command queue.
    Eqn(u16);
    /// A protection domain (PD) number.
    Pdn(u32);
    /// An address handle (AH) number.
    Ahn(u32);
    /// An L_Key or an R_Key. The low 8 bits are a tag, and the rest are the index of the MR or MW.
    Key(u32);
    /// A DMA address, as the adapter uses it on the bus.
    DmaAddress(u64);
    /// The index of a doorbell page in the register BAR.
    DoorbellPage(u16);
    /// The access flags of a memory region (MR) or a memory window (MW).
    Access(u8);
}

impl Qpn {
    /// QP 1, the general services QP, which carries connection management datagrams.
    pub const GSI: Self = Self(1);
}

impl Key {
    /// Creates a key from an MR index and a tag.
    pub const fn new(index: u32, tag: u8) -> Self {
        Self((index << 8) | tag as u32)
    }

    /// Returns the index of the MR or MW in the adapter's table.
    pub const fn index(self) -> u32 {
        self.0 >> 8
    }

    /// Returns the tag, which changes each time that an index is reused.
    pub const fn tag(self) -> u8 {
        self.0.to_le_bytes()[0]
    }
}

impl DmaAddress {
    /// Returns this address plus `bytes`, wrapping on overflow.
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Access {
    /// Allows remote atomics.
    pub const REMOTE_ATOMIC: Self = Self(1 << 0);
    /// Allows local reads.
    pub const LOCAL_READ: Self = Self(1 << 1);
    /// Allows local writes.
    pub const LOCAL_WRITE: Self = Self(1 << 2);
    /// Allows RDMA reads.
    pub const REMOTE_READ: Self = Self(1 << 3);
    /// Allows RDMA writes.
    pub const REMOTE_WRITE: Self = Self(1 << 4);
    /// Extended: allows memory windows to be bound to the MR.
    pub const BIND: Self = Self(1 << 5);
    /// Extended: allows FLUSH requests for global visibility.
    pub const REMOTE_FLUSH: Self = Self(1 << 6);

    /// Converts a mask of `enum ib_access_flags`, whose values are part of the user ABI. Local
    /// reads are always allowed, and the flags that the adapter lacks are ignored.
    #[inline]
    pub fn from_verbs(flags: u32) -> Self {
        let rights = [
            (0, Self::LOCAL_WRITE),
            (1, Self::REMOTE_WRITE),
            (2, Self::REMOTE_READ),
            (3, Self::REMOTE_ATOMIC),
            (4, Self::BIND),
            (8, Self::REMOTE_FLUSH),
        ];
        let granted = rights
            .into_iter()
            .filter(|(bit, _)| flags & (1 << bit) != 0);
        granted.fold(Self::LOCAL_READ, |all, (_, right)| all | right)
    }

    /// Returns true if every flag in `rights` is set.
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

codes! {
    /// The IP version of a GID.
    #[derive(Default)]
    pub enum Network {
        /// The GID is an IPv4-mapped IPv6 address.
        #[default]
        Ipv4 = 0,
        /// The GID is an IPv6 address.
        Ipv6 = 1,
    }
}

impl Network {
    /// Returns the IP version of `gid`.
    pub const fn of(gid: &[u8; 16]) -> Self {
        match gid {
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ..] => Self::Ipv4,
            _ => Self::Ipv6,
        }
    }
}

layout! {
    /// A scatter/gather element (SGE), which names a range of an MR.
    #[derive(Default)]
    pub struct Sge[2] {
        /// The virtual address of the first byte, in the MR's address space.
        pub address: u64 = bytes(0, 8),
        /// The length in bytes.
        pub length: u32 = bytes(8, 4),
        /// The key of the MR.
        pub key: Key = bytes(12, 4),
    }
}
