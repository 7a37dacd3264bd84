// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The custom allocator that an application can give to a parent domain.

use super::page_size;
use crate::{
    errno::{EINVAL, ENOMEM, Result},
    sys::{self, ibv_pd},
};
use std::ffi::c_void;

type Allocate = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void;
type Free = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, u64);

/// `IBV_ALLOCATOR_USE_DEFAULT`.
const USE_DEFAULT: usize = usize::MAX;

/// The kind of object whose ring is being allocated.
#[derive(Clone, Copy)]
pub(crate) enum Resource {
    QueuePair = 1,
    SharedQueue = 2,
    CompletionQueue = 3,
}

impl Resource {
    /// Returns the `resource_type` argument for the application's functions.
    fn code(self) -> u64 {
        (u64::from(sys::RDMA_DRIVER_ERDMA) << 32) | self as u64
    }
}

/// The application's `alloc` and `free` functions, which provide the memory of rings.
///
/// # Invariants
///
/// The functions may be called with `domain` and `context`, as [`Self::new`] requires.
#[derive(Clone, Copy)]
pub(crate) struct Allocator {
    domain: *mut ibv_pd,
    context: *mut c_void,
    allocate: Allocate,
    free: Free,
}

// SAFETY: The pointers are only passed back to the application, on whichever thread it calls a
// verb.
unsafe impl Send for Allocator {}
// SAFETY: The provider never dereferences the pointers, and only passes them back to the
// application.
unsafe impl Sync for Allocator {}

impl Allocator {
    /// # Safety
    ///
    /// The functions must meet the requirements of `ibv_alloc_parent_domain`. `domain` must outlive
    /// every use of the allocator and all memory that it returns.
    pub(crate) unsafe fn new(
        domain: *mut ibv_pd,
        context: *mut c_void,
        allocate: Allocate,
        free: Free,
    ) -> Self {
        Self {
            domain,
            context,
            allocate,
            free,
        }
    }

    /// Allocates `length` zeroed, page-aligned bytes. Returns `None` if the application asks for
    /// the default allocator.
    pub(super) fn allocate(self, length: usize, resource: Resource) -> Result<Option<AppMemory>> {
        let (domain, context) = (self.domain, self.context);
        // SAFETY: By the type invariant, the function may be called with these arguments.
        let start =
            unsafe { (self.allocate)(domain, context, length, page_size(), resource.code()) };
        let memory = match start.addr() {
            0 => return Err(ENOMEM),
            USE_DEFAULT => return Ok(None),
            // INVARIANT: The allocator has just returned the memory.
            _ => AppMemory {
                start,
                allocator: self,
                resource,
            },
        };
        if start.addr() % page_size() != 0 {
            return Err(EINVAL);
        }
        // The application should have zeroed the memory, but stale contents could look like valid
        // CQEs.
        // SAFETY: The allocator has returned `length` writable bytes at `start`.
        unsafe { start.cast::<u8>().write_bytes(0, length) };
        Ok(Some(memory))
    }
}

/// Memory from an [`Allocator`], which is returned to the application when this is dropped.
///
/// # Invariants
///
/// `allocator` returned `start` for `resource`, and it has not been freed.
pub(super) struct AppMemory {
    pub(super) start: *mut c_void,
    allocator: Allocator,
    resource: Resource,
}

impl Drop for AppMemory {
    fn drop(&mut self) {
        let from = self.allocator;
        // SAFETY: By the invariants of both types, the function may be called with these arguments
        // and `start` has not been freed.
        unsafe { (from.free)(from.domain, from.context, self.start, self.resource.code()) };
    }
}
