// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The limits that are fixed by the interface. The adapter reports the others in [`Capabilities`].
//!
//! [`Capabilities`]: crate::cmd::Capabilities

/// log2 of [`PAGE_SIZE`].
pub const PAGE_SHIFT: u8 = 12;
/// The adapter's smallest page size. It is also the size of a doorbell page, unless the driver
/// configures another.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;
/// The bitmap of page sizes that an MR may use, from 4 KiB to 1 GiB.
pub const MR_PAGE_SIZES: u64 = 0x7fff_f000;
/// The number of page addresses that fit directly in a command or a WQE, without a page table.
pub const INLINE_PAGES: usize = 4;
/// The maximum number of page table levels of an MR.
pub const MAX_TABLE_LEVELS: u8 = 3;
/// The maximum number of pages in a fast registration.
pub const MAX_FAST_PAGES: u32 = 512;
/// The maximum number of PDs.
pub const MAX_PD: u32 = 128 * 1024;
/// The maximum number of work requests in an SQ.
pub const MAX_SEND_REQUESTS: u32 = 8192;
/// The maximum number of SGEs in a base send or RDMA write. A base receive, RDMA read or atomic has
/// one SGE.
pub const MAX_SEND_SGE: u32 = 6;
/// The maximum bytes of inline data in a base WQE.
pub const MAX_INLINE: u32 = 96;
/// The maximum number of SGEs in an extended send, RDMA write, RDMA read or receive.
pub const MAX_EXTENDED_SGE: u32 = 16;
/// The maximum bytes of inline data in an extended WQE.
pub const MAX_EXTENDED_INLINE: u32 = 256;
/// The maximum number of outstanding RDMA reads and atomics on a QP, in each direction.
pub const MAX_READS: u8 = 128;
/// The maximum message length in bytes.
pub const MAX_MESSAGE: u32 = 1 << 31;
/// The size of the GRH area at the start of a UD receive buffer.
pub const GRH_SIZE: u32 = 40;
/// The only P_Key.
pub const PKEY: u16 = 0xffff;
