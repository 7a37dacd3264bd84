// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The traits through which the encoders read a WQE's data, and an implementation that borrows it.

use super::TooLong;
use crate::{
    limits::{MAX_EXTENDED_INLINE, MAX_EXTENDED_SGE, MAX_MESSAGE},
    Sge,
};

/// The data of a send or an RDMA write: either a gather list or inline bytes.
pub trait Data {
    /// Returns the count of SGEs or of inline bytes, and whether the data is inline.
    fn shape(&self) -> (u16, bool);

    /// Returns the length of the message in bytes.
    fn length(&self) -> u32;

    /// Passes each word of the SGEs or inline data to `put`, with indices that start at `first`.
    fn emit(&self, first: usize, put: &mut impl FnMut(usize, u64));
}

/// The scatter list of an RDMA read.
pub trait Buffers {
    /// Returns the SGEs in order.
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge>;
}

impl<E: Copy + Into<Sge>> Buffers for &[E] {
    #[inline(always)]
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge> {
        self.iter().map(|sge| (*sge).into())
    }
}

/// Returns the number of WQE words for data that has the given [`Data::shape`].
#[inline(always)]
pub(crate) fn words_for((count, inline): (u16, bool)) -> usize {
    match inline {
        true => usize::from(count).div_ceil(8),
        false => usize::from(count) * 2,
    }
}

/// Passes each of `words` to `put`, with indices that start at `first`.
#[inline(always)]
pub(crate) fn emit_words(first: usize, words: &[u64], put: &mut impl FnMut(usize, u64)) {
    for (index, word) in words.iter().enumerate() {
        put(first + index, *word);
    }
}

/// Passes the words of each SGE to `put`, with indices that start at `first`.
#[inline(always)]
pub(crate) fn emit_sges(
    first: usize,
    sges: impl Iterator<Item = Sge>,
    put: &mut impl FnMut(usize, u64),
) {
    for (index, sge) in sges.enumerate() {
        let [address, rest] = sge.encode();
        put(first + 2 * index, address);
        put(first + 2 * index + 1, rest);
    }
}

#[derive(Clone, Copy, Debug)]
enum Source<'a, E> {
    Elements(&'a [E]),
    Bytes(&'a [u8]),
}

/// A borrowed gather list or borrowed inline data, which is encoded straight into the ring.
///
/// Posting uses this instead of a [`Payload`](super::Payload), which has room for the longest list
/// and takes as long to build and move as the rest of the post.
#[derive(Clone, Copy, Debug)]
pub struct BorrowedPayload<'a, E> {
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

impl<'a, E: Copy + Into<Sge>> BorrowedPayload<'a, E> {
    /// Borrows a gather list, whose data the adapter fetches by DMA.
    #[inline(always)]
    pub fn gather(sges: &'a [E]) -> Result<Self, TooLong> {
        let count = at_most(sges.len(), MAX_EXTENDED_SGE)?;
        let mut length = 0u32;
        for sge in sges.buffers() {
            length = length.saturating_add(sge.length);
        }
        match length <= MAX_MESSAGE {
            true => Ok(Self {
                source: Source::Elements(sges),
                count,
                length,
            }),
            false => Err(TooLong),
        }
    }

    /// Borrows `bytes` as inline data.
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

impl<E: Copy + Into<Sge>> Data for BorrowedPayload<'_, E> {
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
            Source::Elements(sges) => return emit_sges(first, sges.buffers(), put),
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
