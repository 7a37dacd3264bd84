// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue of Ethernet frames in the format of a stream socket, where each frame follows its
//! big-endian 32-bit length.

use ferrule_transport::roce::Coalesced;
use vm_memory::VolatileSlice;

/// The size of the length field before each frame.
pub(crate) const LENGTH_SIZE: usize = 4;
/// The bit of the length field that marks a [`Record::Coalesced`].
pub(crate) const COALESCED: u32 = 1 << 31;
/// The longest frame that QEMU sends.
pub(crate) const MAX_FRAME: usize = 68 << 10;
/// A sender that can wait stops when this many bytes are queued. That bounds the queueing delay of
/// a high-priority frame.
const BACKPRESSURE_THRESHOLD: usize = 64 << 10;
/// When more than this many bytes are queued, frames get the ECN mark CE.
const ECN_THRESHOLD: usize = 256 << 10;
/// When more than this many bytes are queued, frames are dropped.
const DROP_THRESHOLD: usize = 4 << 20;

/// What follows one length field.
pub enum Record<'a> {
    /// An Ethernet frame.
    Frame(&'a mut [u8]),
    /// Several RoCEv2 packets in [one frame](Coalesced::encode), which only shared memory
    /// carries.
    Coalesced {
        /// The frame, with arbitrary bytes in the place of its payload.
        frame: &'a [u8],
        /// What its headers say.
        packets: Coalesced,
        /// The payload, which is still in the ring and may wrap at its end.
        payload: [VolatileSlice<'a>; 2],
    },
}

impl Record<'_> {
    /// Returns the frame, of either kind.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Frame(frame) => frame,
            Self::Coalesced { frame, .. } => frame,
        }
    }
}

/// A bounded queue of frames. The consumer swaps it for an empty queue, so that both keep their
/// allocations.
#[derive(Default)]
pub struct FrameQueue {
    /// The queued bytes, and then spare ones, which a new frame can use without clearing them.
    bytes: Vec<u8>,
    length: usize,
}

impl FrameQueue {
    /// Returns how many more bytes a sender that can wait should add.
    pub(crate) fn room(&self) -> usize {
        BACKPRESSURE_THRESHOLD.saturating_sub(self.length)
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.length > ECN_THRESHOLD
    }

    pub(crate) fn is_full(&self) -> bool {
        self.length > DROP_THRESHOLD
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }

    /// Appends the frame that `build` writes at the start of `limit` spare bytes, and whose length it
    /// returns. `flags` are added to the length field. Returns the frame, or `None` if the queue is
    /// full or `build` fails.
    pub(crate) fn push_with(
        &mut self,
        (limit, flags): (usize, u32),
        build: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Option<&mut [u8]> {
        let end = (!self.is_full()).then_some(self.length + LENGTH_SIZE + limit)?;
        self.bytes.resize(self.bytes.len().max(end), 0);
        let (field, spare) = self.bytes[self.length..end].split_first_chunk_mut()?;
        let frame = build(spare).and_then(|length| spare.get_mut(..length))?;
        *field = (u32::try_from(frame.len()).ok()? | flags).to_be_bytes();
        self.length += LENGTH_SIZE + frame.len();
        Some(frame)
    }

    /// Appends a frame and returns the copy, or returns `None` if the queue is full.
    pub(crate) fn push(&mut self, frame: &[u8]) -> Option<&mut [u8]> {
        self.push_with((frame.len(), 0), |place| {
            place.copy_from_slice(frame);
            Some(frame.len())
        })
    }

    /// Removes the first `bytes` bytes. If the rest starts in the middle of a frame, it is valid only
    /// for [`Self::as_stream`].
    pub(crate) fn discard(&mut self, bytes: usize) {
        if bytes > 0 {
            let bytes = bytes.min(self.length);
            self.bytes.copy_within(bytes..self.length, 0);
            self.length -= bytes;
        }
    }

    pub(crate) fn as_stream(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub(crate) fn as_stream_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }

    /// Returns the frames, oldest first.
    pub fn frames(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let mut rest = &mut self.bytes[..self.length];
        std::iter::from_fn(move || {
            let (length, tail) = std::mem::take(&mut rest).split_first_chunk_mut()?;
            let (frame, tail) = tail.split_at_mut_checked(u32::from_be_bytes(*length) as usize)?;
            rest = tail;
            Some(frame)
        })
    }
}
