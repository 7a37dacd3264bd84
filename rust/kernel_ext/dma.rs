// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Coherent DMA memory that the CPU and a device access concurrently.

mod ring;

pub use ring::{
    Block,
    BlockRing, //
};

use kernel::{
    device::{
        Bound,
        Device, //
    },
    dma::{
        attrs::DMA_ATTR_NO_WARN,
        Coherent,
        DmaAddress, //
    },
    prelude::*, //
};

/// A contiguous, coherent DMA buffer of little-endian 64-bit words.
///
/// The device may write any word at any time, so the memory is never behind a Rust reference. Each
/// access is one volatile load or store. Unlike [`Coherent`], which this type wraps, it has an
/// interface that is the same on every supported kernel.
///
/// Corresponds to the C `dma_alloc_coherent`.
///
/// # Examples
///
/// ```
/// use kernel::device::{Bound, Device};
/// use kernel_ext::dma::Words;
///
/// /// Allocates a ring of 512 words, and marks the first as valid.
/// fn allocate_ring(device: &Device<Bound>) -> Result<Words> {
///     let ring = Words::zeroed(device, 512)?;
///     ring.store(0, 1 << 63)?;
///     Ok(ring)
/// }
/// ```
#[doc(alias = "dma_alloc_coherent")]
pub struct Words(Coherent<[u64]>);

impl Words {
    /// Allocates `count` zeroed words, starting on a page boundary.
    pub fn zeroed(device: &Device<Bound>, count: usize) -> Result<Self> {
        // Failure is not worth a warning: consumers probe for the largest queue that they can get.
        Coherent::zeroed_slice_with_attrs(device, count, GFP_KERNEL, DMA_ATTR_NO_WARN).map(Self)
    }

    /// Returns the DMA address of the first word.
    pub fn address(&self) -> DmaAddress {
        self.0.dma_address()
    }

    #[inline]
    fn word(&self, index: usize) -> Option<*mut u64> {
        (index < self.0.len()).then(|| self.0.as_mut_ptr().cast::<u64>().wrapping_add(index))
    }

    /// Reads the word at `index`, or returns `None` if `index` is out of bounds.
    #[inline]
    pub fn load(&self, index: usize) -> Option<u64> {
        // SAFETY: The word is aligned and inside the allocation. Every access to it is volatile,
        // which is the kernel's `READ_ONCE`, and any value is a valid `u64`.
        Some(u64::from_le(unsafe { self.word(index)?.read_volatile() }))
    }

    /// Writes the word at `index`, or fails with `ERANGE` if `index` is out of bounds.
    #[inline]
    pub fn store(&self, index: usize, value: u64) -> Result {
        let word = self.word(index).ok_or(ERANGE)?;
        // SAFETY: The word is aligned and inside the allocation. Every access to it is volatile,
        // which is the kernel's `WRITE_ONCE`.
        unsafe { word.write_volatile(value.to_le()) };
        Ok(())
    }
}
