// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Translation tables: lists of page addresses, for the adapter to read.

use ferrule_hw::{
    limits::{
        INLINE_PAGES,
        MAX_TABLE_LEVELS, //
    },
    DmaAddress, //
};
use kernel::{
    device::Bound,
    page::PAGE_SIZE,
    pci,
    prelude::*, //
};
use kernel_ext::dma::Words;

/// The entries in each table of a tree, which is one of the CPU's pages.
const FAN_OUT: usize = PAGE_SIZE / 8;

/// The way from a command to a list of pages.
#[derive(Default)]
pub(crate) struct Translation {
    tables: KVVec<Words>,
    /// The levels of table above the pages.
    pub(crate) levels: u8,
    /// For the command: the pages if there are no levels, otherwise the top table.
    pub(crate) addresses: [DmaAddress; INLINE_PAGES],
}

/// A table of the next `count` of `entries`.
fn table(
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

/// Tables of [`FAN_OUT`] that hold all of `entries`.
fn level(
    pdev: &pci::Device<Bound>,
    mut entries: impl ExactSizeIterator<Item = u64>,
) -> Result<KVVec<Words>> {
    let mut tables = KVVec::with_capacity(entries.len().div_ceil(FAN_OUT), GFP_KERNEL)?;
    while entries.len() != 0 {
        let count = entries.len().min(FAN_OUT);
        tables.push(table(pdev, &mut entries, count)?, GFP_KERNEL)?;
    }
    Ok(tables)
}

impl Translation {
    /// No table if there are at most `inline` pages, otherwise one contiguous table.
    pub(crate) fn flat(
        pdev: &pci::Device<Bound>,
        mut pages: impl ExactSizeIterator<Item = u64>,
        inline: usize,
    ) -> Result<Self> {
        let mut this = Self::default();
        let count = pages.len();
        if count <= inline.min(INLINE_PAGES) {
            for place in this.addresses.iter_mut().take(count) {
                *place = DmaAddress(pages.next().ok_or(EINVAL)?);
            }
        } else {
            this.add_top(table(pdev, &mut pages, count)?)?;
        }
        Ok(this)
    }

    /// Whether `pages` are too many for a flat table of one page.
    pub(crate) fn needs_tree(pages: usize) -> bool {
        pages > FAN_OUT
    }

    /// Two or more levels of tables, each of one page.
    pub(crate) fn tree(
        pdev: &pci::Device<Bound>,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        let mut this = Self::default();
        let mut lower = level(pdev, pages)?;
        while this.levels + 2 <= MAX_TABLE_LEVELS {
            let mut upper = level(pdev, lower.iter().map(Words::address))?;
            this.tables.reserve(lower.len(), GFP_KERNEL)?;
            for table in lower {
                this.tables.push(table, GFP_KERNEL)?;
            }
            this.levels += 1;
            if upper.len() == 1 {
                this.add_top(upper.pop().ok_or(EINVAL)?)?;
                return Ok(this);
            }
            lower = upper;
        }
        Err(EINVAL)
    }

    fn add_top(&mut self, table: Words) -> Result {
        self.addresses[0] = DmaAddress(table.address());
        self.levels += 1;
        Ok(self.tables.push(table, GFP_KERNEL)?)
    }
}
