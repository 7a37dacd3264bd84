// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory of a kernel queue.

use crate::translation::Translation;
use ferrule_hw::{
    extended::{
        CONSUMER_RECORD,
        HINT_OFFSET, //
    },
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
    sizes::SZ_128K,
    sync::barrier::{
        dma_mb,
        Full,
        Read,
        Write, //
    }, //
};
use kernel_ext::dma::Words;

/// The bytes in each piece of a long ring. Much more contiguous memory than this is often not to
/// be had. The command and event rings, which must be contiguous, are shorter.
pub(crate) const PIECE_SIZE: usize = SZ_128K;
const PIECE_WORDS: usize = PIECE_SIZE / 8;

/// The word of the records at which an extended completion queue has its consumer's.
const CONSUMER_WORD: usize = CONSUMER_RECORD / 8;
/// The word at which a work or event queue has its hint. It is the last.
const HINT_WORD: usize = HINT_OFFSET / 8;

/// A ring, and its records.
pub(crate) struct Ring {
    pieces: KVec<Words>,
    translation: Translation,
    records: Words,
    depth: Depth,
}

impl Ring {
    /// A zeroed ring whose entries are `entry_words` long.
    pub(crate) fn new(pdev: &pci::Device<Bound>, depth: Depth, entry_words: usize) -> Result<Self> {
        let words = entry_words << depth.log2();
        let mut pieces = KVec::new();
        for _ in 0..words.div_ceil(PIECE_WORDS) {
            let piece = Words::zeroed(pdev.as_ref(), words.min(PIECE_WORDS))?;
            pieces.push(piece, GFP_KERNEL)?;
        }
        Ok(Self {
            translation: Translation::flat(pdev, pieces.iter().map(Words::address), 1)?,
            pieces,
            records: Words::zeroed(pdev.as_ref(), HINT_WORD + 1)?,
            depth,
        })
    }

    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    /// The addresses of its contiguous pieces, which are all of one size.
    pub(crate) fn pieces(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.pieces.iter().map(|piece| DmaAddress(piece.address()))
    }

    /// Where its only piece is, or else the table of them.
    pub(crate) fn address(&self) -> DmaAddress {
        self.translation.addresses[0]
    }

    pub(crate) fn record_address(&self) -> DmaAddress {
        DmaAddress(self.records.address())
    }

    /// Stores the producer's or the doorbell's record, after the entries that it announces.
    pub(crate) fn set_record(&self, word: u64) {
        dma_mb(Write);
        // The records have this word.
        let _ = self.records.store(0, word);
    }

    /// Whether the adapter will see the record that has just been stored, with no doorbell.
    pub(crate) fn is_watched(&self) -> bool {
        dma_mb(Full);
        self.records.load(HINT_WORD).is_some_and(|hint| hint != 0)
    }

    /// Stores the consumer's record, after the last use of the entries that it frees.
    pub(crate) fn set_consumed(&self, word: u64) {
        dma_mb(Full);
        // The records have this word.
        let _ = self.records.store(CONSUMER_WORD, word);
    }
}

impl Memory for Ring {
    fn load(&self, index: usize) -> u64 {
        (self.pieces.get(index / PIECE_WORDS))
            .and_then(|piece| piece.load(index % PIECE_WORDS))
            .unwrap_or(0)
    }

    fn store(&self, index: usize, value: u64) {
        if let Some(piece) = self.pieces.get(index / PIECE_WORDS) {
            let _ = piece.store(index % PIECE_WORDS, value);
        }
    }

    fn read_barrier(&self) {
        dma_mb(Read);
    }
}
