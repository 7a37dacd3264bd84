// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's doorbell registers.

use super::{
    Mapping, UserDriver,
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
pub(crate) struct DoorbellPage(Access);

/// How the process reaches the registers of a page.
enum Access {
    Mapped(Mapping),
    /// The user-space driver accesses the page, which is at `offset` of its command file.
    Called {
        driver: UserDriver,
        offset: u64,
    },
}

impl DoorbellPage {
    /// Maps the doorbell page at `offset` of the context's command file descriptor.
    pub(crate) fn map(fd: c_int, offset: u64) -> Result<Self> {
        let offset = offset.try_into().map_err(|_| EPROTO)?;
        let mapping = Mapping::new(PAGE_SIZE, Some((fd, offset)))?;
        Ok(Self(Access::Mapped(mapping)))
    }

    /// Returns the doorbell page at `offset`, which is accessed through calls to `driver`.
    pub(crate) fn through(driver: UserDriver, offset: u64) -> Self {
        Self(Access::Called { driver, offset })
    }

    /// Reads the timestamp clock of an extended adapter. A removed adapter reads as all ones.
    pub(crate) fn clock(&self) -> u64 {
        const { assert!(CLOCK_OFFSET % 8 == 0 && CLOCK_OFFSET < PAGE_SIZE) };
        match &self.0 {
            Access::Mapped(page) => {
                // SAFETY: The word is aligned and in the page, which is mapped for reading too.
                u64::from_le(unsafe { read_register(page.start.byte_add(CLOCK_OFFSET).cast()) })
            }
            Access::Called { driver, .. } => driver.clock().unwrap_or(u64::MAX),
        }
    }

    /// Returns the doorbell register at `offset` bytes into the page.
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
    /// Stores `value` in the queue's doorbell `record`, and then writes it to the register.
    ///
    /// An adapter that observes either write also observes every earlier store.
    #[inline(always)]
    pub(crate) fn ring(&self, record: &AtomicU64, value: u64) {
        publish(record, value);
        write_barrier();
        self.write(value);
    }

    /// Stores `value` in the queue's doorbell `record`, and writes it to the register unless the
    /// adapter has set the suppression flag, `suppression_flag`.
    #[inline(always)]
    pub(crate) fn ring_unless_suppressed(
        &self,
        suppression_flag: &AtomicU64,
        record: &AtomicU64,
        value: u64,
    ) {
        publish(record, value);
        // The adapter clears the flag before it reads the record for the last time. With a barrier
        // on both sides, either the adapter sees the new record or this thread sees the cleared
        // flag.
        full_barrier();
        if suppression_flag.load(Ordering::Relaxed) == 0 {
            self.write(value);
        }
    }

    #[inline(always)]
    fn write(&self, value: u64) {
        match &self.page.0 {
            Access::Mapped(page) => {
                let register = page.start.cast::<u64>().wrapping_add(self.word);
                // SAFETY: By the invariant the register is aligned and in the page, which is
                // borrowed.
                unsafe { write_register(register, value.to_le()) };
            }
            Access::Called { driver, offset } => {
                driver.ring(offset.wrapping_add(self.word as u64 * 8), value);
            }
        }
    }
}

#[cfg(test)]
impl DoorbellPage {
    /// Creates a doorbell page in ordinary memory, for tests.
    pub(crate) fn in_memory() -> Self {
        Self(Access::Mapped(Mapping::new(PAGE_SIZE, None).unwrap()))
    }

    /// Clears the register at `offset` of a page in ordinary memory, and returns its old value.
    pub(crate) fn take(&self, offset: usize) -> u64 {
        let word = self.doorbell(offset).word;
        let Access::Mapped(page) = &self.0 else {
            panic!("the page is not in memory");
        };
        // SAFETY: The word is aligned and in the page.
        unsafe { page.start.cast::<u64>().add(word).replace(0) }
    }
}
