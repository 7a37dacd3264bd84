// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arithmetic on aligned 64-bit words, modulo 2^64.

use ferrule_hw::extended::{MinMax, field};

use super::Builder;
use crate::place::{Place, Value, Word};
use crate::request::{UpdateOp, WorkRequest};

impl Builder {
    /// Adds `value` to an aligned word, atomically.
    pub fn add(&mut self, word: impl Into<Place>, value: impl Into<Value>) {
        self.emit(|group| group.add(word.into().part(0, 8), value.into()));
    }

    /// Subtracts `value` from an aligned word, atomically.
    pub fn subtract(&mut self, word: impl Into<Place>, value: impl Into<Value>) {
        let word = word.into().part(0, 8);
        match value.into() {
            Value::Constant(value) => self.add(word, value.wrapping_neg()),
            Value::Place(value) => self.emit(|group| {
                let sum = group.prepend(WorkRequest::Update {
                    op: UpdateOp::Add,
                    word,
                    value: 0,
                    old: None,
                });
                group.patch_address(sum.word(field::ADDRESS), word);
                group.add(sum.word(field::VALUE), 1.into());
                group.complement(sum.word(field::VALUE), value);
            }),
        }
    }

    /// Sets `word` to the bitwise complement of `value`.
    pub fn complement(&mut self, word: Word, value: impl Into<Value>) {
        match value.into() {
            Value::Constant(value) => self.copy(word, !value),
            Value::Place(value) => self.emit(|group| group.complement(word.into(), value)),
        }
    }

    /// Multiplies `word` by `factor`, by repeated doubling and adding. This takes two work requests
    /// for each bit of `factor`, and two more for each bit that is set.
    pub fn multiply(&mut self, word: Word, factor: u64) {
        let Some(top) = factor.checked_ilog2() else {
            return self.copy(word, 0);
        };
        self.with_locals(|builder| {
            let original = builder.word();
            if !factor.is_power_of_two() {
                builder.copy(original, word);
            }
            for bit in (0..top).rev() {
                builder.add(word, word);
                if factor & (1 << bit) != 0 {
                    builder.add(word, original);
                }
            }
        });
    }

    /// Sets `word` to the unsigned maximum of `word` and `value`.
    pub fn max(&mut self, word: Word, value: impl Into<Value>) {
        self.min_max(MinMax::Max, word, value.into(), None);
    }

    /// Sets `word` to the unsigned minimum of `word` and `value`.
    pub fn min(&mut self, word: Word, value: impl Into<Value>) {
        self.min_max(MinMax::Min, word, value.into(), None);
    }

    /// Appends a MAX or a MIN on `word`, which stores the word's previous value in `old`.
    pub(super) fn min_max(&mut self, extreme: MinMax, word: Word, value: Value, old: Option<Word>) {
        let (word, old) = (word.into(), old.map(Place::from));
        self.emit(|group| group.update(UpdateOp::MinMax(extreme), word, value, old));
    }

    /// Returns `value` with its top bit flipped. Signed numbers that have been converted in this
    /// way compare correctly as unsigned numbers.
    pub fn flip_sign_bit(&mut self, value: impl Into<Value>) -> Value {
        const SIGN: u64 = 1 << 63;
        match value.into() {
            Value::Constant(value) => Value::Constant(value ^ SIGN),
            value => {
                let word = self.word();
                self.copy(word, value);
                self.add(word, SIGN);
                word.into()
            }
        }
    }
}
