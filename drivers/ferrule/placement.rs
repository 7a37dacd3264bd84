// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a command describes a ring of blocks, the kernel's or a process's.

use crate::ring::{
    Ring,
    PIECE_SIZE, //
};
use ferrule_hw::{
    extended::PagedRing,
    limits::{
        INLINE_PAGES,
        PAGE_SHIFT, //
    },
    ring::Depth,
    DmaAddress, //
};
use kernel::{
    prelude::*,
    sizes::{
        SZ_1M,
        SZ_32M, //
    }, //
};

/// Where a ring is, in the terms that the commands for every kind of queue use.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) depth: Depth,
    pub(crate) page_order: u8,
    pub(crate) offset: u32,
    pub(crate) pages: u16,
    pub(crate) table: bool,
    pub(crate) addresses: [DmaAddress; INLINE_PAGES],
}

/// How many times a page of this size is doubled from the smallest.
pub(crate) fn order(page_size: usize) -> u8 {
    (page_size.trailing_zeros() as u8).saturating_sub(PAGE_SHIFT)
}

impl Placement {
    /// Describes a kernel ring to a command that has room for `inline` pages.
    ///
    /// A ring of one piece passes for the start of a page of `contiguous` bytes, as in upstream's
    /// driver. Otherwise each piece passes for a page, like those of a process's ring.
    fn of(ring: &Ring, inline: usize, contiguous: usize) -> Result<Self> {
        let (mut addresses, pages) = ([DmaAddress(0); INLINE_PAGES], ring.pieces().len());
        let table = pages > inline;
        match table {
            true => addresses[0] = ring.address(),
            false => (addresses.iter_mut().zip(ring.pieces())).for_each(|(to, piece)| *to = piece),
        }
        Ok(Self {
            depth: ring.depth(),
            page_order: order(if pages == 1 { contiguous } else { PIECE_SIZE }),
            offset: 0,
            pages: pages.try_into()?,
            table,
            addresses,
        })
    }

    /// Describes the ring of a kernel completion queue or shared receive queue.
    pub(crate) fn of_queue(ring: &Ring) -> Result<Self> {
        Self::of(ring, 1, SZ_32M)
    }

    /// Describes one of the rings of a kernel queue pair.
    pub(crate) fn of_queue_pair(ring: &Ring) -> Result<Self> {
        Self::of(ring, INLINE_PAGES, SZ_1M)
    }

    /// The extensions' form of a ring that has only one address.
    pub(crate) fn paged(&self) -> PagedRing {
        PagedRing {
            address: self.addresses[0],
            offset: self.offset,
            pages: self.pages,
            page_order: self.page_order,
            table: self.table,
            depth: self.depth,
        }
    }
}
