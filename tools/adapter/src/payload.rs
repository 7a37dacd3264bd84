// SPDX-License-Identifier: GPL-2.0 OR MIT

//! References to the bytes of one packet, and the one copy that moves them.

use std::sync::atomic::Ordering;

use arrayvec::ArrayVec;
use ferrule_hw::DmaAddress;
use ferrule_hw::limits::{MAX_EXTENDED_INLINE, MAX_EXTENDED_SGE, MAX_SEND_SGE};
use ferrule_transport::Violation;
use vm_memory::{Bytes, VolatileSlice};

use crate::dma::{AddressSpace, Direction};

/// The longest packet is an FPDU of 16 pages, and each element adds at most two pieces to those.
const MAX_PIECES: usize = 16 + 2 * MAX_EXTENDED_SGE as usize;
/// Packets are passed by value, so they have room for only this many. More go on the heap.
const FEW_PIECES: usize = 2 * MAX_SEND_SGE as usize;

/// Pieces of guest memory. The borrow keeps them from outliving an engine step.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for each packet"
)]
pub(crate) enum Pieces<'m> {
    Few(ArrayVec<VolatileSlice<'m>, FEW_PIECES>),
    Many(Vec<VolatileSlice<'m>>),
}

impl Default for Pieces<'_> {
    fn default() -> Self {
        Self::Few(ArrayVec::new())
    }
}

impl<'m> Pieces<'m> {
    /// Refers to the bytes of a frame.
    pub(crate) fn of(bytes: &'m mut [u8]) -> Self {
        let mut pieces = ArrayVec::new();
        if !bytes.is_empty() {
            pieces.push(bytes.into());
        }
        Self::Few(pieces)
    }

    fn as_slice(&self) -> &[VolatileSlice<'m>] {
        match self {
            Self::Few(pieces) => pieces,
            Self::Many(pieces) => pieces,
        }
    }

    /// Appends the `length` bytes at `address`.
    pub(crate) fn push(
        &mut self,
        memory: &'m AddressSpace,
        mut address: DmaAddress,
        mut length: usize,
        direction: Direction,
    ) -> Result<(), Violation> {
        while length > 0 {
            let piece = memory.prefix(address, length, direction)?;
            address = address.offset(piece.len() as u64);
            length -= piece.len();
            match self {
                Self::Few(pieces) if !pieces.is_full() => pieces.push(piece),
                Self::Few(pieces) => *self = Self::Many([pieces.as_slice(), &[piece]].concat()),
                Self::Many(pieces) if pieces.len() < MAX_PIECES => pieces.push(piece),
                Self::Many(_) => return Err(Violation::Unreachable),
            }
        }
        Ok(())
    }

    pub(crate) fn first(&self) -> Option<&VolatileSlice<'m>> {
        self.as_slice().first()
    }
}

/// The bytes of one packet.
#[derive(Debug)]
pub(crate) enum Payload<'m> {
    /// Bytes that are still in the sender's memory or in a frame, and their number.
    Guest(Pieces<'m>, u32),
    /// A few bytes from a queue entry or from the adapter itself, and their number.
    Inline([u8; MAX_EXTENDED_INLINE as usize], u32),
}

impl Default for Payload<'_> {
    fn default() -> Self {
        Self::Guest(Pieces::default(), 0)
    }
}

impl ferrule_transport::Payload for Payload<'_> {
    fn length(&self) -> u32 {
        match self {
            Self::Guest(_, length) | Self::Inline(_, length) => *length,
        }
    }
}

impl Payload<'_> {
    pub(crate) fn from_array<const N: usize>(array: [u8; N]) -> Self {
        const { assert!(N <= MAX_EXTENDED_INLINE as usize) };
        let mut bytes = [0; MAX_EXTENDED_INLINE as usize];
        bytes[..N].copy_from_slice(&array);
        Self::Inline(bytes, u32::try_from(N).unwrap_or(MAX_EXTENDED_INLINE))
    }

    /// Copies the bytes into `to`, which is as long.
    ///
    /// With `last`, the final byte is stored after all others, because programs poll on it.
    pub(crate) fn copy_to(&self, to: &Pieces<'_>, last: bool) {
        match self {
            Self::Guest(from, _) => copy(from.as_slice(), to.as_slice(), last),
            Self::Inline(bytes, length) => {
                let mut bytes = *bytes;
                let used = bytes.get_mut(..*length as usize).unwrap_or_default();
                copy(&[used.into()], to.as_slice(), last);
            }
        }
    }
}

fn copy(from: &[VolatileSlice<'_>], to: &[VolatileSlice<'_>], last: bool) {
    let (Some(source), Some(target)) = (from.last(), to.last()) else {
        return;
    };
    let end_of = |piece: &VolatileSlice<'_>| piece.len().saturating_sub(1);
    // It is read first because the two sides may overlap.
    let held_back = last.then(|| source.load::<u8>(end_of(source), Ordering::Relaxed));
    let total: usize = to.iter().map(VolatileSlice::len).sum();
    copy_first(from, to, total.saturating_sub(last.into()));
    if let Some(Ok(byte)) = held_back {
        // The piece is not empty, so the offset is in range.
        let _ = target.store(byte, end_of(target), Ordering::Release);
    }
}

/// Copies the first `left` bytes.
fn copy_first(from: &[VolatileSlice<'_>], to: &[VolatileSlice<'_>], mut left: usize) -> Option<()> {
    let (mut from, mut to) = (from.iter().copied(), to.iter().copied());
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
