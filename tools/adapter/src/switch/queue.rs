// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames that wait, laid out as on a stream socket: each follows its big-endian 32-bit length.

/// A sender that can wait stops at this many bytes, so that little is ahead of an urgent frame.
const SHORT: usize = 64 << 10;
/// Beyond this many bytes, frames are marked as having met congestion.
const LONG: usize = 256 << 10;
/// Beyond this many bytes, frames are dropped.
pub(crate) const LIMIT: usize = 4 << 20;

/// A bounded queue. Its reader swaps it for an empty one, so both keep their allocations.
#[derive(Default)]
pub(crate) struct Queue(Vec<u8>);

impl Queue {
    /// Returns how many more bytes a sender that can wait should add.
    pub(super) fn room(&self) -> usize {
        SHORT.saturating_sub(self.0.len())
    }

    pub(super) fn is_long(&self) -> bool {
        self.0.len() > LONG
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() > LIMIT
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Appends a frame, and returns the copy, unless it is dropped.
    pub(super) fn push(&mut self, frame: &[u8]) -> Option<&mut [u8]> {
        let length = u32::try_from(frame.len())
            .ok()
            .filter(|_| !self.is_full())?;
        self.0.extend(length.to_be_bytes());
        let start = self.0.len();
        self.0.extend(frame);
        Some(&mut self.0[start..])
    }

    /// Removes the first `bytes`. What is left is good only as a stream.
    pub(super) fn discard(&mut self, bytes: usize) {
        self.0.drain(..bytes.min(self.0.len()));
    }

    pub(super) fn as_stream(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn frames(&mut self) -> impl Iterator<Item = &mut [u8]> {
        frames_in(&mut self.0)
    }
}

/// Returns the whole frames at the start of some bytes of a stream.
pub(super) fn frames_in(mut rest: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    std::iter::from_fn(move || {
        let (length, tail) = std::mem::take(&mut rest).split_first_chunk_mut()?;
        let (frame, tail) = tail.split_at_mut_checked(u32::from_be_bytes(*length) as usize)?;
        rest = tail;
        Some(frame)
    })
}
