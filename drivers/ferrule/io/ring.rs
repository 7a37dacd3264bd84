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
        Memory, //
    },
    DmaAddress, //
};
use kernel::{
    device::Bound,
    pci,
    sizes::SZ_128K,
    sync::barrier, //
};
use kernel_ext::dma::Words;

/// The size in bytes of each contiguous chunk of a large ring. Much larger contiguous allocations
/// often fail. The command and event rings, which must be contiguous, fit in one chunk.
pub(super) const CHUNK_SIZE: usize = SZ_128K;
const CHUNK_WORDS: usize = CHUNK_SIZE / 8;

/// The word of `Ring::records` that holds the consumer index of an extended CQ.
const CONSUMER_WORD: usize = extended::CONSUMER_RECORD / 8;
/// The last word of `Ring::records`, which the adapter sets while it polls the doorbell record.
const SUPPRESSION_WORD: usize = extended::SUPPRESSION_OFFSET / 8;

/// A ring of queue entries in coherent DMA memory, with its doorbell record.
pub(crate) struct Ring {
    chunks: KVec<Words>,
    mtt: Mtt,
    /// The doorbell record, in word 0, and the words that the extensions put after it.
    records: Words,
    depth: Depth,
}

impl Ring {
    /// Allocates a zeroed ring of `depth` entries, each of `entry_words` 64-bit words.
    pub(crate) fn new(pdev: &pci::Device<Bound>, depth: Depth, entry_words: usize) -> Result<Self> {
        let words = entry_words << depth.log2();
        let mut chunks = KVec::new();
        for _ in 0..words.div_ceil(CHUNK_WORDS) {
            let chunk = Words::zeroed(pdev.as_ref(), words.min(CHUNK_WORDS))?;
            chunks.push(chunk, GFP_KERNEL)?;
        }
        Ok(Self {
            mtt: Mtt::flat(pdev, chunks.iter().map(Words::address), 1)?,
            chunks,
            records: Words::zeroed(pdev.as_ref(), SUPPRESSION_WORD + 1)?,
            depth,
        })
    }

    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    /// Returns the DMA addresses of the ring's chunks, which all have the same size.
    pub(super) fn chunks(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.chunks.iter().map(|chunk| DmaAddress(chunk.address()))
    }

    /// Returns the DMA address of the ring if it has one chunk, and otherwise that of its MTT.
    pub(crate) fn address(&self) -> DmaAddress {
        self.mtt.addresses[0]
    }

    /// Returns the DMA address of the doorbell record.
    pub(crate) fn record_address(&self) -> DmaAddress {
        DmaAddress(self.records.address())
    }

    /// Stores `value` in the doorbell record, ordered after the entries that it announces.
    pub(crate) fn write_doorbell_record(&self, value: u64) {
        barrier::dma_mb(barrier::Write);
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

impl Memory for Ring {
    fn load(&self, index: usize) -> u64 {
        (self.chunks.get(index / CHUNK_WORDS))
            .and_then(|chunk| chunk.load(index % CHUNK_WORDS))
            .unwrap_or(0)
    }

    fn store(&self, index: usize, value: u64) {
        if let Some(chunk) = self.chunks.get(index / CHUNK_WORDS) {
            let _ = chunk.store(index % CHUNK_WORDS, value);
        }
    }

    fn read_barrier(&self) {
        barrier::dma_mb(barrier::Read);
    }
}
