// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory of a kernel queue.

use ferrule_hw::{
    ring::{
        Depth,
        Memory, //
    },
    DmaAddress, //
};
use kernel::{
    device::Bound,
    pci,
    prelude::*,
    sync::barrier::{
        dma_mb,
        Read, //
    }, //
};
use rdma::dma::Words;

/// A contiguous ring, and its doorbell record.
pub(crate) struct Ring {
    entries: Words,
    record: Words,
    depth: Depth,
}

impl Ring {
    /// A zeroed ring whose entries are `entry_words` long.
    pub(crate) fn new(pdev: &pci::Device<Bound>, depth: Depth, entry_words: usize) -> Result<Self> {
        Ok(Self {
            entries: Words::zeroed(pdev.as_ref(), entry_words << depth.log2())?,
            record: Words::zeroed(pdev.as_ref(), 1)?,
            depth,
        })
    }

    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    pub(crate) fn address(&self) -> DmaAddress {
        DmaAddress(self.entries.address())
    }

    pub(crate) fn record_address(&self) -> DmaAddress {
        DmaAddress(self.record.address())
    }

    pub(crate) fn set_record(&self, doorbell: u64) {
        // The record has exactly this word.
        let _ = self.record.store(0, doorbell);
    }
}

impl Memory for Ring {
    fn load(&self, index: usize) -> u64 {
        self.entries.load(index).unwrap_or(0)
    }

    fn store(&self, index: usize, value: u64) {
        let _ = self.entries.store(index, value);
    }

    fn read_barrier(&self) {
        dma_mb(Read);
    }
}
