// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The allocation that holds a verbs object.

use crate::errno::{ENOMEM, Result};
use std::{cell::UnsafeCell, ptr::NonNull};

/// The C structure `H` that libibverbs and the application see, called the header, followed by the
/// provider's state `T`.
///
/// The header is accessed only through raw pointers, because C code may change it at any time.
#[repr(C)]
pub(super) struct Object<H, T> {
    header: UnsafeCell<H>,
    state: T,
}

impl<H, T> Object<H, T> {
    /// Allocates an object. `init` receives the zeroed header at its final address, and returns the
    /// state.
    pub(super) fn create(init: impl FnOnce(*mut H) -> Result<T>) -> Result<*mut H> {
        // SAFETY: `calloc` accepts any size.
        let memory = unsafe { libc::calloc(1, size_of::<Self>()) };
        // SAFETY: The memory has just been allocated by `calloc`, with the size of `Self`.
        unsafe { Self::create_in(NonNull::new(memory.cast()).ok_or(ENOMEM)?, init) }
    }

    /// Initialises an object in `memory`, which is freed if `init` fails.
    ///
    /// # Safety
    ///
    /// `memory` must come from `calloc` and have the size of `Self`. The object takes ownership of
    /// it.
    pub(super) unsafe fn create_in(
        memory: NonNull<Self>,
        init: impl FnOnce(*mut H) -> Result<T>,
    ) -> Result<*mut H> {
        const { assert!(align_of::<Self>() <= align_of::<libc::max_align_t>()) };
        let object = memory.as_ptr();
        match init(object.cast()) {
            Ok(state) => {
                // SAFETY: The memory is large enough and aligned, and nothing else uses the state.
                unsafe { (&raw mut (*object).state).write(state) };
                Ok(object.cast())
            }
            Err(error) => {
                // SAFETY: The memory is from `calloc`, and holds no state to drop.
                unsafe { libc::free(object.cast()) };
                Err(error)
            }
        }
    }

    /// Returns the state of the object that starts with `header`.
    ///
    /// # Safety
    ///
    /// `header` must be that of an object of this type, which must not be freed during `'a`.
    #[inline]
    pub(super) unsafe fn state<'a>(header: *mut H) -> &'a T {
        // SAFETY: The header is at the start of the object, whose state is initialised and never
        // borrowed mutably.
        unsafe { &(*header.cast::<Self>()).state }
    }

    /// Frees the object that starts with `header`, and returns its state.
    ///
    /// # Safety
    ///
    /// `header` must be that of an object of this type, which must not be used again.
    pub(super) unsafe fn free(header: *mut H) -> T {
        // SAFETY: The header is at the start of the object. The state is initialised and is read
        // only once, and the memory came from `calloc`.
        unsafe {
            let state = (&raw const (*header.cast::<Self>()).state).read();
            libc::free(header.cast());
            state
        }
    }
}
