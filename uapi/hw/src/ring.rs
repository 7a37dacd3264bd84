// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ring index arithmetic, and access to a ring's memory.

use crate::{
    layout::{Field, Span},
    Malformed,
};

/// The number of 64-bit words in a *block*, the 32-byte unit of the command ring and of every SQ,
/// RQ and CQ. Upstream's driver calls it a WQEBB.
pub const BLOCK_WORDS: usize = 4;
/// The size of a block in bytes.
pub const BLOCK_SIZE: usize = BLOCK_WORDS * 8;

/// Memory that software shares with the adapter, accessed as little-endian 64-bit words.
///
/// The other side may change any word at any time, so each load or store must be a single access of
/// the whole word.
pub trait Memory {
    /// Reads the word at `index`, or returns zero if `index` is out of bounds.
    fn load(&self, index: usize) -> u64;

    /// Writes the word at `index`, or does nothing if `index` is out of bounds.
    fn store(&self, index: usize, value: u64);

    /// Orders earlier loads before later ones.
    fn read_barrier(&self);
}

/// The number of entries in a ring, which is always a power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Depth(u8);

impl Depth {
    /// log2 of the largest ring that a 24-bit index can serve, given that one bit is the owner bit.
    const MAX_LOG2: u8 = 23;

    /// Returns a depth of `2^log2` entries, or `None` if that is too large.
    pub const fn from_log2(log2: u8) -> Option<Self> {
        if log2 <= Self::MAX_LOG2 {
            Some(Self(log2))
        } else {
            None
        }
    }

    /// Returns a depth of `2^LOG2` entries, which is checked at compile time.
    pub const fn fixed<const LOG2: u8>() -> Self {
        const { assert!(LOG2 <= Self::MAX_LOG2) };
        Self(LOG2)
    }

    /// Returns the smallest depth of at least `entries`, or `None` if that is too large.
    pub fn at_least(entries: u32) -> Option<Self> {
        let log2 = entries.checked_next_power_of_two()?.ilog2();
        Self::from_log2(u8::try_from(log2).ok()?)
    }

    /// Returns the depth of exactly `entries`, or `None` if that is not a valid depth.
    pub fn exactly(entries: u32) -> Option<Self> {
        Self::at_least(entries).filter(|depth| depth.entries() == entries)
    }

    /// Returns log2 of the number of entries.
    pub const fn log2(self) -> u8 {
        self.0
    }

    /// Returns the number of entries.
    #[inline]
    pub const fn entries(self) -> u32 {
        // The shift is at most `MAX_LOG2`, so it needs no check for overflow.
        1_u32.wrapping_shl(self.0 as u32)
    }

    /// Returns the size in bytes of a ring whose entries are blocks.
    pub const fn block_bytes(self) -> usize {
        BLOCK_SIZE << self.0
    }

    /// Reduces a free-running `index` to a position in the ring.
    #[inline]
    pub const fn slot(self, index: u32) -> usize {
        (index & (self.entries() - 1)) as usize
    }

    /// Returns the owner bit of a valid entry at `index`. It is set on the first pass through the
    /// ring, and is inverted on each later pass.
    #[inline]
    pub const fn owner(self, index: u32) -> bool {
        index & self.entries() == 0
    }
}

impl Field for Depth {
    fn put(&self, words: &mut [u64], at: Span) {
        self.0.put(words, at);
    }

    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        Self::from_log2(u8::get(words, at)?).ok_or(Malformed("Depth"))
    }
}

/// Copies out the `N`-word entry at `index`, if its owner bit shows that the adapter has written
/// it.
///
/// The adapter stores the first word, which holds the owner bit, after the other words.
#[inline]
pub(crate) fn read_if_valid<const N: usize>(
    memory: &impl Memory,
    depth: Depth,
    index: u32,
    owner: Span,
) -> Option<[u64; N]> {
    let base = depth.slot(index) * N;
    let first = memory.load(base);
    if (owner.read(&[first]) != 0) != depth.owner(index) {
        return None;
    }
    memory.read_barrier();
    Some(core::array::from_fn(|word| match word {
        0 => first,
        _ => memory.load(base + word),
    }))
}

/// Stores `words` starting at the block `index`, wrapping around the end of the ring.
#[inline]
pub fn store_blocks(memory: &impl Memory, depth: Depth, index: u32, words: &[u64]) {
    for (offset, word) in words.iter().enumerate() {
        store_word(memory, depth, index, offset, *word);
    }
}

/// Stores one word, at `offset` words after the start of the block `index`.
#[inline(always)]
pub(crate) fn store_word(memory: &impl Memory, depth: Depth, index: u32, offset: usize, word: u64) {
    let mask = depth.slot(u32::MAX) * BLOCK_WORDS + (BLOCK_WORDS - 1);
    let place = (index as usize * BLOCK_WORDS).wrapping_add(offset);
    memory.store(place & mask, word);
}
