// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues and event queues.

use crate::{
    layout::{bit, bits, bytes},
    ring::Depth,
    Cqn, DmaAddress, DoorbellPage, Eqn,
};

codes! {
    /// What an event queue carries.
    pub enum EqKind {
        /// Asynchronous events.
        Async = 0,
        /// Completion events.
        Completion = 1,
    }
}

layout! {
    /// Creates an event queue.
    pub struct CreateEq[4] {
        /// The ring, which is contiguous.
        pub ring: DmaAddress = bytes(8, 8),
        /// The MSI-X vector that it raises.
        pub vector: u8 = bytes(16, 1),
        /// Its number, which the driver chooses.
        pub eqn: Eqn = bytes(17, 1),
        /// Its entries.
        pub depth: Depth = bytes(18, 1),
        /// What it carries.
        pub kind: EqKind = bytes(19, 1),
        /// Its doorbell record.
        pub record: DmaAddress = bytes(20, 8),
    }

    /// Destroys an event queue.
    pub struct DestroyEq[3] {
        /// Its MSI-X vector.
        pub vector: u8 = bytes(16, 1),
        /// Its number.
        pub eqn: Eqn = bytes(17, 1),
        /// What it carries.
        pub kind: EqKind = bytes(19, 1),
    }

    /// Creates a completion queue.
    pub struct CreateCq[5] {
        /// Its number, which the driver chooses.
        pub cqn: Cqn = bits(8, 19, 0),
        /// The ring's pages are `4 KiB << page_order` long.
        pub page_order: u8 = bits(8, 23, 20),
        /// Its entries.
        pub depth: Depth = bits(8, 31, 24),
        /// A contiguous table of the pages if `table`; otherwise the only page, at any alignment.
        pub ring: DmaAddress = bytes(12, 8),
        /// The event queue for its completion events.
        pub eqn: Eqn = bits(20, 9, 0),
        /// Whether `ring` is a table.
        pub table: bool = bit(20, 15),
        /// The number of pages.
        pub pages: u16 = bits(20, 31, 16),
        /// Its doorbell record.
        pub record: DmaAddress = bytes(24, 8),
        /// Where the ring starts in its first page.
        pub offset: u32 = bytes(32, 4),
        /// Its owner's doorbell page, or `None` for the kernel's.
        pub doorbell: Option<DoorbellPage> = bytes(36, 2).when(bit(20, 11)),
    }

    /// Destroys a completion queue.
    pub struct DestroyCq[2] {
        /// Its number.
        pub cqn: Cqn = bytes(8, 4),
    }
}
