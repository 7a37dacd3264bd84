// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Kernel memory that a device shares.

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

/// Contiguous, coherent memory, as little-endian 64-bit words.
///
/// The device may write any word at any time, so the memory is never behind a reference: each
/// access copies one word, once.
pub struct Words(Coherent<[u64]>);

impl Words {
    /// Allocates `count` zeroed words, starting on a page boundary.
    pub fn zeroed(device: &Device<Bound>, count: usize) -> Result<Self> {
        // The size often comes from a consumer that probes for the largest queue.
        Coherent::zeroed_slice_with_attrs(device, count, GFP_KERNEL, DMA_ATTR_NO_WARN).map(Self)
    }

    /// The device's address for the first word.
    pub fn address(&self) -> DmaAddress {
        self.0.dma_address()
    }

    #[inline]
    fn word(&self, index: usize) -> Option<*mut u64> {
        (index < self.0.len()).then(|| self.0.as_mut_ptr().cast::<u64>().wrapping_add(index))
    }

    /// Reads the word at `index`, if there is one.
    #[inline]
    pub fn load(&self, index: usize) -> Option<u64> {
        // SAFETY: The word is aligned and inside the allocation. Every access to it is volatile,
        // which is the kernel's `READ_ONCE`, and any value is a valid `u64`.
        Some(u64::from_le(unsafe { self.word(index)?.read_volatile() }))
    }

    /// Writes the word at `index`, or fails with `ERANGE`.
    #[inline]
    pub fn store(&self, index: usize, value: u64) -> Result {
        let word = self.word(index).ok_or(ERANGE)?;
        // SAFETY: The word is aligned and inside the allocation. Every access to it is volatile,
        // which is the kernel's `WRITE_ONCE`.
        unsafe { word.write_volatile(value.to_le()) };
        Ok(())
    }
}
