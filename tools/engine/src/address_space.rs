// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest's bus addresses, as QEMU has mapped them.
//!
//! Guest memory is reached only through volatile slices and atomics, never through references to
//! plain data: the guest may change it at any time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrayvec::ArrayVec;
use ferrule_device::{Direction, Dma, Fault};
use ferrule_hw::DmaAddress;
use ferrule_transport::Mac;
use tracing::error;
use vm_memory::{VolatileMemory, VolatileSlice};

use crate::ram::Ram;

/// Behind an IOMMU each page is a mapping, so this allows 8 GiB to be mapped at once.
const MAX_MAPPINGS: usize = 1 << 21;
/// After this many faults only every power of two is logged.
const LOGGED_FAULTS: u64 = 16;
/// The least bytes in a large mapping.
const LARGE: u64 = 16 << 20;

/// A range of bus addresses.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The file under it, mapped whole; `None` if QEMU does not share this memory.
    pub file: Option<Arc<Ram>>,
    /// Where it starts in the file.
    pub offset: u64,
    /// Its length in bytes.
    pub length: u64,
    /// Whether the device may read it.
    pub readable: bool,
    /// Whether the device may write it.
    pub writable: bool,
}

/// Everything that one function can reach.
pub(crate) struct AddressSpace {
    port: Mac,
    /// By first address. They never overlap.
    mappings: BTreeMap<u64, Mapping>,
    /// Copies of a few large ones, which are found first. Without an IOMMU they are all the RAM.
    large: ArrayVec<(u64, Mapping), 4>,
    limit: usize,
    /// The number of accesses that have failed.
    pub(crate) faults: Cell<u64>,
}

impl AddressSpace {
    pub(crate) fn new(port: Mac) -> Self {
        Self {
            port,
            mappings: BTreeMap::new(),
            large: ArrayVec::new(),
            limit: MAX_MAPPINGS,
            faults: Cell::new(0),
        }
    }

    /// Adds a mapping in the place of any that it overlaps.
    pub(crate) fn map(&mut self, start: u64, mapping: Mapping) {
        self.unmap(start, mapping.length);
        if self.insert(start, mapping.clone()) && mapping.length >= LARGE {
            let _ = self.large.try_push((start, mapping));
        }
    }

    /// Adds a mapping, unless there are too many. Accesses to it then fault.
    fn insert(&mut self, start: u64, mapping: Mapping) -> bool {
        let fits = mapping.length > 0 && self.mappings.len() < self.limit;
        if fits {
            self.mappings.insert(start, mapping);
        }
        fits
    }

    /// Removes a range, which may cover many mappings or part of one.
    pub(crate) fn unmap(&mut self, start: u64, length: u64) {
        let Some(last) = length.checked_sub(1).map(|span| start.saturating_add(span)) else {
            return;
        };
        (self.large)
            .retain(|(first, large)| last < *first || start.saturating_sub(*first) >= large.length);
        self.split(start);
        if let Some(end) = last.checked_add(1) {
            self.split(end);
        }
        while let Some((&address, _)) = self.mappings.range(start..=last).next() {
            self.mappings.remove(&address);
        }
    }

    /// Makes sure that no mapping has bytes on both sides of `address`.
    fn split(&mut self, address: u64) {
        let Some((start, head)) = self.mappings.range_mut(..address).next_back() else {
            return;
        };
        let kept = address - start;
        if kept < head.length {
            let (offset, length) = (head.offset.saturating_add(kept), head.length - kept);
            let tail = Mapping {
                offset,
                length,
                ..head.clone()
            };
            head.length = kept;
            self.insert(address, tail);
        }
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.port);
    }

    /// Returns the mapping that has `address`, and how far into it that is.
    #[inline]
    fn find(&self, DmaAddress(address): DmaAddress) -> Option<(u64, &Mapping)> {
        let within = |start: u64, mapping: &Mapping| {
            address
                .checked_sub(start)
                .filter(|skip| *skip < mapping.length)
        };
        let mut large = self.large.iter();
        (large.find_map(|(start, large)| Some((within(*start, large)?, large)))).or_else(|| {
            let (start, mapping) = self.mappings.range(..=address).next_back()?;
            Some((within(*start, mapping)?, mapping))
        })
    }
}

impl Dma for AddressSpace {
    #[inline]
    fn prefix(
        &self,
        address: DmaAddress,
        length: usize,
        direction: Direction,
    ) -> Result<VolatileSlice<'_>, Fault> {
        let fault = |reason| self.fault(address, direction, reason);
        let (skip, mapping) = self
            .find(address)
            .ok_or_else(|| fault("it is not mapped"))?;
        let allowed = match direction {
            Direction::Read => mapping.readable,
            Direction::Write => mapping.writable,
        };
        if !allowed {
            return Err(fault("its mapping forbids that"));
        }
        let file = mapping.file.as_ref().ok_or_else(|| {
            fault("QEMU does not share it; give the guest a memory-backend-memfd with share=on")
        })?;
        if file.is_lost() {
            return Err(fault("its file has shrunk, or the host has no page for it"));
        }
        let length = length.min(usize::try_from(mapping.length - skip).unwrap_or(usize::MAX));
        usize::try_from(mapping.offset.saturating_add(skip))
            .ok()
            .and_then(|offset| file.get_slice(offset, length).ok())
            .ok_or_else(|| fault("it is beyond the end of its file"))
    }

    #[cold]
    fn fault(&self, address: DmaAddress, direction: Direction, reason: &str) -> Fault {
        let count = self.faults.get().saturating_add(1);
        self.faults.set(count);
        if count <= LOGGED_FAULTS || count.is_power_of_two() {
            let (port, address) = (self.port, address.0);
            error!("{port}: DMA fault {count}: {direction:?} at {address:#x}, but {reason}");
        }
        Fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_do_not_make_more_mappings_than_the_limit() {
        let mut space = AddressSpace::new(Mac([2; 6]));
        space.limit = 100;
        let whole = Mapping {
            file: None,
            offset: 0,
            length: 1 << 20,
            readable: true,
            writable: true,
        };
        space.map(0, whole.clone());
        (1..200).for_each(|hole| space.unmap(2 * hole, 1));
        space.map(1 << 30, whole);
        assert_eq!(space.mappings.len(), 100);
    }

    #[test]
    fn a_large_mapping_is_gone_wherever_it_is_unmapped() {
        let large = Mapping {
            file: None,
            offset: 0,
            length: LARGE,
            readable: true,
            writable: true,
        };
        for hole in [LARGE - 1, LARGE, LARGE + 7, 2 * LARGE - 1, 2 * LARGE] {
            let mut space = AddressSpace::new(Mac([2; 6]));
            space.map(LARGE, large.clone());
            space.unmap(hole, 1);
            for address in hole - 1..=hole + 1 {
                let mapped = address != hole && (LARGE..2 * LARGE).contains(&address);
                assert_eq!(space.find(DmaAddress(address)).is_some(), mapped);
            }
        }
    }
}
