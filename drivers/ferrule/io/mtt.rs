// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory translation tables (MTTs): the lists of DMA addresses from which the adapter finds the
//! pages of an MR or of a ring.

use crate::prelude::*;
use ferrule_hw::{
    limits,
    DmaAddress, //
};
use kernel::{
    device::Bound,
    page::PAGE_SIZE,
    pci, //
};
use kernel_ext::dma::Words;

/// The number of entries in each table of a multi-level MTT. Such a table is one CPU page.
pub(crate) const MTT_ENTRIES_PER_PAGE: usize = PAGE_SIZE / 8;

/// A list of pages, either short enough to go inline in a command or held in tables in DMA memory.
#[derive(Default)]
pub(crate) struct Mtt {
    tables: KVVec<Words>,
    /// The number of levels of tables, which is zero for an inline list.
    pub(crate) levels: u8,
    /// The addresses to put in the command: those of the pages if `levels` is zero, and otherwise
    /// that of the top table.
    pub(crate) addresses: [DmaAddress; limits::INLINE_PAGES],
}

/// Allocates a table, and fills it with the next `count` of `entries`.
fn build_table(
    pdev: &pci::Device<Bound>,
    entries: &mut impl Iterator<Item = u64>,
    count: usize,
) -> Result<Words> {
    let table = Words::zeroed(pdev.as_ref(), count)?;
    for index in 0..count {
        table.store(index, entries.next().ok_or(EINVAL)?)?;
    }
    Ok(table)
}

/// Builds one level of a multi-level MTT: as many tables of one page as `entries` need.
fn build_level(
    pdev: &pci::Device<Bound>,
    mut entries: impl ExactSizeIterator<Item = u64>,
) -> Result<KVVec<Words>> {
    let mut tables = KVVec::new();
    tables.reserve(entries.len().div_ceil(MTT_ENTRIES_PER_PAGE), GFP_KERNEL)?;
    while entries.len() != 0 {
        let count = entries.len().min(MTT_ENTRIES_PER_PAGE);
        tables.push(build_table(pdev, &mut entries, count)?, GFP_KERNEL)?;
    }
    Ok(tables)
}

impl Mtt {
    /// Lists `pages` inline if there are at most `inline`, and otherwise in one contiguous table.
    pub(crate) fn flat(
        pdev: &pci::Device<Bound>,
        mut pages: impl ExactSizeIterator<Item = u64>,
        inline: usize,
    ) -> Result<Self> {
        let mut mtt = Self::default();
        let count = pages.len();
        if count <= inline.min(limits::INLINE_PAGES) {
            for address in mtt.addresses.iter_mut().take(count) {
                *address = DmaAddress(pages.next().ok_or(EINVAL)?);
            }
        } else {
            mtt.set_top_table(build_table(pdev, &mut pages, count)?)?;
        }
        Ok(mtt)
    }

    /// Lists `pages` in two or more levels of tables, each of which is at most one CPU page.
    pub(crate) fn multi_level(
        pdev: &pci::Device<Bound>,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        let mut mtt = Self::default();
        let mut lower = build_level(pdev, pages)?;
        while mtt.levels + 2 <= limits::MAX_TABLE_LEVELS {
            let mut upper = build_level(pdev, lower.iter().map(Words::address))?;
            mtt.tables.reserve(lower.len(), GFP_KERNEL)?;
            for table in lower {
                mtt.tables.push(table, GFP_KERNEL)?;
            }
            mtt.levels += 1;
            if upper.len() == 1 {
                mtt.set_top_table(upper.pop().ok_or(EINVAL)?)?;
                return Ok(mtt);
            }
            lower = upper;
        }
        Err(refuse(EINVAL, fmt!("the MR needs too many MTT levels")))
    }

    fn set_top_table(&mut self, table: Words) -> Result {
        self.addresses[0] = DmaAddress(table.address());
        self.levels += 1;
        Ok(self.tables.push(table, GFP_KERNEL)?)
    }
}
