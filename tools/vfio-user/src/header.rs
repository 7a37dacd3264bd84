// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The header of a vfio-user message.

use rustix::io::Errno;

pub(crate) const HEADER_SIZE: usize = 16;

const REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

/// A 16-bit message ID and a 16-bit command number, followed by the message size, the flags and an
/// error number, of 32 bits each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Header(pub(crate) [u8; HEADER_SIZE]);

impl Header {
    fn from_words(words: [u32; 4]) -> Self {
        let bytes = words.map(u32::to_ne_bytes);
        Self(std::array::from_fn(|at| bytes[at / 4][at % 4]))
    }

    fn word(&self, index: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|byte| self.0[4 * index + byte]))
    }

    /// Creates a header that has only the given [identity](Self::identity).
    pub(crate) fn with_identity(identity: u32) -> Self {
        Self::from_words([identity, 0, 0, 0])
    }

    /// Returns the message ID and the command number, which a reply must repeat.
    pub(crate) fn identity(&self) -> u32 {
        self.word(0)
    }

    pub(crate) fn number(&self) -> u16 {
        u16::from_ne_bytes([self.0[2], self.0[3]])
    }

    /// Returns the size that the message claims to have, including this header.
    pub(crate) fn size(&self) -> usize {
        self.word(1) as usize
    }

    pub(crate) fn wants_reply(&self) -> bool {
        self.word(2) & NO_REPLY == 0
    }

    /// Returns the header of a reply of `size` bytes to this command.
    pub(crate) fn reply(&self, size: usize, outcome: Result<(), Errno>) -> Self {
        let (flags, error) = match outcome {
            Ok(()) => (REPLY, 0),
            Err(error) => (REPLY | ERROR, error.raw_os_error().unsigned_abs()),
        };
        let size = u32::try_from(size).unwrap_or(u32::MAX);
        Self::from_words([self.identity(), size, flags, error])
    }
}
