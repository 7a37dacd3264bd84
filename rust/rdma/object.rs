// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory layout of a verbs object that the core allocates.

use crate::prelude::*;
#[cfg(LINUX_7_2)]
use kernel::raw_try_init;
use kernel::types::Opaque;
#[cfg(not(LINUX_7_2))]
use pin_init::raw_try_init;

/// The core's structure `C` followed by the Rust data `D`, in one allocation, as
/// `INIT_RDMA_OBJ_SIZE` arranges for a C driver.
///
/// The core allocates [`Self::SIZE`] zeroed bytes, fills in `C`, and calls the create operation. It
/// frees the memory after the destroy operation. An object is *live* from a successful
/// [`Self::init`] until [`Self::destroy`], and never moves.
#[repr(C)]
pub(crate) struct Object<C, D> {
    raw: Opaque<C>,
    data: D,
}

impl<C, D> Object<C, D> {
    /// The number of bytes that the core must allocate.
    pub(crate) const SIZE: usize = {
        assert!(align_of::<Self>() <= bindings::ARCH_KMALLOC_MINALIGN);
        size_of::<Self>()
    };

    fn slot(raw: *const C) -> *mut D {
        let offset = core::mem::offset_of!(Self, data);
        raw.cast_mut().wrapping_byte_add(offset).cast()
    }

    /// Initialises the Rust data, which makes the object live.
    ///
    /// # Safety
    ///
    /// `raw` must start an allocation of [`Self::SIZE`] bytes that is not live. If this succeeds,
    /// the allocation must not be freed before [`Self::destroy`].
    pub(crate) unsafe fn init<E>(raw: *mut C, data: impl PinInit<D, E>) -> Result<(), E> {
        // SAFETY: The slot is allocated, aligned and unused, and stays in place until it is
        // dropped.
        unsafe { raw_try_init(Self::slot(raw), data) }
    }

    /// Returns the Rust data of the object.
    ///
    /// # Safety
    ///
    /// `raw` must be an object of this type that stays live for `'a`.
    pub(crate) unsafe fn data<'a>(raw: *const C) -> &'a D {
        // SAFETY: A live object's data is initialised, and only ever shared.
        unsafe { &*Self::slot(raw) }
    }

    /// Drops the Rust data, after which the object is no longer live.
    ///
    /// # Safety
    ///
    /// `raw` must be a live object of this type, which nothing uses now or later.
    pub(crate) unsafe fn destroy(raw: *mut C) {
        // SAFETY: The data is initialised, and the caller has the only access.
        unsafe { Self::slot(raw).drop_in_place() }
    }
}
