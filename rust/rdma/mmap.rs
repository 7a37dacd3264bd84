// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mapping of device registers, such as doorbell pages, into a process.

use crate::prelude::*;
use core::ptr::NonNull;
use kernel::{
    page::PAGE_SIZE,
    types::Opaque, //
};
use kernel_ext::pci::IoPage;

/// An mmap entry and the physical address of its page. The core counts references to it, and calls
/// [`mmap_free`] after the last.
///
/// Corresponds to the C `struct rdma_user_mmap_entry`.
#[repr(C)]
struct Entry {
    raw: Opaque<bindings::rdma_user_mmap_entry>,
    address: bindings::phys_addr_t,
}

/// The mmap entries of one user context. Dropping this value removes them.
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
        // INVARIANT: The caller guarantees that `context` outlives the result, and there are no
        // entries.
        Self {
            context,
            entries: KVec::new(),
        }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        for entry in &self.entries {
            // SAFETY: This value owns one reference, by the type invariant, and drops it here.
            unsafe { bindings::rdma_user_mmap_entry_remove(entry.as_ptr()) };
        }
    }
}

/// Inserts mmap entries into a user context that is being created.
pub struct Mapper<'a>(pub(crate) &'a mut Mappings);

impl Mapper<'_> {
    /// Lets the process map `page` uncached, and returns the offset to pass to `mmap`.
    ///
    /// Fails with `EINVAL` if the page belongs to another device, which could be unbound first.
    ///
    /// Corresponds to the C `rdma_user_mmap_entry_insert`.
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
        // INVARIANT: The entry is inserted. The push cannot fail: a box is not null, and space was
        // reserved.
        entries.push(NonNull::new(raw).ok_or(ENOMEM)?, GFP_KERNEL)?;
        // SAFETY: `entries` keeps the entry valid.
        Ok(unsafe { bindings::rdma_user_mmap_get_offset(raw) })
    }
}

/// # Safety
///
/// Must only be called by the RDMA core, as `mmap` of a device whose entries all come from
/// [`Mapper`].
pub(crate) unsafe extern "C" fn mmap(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes a live context, and the VMA that it is setting up.
        let raw = unsafe { bindings::rdma_user_mmap_entry_get(context, vma) };
        if raw.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: `raw` is the start of an `Entry`, held by the reference just taken. The page
        // belongs to the device, and the core zaps the mapping if the device is removed first.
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
    // SAFETY: `raw` came from `KBox::into_raw`, and this is its last use.
    drop(unsafe { KBox::from_raw(raw.cast::<Entry>()) });
}
