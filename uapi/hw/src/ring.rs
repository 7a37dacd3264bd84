// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ring arithmetic, and access to the memory under a ring.

use crate::{
    layout::{Field, Span},
    Malformed,
};

/// Words in a *block*: a command, send, receive or completion ring's 32-byte unit.
pub const BLOCK_WORDS: usize = 4;
/// Bytes in a block.
pub const BLOCK_SIZE: usize = BLOCK_WORDS * 8;

/// Memory that the adapter shares, as little-endian words.
///
/// The other side may change any word at any time. Each access happens once, and whole.
pub trait Memory {
    /// Reads the word at `index`, or zero if there is none.
    fn load(&self, index: usize) -> u64;

    /// Writes the word at `index`, if there is one.
    fn store(&self, index: usize, value: u64);

    /// Orders earlier loads before later ones.
    fn read_barrier(&self);
}

/// The number of entries in a ring, a power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Depth(u8);

impl Depth {
    /// The deepest ring that a 24-bit index with an owner bit can serve.
    const MAX_LOG2: u8 = 23;

    /// A ring of `2^log2` entries.
    pub const fn from_log2(log2: u8) -> Option<Self> {
        if log2 <= Self::MAX_LOG2 {
            Some(Self(log2))
        } else {
            None
        }
    }

    /// A ring of `2^LOG2` entries, checked when it is compiled.
    pub const fn fixed<const LOG2: u8>() -> Self {
        const { assert!(LOG2 <= Self::MAX_LOG2) };
        Self(LOG2)
    }

    /// The smallest ring with room for `entries`.
    pub fn at_least(entries: u32) -> Option<Self> {
        let log2 = entries.checked_next_power_of_two()?.ilog2();
        Self::from_log2(u8::try_from(log2).ok()?)
    }

    /// The ring of exactly `entries`.
    pub fn exactly(entries: u32) -> Option<Self> {
        Self::at_least(entries).filter(|depth| depth.entries() == entries)
    }

    /// log2 of the number of entries.
    pub const fn log2(self) -> u8 {
        self.0
    }

    /// The number of entries.
    #[inline]
    pub const fn entries(self) -> u32 {
        1 << self.0
    }

    /// The size of a ring of blocks, in bytes.
    pub const fn block_bytes(self) -> usize {
        BLOCK_SIZE << self.0
    }

    /// The entry on which the free-running `index` falls.
    #[inline]
    pub const fn slot(self, index: u32) -> usize {
        (index & (self.entries() - 1)) as usize
    }

    /// The owner bit of a valid entry at `index`: set on the first lap, then alternating.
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

/// Copies out the entry of `N` words at `index`, if the adapter has published it on this lap.
///
/// The adapter stores the first word, which has the owner bit, last.
#[inline]
pub(crate) fn published<const N: usize>(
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

/// Stores `words` from the block at `index` on, going round the end of the ring.
#[inline]
pub fn store_blocks(memory: &impl Memory, depth: Depth, index: u32, words: &[u64]) {
    for (offset, word) in words.iter().enumerate() {
        store_word(memory, depth, index, offset, *word);
    }
}

/// Stores the word that is `offset` words after the start of the block at `index`.
#[inline(always)]
pub(crate) fn store_word(memory: &impl Memory, depth: Depth, index: u32, offset: usize, word: u64) {
    let mask = depth.slot(u32::MAX) * BLOCK_WORDS + (BLOCK_WORDS - 1);
    let place = (index as usize * BLOCK_WORDS).wrapping_add(offset);
    memory.store(place & mask, word);
}
