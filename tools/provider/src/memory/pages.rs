// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory for the driver to pin, and the rings in it.

use super::{Mapping, read_barrier};
use crate::{
    errno::{ENOMEM, Result},
    sys,
};
use ferrule_hw::{limits::PAGE_SIZE, ring::Memory};
use std::{
    slice,
    sync::atomic::{AtomicU64, Ordering},
};

/// Whole pages, zeroed at first, that stay with the parent across `fork`.
///
/// The kernel gives a child its own copy of a pinned page. For a program that has called
/// `ibv_fork_init`, the child does not get the pages at all.
pub(crate) struct Pages(Mapping);

impl Pages {
    /// The fewest pages that hold `bytes`.
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        let length = bytes.checked_next_multiple_of(PAGE_SIZE).ok_or(ENOMEM)?;
        let mapping = Mapping::new(length, None)?;
        // SAFETY: The range is mapped, and `drop` undoes the call before it is unmapped.
        match unsafe { sys::ibv_dontfork_range(mapping.start, length) } {
            0 => Ok(Self(mapping)),
            _ => Err(ENOMEM),
        }
    }

    /// Where the pages start, for the driver.
    pub(crate) fn address(&self) -> u64 {
        self.0.start.expose_provenance() as u64
    }

    /// Their size in bytes.
    pub(crate) fn length(&self) -> usize {
        self.0.length
    }

    #[inline]
    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: The range is aligned, initialised and mapped for as long as `self` lives. Atomics
        // allow the adapter to change it at any time.
        unsafe { slice::from_raw_parts(self.0.start.cast(), self.0.length / 8) }
    }

    /// The ring that starts `offset` bytes in.
    #[inline]
    pub(crate) fn ring(&self, offset: usize) -> Ring<'_> {
        Ring(self.words().get(offset / 8..).unwrap_or_default())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` passed the same range to `ibv_dontfork_range`, and it is still mapped.
        unsafe { sys::ibv_dofork_range(self.0.start, self.0.length) };
    }
}

/// The words under a queue.
pub(crate) struct Ring<'a>(&'a [AtomicU64]);

impl Memory for Ring<'_> {
    #[inline]
    fn load(&self, index: usize) -> u64 {
        let word = self.0.get(index);
        word.map_or(0, |word| u64::from_le(word.load(Ordering::Relaxed)))
    }

    #[inline]
    fn store(&self, index: usize, value: u64) {
        if let Some(word) = self.0.get(index) {
            word.store(value.to_le(), Ordering::Relaxed);
        }
    }

    #[inline]
    fn read_barrier(&self) {
        read_barrier();
    }
}
