// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User memory that is pinned and mapped for DMA.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use crate::{
    access::Access,
    prelude::*,
    Device,
    Provider, //
};
use core::{
    ops::Range,
    ptr::NonNull,
    slice, //
};
use kernel::{
    device,
    dma::DmaAddress,
    error::from_err_ptr,
    page::PAGE_MASK,
    sizes::SZ_32M,
    sync::aref::ARef,
    task::might_sleep, //
};
use kernel_ext::task::ScopeRef;

/// The most memory that is mapped through an IOMMU in one `ib_umem`.
///
/// The kernel maps and unmaps an `ib_umem` without rescheduling. A virtual IOMMU does work for each
/// page, so a large mapping would cause a soft lockup.
const IOMMU_CHUNK_SIZE: usize = SZ_32M;

/// One `struct ib_umem`, which covers all or part of a [`Umem`].
///
/// # Invariants
///
/// `raw` came from `ib_umem_get_va` or `ib_umem_dmabuf_get_pinned`. Only this value releases it,
/// and does so while the RDMA device is held and the bus device is bound.
struct Chunk {
    raw: NonNull<bindings::ib_umem>,
    length: usize,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: This value owns the umem. By the type invariant, the RDMA device is held and the
        // bus device is bound.
        unsafe { bindings::ib_umem_release(self.raw.as_ptr()) };
        might_sleep();
    }
}

/// Process memory or a dma-buf that stays pinned and DMA-mapped until this value is dropped.
///
/// Dropping it may sleep. The removal of the device waits for it to be dropped, because memory
/// cannot be unmapped once the driver is unbound.
///
/// Corresponds to the C `struct ib_umem`.
///
/// # Examples
///
/// ```
/// use kernel::sizes::{SZ_2M, SZ_4K};
/// use kernel_ext::dma::Words;
/// use rdma::umem::Umem;
///
/// /// Writes the page table of an MR that starts at `iova`, and returns its page size.
/// fn fill_page_table(memory: &mut Umem, iova: u64, table: &Words) -> Result<usize> {
///     let pages = memory.pages((SZ_4K | SZ_2M) as u64, iova)?;
///     let page_size = pages.page_size();
///     for (index, address) in pages.enumerate() {
///         table.store(index, address)?;
///     }
///     Ok(page_size)
/// }
/// ```
#[doc(alias = "ib_umem")]
pub struct Umem {
    /// The chunks in address order. Declared first, so that they are released while the devices are
    /// still held.
    chunks: KVVec<Chunk>,
    /// The RDMA device, through which `ib_umem_release` finds the DMA device.
    _device: ARef<device::Device>,
    /// Keeps the bus device bound.
    _scope: ScopeRef,
    is_dma_buf: bool,
}

// SAFETY: Any thread may release a umem, which remembers its own address space.
unsafe impl Send for Umem {}

// SAFETY: A shared reference only reads fields that never change, and copies to user memory.
unsafe impl Sync for Umem {}

impl Umem {
    /// Pins a range of the dma-buf with the descriptor `dma_buf`, or of the process's memory if
    /// that is `None`.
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
        let (mut address, length): (usize, usize) = (address.try_into()?, length.try_into()?);
        let end = address.checked_add(length).ok_or(EINVAL)?;
        let mut umem = Self {
            chunks: KVVec::new(),
            _scope: device.data().scope.get()?,
            // SAFETY: The device is registered, so it is valid.
            _device: unsafe {
                device::Device::get_device(bindings::ib_device_dev(device.as_raw()))
            },
            is_dma_buf: dma_buf.is_some(),
        };
        let (device, access) = (device.as_raw(), access.to_raw());
        // SAFETY: The device is registered.
        let uses_iommu = unsafe { bindings::ib_device_uses_iommu(device) };
        let is_split = uses_iommu && length > IOMMU_CHUNK_SIZE && dma_buf.is_none();
        while address < end {
            let length = match is_split {
                true => (IOMMU_CHUNK_SIZE - address % IOMMU_CHUNK_SIZE).min(end - address),
                false => end - address,
            };
            // SAFETY: The device is registered, and the thread has an address space and files.
            let raw = from_err_ptr(unsafe {
                match dma_buf {
                    Some(fd) => bindings::ib_umem_get_dmabuf(device, address, length, fd, access),
                    None => bindings::ib_umem_get_va(device, address, length, access),
                }
            })?;
            // INVARIANT: The call succeeded, and `umem` holds both devices until its chunks are
            // dropped.
            let raw = NonNull::new(raw).ok_or(ENOMEM)?;
            umem.chunks.push(Chunk { raw, length }, GFP_KERNEL)?;
            address += length;
        }
        Ok(umem)
    }

    /// Copies `bytes` to `offset` in the pinned memory. It may be called from any task.
    ///
    /// Fails with `EINVAL` if the range is out of bounds, if the memory was not pinned for writing,
    /// if it is a dma-buf, or if it is more than 32 MiB behind an IOMMU.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        let [Chunk { raw, .. }] = &self.chunks[..] else {
            return Err(EINVAL);
        };
        let (source, length) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: The umem is valid, and so is `source` for `length` bytes. The helper checks the
        // destination, which no Rust reference covers.
        to_result(unsafe { bindings::ib_umem_copy_to(raw.as_ptr(), offset, source, length) })
    }

    /// Checks that an MR on this memory may be re-registered with the `IB_MR_REREG_*` `flags` and
    /// with `access`.
    ///
    /// Corresponds to the C `ib_umem_check_rereg`.
    pub(crate) fn check_reregistration(&self, flags: c_int, access: Access) -> Result {
        // The core does not refuse to re-register a dma-buf in every supported kernel.
        if self.is_dma_buf {
            return Err(EOPNOTSUPP);
        }
        self.chunks.iter().try_for_each(|chunk| {
            // SAFETY: The umem is valid, and the call only reads how it was pinned.
            to_result(unsafe {
                bindings::ib_umem_check_rereg(chunk.raw.as_ptr(), flags, access.to_raw())
            })
        })
    }

    /// Returns the DMA addresses of the memory, as pages of the largest suitable size in the bitmap
    /// `sizes`.
    ///
    /// `start` is the IOVA of the first byte, which lies `start % size` bytes into the first page.
    /// Fails with `EINVAL` if no size is suitable. Sizes below `PAGE_SIZE` never are.
    ///
    /// Corresponds to the C `ib_umem_find_best_pgsz`.
    pub fn pages(&mut self, sizes: u64, start: u64) -> Result<Pages<'_>> {
        let mut sizes = usize::try_from(sizes)? & PAGE_MASK;
        if let [first, _, ..] = &self.chunks[..] {
            // No page may straddle two chunks.
            let boundary = start.wrapping_add(first.length as u64) | IOMMU_CHUNK_SIZE as u64;
            sizes &= (2 << boundary.trailing_zeros()) - 1;
        }
        // Empty memory has no chunks, and gets the smallest size.
        let mut size = sizes & sizes.wrapping_neg();
        let mut address = start;
        for chunk in &self.chunks {
            // SAFETY: The umem is valid, and `&mut self` allows this call to change it.
            size = unsafe { bindings::ib_umem_find_best_pgsz(chunk.raw.as_ptr(), sizes, address) };
            // Later chunks may only lower the size, because any smaller size also suits this chunk.
            sizes &= size | size.saturating_sub(1);
            address = address.wrapping_add(chunk.length as u64);
        }
        if size == 0 {
            return Err(EINVAL);
        }
        let count = |chunk: &Chunk| {
            // SAFETY: The umem is valid, and `size` suits it.
            unsafe { bindings::ib_umem_num_dma_blocks(chunk.raw.as_ptr(), size) }
        };
        // INVARIANT: There are no entries.
        Ok(Pages {
            chunks: self.chunks.iter(),
            entry: core::ptr::null_mut(),
            entries: 0,
            run: 0..0,
            size,
            left: self.chunks.iter().map(count).sum(),
        })
    }
}

/// An iterator over the DMA addresses of the pages of a [`Umem`], in order.
///
/// Corresponds to the C `struct ib_block_iter`.
///
/// # Invariants
///
/// `entry` is the first of the last `entries` mapped scatterlist entries of a chunk that is
/// borrowed for `'a`.
#[doc(alias = "ib_block_iter")]
pub struct Pages<'a> {
    /// The chunks after the current one.
    chunks: slice::Iter<'a, Chunk>,
    entry: *mut bindings::scatterlist,
    entries: u32,
    /// The DMA range from the next page to the end of the scatterlist entries that have been read.
    run: Range<DmaAddress>,
    size: usize,
    left: usize,
}

impl Pages<'_> {
    /// Returns the size of each page, which is a power of two.
    pub fn page_size(&self) -> usize {
        self.size
    }

    /// Reads one more scatterlist entry into `run`. A page may span several contiguous entries.
    #[inline]
    fn extend_run(&mut self) -> Option<()> {
        let (mut start, mut length) = (0, 0);
        while self.entries == 0 {
            // SAFETY: The umem is valid, and so is its table.
            let table = unsafe { &*bindings::ib_umem_sg_table(self.chunks.next()?.raw.as_ptr()) };
            // INVARIANT: These are all the mapped entries of the next chunk.
            (self.entry, self.entries) = (table.sgl, table.nents);
        }
        self.entries -= 1;
        // SAFETY: An entry was left, so `entry` is valid by the type invariant.
        // INVARIANT: `entry` and `entries` have both advanced by one.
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
