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
use kernel::prelude::*;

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
    /// Each piece of a kernel ring passes for a page.
    pub(crate) fn of(ring: &Ring) -> Result<Self> {
        let mut addresses = [DmaAddress(0); INLINE_PAGES];
        addresses[0] = ring.address();
        Ok(Self {
            depth: ring.depth(),
            page_order: order(ring.depth().block_bytes().min(PIECE_SIZE)),
            offset: 0,
            pages: ring.pieces().try_into()?,
            table: ring.pieces() > 1,
            addresses,
        })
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
