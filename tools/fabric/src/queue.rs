// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue of Ethernet frames in the format of a stream socket, where each frame follows its
//! big-endian 32-bit length.

/// The longest frame that QEMU sends.
pub(crate) const MAX_FRAME: usize = 68 << 10;
/// A sender that can wait stops when this many bytes are queued. That bounds the queueing delay of
/// a high-priority frame.
const BACKPRESSURE_THRESHOLD: usize = 64 << 10;
/// When more than this many bytes are queued, frames get the ECN mark CE.
const ECN_THRESHOLD: usize = 256 << 10;
/// When more than this many bytes are queued, frames are dropped.
const DROP_THRESHOLD: usize = 4 << 20;

/// A bounded queue of frames. The consumer swaps it for an empty queue, so that both keep their
/// allocations.
#[derive(Default)]
pub struct FrameQueue(Vec<u8>);

impl FrameQueue {
    /// Returns how many more bytes a sender that can wait should add.
    pub(crate) fn room(&self) -> usize {
        BACKPRESSURE_THRESHOLD.saturating_sub(self.0.len())
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.0.len() > ECN_THRESHOLD
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() > DROP_THRESHOLD
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Appends a frame and returns the copy, or returns `None` if the queue is full.
    pub(crate) fn push(&mut self, frame: &[u8]) -> Option<&mut [u8]> {
        let length = u32::try_from(frame.len())
            .ok()
            .filter(|_| !self.is_full())?;
        self.0.extend(length.to_be_bytes());
        let start = self.0.len();
        self.0.extend(frame);
        Some(&mut self.0[start..])
    }

    /// Removes the first `bytes` bytes. The rest may start in the middle of a frame, and so is
    /// valid only for [`Self::as_stream`].
    pub(crate) fn discard(&mut self, bytes: usize) {
        self.0.drain(..bytes.min(self.0.len()));
    }

    pub(crate) fn as_stream(&self) -> &[u8] {
        &self.0
    }

    /// Returns the frames, oldest first.
    pub fn frames(&mut self) -> impl Iterator<Item = &mut [u8]> {
        frames_in(&mut self.0)
    }
}

/// Returns the complete frames at the start of `rest`.
pub(crate) fn frames_in(mut rest: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    std::iter::from_fn(move || {
        let (length, tail) = std::mem::take(&mut rest).split_first_chunk_mut()?;
        let (frame, tail) = tail.split_at_mut_checked(u32::from_be_bytes(*length) as usize)?;
        rest = tail;
        Some(frame)
    })
}
