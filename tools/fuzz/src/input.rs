// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns a fuzzer's bytes into the decisions of a target.

use arbitrary::{Arbitrary, Unstructured};

/// The unread part of a fuzzer's input. Once it is empty, every decision is zero or the first
/// choice.
pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    /// Wraps bytes, such as those that a fuzzer has found.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// Returns whether all bytes have been used.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns an arbitrary value of type `T`.
    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Returns a number below `bound`, or 0 if `bound` is 0.
    pub fn below(&mut self, bound: usize) -> usize {
        let range = 0..=bound.saturating_sub(1);
        self.0.int_in_range(range).unwrap_or_default()
    }

    /// Returns true for about `percent` percent of random inputs.
    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) + percent >= 100
    }

    /// Returns one of `choices`, which must not be empty.
    pub fn pick<'c, T>(&mut self, choices: &'c [T]) -> &'c T {
        &choices[self.below(choices.len())]
    }

    /// Returns a 64-bit word that is near 0, near `u64::MAX` or arbitrary, with equal probability.
    pub fn word(&mut self) -> u64 {
        match self.below(3) {
            0 => self.below(64) as u64,
            1 => !(self.below(64) as u64),
            _ => self.any(),
        }
    }

    /// Returns the next bytes of the input, at most `most` of them.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let count = self.below(most + 1).min(self.0.len());
        self.0.bytes(count).unwrap_or_default()
    }

    /// Returns all the remaining bytes.
    pub fn rest(&mut self) -> &'a [u8] {
        self.0.bytes(self.0.len()).unwrap_or_default()
    }

    /// Makes up to three changes to a valid message. Most flip a bit, and some overwrite up to 32
    /// bytes. This reaches deeper than random bytes, which a parser would nearly always reject at
    /// once.
    pub fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..self.below(4).min(bytes.len()) {
            let start = self.below(bytes.len());
            match self.below(10) {
                bit @ 0..8 => bytes[start] ^= 1 << bit,
                _ => {
                    let noise = self.bytes((bytes.len() - start).min(32));
                    bytes[start..][..noise.len()].copy_from_slice(noise);
                }
            }
        }
    }

    /// Applies [`Self::damage`] to the little-endian bytes of `words`.
    pub fn damage_words(&mut self, words: &mut [u64]) {
        let mut bytes: Vec<_> = words.iter().map(|word| word.to_le_bytes()).collect();
        self.damage(bytes.as_flattened_mut());
        for (word, bytes) in words.iter_mut().zip(bytes) {
            *word = u64::from_le_bytes(bytes);
        }
    }
}
