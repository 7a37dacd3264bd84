// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that the process shares with the adapter: rings, doorbell records and doorbells.

mod allocator;
mod doorbell;
mod pages;
mod records;

pub(crate) use allocator::{Allocator, Resource};
pub(crate) use doorbell::{Doorbell, DoorbellPage};
pub(crate) use pages::{Pages, Ring};
pub(crate) use records::{Record, RecordPool};

use crate::errno::{Errno, Result};
use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::{AtomicU64, Ordering, compiler_fence},
};

#[cfg(not(target_arch = "x86_64"))]
compile_error!("The provider's barriers and page size are those of x86-64.");

/// Orders earlier stores before later ones, as the adapter sees them.
///
/// x86 keeps stores to ordinary and to uncached memory in order, so only the compiler needs telling.
#[inline]
fn write_barrier() {
    compiler_fence(Ordering::Release);
}

/// Orders earlier stores before later loads too.
///
/// That takes `mfence`: QEMU may drop the `lock` prefix with which the compiler makes its own fence.
#[inline]
fn full_barrier() {
    // SAFETY: Every x86-64 has the instruction, which touches no memory.
    unsafe { std::arch::x86_64::_mm_mfence() };
}

/// Orders earlier loads before later ones. x86 keeps loads in order too.
#[inline]
fn read_barrier() {
    compiler_fence(Ordering::Acquire);
}

/// Stores `value` in a queue's `record`, after every earlier load and store.
#[inline]
pub(crate) fn publish(record: &AtomicU64, value: u64) {
    record.store(value.to_le(), Ordering::Release);
}

/// A range of the address space.
///
/// # Invariants
///
/// `length` bytes are mapped at `start`, a page boundary, and belong to this value.
struct Mapping {
    start: *mut c_void,
    length: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: A shared mapping gives out nothing but its address and length.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `file` from an offset, or else new zeroed memory.
    fn new(length: usize, file: Option<(c_int, libc::off_t)>) -> Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = match file {
            Some(_) => libc::MAP_SHARED,
            // Upstream's driver pins queues for reading only, so each page must be ours already.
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
