// SPDX-License-Identifier: GPL-2.0 OR MIT

//! References to the payload of one packet, and the single copy that moves it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::Ordering;

use ferrule_hw::DmaAddress;
use ferrule_hw::limits::MAX_EXTENDED_SGE;
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_transport::AccessError;
use smallvec::SmallVec;
use vm_memory::{Bytes, VolatileSlice};

use crate::dma::{Dma, MappingCache};

/// The longest payload that can refer to scattered memory, in pages.
pub const MAX_PAYLOAD_PAGES: u32 = 128;
/// The most fragments in a payload. Each SGE adds at most two to those of its pages.
const MAX_FRAGMENTS: usize = (MAX_PAYLOAD_PAGES + 2 * MAX_EXTENDED_SGE) as usize;
/// Packets are passed by value, so they have room for only this many fragments. More go on the
/// heap.
const INLINE_FRAGMENTS: usize = 3;
/// The most bytes of inline data that a packet holds without using the heap.
const INLINE_BYTES: usize = 64;

/// A list of contiguous ranges of memory. The borrow keeps them from outliving a change to the DMA
/// mappings.
#[derive(Debug, Default)]
pub struct Fragments<'m, const N: usize = INLINE_FRAGMENTS>(SmallVec<[VolatileSlice<'m>; N]>);

/// The memory that a payload is copied to. This list is never moved, so it can have more room.
pub(crate) type TargetFragments<'m> = Fragments<'m, { MAX_EXTENDED_SGE as usize }>;

impl<'m, const N: usize> Fragments<'m, N> {
    /// Returns a list that refers to `bytes`.
    pub(crate) fn of(bytes: &'m mut [u8]) -> Self {
        let mut fragments = Self::default();
        if !bytes.is_empty() {
            fragments.0.push(bytes.into());
        }
        fragments
    }

    /// Appends the `length` bytes at a DMA address.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        memory: &mut MappingCache<'m, impl Dma>,
        mut address: DmaAddress,
        mut length: usize,
    ) -> Result<(), AccessError> {
        while length > 0 {
            let fragment = memory.prefix(address, length)?;
            address = address.offset(fragment.len() as u64);
            length -= fragment.len();
            self.add(fragment)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, fragment: VolatileSlice<'m>) -> Result<(), AccessError> {
        match self.0.len() {
            MAX_FRAGMENTS => return Err(AccessError::Unreachable),
            // One allocation serves for all the fragments that do not fit.
            length if length == N => self.0.reserve_exact(MAX_FRAGMENTS - N),
            _ => {}
        }
        self.0.push(fragment);
        Ok(())
    }
}

thread_local! {
    /// The memory of the last [`Staged`] payload. Reusing it keeps it in the cache, and saves
    /// clearing it.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A buffer for a payload on its way from or to [foreign](Dma::foreign) memory. It starts with
/// arbitrary contents.
#[derive(Debug)]
pub struct Staged(Vec<u8>, Range<usize>);

impl Staged {
    pub(crate) fn new(length: u32) -> Self {
        let (mut bytes, length) = (SPARE.take(), length as usize);
        bytes.resize(bytes.len().max(length + PAGE_SIZE), 0);
        // Large buffers are usually aligned, and the kernel copies fastest between two that are.
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE_SIZE;
        Self(bytes, start..start + length)
    }
}

impl Deref for Staged {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl DerefMut for Staged {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0[self.1.clone()]
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.0));
    }
}

/// The payload of one packet.
#[derive(Debug)]
pub enum Payload<'m> {
    /// Bytes that are still in the sender's memory or in a received frame, and their number.
    Borrowed(Fragments<'m>, u32),
    /// Inline data from a WQE, or a few bytes that the device has made itself.
    Inline(SmallVec<[u8; INLINE_BYTES]>),
    /// Bytes that have been read from foreign memory.
    Staged(Staged),
}

impl Default for Payload<'_> {
    fn default() -> Self {
        Self::Borrowed(Fragments::default(), 0)
    }
}

impl ferrule_transport::Payload for Payload<'_> {
    fn length(&self) -> u32 {
        match self {
            Self::Borrowed(_, length) => *length,
            Self::Inline(bytes) => bytes.len().try_into().unwrap_or(u32::MAX),
            Self::Staged(bytes) => bytes.len().try_into().unwrap_or(u32::MAX),
        }
    }
}

impl Payload<'_> {
    /// Refers to the payload of a frame or an FPDU that has been received.
    pub fn of(bytes: &mut [u8]) -> Payload<'_> {
        let length = bytes.len().try_into().unwrap_or(u32::MAX);
        Payload::Borrowed(Fragments::of(bytes), length)
    }

    /// Refers to a payload in shared memory. Either part may be empty.
    pub(crate) fn of_parts(parts: [VolatileSlice<'_>; 2]) -> Payload<'_> {
        let length = (parts[0].len() + parts[1].len())
            .try_into()
            .unwrap_or(u32::MAX);
        let parts = parts.into_iter().filter(|part| !part.is_empty());
        Payload::Borrowed(Fragments(parts.collect()), length)
    }

    /// Fills `buffer` with the part of the payload that starts at `offset`. That part must exist.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        self.read_volatile(offset, buffer.into());
    }

    /// Does the same for a buffer that is shared with another process.
    pub fn read_volatile(&self, mut offset: usize, mut buffer: VolatileSlice<'_>) {
        let fragments = match self {
            Self::Borrowed(fragments, _) => &fragments.0,
            Self::Inline(bytes) => return buffer.copy_from(&bytes[offset..]),
            Self::Staged(bytes) => return buffer.copy_from(&bytes[offset..]),
        };
        for fragment in fragments {
            let Ok(rest) = fragment.offset(offset) else {
                offset -= fragment.len();
                continue;
            };
            rest.copy_to_volatile_slice(buffer);
            match buffer.offset(rest.len()) {
                Ok(unfilled) if !unfilled.is_empty() => (offset, buffer) = (0, unfilled),
                _ => break,
            }
        }
    }

    /// Extends a borrowed payload by another that is in one fragment. Returns whether it did.
    pub(crate) fn append(&mut self, next: &Self) -> bool {
        let (Self::Borrowed(fragments, length), Self::Borrowed(next, more)) = (self, next) else {
            return false;
        };
        matches!(next.0[..], [fragment] if fragments.add(fragment).is_ok())
            .then(|| *length += more)
            .is_some()
    }

    pub(crate) fn inline(bytes: &[u8]) -> Self {
        Self::Inline(SmallVec::from_slice(bytes))
    }

    /// Copies the payload to `to`, which must have the same length.
    ///
    /// If this is the `last` packet of its message, the final byte is stored after all others,
    /// because programs poll on it.
    pub(crate) fn copy_to(&self, to: &TargetFragments<'_>, last: bool) {
        match self {
            Self::Borrowed(from, length) => copy(&from.0, &to.0, *length as usize, last),
            Self::Inline(bytes) => copy_bytes(bytes, to, last),
            Self::Staged(bytes) => copy_bytes(bytes, to, last),
        }
    }

    /// Calls `action` with the payload as plain bytes, which may need a copy.
    pub(crate) fn with_bytes<T>(&self, action: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Borrowed(_, length) => {
                let mut bytes = Staged::new(*length);
                self.read(0, &mut bytes);
                action(&bytes)
            }
            Self::Inline(bytes) => action(bytes),
            Self::Staged(bytes) => action(bytes),
        }
    }
}

/// Copies `bytes` to `to`, which must have the same length. If `last` is set, the final byte is
/// stored after all others.
pub(crate) fn copy_bytes(bytes: &[u8], to: &TargetFragments<'_>, last: bool) {
    let (mut rest, held_back) = bytes.split_at(bytes.len().saturating_sub(last.into()));
    for target in &to.0 {
        let part;
        (part, rest) = rest.split_at(target.len().min(rest.len()));
        target.copy_from(part);
    }
    if let ([byte], Some(target)) = (held_back, to.0.last()) {
        // The fragment is not empty, so the offset is in range.
        let _ = target.store(*byte, target.len().saturating_sub(1), Ordering::Release);
    }
}

/// Copies a whole message between two ranges of equal length. The final byte is stored after all
/// others.
#[inline(always)]
pub(crate) fn copy_message(from: VolatileSlice<'_>, to: VolatileSlice<'_>) -> Option<()> {
    let end = from.len().checked_sub(1)?;
    // The final byte is read first, because the source and the target may overlap.
    let held_back = from.load::<u8>(end, Ordering::Relaxed).ok()?;
    from.subslice(0, end).ok()?.copy_to_volatile_slice(to);
    to.store(held_back, end, Ordering::Release).ok()
}

fn copy(from: &[VolatileSlice<'_>], to: &[VolatileSlice<'_>], length: usize, last: bool) {
    let (Some(source), Some(target)) = (from.last(), to.last()) else {
        return;
    };
    let end_of = |fragment: &VolatileSlice<'_>| fragment.len().saturating_sub(1);
    // The final byte is read first, because the source and the target may overlap.
    let held_back = last.then(|| source.load::<u8>(end_of(source), Ordering::Relaxed));
    copy_first(from, to, length.saturating_sub(last.into()));
    if let Some(Ok(byte)) = held_back {
        // The piece is not empty, so the offset is in range.
        let _ = target.store(byte, end_of(target), Ordering::Release);
    }
}

/// Copies the first `left` bytes.
fn copy_first(from: &[VolatileSlice<'_>], to: &[VolatileSlice<'_>], mut left: usize) -> Option<()> {
    // The two ends of a message usually have the same offset in their pages.
    let mut done = 0;
    for (source, target) in from.iter().zip(to) {
        if source.len() != target.len() || source.len() >= left {
            break;
        }
        source.copy_to_volatile_slice(*target);
        (left, done) = (left - source.len(), done + 1);
    }
    let (mut from, mut to) = (from[done..].iter().copied(), to[done..].iter().copied());
    let (mut source, mut target) = (from.next()?, to.next()?);
    while left > 0 {
        if source.is_empty() {
            source = from.next()?;
        }
        if target.is_empty() {
            target = to.next()?;
        }
        let count = left.min(source.len()).min(target.len());
        source
            .subslice(0, count)
            .ok()?
            .copy_to_volatile_slice(target);
        (source, target) = (source.offset(count).ok()?, target.offset(count).ok()?);
        left -= count;
    }
    Some(())
}
