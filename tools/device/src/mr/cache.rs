// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A cache of one address translation, for many small accesses to the same page.

use ferrule_hw::sqe::Remote;
use ferrule_hw::{Access, Key, Sge};
use vm_memory::VolatileSlice;

use super::view::MemoryView;
use crate::dma::Dma;

/// Remembers the page that was last accessed with one access right. The cache borrows the MRs and
/// the DMA mappings, so it cannot outlive a change to either.
pub(crate) struct TranslationCache<'r, 'm, M> {
    view: MemoryView<'r, 'm, M>,
    right: Access,
    start: Remote,
    /// The memory from `start` on, to which its key grants the right. It is empty at first.
    memory: VolatileSlice<'m>,
}

impl<'r, 'm, M: Dma> TranslationCache<'r, 'm, M> {
    pub(crate) fn new(view: MemoryView<'r, 'm, M>, right: Access) -> Self {
        let (key, address) = (Key(0), 0);
        Self {
            view,
            right,
            start: Remote { key, address },
            memory: VolatileSlice::from(&mut [][..]),
        }
    }

    /// Returns the memory of a range, if the access is allowed and lies within one page. The range must not
    /// be empty.
    #[inline(always)]
    pub(crate) fn get(&mut self, range: Sge) -> Option<VolatileSlice<'m>> {
        self.look_up(range).or_else(|| self.refill(range))
    }

    #[inline(always)]
    fn look_up(&self, range: Sge) -> Option<VolatileSlice<'m>> {
        let offset = range
            .address
            .wrapping_sub(self.start.address)
            .try_into()
            .ok()?;
        (self.memory.subslice(offset, range.length as usize).ok())
            .filter(|_| range.key == self.start.key)
    }

    #[inline(never)]
    fn refill(&mut self, range @ Sge { key, address, .. }: Sge) -> Option<VolatileSlice<'m>> {
        let start = Remote { key, address };
        (self.start, self.memory) = (start, self.view.rest_of_page(start, self.right)?);
        self.look_up(range)
    }
}
