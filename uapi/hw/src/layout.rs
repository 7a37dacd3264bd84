// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Bit-exact layouts of structures that consist of 64-bit words.
//!
//! `layout!` declares a struct together with the position of each field, and derives both the
//! encoder and the decoder from that declaration.

use core::fmt;

/// A decoding error: a field holds a value that the interface does not define.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(
    /// The name of the invalid field or of its type.
    pub &'static str,
);

impl Malformed {
    /// The SGEs of a WQE add up to more than the maximum message length.
    pub const LENGTH: Self = Self("length");
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {}", self.0)
    }
}

impl core::error::Error for Malformed {}

/// The position and width of a field, in bits from the start of the first word.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: usize,
    width: usize,
    /// For an optional field, the position of the bit that says whether it is present.
    flag: usize,
    big_endian: bool,
}

/// Selects bits `high` down to `low` of the little-endian value at byte offset `byte`.
#[inline(always)]
pub(crate) const fn bits(byte: usize, high: usize, low: usize) -> Span {
    Span {
        start: byte * 8 + low,
        width: high - low + 1,
        flag: 0,
        big_endian: false,
    }
}

/// Selects one bit of the little-endian value at byte offset `byte`.
#[inline(always)]
pub(crate) const fn bit(byte: usize, index: usize) -> Span {
    bits(byte, index, index)
}

/// Selects `len` bytes at byte offset `byte`. For an array field, select its first element.
#[inline(always)]
pub(crate) const fn bytes(byte: usize, len: usize) -> Span {
    bits(byte, len * 8 - 1, 0)
}

/// Selects a nested layout at byte offset `byte`, which must be a multiple of eight.
pub(crate) const fn nested(byte: usize) -> Span {
    bytes(byte, 8)
}

impl Span {
    /// Makes the field an `Option`, which is present when the bit `flag` is set.
    pub(crate) const fn when(self, flag: Span) -> Self {
        Self {
            flag: flag.start,
            ..self
        }
    }

    /// Makes the field big-endian.
    pub(crate) const fn big_endian(self) -> Self {
        Self {
            big_endian: true,
            ..self
        }
    }

    #[inline(always)]
    pub(crate) const fn word(self) -> usize {
        self.start / 64
    }

    #[inline(always)]
    const fn element(self, index: usize) -> Self {
        Self {
            start: self.start + index * self.width,
            ..self
        }
    }

    #[inline(always)]
    const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    #[inline(always)]
    const fn reorder(self, value: u64) -> u64 {
        if self.big_endian {
            value.swap_bytes() >> (64 - self.width)
        } else {
            value
        }
    }

    #[inline(always)]
    pub(crate) fn read(self, words: &[u64]) -> u64 {
        let word = |index| words.get(index).copied().unwrap_or(0);
        let shift = self.start % 64;
        let mut value = word(self.word()) >> shift;
        if shift + self.width > 64 {
            value |= word(self.word() + 1) << (64 - shift);
        }
        self.reorder(value & self.mask())
    }

    /// ORs the low bits of `value` into the field, which must still be zero.
    #[inline(always)]
    pub(crate) fn write(self, words: &mut [u64], value: u64) {
        let value = self.reorder(value & self.mask());
        let shift = self.start % 64;
        if let Some(word) = words.get_mut(self.word()) {
            *word |= value << shift;
        }
        if shift + self.width > 64 {
            if let Some(word) = words.get_mut(self.word() + 1) {
                *word |= value >> (64 - shift);
            }
        }
    }
}

/// A type that can be a field of a layout.
pub(crate) trait Field: Sized {
    fn put(&self, words: &mut [u64], at: Span);
    fn get(words: &[u64], at: Span) -> Result<Self, Malformed>;
}

macro_rules! integer_fields {
    ($($ty:ty),*) => {$(
        impl Field for $ty {
            #[inline(always)]
            fn put(&self, words: &mut [u64], at: Span) {
                at.write(words, u64::from(*self));
            }

            #[inline(always)]
            fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
                Self::try_from(at.read(words)).map_err(|_| Malformed(stringify!($ty)))
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

impl Field for bool {
    #[inline(always)]
    fn put(&self, words: &mut [u64], at: Span) {
        at.write(words, u64::from(*self));
    }

    #[inline(always)]
    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        Ok(at.read(words) != 0)
    }
}

impl<T: Field> Field for Option<T> {
    #[inline(always)]
    fn put(&self, words: &mut [u64], at: Span) {
        if let Some(value) = self {
            true.put(words, bit(0, at.flag));
            value.put(words, at);
        }
    }

    #[inline(always)]
    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        bool::get(words, bit(0, at.flag))?
            .then(|| T::get(words, at))
            .transpose()
    }
}

impl<T: Field + Copy + Default, const N: usize> Field for [T; N] {
    #[inline]
    fn put(&self, words: &mut [u64], at: Span) {
        for (index, element) in self.iter().enumerate() {
            element.put(words, at.element(index));
        }
    }

    #[inline]
    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        let mut array = [T::default(); N];
        for (index, element) in array.iter_mut().enumerate() {
            *element = T::get(words, at.element(index))?;
        }
        Ok(array)
    }
}

/// Declares a struct that is `[N]` words long, with `encode` and `decode` methods.
///
/// The kernel's `bitfield!` cannot replace this macro. It is part of the `kernel` crate, which the
/// provider and the emulated adapter cannot use. It also describes a single integer, whereas these
/// layouts span many words and have arrays, nested layouts, optional fields and big-endian fields.
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$words:expr] {$(
            $(#[$field_meta:meta])*
            $field_vis:vis $field:ident: $ty:ty = $span:expr,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name {$(
            $(#[$field_meta])*
            $field_vis $field: $ty,
        )*}

        impl $name {
            /// Encodes the value. A field that is too wide for its bits is truncated.
            #[inline]
            $vis fn encode(&self) -> [u64; $words] {
                let mut words = [0; $words];
                $($crate::layout::Field::put(&self.$field, &mut words, const { $span });)*
                words
            }

            /// Decodes the value from `words`. Missing words read as zero.
            #[inline]
            $vis fn decode(words: &[u64]) -> Result<Self, $crate::Malformed> {
                Ok(Self {
                    $($field: $crate::layout::Field::get(words, const { $span })?,)*
                })
            }
        }

        impl $crate::layout::Field for $name {
            #[inline]
            fn put(&self, words: &mut [u64], at: $crate::layout::Span) {
                for (word, own) in words.iter_mut().skip(at.word()).zip(self.encode()) {
                    *word |= own;
                }
            }

            #[inline]
            fn get(words: &[u64], at: $crate::layout::Span) -> Result<Self, $crate::Malformed> {
                Self::decode(words.get(at.word()..).unwrap_or_default())
            }
        }
    )*};
}

/// Declares enums whose discriminants are codes of the interface, and that can be fields of a
/// layout.
macro_rules! codes {
    ($(
        $(#[$meta:meta])*
        $vis:vis enum $name:ident {$(
            $(#[$variant_meta:meta])*
            $variant:ident = $code:literal,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {$(
            $(#[$variant_meta])*
            $variant = $code,
        )*}

        impl TryFrom<u64> for $name {
            type Error = $crate::Malformed;

            #[inline]
            fn try_from(code: u64) -> Result<Self, $crate::Malformed> {
                match code {
                    $($code => Ok(Self::$variant),)*
                    _ => Err($crate::Malformed(stringify!($name))),
                }
            }
        }

        impl $crate::layout::Field for $name {
            #[inline(always)]
            fn put(&self, words: &mut [u64], at: $crate::layout::Span) {
                at.write(words, *self as u64);
            }

            #[inline(always)]
            fn get(words: &[u64], at: $crate::layout::Span) -> Result<Self, $crate::Malformed> {
                Self::try_from(at.read(words))
            }
        }
    )*};
}

/// Declares integer newtypes that can be fields of a layout.
macro_rules! newtypes {
    ($($(#[$meta:meta])* $name:ident($ty:ty);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $ty);

        impl $crate::layout::Field for $name {
            #[inline(always)]
            fn put(&self, words: &mut [u64], at: $crate::layout::Span) {
                self.0.put(words, at);
            }

            #[inline(always)]
            fn get(words: &[u64], at: $crate::layout::Span) -> Result<Self, $crate::Malformed> {
                <$ty>::get(words, at).map(Self)
            }
        }
    )*};
}
