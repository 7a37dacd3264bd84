// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands for completion queues (CQs) and event queues (EQs).

use crate::{
    layout::{bit, bits, bytes},
    ring::Depth,
    Cqn, DmaAddress, DoorbellPage, Eqn,
};

codes! {
    /// The kind of events that an EQ carries.
    pub enum EqKind {
        /// Asynchronous events.
        Async = 0,
        /// Completion events.
        Completion = 1,
    }
}

layout! {
    /// Creates an EQ.
    pub struct CreateEq[4] {
        /// The address of the ring, which must be contiguous.
        pub ring: DmaAddress = bytes(8, 8),
        /// The EQ's MSI-X vector.
        pub vector: u8 = bytes(16, 1),
        /// The EQ number, which the driver chooses.
        pub eqn: Eqn = bytes(17, 1),
        /// The number of EQEs in the ring.
        pub depth: Depth = bytes(18, 1),
        /// The kind of events that the EQ carries.
        pub kind: EqKind = bytes(19, 1),
        /// The address of the doorbell record.
        pub record: DmaAddress = bytes(20, 8),
    }

    /// Destroys an EQ.
    pub struct DestroyEq[3] {
        /// The EQ's MSI-X vector.
        pub vector: u8 = bytes(16, 1),
        /// The EQ number.
        pub eqn: Eqn = bytes(17, 1),
        /// The kind of events that the EQ carries.
        pub kind: EqKind = bytes(19, 1),
    }

    /// Creates a CQ.
    pub struct CreateCq[5] {
        /// The CQ number, which the driver chooses.
        pub cqn: Cqn = bits(8, 19, 0),
        /// The page size of the ring is `4 KiB << page_order`.
        pub page_order: u8 = bits(8, 23, 20),
        /// The number of CQEs in the ring.
        pub depth: Depth = bits(8, 31, 24),
        /// The address of a contiguous page table if `table` is set. Otherwise the address of the
        /// ring's only page, which may have any alignment.
        pub ring: DmaAddress = bytes(12, 8),
        /// The EQ that receives the CQ's completion events.
        pub eqn: Eqn = bits(20, 9, 0),
        /// Whether `ring` is the address of a page table.
        pub table: bool = bit(20, 15),
        /// The number of pages.
        pub pages: u16 = bits(20, 31, 16),
        /// The address of the doorbell record.
        pub record: DmaAddress = bytes(24, 8),
        /// The offset of the ring in its first page.
        pub offset: u32 = bytes(32, 4),
        /// The doorbell page of the user context, or `None` for the kernel's page.
        pub doorbell: Option<DoorbellPage> = bytes(36, 2).when(bit(20, 11)),
    }

    /// Destroys a CQ.
    pub struct DestroyCq[2] {
        /// The CQ number.
        pub cqn: Cqn = bytes(8, 4),
    }
}
