// SPDX-License-Identifier: GPL-2.0 OR MIT

//! References to the bytes of one packet, and the one copy that moves them.

use std::sync::atomic::Ordering;

use ferrule_hw::DmaAddress;
use ferrule_hw::limits::MAX_EXTENDED_SGE;
use ferrule_transport::Violation;
use smallvec::SmallVec;
use vm_memory::{Bytes, VolatileSlice};

use crate::dma::{AddressSpace, Direction};

/// The longest packet is an FPDU of 16 pages, and each element adds at most two pieces to those.
const MAX_PIECES: usize = 16 + 2 * MAX_EXTENDED_SGE as usize;
/// Packets are passed by value, so they have room for only this many. More go on the heap.
const FEW_PIECES: usize = 3;
/// The same for bytes of their own.
const FEW_BYTES: usize = 64;

/// Pieces of guest memory. The borrow keeps them from outliving an engine step.
#[derive(Debug, Default)]
pub(crate) struct Pieces<'m, const FEW: usize = FEW_PIECES>(SmallVec<[VolatileSlice<'m>; FEW]>);

/// Where a packet's bytes go. It is never moved, so it can have more room.
pub(crate) type Places<'m> = Pieces<'m, { MAX_EXTENDED_SGE as usize }>;

impl<'m, const FEW: usize> Pieces<'m, FEW> {
    /// Refers to the bytes of a frame.
    pub(crate) fn of(bytes: &'m mut [u8]) -> Self {
        let mut pieces = Self::default();
        if !bytes.is_empty() {
            pieces.0.push(bytes.into());
        }
        pieces
    }

    /// Appends the `length` bytes at `address`.
    #[inline]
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
            if self.0.len() == MAX_PIECES {
                return Err(Violation::Unreachable);
            }
            self.0.push(piece);
        }
        Ok(())
    }

    pub(crate) fn first(&self) -> Option<&VolatileSlice<'m>> {
        self.0.first()
    }
}

/// The bytes of one packet.
#[derive(Debug)]
pub(crate) enum Payload<'m> {
    /// Bytes that are still in the sender's memory or in a frame, and their number.
    Guest(Pieces<'m>, u32),
    /// A few bytes from a queue entry or from the adapter itself.
    Inline(SmallVec<[u8; FEW_BYTES]>),
}

impl Default for Payload<'_> {
    fn default() -> Self {
        Self::Guest(Pieces::default(), 0)
    }
}

impl ferrule_transport::Payload for Payload<'_> {
    fn length(&self) -> u32 {
        match self {
            Self::Guest(_, length) => *length,
            Self::Inline(bytes) => bytes.len().try_into().unwrap_or(u32::MAX),
        }
    }
}

impl Payload<'_> {
    pub(crate) fn inline(bytes: &[u8]) -> Self {
        Self::Inline(SmallVec::from_slice(bytes))
    }

    /// Copies the bytes into `to`, which is as long.
    ///
    /// With `last`, the final byte is stored after all others, because programs poll on it.
    pub(crate) fn copy_to(&self, to: &Places<'_>, last: bool) {
        match self {
            Self::Guest(from, _) => copy(&from.0, &to.0, last),
            Self::Inline(bytes) => {
                let mut bytes = SmallVec::<[u8; FEW_BYTES]>::from_slice(bytes);
                copy(&[bytes.as_mut_slice().into()], &to.0, last);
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
