// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Limits that are part of the interface. The rest come from [`Capabilities`].
//!
//! [`Capabilities`]: crate::cmd::Capabilities

/// log2 of [`PAGE_SIZE`].
pub const PAGE_SHIFT: u8 = 12;
/// The adapter's smallest page, and the size of a doorbell page until the driver gives another.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;
/// The page sizes that a region may use, 4 KiB to 1 GiB, one bit each.
pub const REGION_PAGE_SIZES: u64 = 0x7fff_f000;
/// Page addresses that fit in a command or a send entry, with no translation table.
pub const INLINE_PAGES: usize = 4;
/// Levels of translation table above a region's pages.
pub const MAX_TABLE_LEVELS: u8 = 3;
/// Pages in a fast registration.
pub const MAX_FAST_PAGES: u32 = 512;
/// Protection domains.
pub const MAX_PD: u32 = 128 * 1024;
/// Requests in a send queue.
pub const MAX_SEND_REQUESTS: u32 = 8192;
/// Gather elements in a base send or write. Base receives, reads and atomics have one element.
pub const MAX_SEND_SGE: u32 = 6;
/// Bytes of inline data in a base entry.
pub const MAX_INLINE: u32 = 96;
/// Elements in an extended send, write, read or receive.
pub const MAX_EXTENDED_SGE: u32 = 16;
/// Bytes of inline data in an extended entry.
pub const MAX_EXTENDED_INLINE: u32 = 256;
/// Reads and atomics in flight on a queue pair, in each direction.
pub const MAX_READS: u8 = 128;
/// Bytes in a message.
pub const MAX_MESSAGE: u32 = 1 << 31;
/// Bytes at the start of a datagram's receive buffer that hold its network header.
pub const GRH_SIZE: u32 = 40;
/// The only partition key.
pub const PKEY: u16 = 0xffff;
