// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accesses to guest memory through an MR or an MW, and the checks on them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

use ferrule_hw::extended::MinMax;
use ferrule_hw::sqe::Remote;
use ferrule_hw::{Access, DmaAddress, Key, Sge};
use ferrule_transport::{AccessError, Atomic, Flush, Payload as _};
use vm_memory::VolatileMemory;

use super::last_address;
use super::{Accessor, MrKind, MrRange, MrTable};
use crate::dma::{Direction, Dma};
use crate::limits::CAPABILITIES;
use crate::page_table::PageTable;
use crate::payload::{Fragments, Payload, TargetFragments};

/// Guest memory as one QP or SRQ may see it. An empty range is always allowed, whatever its key.
pub(crate) struct MemoryView<'r, 'm, M> {
    pub(super) mrs: &'r MrTable,
    pub(super) accessor: Accessor,
    pub(super) memory: &'m M,
}

impl<'r, 'm, M: Dma> MemoryView<'r, 'm, M> {
    /// Checks that `key` grants an access right, and returns the range that it covers. `None` means
    /// that the key is for DMA addresses.
    #[inline]
    fn open(&self, key: Key, right: Access) -> Result<Option<&'r MrRange>, AccessError> {
        let local = right == Access::LOCAL_READ || right == Access::LOCAL_WRITE;
        if key == CAPABILITIES.dma_key && local && self.accessor.privileged {
            return Ok(None);
        }
        let mr = (self.mrs.table.get(key.index()))
            .filter(|mr| mr.tag == key.tag())
            .ok_or(AccessError::Key)?;
        let covered = match &mr.kind {
            MrKind::Normal { range: covered, .. }
            | MrKind::Fast {
                range: Some(covered),
                ..
            } => Some(covered),
            MrKind::Dma if self.accessor.privileged => None,
            MrKind::Window {
                bound: Some(bound), ..
            } if !local => {
                Some((self.mrs.window_range(bound, self.accessor)).ok_or(AccessError::Key)?)
            }
            MrKind::Dma | MrKind::Fast { .. } | MrKind::Window { .. } => {
                return Err(AccessError::Key);
            }
        };
        if mr.pdn != self.accessor.pdn {
            return Err(AccessError::Domain);
        }
        if !(mr.access | Access::LOCAL_READ).contains(right) {
            return Err(AccessError::Rights);
        }
        Ok(covered)
    }

    /// Checks an access to a range that is not empty. Returns its page table and its offset there,
    /// or `None` if its address is a DMA address.
    #[inline]
    fn authorize(
        &self,
        range: Sge,
        right: Access,
    ) -> Result<Option<(&'r PageTable, u64)>, AccessError> {
        let (address, length) = (range.address, range.length.into());
        match self.open(range.key, right)? {
            Some(covered) => Ok(Some((&covered.pages, covered.position(address, length)?))),
            None => last_address(address, length).map(|_| None),
        }
    }

    /// Checks an access without making it.
    pub(crate) fn check(&self, range: Sge, right: Access) -> Result<(), AccessError> {
        match range.length {
            0 => Ok(()),
            _ => self.authorize(range, right).map(drop),
        }
    }

    /// Checks that every SGE of a work request may be written.
    pub(crate) fn check_buffers(&self, buffers: &[Sge]) -> Result<(), AccessError> {
        (buffers.iter()).try_for_each(|buffer| self.check(*buffer, Access::LOCAL_WRITE))
    }

    /// Checks an access to a range that is no longer than a packet, and appends its memory to
    /// `fragments`.
    pub(crate) fn resolve<const N: usize>(
        &self,
        range: Sge,
        right: Access,
        fragments: &mut Fragments<'m, N>,
    ) -> Result<(), AccessError> {
        if range.length == 0 {
            return Ok(());
        }
        let direction = match right {
            Access::LOCAL_READ | Access::REMOTE_READ => Direction::Read,
            _ => Direction::Write,
        };
        let mut push = |address, length: u64| {
            let length = length.try_into().unwrap_or(usize::MAX);
            fragments.push(self.memory, address, length, direction)
        };
        match self.authorize(range, right)? {
            Some((pages, position)) => {
                pages.runs(self.memory, (position, range.length.into()), push)
            }
            None => push(DmaAddress(range.address), range.length.into()),
        }
    }

    /// Checks an access to the `length` bytes at `offset` in a scatter/gather list, and appends
    /// their memory to `fragments`.
    #[inline]
    pub(crate) fn resolve_list<const N: usize>(
        &self,
        sges: impl IntoIterator<Item = Sge>,
        (offset, length): (u32, u32),
        right: Access,
        fragments: &mut Fragments<'m, N>,
    ) -> Result<(), AccessError> {
        let (mut skip, mut left) = (offset, length);
        for sge in sges {
            let skipped = skip.min(sge.length);
            let part = Sge {
                address: sge.address.wrapping_add(skipped.into()),
                length: left.min(sge.length - skipped),
                key: sge.key,
            };
            self.resolve(part, right, fragments)?;
            (skip, left) = (skip - skipped, left - part.length);
        }
        (left == 0).then_some(()).ok_or(AccessError::Bounds)
    }

    /// Stores a payload at `offset` in a scatter list. On an error, none of it is stored.
    ///
    /// See [`Payload::copy_to`] for the meaning of `last`.
    pub(crate) fn write(
        &self,
        buffers: &[Sge],
        offset: u32,
        right: Access,
        payload: &Payload<'_>,
        last: bool,
    ) -> Result<(), AccessError> {
        let (mut fragments, part) = (TargetFragments::default(), (offset, payload.length()));
        self.resolve_list(buffers.iter().copied(), part, right, &mut fragments)?;
        payload.copy_to(&fragments, last);
        Ok(())
    }

    /// Applies one of the host CPU's atomic operations to a word, so that it is atomic against the
    /// guest's CPUs too.
    fn with_word<T>(
        &self,
        Remote { key, address }: Remote,
        right: Access,
        apply: impl FnOnce(&AtomicU64) -> T,
    ) -> Result<T, AccessError> {
        let (mut fragments, length) = (TargetFragments::default(), Atomic::SIZE);
        let range = Sge {
            key,
            address,
            length,
        };
        self.resolve(range, right, &mut fragments)?;
        let word =
            (fragments.first()).and_then(|fragment| fragment.get_atomic_ref::<AtomicU64>(0).ok());
        word.map(apply).ok_or(AccessError::Unreachable)
    }

    /// Executes a peer's atomic request, and returns the word's original value.
    pub(crate) fn atomic(&self, word: Remote, atomic: Atomic) -> Result<u64, AccessError> {
        self.with_word(word, Access::REMOTE_ATOMIC, |word| match atomic {
            Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
            Atomic::CompareSwap { compare, swap } => {
                let (Ok(original) | Err(original)) =
                    word.compare_exchange(compare, swap, SeqCst, SeqCst);
                original
            }
        })
    }

    /// Executes a chain's MAX or MIN on a local word, and returns its original value.
    pub(crate) fn min_max(
        &self,
        word: Remote,
        extreme: MinMax,
        value: u64,
    ) -> Result<u64, AccessError> {
        self.with_word(word, Access::LOCAL_WRITE, |word| match extreme {
            MinMax::Max => word.fetch_max(value, SeqCst),
            MinMax::Min => word.fetch_min(value, SeqCst),
        })
    }

    /// Executes a peer's ATOMIC WRITE of a little-endian word.
    pub(crate) fn atomic_write(&self, word: Remote, value: u64) -> Result<(), AccessError> {
        self.with_word(word, Access::REMOTE_WRITE, |word| {
            word.store(value.to_le(), SeqCst);
        })
    }

    /// Executes a peer's FLUSH, which makes earlier writes visible to every CPU. No MR can make
    /// them persistent.
    pub(crate) fn flush(&self, range: Sge, flush: &Flush) -> Result<(), AccessError> {
        match flush.whole_mr {
            true => self.open(range.key, Access::REMOTE_FLUSH).map(drop),
            false => self.check(range, Access::REMOTE_FLUSH),
        }?;
        if flush.persistent {
            return Err(AccessError::Rights);
        }
        fence(SeqCst);
        Ok(())
    }
}
