// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The DMA memory of a queue that the kernel owns: its ring of entries and its doorbell record.

use crate::{
    io::mtt::Mtt,
    prelude::*, //
};
use ferrule_hw::{
    extended,
    ring::{
        Depth,
        Memory,
        BLOCK_SIZE,
        BLOCK_WORDS, //
    },
    DmaAddress, //
};
use kernel::{
    device::Bound,
    pci,
    sizes::SZ_128K,
    sync::barrier, //
};
use kernel_ext::{
    dma::{
        Block,
        BlockRing,
        Words, //
    },
    ordering, //
};

/// The size in bytes of each contiguous chunk of a large ring. Much larger contiguous allocations
/// often fail. The command and event rings, which must be contiguous, fit in one chunk.
pub(super) const CHUNK_SIZE: usize = SZ_128K;
const CHUNK_BLOCKS: usize = CHUNK_SIZE / BLOCK_SIZE;

/// The word of `Ring::records` that holds the consumer index of an extended CQ.
const CONSUMER_WORD: usize = extended::CONSUMER_RECORD / 8;
/// The last word of `Ring::records`, which the adapter sets while it polls the doorbell record.
const SUPPRESSION_WORD: usize = extended::SUPPRESSION_OFFSET / 8;

/// A ring of queue entries in coherent DMA memory, with its doorbell record.
pub(crate) struct Ring {
    blocks: BlockRing<BLOCK_WORDS, CHUNK_BLOCKS>,
    mtt: Mtt,
    /// The doorbell record, in word 0, and the words that the extensions put after it.
    records: Words,
    depth: Depth,
}

impl Ring {
    /// Allocates a zeroed ring of `depth` entries, each of `entry_words` 64-bit words.
    pub(crate) fn new(pdev: &pci::Device<Bound>, depth: Depth, entry_words: usize) -> Result<Self> {
        let count = (entry_words << depth.log2()).div_ceil(BLOCK_WORDS);
        let blocks = BlockRing::zeroed(pdev.as_ref(), count)?;
        Ok(Self {
            mtt: Mtt::flat(pdev, blocks.addresses(), 1)?,
            blocks,
            records: Words::zeroed(pdev.as_ref(), SUPPRESSION_WORD + 1)?,
            depth,
        })
    }

    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    /// Returns the DMA addresses of the ring's chunks, which all have the same size.
    pub(super) fn chunks(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.blocks.addresses().map(DmaAddress)
    }

    /// Returns the DMA address of the ring if it has one chunk, and otherwise that of its MTT.
    pub(crate) fn address(&self) -> DmaAddress {
        self.mtt.addresses[0]
    }

    /// Returns the DMA address of the doorbell record.
    pub(crate) fn record_address(&self) -> DmaAddress {
        DmaAddress(self.records.address())
    }

    /// Stores `block` at the free-running `index` of a ring whose entries are blocks.
    #[inline(always)]
    pub(crate) fn write_block(&self, index: u32, block: [u64; BLOCK_WORDS]) {
        self.blocks.block(index as usize).store_all(block);
    }

    /// Returns the block at the free-running `index`, for code that accesses only that block.
    #[inline(always)]
    pub(crate) fn block(&self, index: u32) -> impl Memory + '_ {
        OneBlock(self.blocks.block(index as usize))
    }

    /// Stores `words` in the blocks from `index` on, and fills the last of them with zeros.
    #[inline(always)]
    pub(crate) fn write_blocks(&self, mut index: u32, words: &[u64]) {
        for words in words.chunks(BLOCK_WORDS) {
            let word = |offset: usize| words.get(offset).copied().unwrap_or(0);
            self.write_block(index, core::array::from_fn(word));
            index = index.wrapping_add(1);
        }
    }

    /// Stores `value` in the doorbell record, ordered after the entries that it announces.
    #[inline]
    pub(crate) fn write_doorbell_record(&self, value: u64) {
        ordering::dma_wmb();
        // The index is in bounds, so the store cannot fail.
        let _ = self.records.store(0, value);
    }

    /// Returns whether the adapter is polling the doorbell record, and so will see the value just
    /// stored there without an MMIO write.
    pub(super) fn is_doorbell_suppressed(&self) -> bool {
        barrier::dma_mb(barrier::Full);
        let word = self.records.load(SUPPRESSION_WORD);
        word.is_some_and(|word| word != 0)
    }

    /// Publishes the consumer index of an extended CQ, ordered after the last access to the CQEs
    /// that it frees.
    pub(crate) fn write_consumer_index(&self, index: u64) {
        barrier::dma_mb(barrier::Full);
        // `CONSUMER_WORD` is in bounds, so the store cannot fail.
        let _ = self.records.store(CONSUMER_WORD, index);
    }
}

/// A block that stands in for its whole ring, so that it is looked up once and not for each word.
struct OneBlock<'a>(Block<'a, BLOCK_WORDS>);

impl Memory for OneBlock<'_> {
    #[inline(always)]
    fn load(&self, index: usize) -> u64 {
        self.0.load(index)
    }

    #[inline(always)]
    fn store(&self, index: usize, value: u64) {
        self.0.store(index, value);
    }

    #[inline(always)]
    fn read_barrier(&self) {
        ordering::dma_rmb();
    }
}

impl Memory for Ring {
    fn load(&self, index: usize) -> u64 {
        self.blocks.block(index / BLOCK_WORDS).load(index)
    }

    fn store(&self, index: usize, value: u64) {
        self.blocks.block(index / BLOCK_WORDS).store(index, value);
    }

    fn read_barrier(&self) {
        ordering::dma_rmb();
    }
}
