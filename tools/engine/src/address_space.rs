// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device's DMA address space, as the engine's owner has mapped it.
//!
//! The guest may change its memory at any time. That memory is therefore accessed only through
//! volatile slices and atomics, and never through references to plain data.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrayvec::ArrayVec;
use ferrule_device::{Direction, Dma, Fault, ForeignMemory};
use ferrule_hw::DmaAddress;
use ferrule_transport::Mac;
use tracing::error;
use vm_memory::{VolatileMemory, VolatileSlice};

use crate::ram::Ram;

/// Behind an IOMMU each page is a separate mapping, so this limit allows 8 GiB to be mapped at
/// once.
const MAX_MAPPINGS: usize = 1 << 21;
/// After this many DMA faults, a fault is logged only if its number is a power of two.
const LOGGED_FAULTS: u64 = 16;
/// The minimum length of a mapping in [`AddressSpace::large`].
const LARGE_MAPPING: u64 = 16 << 20;

/// The host memory behind a range of DMA addresses.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The backing file, which is mapped in full, or `None` if QEMU does not share this memory.
    pub file: Option<Arc<Ram>>,
    /// The offset of the range in the file.
    pub offset: u64,
    /// The length of the range in bytes.
    pub length: u64,
    /// Whether the device may read the range.
    pub readable: bool,
    /// Whether the device may write the range.
    pub writable: bool,
}

/// All the memory that one device can reach by DMA.
pub(crate) struct AddressSpace {
    /// The device's address, for log messages.
    mac: Mac,
    /// The mappings by start address. They never overlap.
    mappings: BTreeMap<u64, Mapping>,
    /// A cache of a few large mappings, which is searched first. Without an IOMMU it covers all of
    /// the guest's RAM.
    large: ArrayVec<(u64, Mapping), 4>,
    /// The address spaces of other processes, each with its length, by start address.
    foreign: BTreeMap<u64, (u64, Arc<dyn ForeignMemory>)>,
    /// The maximum number of mappings.
    limit: usize,
    /// The number of accesses that have failed.
    pub(crate) faults: Cell<u64>,
}

impl AddressSpace {
    pub(crate) fn new(mac: Mac) -> Self {
        Self {
            mac,
            mappings: BTreeMap::new(),
            large: ArrayVec::new(),
            foreign: BTreeMap::new(),
            limit: MAX_MAPPINGS,
            faults: Cell::new(0),
        }
    }

    /// Adds a mapping, after unmapping whatever it overlaps.
    pub(crate) fn map(&mut self, start: u64, mapping: Mapping) {
        self.unmap(start, mapping.length);
        if self.insert(start, mapping.clone()) && mapping.length >= LARGE_MAPPING {
            let _ = self.large.try_push((start, mapping));
        }
    }

    /// Places the first `length` virtual addresses of a process at `start`. Only unmapping `start`
    /// removes them.
    pub(crate) fn map_foreign(&mut self, start: u64, length: u64, memory: Arc<dyn ForeignMemory>) {
        self.foreign.insert(start, (length, memory));
    }

    /// Adds a mapping, and returns true, unless it is empty or the limit has been reached. Accesses
    /// to a mapping that was left out cause DMA faults.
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
        self.foreign.remove(&start);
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

    /// Splits the mapping that straddles `address`, if there is one, at that address.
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
        *self = Self::new(self.mac);
    }

    /// Returns the offset of `address` in the mapping that contains it, and that mapping.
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
    fn mapping(
        &self,
        address: DmaAddress,
        direction: Direction,
    ) -> Result<(VolatileSlice<'_>, usize), Fault> {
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
        let [start, length, skip] =
            [mapping.offset, mapping.length, skip].map(|it| it.try_into().unwrap_or(usize::MAX));
        let length = length.min(file.size().saturating_sub(start));
        (file.get_slice(start, length).ok())
            .filter(|_| skip < length)
            .map(|memory| (memory, skip))
            .ok_or_else(|| fault("it is beyond the end of its file"))
    }

    #[inline]
    fn has_foreign(&self) -> bool {
        !self.foreign.is_empty()
    }

    #[inline]
    fn foreign(&self, DmaAddress(address): DmaAddress) -> Option<(&dyn ForeignMemory, u64)> {
        if !self.has_foreign() {
            return None;
        }
        let (start, (length, memory)) = self.foreign.range(..=address).next_back()?;
        (address - start < *length).then(|| (&**memory, address - start))
    }

    #[cold]
    fn fault(&self, address: DmaAddress, direction: Direction, reason: &str) -> Fault {
        let count = self.faults.get().saturating_add(1);
        self.faults.set(count);
        if count <= LOGGED_FAULTS || count.is_power_of_two() {
            let (mac, address) = (self.mac, address.0);
            error!("{mac}: DMA fault {count}: {direction:?} at {address:#x}, but {reason}");
        }
        Fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_a_mapping_respects_the_limit() {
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
    fn unmapping_part_of_a_large_mapping_evicts_it_from_the_cache() {
        let large = Mapping {
            file: None,
            offset: 0,
            length: LARGE_MAPPING,
            readable: true,
            writable: true,
        };
        for hole in [
            LARGE_MAPPING - 1,
            LARGE_MAPPING,
            LARGE_MAPPING + 7,
            2 * LARGE_MAPPING - 1,
            2 * LARGE_MAPPING,
        ] {
            let mut space = AddressSpace::new(Mac([2; 6]));
            space.map(LARGE_MAPPING, large.clone());
            space.unmap(hole, 1);
            for address in hole - 1..=hole + 1 {
                let mapped =
                    address != hole && (LARGE_MAPPING..2 * LARGE_MAPPING).contains(&address);
                assert_eq!(space.find(DmaAddress(address)).is_some(), mapped);
            }
        }
    }
}
