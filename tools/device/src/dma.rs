// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device's access to host memory.
//!
//! The host may change its memory at any time, so the device reaches it only through volatile slices
//! and atomics, and never through references to plain data.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use ferrule_hw::DmaAddress;
use ferrule_transport::AccessError;
use vm_memory::{Bytes, VolatileMemory, VolatileSlice};

use crate::foreign::ForeignMemory;

/// A DMA access has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

impl From<Fault> for AccessError {
    fn from(_: Fault) -> Self {
        Self::Unreachable
    }
}

/// Whether the device reads or writes host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The device reads.
    Read,
    /// The device writes.
    Write,
}

/// The host memory that a device can reach, by DMA address.
pub trait Dma {
    /// Returns the contiguous memory that contains `address`, and the offset of `address` in it.
    fn mapping(
        &self,
        address: DmaAddress,
        direction: Direction,
    ) -> Result<(VolatileSlice<'_>, usize), Fault>;

    /// Returns the longest contiguous prefix of the `length` bytes at `address`. The result is empty
    /// only if `length` is zero.
    #[inline]
    fn prefix(
        &self,
        address: DmaAddress,
        length: usize,
        direction: Direction,
    ) -> Result<VolatileSlice<'_>, Fault> {
        let (mapping, offset) = self.mapping(address, direction)?;
        prefix_at(&mapping, offset, length).ok_or(Fault)
    }

    /// Returns whether any memory is [foreign](Self::foreign).
    fn has_foreign(&self) -> bool;

    /// Returns the process whose private memory is at `address`, if any, and the virtual address
    /// there. [`Self::prefix`] fails for such memory.
    fn foreign(&self, address: DmaAddress) -> Option<(&dyn ForeignMemory, u64)>;

    /// Records that an access has failed, for the given `reason`.
    fn fault(&self, address: DmaAddress, direction: Direction, reason: &str) -> Fault;

    /// Reads little-endian words in ascending order, each with a single load. They must be aligned
    /// and contiguous.
    #[inline]
    fn read_into(&self, address: DmaAddress, words: &mut [u64]) -> Result<(), Fault> {
        if let Some((process, address)) = self.foreign(address) {
            return read_foreign(process, address, words);
        }
        let slice = self.prefix(address, size_of_val(words), Direction::Read)?;
        // If the first word is aligned, all are.
        let source = (slice.get_atomic_ref::<AtomicU64>(0))
            .and_then(|_| slice.get_array_ref::<u64>(0, words.len()))
            .map_err(|_| self.fault(address, Direction::Read, "it is misaligned"))?;
        source.copy_to(words);
        words
            .iter_mut()
            .for_each(|word| *word = u64::from_le(*word));
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Returns the `N` little-endian words at `address`, which must be aligned and contiguous.
    #[inline]
    fn read<const N: usize>(&self, address: DmaAddress) -> Result<[u64; N], Fault> {
        let mut words = [0; N];
        self.read_into(address, &mut words).map(|()| words)
    }

    /// Writes little-endian words. The first is written last, because it has the owner bit of a CQE
    /// or an EQE.
    fn publish(&self, address: DmaAddress, words: &[u64]) -> Result<(), Fault> {
        if let Some((process, address)) = self.foreign(address) {
            return publish_foreign(process, address, words);
        }
        let slice = self.prefix(address, size_of_val(words), Direction::Write)?;
        for (index, word) in words.iter().enumerate().rev() {
            (slice.store(word.to_le(), index * size_of::<u64>(), Ordering::Release))
                .map_err(|_| self.fault(address, Direction::Write, "it is misaligned"))?;
        }
        Ok(())
    }
}

/// Returns up to `length` bytes at `offset` in a mapping, if the mapping has that offset.
#[inline(always)]
fn prefix_at<'m>(
    mapping: &VolatileSlice<'m>,
    offset: usize,
    length: usize,
) -> Option<VolatileSlice<'m>> {
    let rest = mapping.len().checked_sub(offset).filter(|rest| *rest > 0)?;
    mapping.subslice(offset, length.min(rest)).ok()
}

/// Remembers the last mapping that was accessed in one direction, which usually has the next page of a
/// message too.
pub(crate) struct MappingCache<'m, M> {
    memory: &'m M,
    direction: Direction,
    /// The DMA address at which `mapping` starts.
    start: u64,
    mapping: VolatileSlice<'m>,
}

impl<'m, M: Dma> MappingCache<'m, M> {
    pub(crate) fn new(memory: &'m M, direction: Direction) -> Self {
        Self {
            memory,
            direction,
            start: 0,
            mapping: VolatileSlice::from(&mut [][..]),
        }
    }

    /// Returns what [`Dma::prefix`] would.
    #[inline(always)]
    pub(crate) fn prefix(
        &mut self,
        address: DmaAddress,
        length: usize,
    ) -> Result<VolatileSlice<'m>, Fault> {
        let offset = address.0.wrapping_sub(self.start).try_into().ok();
        if let Some(hit) = offset.and_then(|offset| prefix_at(&self.mapping, offset, length)) {
            return Ok(hit);
        }
        let (mapping, offset) = self.memory.mapping(address, self.direction)?;
        (self.start, self.mapping) = (address.0.wrapping_sub(offset as u64), mapping);
        prefix_at(&mapping, offset, length).ok_or(Fault)
    }
}

/// Reads words from a ring that is in the memory of an application's own allocator.
#[cold]
fn read_foreign(process: &dyn ForeignMemory, address: u64, words: &mut [u64]) -> Result<(), Fault> {
    let mut bytes = vec![[0; 8]; words.len()];
    (process.read(address, bytes.as_flattened_mut())).map_err(|_| Fault)?;
    (words.iter_mut().zip(bytes)).for_each(|(word, bytes)| *word = u64::from_le_bytes(bytes));
    Ok(())
}

/// Writes words to a ring that is in the memory of an application's own allocator. A copy need not
/// store a word at once, so the first byte, which has a CQE's owner bit, is written by itself.
#[cold]
fn publish_foreign(process: &dyn ForeignMemory, address: u64, words: &[u64]) -> Result<(), Fault> {
    let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let (first, rest) = bytes.split_at_checked(1).ok_or(Fault)?;
    (process.write(address.wrapping_add(1), [rest, &[]]))
        .and_then(|()| process.write(address, [first, &[]]))
        .map_err(|_| Fault)
}
