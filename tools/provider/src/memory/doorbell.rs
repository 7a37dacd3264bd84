// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's doorbell registers.

use super::{
    Mapping,
    barrier::{full_barrier, read_register, write_barrier, write_register},
    publish,
};
use crate::errno::{EPROTO, Result};
use ferrule_hw::{extended::CLOCK_OFFSET, limits::PAGE_SIZE};
use std::{
    ffi::c_int,
    sync::atomic::{AtomicU64, Ordering},
};

/// A page of doorbell registers.
pub(crate) struct DoorbellPage(Mapping);

impl DoorbellPage {
    /// Maps the page that the driver offers at `offset` of the context's file.
    pub(crate) fn map(fd: c_int, offset: u64) -> Result<Self> {
        let offset = offset.try_into().map_err(|_| EPROTO)?;
        Mapping::new(PAGE_SIZE, Some((fd, offset))).map(Self)
    }

    /// Reads the clock of an extended adapter.
    pub(crate) fn clock(&self) -> u64 {
        const { assert!(CLOCK_OFFSET % 8 == 0 && CLOCK_OFFSET < PAGE_SIZE) };
        // SAFETY: The word is aligned and in the page, which is mapped for reading too.
        u64::from_le(unsafe { read_register(self.0.start.byte_add(CLOCK_OFFSET).cast()) })
    }

    /// The register that is `offset` bytes into the page.
    pub(crate) fn doorbell(&self, offset: usize) -> Doorbell<'_> {
        Doorbell {
            page: self,
            // INVARIANT: The remainder is within the page.
            word: offset % PAGE_SIZE / 8,
        }
    }
}

/// One queue's doorbell register.
///
/// # Invariants
///
/// `word` is the index of a 64-bit word of `page`.
pub(crate) struct Doorbell<'a> {
    page: &'a DoorbellPage,
    word: usize,
}

impl Doorbell<'_> {
    /// Stores `value` in the queue's `record`, then in the register.
    ///
    /// An adapter that sees either of them also sees every earlier store.
    #[inline]
    pub(crate) fn ring(&self, record: &AtomicU64, value: u64) {
        publish(record, value);
        write_barrier();
        self.write(value);
    }

    /// Does the same, but leaves the register alone if the adapter has set the queue's `hint`.
    #[inline]
    pub(crate) fn ring_unless(&self, hint: &AtomicU64, record: &AtomicU64, value: u64) {
        publish(record, value);
        // The adapter clears the hint before its last look at the record, so one sees the other.
        full_barrier();
        if hint.load(Ordering::Relaxed) == 0 {
            self.write(value);
        }
    }

    #[inline]
    fn write(&self, value: u64) {
        let register = self.page.0.start.cast::<u64>().wrapping_add(self.word);
        // SAFETY: By the invariant the register is aligned and in the page, which is borrowed.
        unsafe { write_register(register, value.to_le()) };
    }
}

#[cfg(test)]
impl DoorbellPage {
    /// Ordinary memory in the place of an adapter's page.
    pub(crate) fn in_memory() -> Self {
        Self(Mapping::new(PAGE_SIZE, None).unwrap())
    }

    /// Clears the register at `offset` of a page in memory, and returns what it held.
    pub(crate) fn take(&self, offset: usize) -> u64 {
        let word = self.doorbell(offset).word;
        // SAFETY: The word is aligned and in the page.
        unsafe { self.0.start.cast::<u64>().add(word).replace(0) }
    }
}
