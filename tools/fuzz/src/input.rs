// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fuzzer's bytes, read as decisions.

use arbitrary::{Arbitrary, Unstructured};

/// What is left of an input. Once it is empty, every decision is zero or the first choice.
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

    /// Takes any value of a type.
    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Takes a number below `bound`, or zero if there is none.
    pub fn below(&mut self, bound: usize) -> usize {
        let range = 0..=bound.saturating_sub(1);
        self.0.int_in_range(range).unwrap_or_default()
    }

    /// Takes a decision that is true for about `percent` of random inputs.
    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) + percent >= 100
    }

    /// Takes one of `choices`, which must not be empty.
    pub fn pick<'c, T>(&mut self, choices: &'c [T]) -> &'c T {
        &choices[self.below(choices.len())]
    }

    /// Takes a word that is as often close to 0 or to the greatest as it is anything.
    pub fn word(&mut self) -> u64 {
        match self.below(3) {
            0 => self.below(64) as u64,
            1 => !(self.below(64) as u64),
            _ => self.any(),
        }
    }

    /// Takes up to `most` bytes.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let count = self.below(most + 1).min(self.0.len());
        self.0.bytes(count).unwrap_or_default()
    }

    /// Takes all bytes that are left.
    pub fn rest(&mut self) -> &'a [u8] {
        self.0.bytes(self.0.len()).unwrap_or_default()
    }

    /// Flips up to three bits of something valid, or now and then overwrites a stretch of it.
    /// Random bytes would nearly always be refused at once.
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

    /// Does the same to little-endian words.
    pub fn damage_words(&mut self, words: &mut [u64]) {
        let mut bytes: Vec<_> = words.iter().map(|word| word.to_le_bytes()).collect();
        self.damage(bytes.as_flattened_mut());
        for (word, bytes) in words.iter_mut().zip(bytes) {
            *word = u64::from_le_bytes(bytes);
        }
    }
}
