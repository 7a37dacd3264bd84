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
    pub(super) fn borrow(self, length: usize, resource: Resource) -> Result<Option<Loan>> {
        let (domain, context) = (self.domain, self.context);
        // SAFETY: By the type invariant, the function may be called with these arguments.
        let start =
            unsafe { (self.allocate)(domain, context, length, page_size(), resource.code()) };
        let loan = match start.addr() {
            0 => return Err(ENOMEM),
            USE_DEFAULT => return Ok(None),
            // INVARIANT: The allocator has just returned the memory.
            _ => Loan {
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
        Ok(Some(loan))
    }
}

/// Memory from an [`Allocator`], which is returned to the application when this is dropped.
///
/// # Invariants
///
/// `allocator` returned `start` for `resource`, and it has not been freed.
pub(super) struct Loan {
    pub(super) start: *mut c_void,
    allocator: Allocator,
    resource: Resource,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let from = self.allocator;
        // SAFETY: By the invariants of both types, the function may be called with these arguments
        // and `start` has not been freed.
        unsafe { (from.free)(from.domain, from.context, self.start, self.resource.code()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Pages;
    use ferrule_hw::ring::Memory;
    use std::ptr;

    /// A test allocator that always returns `answer`, and records its calls.
    #[derive(Default)]
    struct Program {
        answer: usize,
        asked: Vec<(usize, usize, u64)>,
        freed: Vec<(usize, u64)>,
    }

    unsafe extern "C" fn allocate(
        _: *mut ibv_pd,
        context: *mut c_void,
        length: usize,
        alignment: usize,
        code: u64,
    ) -> *mut c_void {
        // SAFETY: `run` passes a pointer to its `Program` as the context.
        let program = unsafe { &mut *context.cast::<Program>() };
        program.asked.push((length, alignment, code));
        ptr::with_exposed_provenance_mut(program.answer)
    }

    unsafe extern "C" fn free(_: *mut ibv_pd, context: *mut c_void, start: *mut c_void, code: u64) {
        // SAFETY: `run` passes a pointer to its `Program` as the context.
        let program = unsafe { &mut *context.cast::<Program>() };
        program.freed.push((start.addr(), code));
    }

    /// Allocates and drops a ring of 5000 bytes, and returns its address and its last word.
    fn run(answer: u64) -> (Result<(u64, u64)>, Program) {
        let mut program = Program {
            answer: answer.try_into().unwrap(),
            ..Program::default()
        };
        // SAFETY: The functions ignore the domain, and each test provides enough memory for the
        // ring.
        let allocator =
            unsafe { Allocator::new(ptr::null_mut(), (&raw mut program).cast(), allocate, free) };
        let pages = Pages::for_ring(5000, Some(allocator), Resource::SharedQueue);
        let ring = pages.map(|pages| (pages.address(), pages.ring(0).load(1023)));
        (ring, program)
    }

    const CODE: u64 = (19 << 32) | 2;

    #[test]
    fn the_program_lends_whole_pages_and_gets_them_back() {
        let memory = Pages::new(8192).unwrap();
        memory.ring(0).store(1023, 7);
        let (ring, program) = run(memory.address());
        assert_eq!(ring, Ok((memory.address(), 0)));
        assert_eq!(program.asked, [(8192, 4096, CODE)]);
        assert_eq!(program.freed, [(program.answer, CODE)]);
    }

    #[test]
    fn the_program_may_refuse_or_leave_it_to_the_provider() {
        let (ring, program) = run(0);
        assert_eq!((ring, program.freed.len()), (Err(ENOMEM), 0));
        let (ring, program) = run(u64::MAX);
        let offset = ring.map(|(address, _)| address % 4096);
        assert_eq!((offset, program.freed.len()), (Ok(0), 0));
    }

    #[test]
    fn memory_off_a_page_boundary_goes_back() {
        let memory = Pages::new(3 * 4096).unwrap();
        let (ring, program) = run(memory.address() + 64);
        assert_eq!(ring, Err(EINVAL));
        assert_eq!(program.freed, [(program.answer, CODE)]);
    }
}
