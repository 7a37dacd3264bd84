// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The description of a ring's pages that the commands to create a CQ, an SRQ or a QP take.

use crate::{
    io::ring::{
        Ring,
        CHUNK_SIZE, //
    },
    prelude::*, //
};
use ferrule_hw::{
    extended,
    limits,
    ring::Depth,
    DmaAddress, //
};
use kernel::sizes;

/// The pages of a ring, which may belong to the kernel or to a process.
#[derive(Clone, Copy)]
pub(crate) struct RingPages {
    pub(crate) depth: Depth,
    /// The size of the pages, as [`page_order_of`] encodes it.
    pub(crate) page_order: u8,
    /// The offset in bytes of the ring in its first page.
    pub(crate) offset: u32,
    /// The number of pages.
    pub(crate) count: u16,
    /// True if `addresses[0]` is the address of an MTT, and false if `addresses` lists the pages.
    pub(crate) has_mtt: bool,
    pub(crate) addresses: [DmaAddress; limits::INLINE_PAGES],
}

/// The pages of a ring, and the DMA address of its doorbell record.
pub(crate) type RingLocation = (RingPages, DmaAddress);

/// Returns the base-2 logarithm of `page_size` in units of the adapter's smallest page, 4 KiB.
pub(crate) fn page_order_of(page_size: usize) -> u8 {
    (page_size.trailing_zeros() as u8).saturating_sub(limits::PAGE_SHIFT)
}

impl Ring {
    /// Describes the ring for a command that has room for `inline` page addresses.
    ///
    /// A ring of one chunk is described as the start of one page of `page_size` bytes, as
    /// upstream's driver describes it. In a larger ring, each chunk is described as a page.
    fn locate(&self, inline: usize, page_size: usize) -> Result<RingLocation> {
        let (mut addresses, count) = ([DmaAddress(0); limits::INLINE_PAGES], self.chunks().len());
        let has_mtt = count > inline;
        match has_mtt {
            true => addresses[0] = self.address(),
            false => (addresses.iter_mut().zip(self.chunks())).for_each(|(to, chunk)| *to = chunk),
        }
        let pages = RingPages {
            depth: self.depth(),
            page_order: page_order_of(if count == 1 { page_size } else { CHUNK_SIZE }),
            offset: 0,
            count: count.try_into()?,
            has_mtt,
            addresses,
        };
        Ok((pages, self.record_address()))
    }

    /// Describes the ring for the command that creates a CQ or an SRQ.
    pub(crate) fn locate_for_cq_or_srq(&self) -> Result<RingLocation> {
        self.locate(1, sizes::SZ_32M)
    }

    /// Describes the ring for the command that creates a QP.
    pub(crate) fn locate_for_qp(&self) -> Result<RingLocation> {
        self.locate(limits::INLINE_PAGES, sizes::SZ_1M)
    }
}

impl RingPages {
    /// Converts to the form that the extensions' commands take, which has room for one address.
    pub(crate) fn to_paged_ring(self) -> extended::PagedRing {
        extended::PagedRing {
            address: self.addresses[0],
            offset: self.offset,
            pages: self.count,
            page_order: self.page_order,
            table: self.has_mtt,
            depth: self.depth,
        }
    }
}
