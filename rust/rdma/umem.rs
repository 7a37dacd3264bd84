// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pinned user memory.

use crate::{
    bindings,
    mr::Access,
    task::Member,
    Device,
    Provider, //
};
use core::{
    marker::PhantomData,
    ops::Range,
    ptr::NonNull, //
};
use kernel::{
    device,
    dma::DmaAddress,
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_MASK,
    prelude::*,
    sync::aref::ARef, //
};

/// User memory or a dma-buf that is pinned, and mapped for a device, until this value is dropped.
///
/// Dropping it may sleep. The removal of its device waits for that, because memory cannot be
/// unmapped for a device that no longer has its driver.
///
/// # Invariants
///
/// `raw` came from `ib_umem_get_va` or `ib_umem_dmabuf_get_pinned`. Only this value releases it.
pub struct Umem {
    raw: NonNull<bindings::ib_umem>,
    /// The RDMA device, through which releasing finds the bus device.
    _device: ARef<device::Device>,
    /// Keeps the bus device bound.
    _member: Member,
    is_dma_buf: bool,
}

// SAFETY: Any thread may release a umem, which remembers its own address space.
unsafe impl Send for Umem {}

// SAFETY: A shared reference only reads fields that never change, and copies to user memory.
unsafe impl Sync for Umem {}

impl Umem {
    /// Pins a range of the file `dma_buf` if there is one, otherwise of the process's memory.
    ///
    /// # Safety
    ///
    /// The current thread must be running a process's command on `device`.
    pub(crate) unsafe fn pin<T: Provider>(
        device: &Device<T>,
        dma_buf: Option<c_int>,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Self> {
        let (address, length) = (address.try_into()?, length.try_into()?);
        let member = device.data().roll.join()?;
        let (device, access) = (device.as_raw(), access.to_raw());
        // SAFETY: The device is registered, and the thread has an address space and files.
        let raw = from_err_ptr(unsafe {
            match dma_buf {
                Some(fd) => bindings::ib_umem_get_dmabuf(device, address, length, fd, access),
                None => bindings::ib_umem_get_va(device, address, length, access),
            }
        })?;
        // INVARIANT: That succeeded.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            // SAFETY: The device is registered, so it is valid.
            _device: unsafe { device::Device::get_device(bindings::ib_device_dev(device)) },
            _member: member,
            is_dma_buf: dma_buf.is_some(),
        })
    }

    /// Copies `bytes` to `offset` in the process's memory, from any task.
    ///
    /// Fails with `EINVAL` for a range outside it, for memory that was not pinned for writing, and
    /// for a dma-buf.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        let (source, length) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: The umem is valid, and so is `source` for `length` bytes. The helper checks the
        // destination, which no Rust reference covers.
        to_result(unsafe { bindings::ib_umem_copy_to(self.raw.as_ptr(), offset, source, length) })
    }

    /// Checks that a region on this memory may have the changes in `flags`, and end with `access`.
    pub(crate) fn check_reregistration(&self, flags: c_int, access: Access) -> Result {
        // Not every kernel's core refuses this itself.
        if self.is_dma_buf {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The umem is valid, and the call only reads how it was pinned.
        to_result(unsafe {
            bindings::ib_umem_check_rereg(self.raw.as_ptr(), flags, access.to_raw())
        })
    }

    /// The memory as the fewest pages of one of `sizes`, a mask, when its first byte is at `start`
    /// in the device's eyes. That byte lies `start % size` into the first page.
    ///
    /// Fails with `EINVAL` if no size will do. None below the CPU's page size does.
    pub fn pages(&mut self, sizes: u64, start: u64) -> Result<Pages<'_>> {
        let raw = self.raw.as_ptr();
        let sizes = usize::try_from(sizes)? & PAGE_MASK;
        // SAFETY: The umem is valid, and `&mut self` allows this call to change it.
        let size = unsafe { bindings::ib_umem_find_best_pgsz(raw, sizes, start) };
        if size == 0 {
            return Err(EINVAL);
        }
        // SAFETY: The umem is valid, and so is its table. `size` suits it.
        // INVARIANT: These are the mapped entries of the umem that the result borrows.
        unsafe {
            let table = &*bindings::ib_umem_sg_table(raw);
            Ok(Pages {
                entry: table.sgl,
                entries: table.nents,
                run: 0..0,
                size,
                left: bindings::ib_umem_num_dma_blocks(raw, size),
                _umem: PhantomData,
            })
        }
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: This value owns the umem, its device is still held, and the bus device is bound.
        unsafe { bindings::ib_umem_release(self.raw.as_ptr()) }
    }
}

/// The bus addresses of a [`Umem`]'s pages, in order.
///
/// # Invariants
///
/// `entry` starts the last `entries` mapped entries of a umem that is borrowed for `'a`.
pub struct Pages<'a> {
    entry: *mut bindings::scatterlist,
    entries: u32,
    /// From the next page to the end of the entries that have been read.
    run: Range<DmaAddress>,
    size: usize,
    left: usize,
    _umem: PhantomData<&'a mut Umem>,
}

impl Pages<'_> {
    /// The size of each page, a power of two.
    pub fn page_size(&self) -> usize {
        self.size
    }

    /// Reads one more entry. A page may span several, if they are contiguous.
    #[inline]
    fn extend_run(&mut self) -> Option<()> {
        let (mut start, mut length) = (0, 0);
        self.entries = self.entries.checked_sub(1)?;
        // SAFETY: There was an entry left, by the type invariant.
        // INVARIANT: Both fields have moved on by one.
        self.entry = unsafe { bindings::sg_dma_take(self.entry, &mut start, &mut length) };
        if start != self.run.end {
            self.run.start = start & !(self.size as u64 - 1);
        }
        self.run.end = start.saturating_add(length.into());
        Some(())
    }
}

impl Iterator for Pages<'_> {
    type Item = DmaAddress;

    #[inline]
    fn next(&mut self) -> Option<DmaAddress> {
        self.left = self.left.checked_sub(1)?;
        while self.run.is_empty() {
            self.extend_run()?;
        }
        let page = self.run.start;
        self.run.start = page.saturating_add(self.size as u64);
        Some(page)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Pages<'_> {}
