// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands about shared receive queues.
//!
//! A shared queue has no doorbell. Software stores its producer index in the low 16 bits of the
//! queue's record, which the adapter reads when it needs an entry.

use crate::{
    layout::{bit, bits, bytes, nested},
    ring::Depth,
    DmaAddress, Pdn, Srqn,
};

layout! {
    /// Where a ring is, in the terms of [`CreateCq`](crate::cmd::CreateCq).
    #[derive(Default)]
    pub struct PagedRing[2] {
        /// A contiguous table of the pages if `table`; otherwise the only page, at any alignment.
        pub address: DmaAddress = bytes(0, 8),
        /// Where the ring starts in its first page.
        pub offset: u32 = bytes(8, 4),
        /// The number of pages.
        pub pages: u16 = bytes(12, 2),
        /// The pages are `4 KiB << page_order` long.
        pub page_order: u8 = bits(14, 3, 0),
        /// Whether `address` is a table.
        pub table: bool = bit(14, 7),
        /// Its blocks.
        pub depth: Depth = bytes(15, 1),
    }

    /// Creates a shared receive queue, with no limit.
    pub struct CreateSrq[5] {
        /// Its number, which the driver chooses.
        pub srqn: Srqn = bytes(8, 3),
        /// An entry is `2^order` blocks: 0 to 4.
        pub order: u8 = bytes(11, 1),
        /// The domain in which its entries' keys are looked up.
        pub pdn: Pdn = bits(12, 19, 0),
        /// Whether its entries may use the DMA lkey. Only privileged queue pairs may then use it.
        pub privileged: bool = bit(12, 31),
        /// Its ring.
        pub ring: PagedRing = nested(16),
        /// Its record.
        pub record: DmaAddress = bytes(32, 8),
    }

    /// Changes a shared receive queue. Each field that is `None` stays as it is.
    #[derive(Default)]
    pub struct ModifySrq[4] {
        /// The queue.
        pub srqn: Srqn = bytes(8, 3),
        /// Raise an event when an entry is taken and fewer than this are left. Zero for never.
        pub limit: Option<u16> = bytes(12, 2).when(bit(11, 0)),
        /// Another ring, to which software has copied the waiting entries. Indices carry on.
        pub ring: Option<PagedRing> = nested(16).when(bit(11, 1)),
    }

    /// Asks for a shared receive queue's [`SrqStatus`].
    pub struct QuerySrq[2] {
        /// The queue.
        pub srqn: Srqn = bytes(8, 3),
    }

    /// The part of a shared receive queue that the adapter changes by itself.
    pub struct SrqStatus[2] {
        /// Its limit, which its event sets to zero.
        pub limit: u16 = bytes(0, 2),
        /// It has failed.
        pub failed: bool = bit(2, 0),
    }

    /// Destroys a shared receive queue that no queue pair uses.
    pub struct DestroySrq[2] {
        /// The queue.
        pub srqn: Srqn = bytes(8, 3),
    }
}
