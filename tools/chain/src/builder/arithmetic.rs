// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arithmetic on aligned words, modulo 2^64.

use ferrule_hw::extended::{Extreme, field};

use super::Builder;
use crate::place::{Place, Value, Word};
use crate::request::Request;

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
                let sum = group.prepend(Request::Add {
                    word,
                    value: 0,
                    old: None,
                });
                group.aim(sum.word(field::ADDRESS), word);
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

    /// Multiplies `word` by doubling it, with two requests for each bit of `factor` and two more
    /// for each that is set.
    pub fn multiply(&mut self, word: Word, factor: u64) {
        let Some(top) = factor.checked_ilog2() else {
            return self.copy(word, 0);
        };
        self.scope(|builder| {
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

    /// Raises `word` to `value` if it is less, as unsigned numbers.
    pub fn max(&mut self, word: Word, value: impl Into<Value>) {
        self.keep(Extreme::Max, word, value.into(), None);
    }

    /// Lowers `word` to `value` if it is greater, as unsigned numbers.
    pub fn min(&mut self, word: Word, value: impl Into<Value>) {
        self.keep(Extreme::Min, word, value.into(), None);
    }

    pub(super) fn keep(&mut self, extreme: Extreme, word: Word, value: Value, old: Option<Word>) {
        let (word, old) = (word.into(), old.map(Place::from));
        self.emit(|group| {
            group.combine(word, value, |value| Request::Keep {
                extreme,
                word,
                value,
                old,
            });
        });
    }

    /// Returns `value` with its top bit flipped, which puts signed numbers in unsigned order.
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
