// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pages for the driver to pin or to map, and the rings that they hold.

use super::{
    Allocator, Mapping, Resource, UserDriver, allocator::AppMemory, barrier::read_barrier,
    page_size, user_driver::SharedMapping,
};
use crate::{
    errno::{ENOMEM, Result},
    sys,
};
use ferrule_hw::ring::Memory;
use std::{
    ptr, slice,
    sync::atomic::{AtomicU64, Ordering},
};

/// A mapping whose pages stay with the parent process across `fork`.
///
/// The kernel gives a child its own copy of a pinned page. If the application has called
/// `ibv_fork_init`, the child does not inherit the mapping at all.
struct DontForkMapping(Mapping);

impl DontForkMapping {
    fn new(length: usize) -> Result<Self> {
        let mapping = Mapping::new(length, None)?;
        // SAFETY: The range is mapped, and `drop` undoes the call before it is unmapped.
        match unsafe { sys::ibv_dontfork_range(mapping.start, length) } {
            0 => Ok(Self(mapping)),
            _ => Err(ENOMEM),
        }
    }
}

impl Drop for DontForkMapping {
    fn drop(&mut self) {
        // SAFETY: `new` passed the same range to `ibv_dontfork_range`, and it is still mapped.
        unsafe { sys::ibv_dofork_range(self.0.start, self.0.length) };
    }
}

#[expect(dead_code, reason = "some fields are there only to be dropped")]
enum Owner {
    Nobody,
    Provider(DontForkMapping),
    Shared(SharedMapping),
    Application(AppMemory),
}

/// Where the rings of a queue get their memory.
#[derive(Clone, Copy)]
pub(crate) struct RingSource {
    /// The application's allocator, which is asked first.
    pub(crate) allocator: Option<Allocator>,
    /// The driver with which the provider shares the memory that it allocates itself.
    pub(crate) user_driver: Option<UserDriver>,
}

/// Zero or more whole pages, which are initially zeroed.
///
/// # Invariants
///
/// `start` is aligned and not null, and `owner` keeps `length` initialised bytes there.
pub(crate) struct Pages {
    start: *const AtomicU64,
    length: usize,
    owner: Owner,
}

// SAFETY: The memory belongs to the process, not to a thread.
unsafe impl Send for Pages {}
// SAFETY: A shared reference exposes the memory only as atomics.
unsafe impl Sync for Pages {}

fn whole_pages(bytes: usize) -> Result<usize> {
    bytes.checked_next_multiple_of(page_size()).ok_or(ENOMEM)
}

impl Pages {
    /// Allocates the fewest pages that hold `bytes`, and shares them with `user_driver` if there is
    /// one.
    pub(crate) fn new(bytes: usize, user_driver: Option<UserDriver>) -> Result<Self> {
        let length = whole_pages(bytes)?;
        let (start, owner) = match (length, user_driver) {
            (0, _) => (ptr::dangling(), Owner::Nobody),
            (_, Some(driver)) => {
                let own = SharedMapping::new(length, driver)?;
                (own.mapping.start.cast_const().cast(), Owner::Shared(own))
            }
            (_, None) => {
                let own = DontForkMapping::new(length)?;
                (own.0.start.cast_const().cast(), Owner::Provider(own))
            }
        };
        // INVARIANT: A new mapping is aligned and zeroed.
        Ok(Self {
            start,
            length,
            owner,
        })
    }

    /// Allocates the fewest pages that hold a ring of `bytes`, from the application's allocator if
    /// there is one.
    pub(crate) fn for_ring(bytes: usize, source: RingSource, resource: Resource) -> Result<Self> {
        let length = whole_pages(bytes)?;
        let memory = match source.allocator {
            Some(allocator) if length != 0 => allocator.allocate(length, resource)?,
            _ => None,
        };
        let Some(memory) = memory else {
            return Self::new(length, source.user_driver);
        };
        // INVARIANT: `allocate` has checked the alignment and zeroed the memory.
        Ok(Self {
            start: memory.start.cast_const().cast(),
            length,
            owner: Owner::Application(memory),
        })
    }

    /// Returns the address of the pages for the driver, or zero if there are none.
    pub(crate) fn address(&self) -> u64 {
        match self.length {
            0 => 0,
            _ => self.start.expose_provenance() as u64,
        }
    }

    /// Returns true if the pages are shared with the process that forked this one.
    pub(super) fn is_inherited(&self) -> bool {
        matches!(&self.owner, Owner::Shared(mapping) if mapping.is_inherited())
    }

    /// Returns the size of the pages in bytes.
    pub(crate) fn length(&self) -> usize {
        self.length
    }

    #[inline]
    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: The invariant holds for as long as `self` lives. Atomics allow the adapter to
        // change the memory at any time.
        unsafe { slice::from_raw_parts(self.start, self.length / 8) }
    }

    /// Returns the ring that starts at `offset` bytes into the pages.
    #[inline]
    pub(crate) fn ring(&self, offset: usize) -> Ring<'_> {
        Ring(self.words().get(offset / 8..).unwrap_or_default())
    }
}

/// The memory of one ring, as 64-bit words.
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
