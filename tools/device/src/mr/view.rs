// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks on each access to a region or a window, and the accesses themselves.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

use ferrule_hw::extended::Extreme;
use ferrule_hw::{Access, DmaAddress, Key, Sge};
use ferrule_transport::{Atomic, Flush, Payload as _, Violation};
use vm_memory::VolatileMemory;

use super::last_address;
use super::{Accessor, MrKind, MrRange, MrTable};
use crate::dma::{Direction, Dma};
use crate::limits::CAPABILITIES;
use crate::page_table::PageTable;
use crate::payload::{Fragments, Payload, TargetFragments};

/// Guest memory as one queue may see it. An empty range is always allowed, whatever its key.
pub(crate) struct MemoryView<'r, 'm, M> {
    pub(super) mrs: &'r MrTable,
    pub(super) accessor: Accessor,
    pub(super) memory: &'m M,
}

impl<'r, 'm, M: Dma> MemoryView<'r, 'm, M> {
    /// Checks that a key grants a right. `None` means that it names bus addresses.
    #[inline]
    fn open(&self, key: Key, right: Access) -> Result<Option<&'r MrRange>, Violation> {
        let local = right == Access::LOCAL_READ || right == Access::LOCAL_WRITE;
        if key == CAPABILITIES.dma_key && local && self.accessor.privileged {
            return Ok(None);
        }
        let region = (self.mrs.table.get(key.index()))
            .filter(|region| region.tag == key.tag())
            .ok_or(Violation::Key)?;
        let span = match &region.kind {
            MrKind::Normal { span, .. }
            | MrKind::Fast {
                span: Some(span), ..
            } => Some(span),
            MrKind::Dma if self.accessor.privileged => None,
            MrKind::Window {
                bound: Some(bound), ..
            } if !local => Some((self.mrs.through(bound, self.accessor)).ok_or(Violation::Key)?),
            MrKind::Dma | MrKind::Fast { .. } | MrKind::Window { .. } => {
                return Err(Violation::Key);
            }
        };
        if region.pdn != self.accessor.pdn {
            return Err(Violation::Domain);
        }
        if !(region.access | Access::LOCAL_READ).contains(right) {
            return Err(Violation::Rights);
        }
        Ok(span)
    }

    /// Checks an access to a range that is not empty, and returns where it starts in which pages.
    /// `None` means that it is of bus addresses.
    #[inline]
    fn authorize(
        &self,
        range: Sge,
        right: Access,
    ) -> Result<Option<(&'r PageTable, u64)>, Violation> {
        let (address, length) = (range.address, range.length.into());
        match self.open(range.key, right)? {
            Some(span) => Ok(Some((&span.pages, span.position(address, length)?))),
            None => last_address(address, length).map(|_| None),
        }
    }

    /// Checks an access without making it.
    pub(crate) fn check(&self, range: Sge, right: Access) -> Result<(), Violation> {
        match range.length {
            0 => Ok(()),
            _ => self.authorize(range, right).map(drop),
        }
    }

    /// Checks that each of a request's buffers may be written.
    pub(crate) fn check_buffers(&self, buffers: &[Sge]) -> Result<(), Violation> {
        (buffers.iter()).try_for_each(|buffer| self.check(*buffer, Access::LOCAL_WRITE))
    }

    /// Checks an access to a range of at most one packet, and appends its memory to `fragments`.
    pub(crate) fn resolve<const N: usize>(
        &self,
        range: Sge,
        right: Access,
        fragments: &mut Fragments<'m, N>,
    ) -> Result<(), Violation> {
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

    /// Does the same for the `length` bytes that follow the first `offset` of a list.
    #[inline]
    pub(crate) fn resolve_list<const N: usize>(
        &self,
        elements: impl IntoIterator<Item = Sge>,
        (offset, length): (u32, u32),
        right: Access,
        fragments: &mut Fragments<'m, N>,
    ) -> Result<(), Violation> {
        let (mut skip, mut left) = (offset, length);
        for element in elements {
            let skipped = skip.min(element.length);
            let part = Sge {
                address: element.address.wrapping_add(skipped.into()),
                length: left.min(element.length - skipped),
                key: element.key,
            };
            self.resolve(part, right, fragments)?;
            (skip, left) = (skip - skipped, left - part.length);
        }
        (left == 0).then_some(()).ok_or(Violation::Bounds)
    }

    /// Stores a payload at `offset` in a list of buffers, or on an error none of it.
    ///
    /// See [`Payload::copy_to`] for `last`.
    pub(crate) fn write(
        &self,
        buffers: &[Sge],
        offset: u32,
        right: Access,
        payload: &Payload<'_>,
        last: bool,
    ) -> Result<(), Violation> {
        let (mut fragments, part) = (TargetFragments::default(), (offset, payload.length()));
        self.resolve_list(buffers.iter().copied(), part, right, &mut fragments)?;
        payload.copy_to(&fragments, last);
        Ok(())
    }

    /// Applies a host atomic to a word, so that it is atomic against the guest's CPUs too.
    fn with_word<T>(
        &self,
        (key, address): (Key, u64),
        right: Access,
        apply: impl FnOnce(&AtomicU64) -> T,
    ) -> Result<T, Violation> {
        let (mut fragments, length) = (TargetFragments::default(), Atomic::SIZE);
        let range = Sge {
            key,
            address,
            length,
        };
        self.resolve(range, right, &mut fragments)?;
        let word =
            (fragments.first()).and_then(|fragment| fragment.get_atomic_ref::<AtomicU64>(0).ok());
        word.map(apply).ok_or(Violation::Unreachable)
    }

    /// Runs a peer's atomic, and returns what the word held.
    pub(crate) fn atomic(&self, key: Key, address: u64, atomic: Atomic) -> Result<u64, Violation> {
        self.with_word((key, address), Access::REMOTE_ATOMIC, |word| match atomic {
            Atomic::FetchAdd(add) => word.fetch_add(add, SeqCst),
            Atomic::CompareSwap { compare, swap } => {
                let (Ok(original) | Err(original)) =
                    word.compare_exchange(compare, swap, SeqCst, SeqCst);
                original
            }
        })
    }

    /// Runs a local MAX or MIN, and returns what the word held.
    pub(crate) fn min_max(
        &self,
        key: Key,
        address: u64,
        extreme: Extreme,
        value: u64,
    ) -> Result<u64, Violation> {
        self.with_word((key, address), Access::LOCAL_WRITE, |word| match extreme {
            Extreme::Max => word.fetch_max(value, SeqCst),
            Extreme::Min => word.fetch_min(value, SeqCst),
        })
    }

    /// Stores a peer's little-endian word whole.
    pub(crate) fn atomic_write(&self, key: Key, address: u64, value: u64) -> Result<(), Violation> {
        self.with_word((key, address), Access::REMOTE_WRITE, |word| {
            word.store(value.to_le(), SeqCst);
        })
    }

    /// Makes earlier writes visible to every CPU. No region can make them persistent.
    pub(crate) fn flush(&self, range: Sge, flush: &Flush) -> Result<(), Violation> {
        match flush.whole_region {
            true => self.open(range.key, Access::REMOTE_FLUSH).map(drop),
            false => self.check(range, Access::REMOTE_FLUSH),
        }?;
        if flush.persistent {
            return Err(Violation::Rights);
        }
        fence(SeqCst);
        Ok(())
    }
}
