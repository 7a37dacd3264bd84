// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A ring in coherent DMA memory, which may be too large to be contiguous.

use super::Words;
use core::marker::PhantomData;
use kernel::{
    device::{
        Bound,
        Device, //
    },
    dma::DmaAddress,
    prelude::*, //
};

/// A ring of blocks of `N` words, in contiguous chunks of at most `CHUNK` blocks.
///
/// # Invariants
///
/// For each `position` up to `mask`, `bases[position / CHUNK]` exists. A wrapping offset of
/// `position` blocks from it gives a block in `chunks`.
///
/// # Examples
///
/// ```
/// use kernel::device::{Bound, Device};
/// use kernel_ext::dma::BlockRing;
///
/// /// Allocates a ring of 1 MiB in chunks of 64 KiB, and writes its last block.
/// fn allocate_ring(device: &Device<Bound>) -> Result<BlockRing<2, 0x1000>> {
///     let ring = BlockRing::zeroed(device, 0x10000)?;
///     ring.block(usize::MAX).store_all([1, 2]);
///     Ok(ring)
/// }
/// ```
pub struct BlockRing<const N: usize, const CHUNK: usize> {
    chunks: KVec<Words>,
    /// For each chunk, the address at which the ring would start if it were contiguous.
    bases: KVec<*mut u64>,
    mask: usize,
}

// SAFETY: The pointers in `bases` only give the access to `chunks` that `Words` gives, and `Words`
// is `Send`.
unsafe impl<const N: usize, const CHUNK: usize> Send for BlockRing<N, CHUNK> where Words: Send {}

// SAFETY: The pointers in `bases` only give the access to `chunks` that `&Words` gives, and `Words`
// is `Sync`.
unsafe impl<const N: usize, const CHUNK: usize> Sync for BlockRing<N, CHUNK> where Words: Sync {}

impl<const N: usize, const CHUNK: usize> BlockRing<N, CHUNK> {
    /// Allocates `blocks` zeroed blocks. Fails with `EINVAL` unless that is a power of two.
    pub fn zeroed(device: &Device<Bound>, blocks: usize) -> Result<Self> {
        const { assert!(N != 0 && CHUNK.is_power_of_two()) };
        if !blocks.is_power_of_two() || blocks.checked_mul(N).is_none() {
            return Err(EINVAL);
        }
        let (mut chunks, mut bases) = (KVec::new(), KVec::new());
        for position in (0..blocks).step_by(CHUNK) {
            let chunk = Words::zeroed(device, blocks.min(CHUNK) * N)?;
            let start = chunk.0.as_mut_ptr().cast::<u64>();
            bases.push(start.wrapping_sub(position * N), GFP_KERNEL)?;
            chunks.push(chunk, GFP_KERNEL)?;
        }
        // INVARIANT: Either one chunk has all the blocks, or there are enough full chunks.
        Ok(Self {
            chunks,
            bases,
            mask: blocks - 1,
        })
    }

    /// Returns the DMA address of each chunk. All chunks have the same size.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.chunks.iter().map(Words::address)
    }

    /// Returns the block at `index` modulo the size of the ring.
    #[inline(always)]
    pub fn block(&self, index: usize) -> Block<'_, N> {
        let position = index & self.mask;
        // SAFETY: `position` is at most `mask`, so the element exists by the type invariant.
        let base = unsafe { self.bases.get_unchecked(position / CHUNK) };
        let first = base.wrapping_add(position.wrapping_mul(N));
        // INVARIANT: The block is in a chunk, which lasts for as long as `self` is borrowed.
        Block {
            first,
            _ring: PhantomData,
        }
    }
}

/// One block of a [`BlockRing`]. As in [`Words`], each access is one volatile load or store of a
/// little-endian word.
///
/// # Invariants
///
/// `first` points to `N` words of a [`Words`] that is borrowed for `'a`.
#[derive(Clone, Copy)]
pub struct Block<'a, const N: usize> {
    first: *mut u64,
    _ring: PhantomData<&'a Words>,
}

impl<const N: usize> Block<'_, N> {
    /// Reads the word at `index` modulo `N`.
    #[inline(always)]
    pub fn load(self, index: usize) -> u64 {
        // SAFETY: The word is in the block, which is valid by the type invariant. Every access to
        // it is volatile, which is the kernel's `READ_ONCE`, and any value is a valid `u64`.
        u64::from_le(unsafe { self.first.add(index % N).read_volatile() })
    }

    /// Writes the word at `index` modulo `N`.
    #[inline(always)]
    pub fn store(self, index: usize, value: u64) {
        // SAFETY: The word is in the block, which is valid by the type invariant. Every access to
        // it is volatile, which is the kernel's `WRITE_ONCE`.
        unsafe { self.first.add(index % N).write_volatile(value.to_le()) };
    }

    /// Writes every word, in order.
    #[inline(always)]
    pub fn store_all(self, words: [u64; N]) {
        for (index, value) in words.iter().enumerate() {
            self.store(index, *value);
        }
    }
}
