// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory of a verbs object.

use crate::errno::{ENOMEM, Result};
use std::{cell::UnsafeCell, ptr::NonNull};

/// The C structure `H` that libibverbs and the program see, followed by the provider's state `T`.
///
/// The header is only reached through raw pointers, since C code changes it at any time.
#[repr(C)]
pub(super) struct Object<H, T> {
    header: UnsafeCell<H>,
    state: T,
}

impl<H, T> Object<H, T> {
    /// Makes an object. `init` gets its header, zeroed and at its final address.
    pub(super) fn create(init: impl FnOnce(*mut H) -> Result<T>) -> Result<*mut H> {
        // SAFETY: `calloc` takes any size.
        let memory = unsafe { libc::calloc(1, size_of::<Self>()) };
        // SAFETY: The memory is new, from `calloc`, and of the right size.
        unsafe { Self::create_in(NonNull::new(memory.cast()).ok_or(ENOMEM)?, init) }
    }

    /// Makes an object in `memory`, and frees that if `init` fails.
    ///
    /// # Safety
    ///
    /// `memory` is from `calloc`, has the size of `Self`, and now belongs to the object.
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

    /// The state behind `header`.
    ///
    /// # Safety
    ///
    /// `header` is that of an object of this type, which is not freed during `'a`.
    #[inline]
    pub(super) unsafe fn state<'a>(header: *mut H) -> &'a T {
        // SAFETY: The header starts the object, whose state is initialised and only ever shared.
        unsafe { &(*header.cast::<Self>()).state }
    }

    /// Frees the object behind `header`, and returns its state.
    ///
    /// # Safety
    ///
    /// `header` is that of an object of this type, which is not used again.
    pub(super) unsafe fn free(header: *mut H) -> T {
        // SAFETY: The header starts the object. Its state is initialised and is read only once, and
        // its memory is from `calloc`.
        unsafe {
            let state = (&raw const (*header.cast::<Self>()).state).read();
            libc::free(header.cast());
            state
        }
    }
}
