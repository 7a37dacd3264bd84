// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of rings whose memory comes from an application's allocator.

mod user_driver;

use super::{Allocator, Pages, Resource, RingSource};
use crate::{
    errno::{EINVAL, ENOMEM, Result},
    sys::ibv_pd,
};
use ferrule_hw::ring::Memory;
use std::{ffi::c_void, ptr};

/// A test allocator that always returns `answer`, and records its calls.
#[derive(Default)]
struct Application {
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
    // SAFETY: `run` passes a pointer to its `Application` as the context.
    let application = unsafe { &mut *context.cast::<Application>() };
    application.asked.push((length, alignment, code));
    ptr::with_exposed_provenance_mut(application.answer)
}

unsafe extern "C" fn free(_: *mut ibv_pd, context: *mut c_void, start: *mut c_void, code: u64) {
    // SAFETY: `run` passes a pointer to its `Application` as the context.
    let application = unsafe { &mut *context.cast::<Application>() };
    application.freed.push((start.addr(), code));
}

/// Allocates and drops a ring of 5000 bytes, and returns its address and its last word.
fn run(answer: u64) -> (Result<(u64, u64)>, Application) {
    let mut application = Application {
        answer: answer.try_into().unwrap(),
        ..Application::default()
    };
    // SAFETY: The functions ignore the domain, and each test provides enough memory for the
    // ring.
    let allocator = unsafe {
        Allocator::new(
            ptr::null_mut(),
            (&raw mut application).cast(),
            allocate,
            free,
        )
    };
    let source = RingSource {
        allocator: Some(allocator),
        user_driver: None,
    };
    let pages = Pages::for_ring(5000, source, Resource::SharedQueue);
    let ring = pages.map(|pages| (pages.address(), pages.ring(0).load(1023)));
    (ring, application)
}

const CODE: u64 = (19 << 32) | 2;

#[test]
fn a_custom_allocator_provides_whole_pages_and_gets_them_back() {
    let memory = Pages::new(8192, None).unwrap();
    memory.ring(0).store(1023, 7);
    let (ring, application) = run(memory.address());
    assert_eq!(ring, Ok((memory.address(), 0)));
    assert_eq!(application.asked, [(8192, 4096, CODE)]);
    assert_eq!(application.freed, [(application.answer, CODE)]);
}

#[test]
fn a_custom_allocator_may_fail_or_select_the_default() {
    let (ring, application) = run(0);
    assert_eq!((ring, application.freed.len()), (Err(ENOMEM), 0));
    let (ring, application) = run(u64::MAX);
    let offset = ring.map(|(address, _)| address % 4096);
    assert_eq!((offset, application.freed.len()), (Ok(0), 0));
}

#[test]
fn unaligned_memory_is_rejected_and_freed() {
    let memory = Pages::new(3 * 4096, None).unwrap();
    let (ring, application) = run(memory.address() + 64);
    assert_eq!(ring, Err(EINVAL));
    assert_eq!(application.freed, [(application.answer, CODE)]);
}
