// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What encoding needs of a request's data, and a form of it that copies nothing.

use super::TooLong;
use crate::{
    limits::{MAX_EXTENDED_INLINE, MAX_EXTENDED_SGE, MAX_MESSAGE},
    Sge,
};

/// The data of a send or a write.
pub trait Data {
    /// The header's two fields for it: its bytes or elements, and whether it is inline.
    fn shape(&self) -> (u16, bool);

    /// The length of the message.
    fn length(&self) -> u32;

    /// Gives `put` each word that it takes in an entry, from the place `first` on.
    fn emit(&self, first: usize, put: &mut impl FnMut(usize, u64));
}

/// The buffers of a read.
pub trait Buffers {
    /// Each of them, in order.
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge>;
}

impl<E: Copy + Into<Sge>> Buffers for &[E] {
    #[inline(always)]
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge> {
        self.iter().map(|element| (*element).into())
    }
}

/// The words that data of this shape takes in an entry.
#[inline(always)]
pub(crate) fn words_for((count, inline): (u16, bool)) -> usize {
    match inline {
        true => usize::from(count).div_ceil(8),
        false => usize::from(count) * 2,
    }
}

/// Gives `put` each of `words`, from the place `first` on.
#[inline(always)]
pub(crate) fn emit_words(first: usize, words: &[u64], put: &mut impl FnMut(usize, u64)) {
    for (index, word) in words.iter().enumerate() {
        put(first + index, *word);
    }
}

/// Gives `put` the words of `elements`, from the place `first` on.
#[inline(always)]
pub(crate) fn emit_elements(
    first: usize,
    elements: impl Iterator<Item = Sge>,
    put: &mut impl FnMut(usize, u64),
) {
    for (index, element) in elements.enumerate() {
        let [address, rest] = element.encode();
        put(first + 2 * index, address);
        put(first + 2 * index + 1, rest);
    }
}

#[derive(Clone, Copy, Debug)]
enum Source<'a, E> {
    Elements(&'a [E]),
    Bytes(&'a [u8]),
}

/// Data that goes from its owner's memory straight into the ring.
///
/// A [`Payload`](super::Payload) has room for the longest list, and making and moving one takes as
/// long as the rest of a post.
#[derive(Clone, Copy, Debug)]
pub struct Lent<'a, E> {
    source: Source<'a, E>,
    count: u16,
    length: u32,
}

#[inline(always)]
fn at_most(count: usize, limit: u32) -> Result<u16, TooLong> {
    (u16::try_from(count).ok())
        .filter(|count| u32::from(*count) <= limit)
        .ok_or(TooLong)
}

impl<'a, E: Copy + Into<Sge>> Lent<'a, E> {
    /// The bytes that `elements` name, for the adapter to fetch.
    #[inline(always)]
    pub fn gather(elements: &'a [E]) -> Result<Self, TooLong> {
        let count = at_most(elements.len(), MAX_EXTENDED_SGE)?;
        let mut length = 0u32;
        for element in elements.buffers() {
            length = length.saturating_add(element.length);
        }
        match length <= MAX_MESSAGE {
            true => Ok(Self {
                source: Source::Elements(elements),
                count,
                length,
            }),
            false => Err(TooLong),
        }
    }

    /// `bytes`, to travel in the entry.
    #[inline(always)]
    pub fn inline(bytes: &'a [u8]) -> Result<Self, TooLong> {
        let count = at_most(bytes.len(), MAX_EXTENDED_INLINE)?;
        Ok(Self {
            source: Source::Bytes(bytes),
            count,
            length: count.into(),
        })
    }
}

impl<E: Copy + Into<Sge>> Data for Lent<'_, E> {
    #[inline(always)]
    fn shape(&self) -> (u16, bool) {
        (self.count, matches!(self.source, Source::Bytes(_)))
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        self.length
    }

    #[inline(always)]
    fn emit(&self, first: usize, put: &mut impl FnMut(usize, u64)) {
        let mut bytes = match self.source {
            Source::Elements(elements) => return emit_elements(first, elements.buffers(), put),
            Source::Bytes(bytes) => bytes,
        };
        let mut place = first;
        while let Some((word, rest)) = bytes.split_first_chunk() {
            put(place, u64::from_le_bytes(*word));
            (place, bytes) = (place + 1, rest);
        }
        if !bytes.is_empty() {
            let last = (bytes.iter().rev()).fold(0, |word, byte| (word << 8) | u64::from(*byte));
            put(place, last);
        }
    }
}
