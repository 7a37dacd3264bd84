// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that the process shares with the adapter: rings, doorbell records and doorbells.

mod allocator;
mod barrier;
mod doorbell;
mod pages;
mod records;
#[cfg(test)]
mod tests;
mod user_driver;

pub(crate) use allocator::{Allocator, Resource};
pub(crate) use doorbell::{Doorbell, DoorbellPage};
pub(crate) use pages::{Pages, Ring, RingSource};
pub(crate) use records::{DoorbellRecord, RecordPool};
pub(crate) use user_driver::UserDriver;

use crate::errno::{Errno, Result};
use ferrule_hw::limits::PAGE_SIZE;
use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};

/// Returns the CPU's page size, which is the unit in which the kernel maps, pins and forks memory.
fn page_size() -> usize {
    // SAFETY: `sysconf` has no safety requirements.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(PAGE_SIZE)
}

/// Stores `value` in a doorbell record, ordered after every earlier load and store.
#[inline]
pub(crate) fn publish(record: &AtomicU64, value: u64) {
    barrier::release_barrier();
    record.store(value.to_le(), Ordering::Relaxed);
}

/// An owned memory mapping.
///
/// # Invariants
///
/// `start` is page-aligned, and this value owns the `length` bytes that are mapped there.
struct Mapping {
    start: *mut c_void,
    length: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: A shared reference exposes only the mapping's address and length.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a file descriptor at an offset, or anonymous zeroed memory if `file` is `None`.
    fn new(length: usize, file: Option<(c_int, libc::off_t)>) -> Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = match file {
            Some(_) => libc::MAP_SHARED,
            // Upstream's driver pins rings read-only, so populate the pages now. Otherwise the
            // driver would pin the shared zero page.
            None => libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE,
        };
        let (fd, offset) = file.unwrap_or((-1, 0));
        // SAFETY: Without `MAP_FIXED` the call changes no existing mapping.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, fd, offset) };
        if start == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        // INVARIANT: The range has just been mapped.
        Ok(Self { start, length })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The range belongs to this value, and nothing borrows it any more.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
