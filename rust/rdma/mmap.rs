// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Offering pages of a device's registers to a process.

use crate::prelude::*;
use core::ptr::NonNull;
use kernel::{
    page::PAGE_SIZE,
    types::Opaque, //
};
use kernel_ext::pci::IoPage;

/// The core's entry, and what it stands for. The core counts references, and calls [`mmap_free`].
#[repr(C)]
struct Entry {
    raw: Opaque<bindings::rdma_user_mmap_entry>,
    address: bindings::phys_addr_t,
}

/// The pages that one context may map. The offers end with the context.
///
/// # Invariants
///
/// `context` outlives this value. Each of `entries` is an [`Entry`] inserted in it, on which this
/// value holds the driver's reference.
pub(crate) struct Mappings {
    context: *mut bindings::ib_ucontext,
    entries: KVec<NonNull<bindings::rdma_user_mmap_entry>>,
}

impl Mappings {
    /// # Safety
    ///
    /// `context` must outlive the result, and its device's `mmap_free` must be [`mmap_free`].
    pub(crate) unsafe fn new(context: *mut bindings::ib_ucontext) -> Self {
        // INVARIANT: The caller guarantees the first part, and there are no entries.
        Self {
            context,
            entries: KVec::new(),
        }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        for entry in &self.entries {
            // SAFETY: This gives up the reference of the type invariant.
            unsafe { bindings::rdma_user_mmap_entry_remove(entry.as_ptr()) };
        }
    }
}

/// Adds to the pages that a new context may map.
pub struct Mapper<'a>(pub(crate) &'a mut Mappings);

impl Mapper<'_> {
    /// Lets the process map `page`, uncached, and returns the offset to give to `mmap`.
    ///
    /// Fails with `EINVAL` if the page is another device's, which might go before this one.
    pub fn insert(&mut self, page: IoPage<'_>) -> Result<u64> {
        let Mappings { context, entries } = &mut *self.0;
        // SAFETY: The context is valid, by the type invariant, and so is its device.
        let parent = unsafe { (*(**context).device).dma_device };
        let address = page.address_in(parent).ok_or(EINVAL)?;
        entries.reserve(1, GFP_KERNEL)?;
        let entry = Entry {
            raw: Opaque::zeroed(),
            address,
        };
        let entry = KBox::into_raw(KBox::new(entry, GFP_KERNEL)?);
        let raw = entry.cast::<bindings::rdma_user_mmap_entry>();
        // SAFETY: The context is valid, by the type invariant, and the entry is new.
        let inserted = unsafe { bindings::rdma_user_mmap_entry_insert(*context, raw, PAGE_SIZE) };
        if let Err(error) = to_result(inserted) {
            // SAFETY: The core did not keep the entry.
            unsafe { mmap_free(raw) };
            return Err(error);
        }
        // INVARIANT: The entry is inserted. Neither step can fail: it is a box, and there is room.
        entries.push(NonNull::new(raw).ok_or(ENOMEM)?, GFP_KERNEL)?;
        // SAFETY: `entries` keeps the entry valid.
        Ok(unsafe { bindings::rdma_user_mmap_get_offset(raw) })
    }
}

/// # Safety
///
/// Only for the core to call, as `mmap` of a device whose entries all come from [`Mapper`].
pub(crate) unsafe extern "C" fn mmap(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes a live context, and the area that it is setting up.
        let raw = unsafe { bindings::rdma_user_mmap_entry_get(context, vma) };
        if raw.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: `raw` is the start of an `Entry`, held by the reference just taken. Its page is
        // the device's, and the core takes the mapping away if the device goes first.
        to_result(unsafe {
            let address = (*raw.cast::<Entry>()).address;
            let mapped = bindings::rdma_user_mmap_page(context, vma, address, raw);
            bindings::rdma_user_mmap_entry_put(raw);
            mapped
        })
    })
}

/// # Safety
///
/// `raw` must be an entry that [`Mapper::insert`] allocated, which nothing refers to.
pub(crate) unsafe extern "C" fn mmap_free(raw: *mut bindings::rdma_user_mmap_entry) {
    // SAFETY: It came from `KBox::into_raw`, and this is its last use.
    drop(unsafe { KBox::from_raw(raw.cast::<Entry>()) });
}
