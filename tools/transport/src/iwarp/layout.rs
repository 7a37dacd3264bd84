// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The wire format of the DDP and RDMAP headers (section 4 of RFC 5040, of RFC 5041 and of RFC
//! 7306).

use super::Cause;
use crate::{Remote, Rkey};

/// The size of a tagged segment's DDP header.
pub(super) const TAGGED_SIZE: usize = 14;
/// The size of an untagged segment's DDP header.
pub(super) const UNTAGGED_SIZE: usize = 18;
/// The size of an RDMA Read Request segment.
pub(super) const READ_SIZE: usize = UNTAGGED_SIZE + 28;
/// The size of the longest headers: an Atomic Request, or a Terminate that quotes a Read Request.
pub(super) const MAX_SIZE: usize = UNTAGGED_SIZE + 52;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSION: u8 = 1;

pub(super) const WRITE: u8 = 0x0;
pub(super) const READ_REQUEST: u8 = 0x1;
pub(super) const SEND_QUEUE: u32 = 0;
pub(super) const REQUEST_QUEUE: u32 = 1;

/// A copy of the first bytes of a segment, enough for any header. Bytes past its end read as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    bytes: [u8; MAX_SIZE],
    size: u8,
}

impl Head {
    /// Copies at most `MAX_SIZE` bytes from the start of `segment`.
    pub(super) fn new(segment: &[u8]) -> Self {
        let (bytes, size) = ([0; MAX_SIZE], 0);
        Self { bytes, size }.with(segment)
    }

    /// Appends `part`, truncating the result to `MAX_SIZE` bytes.
    pub(super) fn with(mut self, part: &[u8]) -> Self {
        let room = &mut self.bytes[self.size.into()..];
        let count = part.len().min(room.len());
        room[..count].copy_from_slice(&part[..count]);
        self.size += u8::try_from(count).unwrap_or(0);
        self
    }

    pub(super) fn with_remote(self, remote: Remote) -> Self {
        (self.with(&remote.key.0.to_be_bytes())).with(&remote.address.to_be_bytes())
    }

    pub(super) fn with_words(self, words: &[u32]) -> Self {
        (words.iter()).fold(self, |head, word| head.with(&word.to_be_bytes()))
    }

    pub(super) fn tagged(opcode: u8, last: bool, to: Remote) -> Self {
        let ddp = TAGGED | if last { LAST } else { 0 } | VERSION;
        Self::new(&[ddp, (VERSION << 6) | opcode]).with_remote(to)
    }

    /// Builds an untagged DDP header. `words` are the Invalidate STag, the queue number, the MSN
    /// and the message offset.
    pub(super) fn untagged(opcode: u8, last: bool, words: [u32; 4]) -> Self {
        let ddp = if last { LAST } else { 0 } | VERSION;
        Self::new(&[ddp, (VERSION << 6) | opcode]).with_words(&words)
    }

    /// Builds the untagged DDP header of a message that consists of one segment.
    pub(super) fn single_segment(opcode: u8, queue: u32, msn: u32) -> Self {
        Self::untagged(opcode, true, [0, queue, msn, 0])
    }

    pub(super) fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.size.into()]
    }

    pub(super) fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.bytes[at + index])
    }

    pub(super) fn u32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.field(at))
    }

    pub(super) fn u64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.field(at))
    }

    pub(super) fn remote(&self, at: usize) -> Remote {
        Remote {
            key: Rkey(self.u32(at)),
            address: self.u64(at + 4),
        }
    }

    pub(super) fn is_tagged(&self) -> bool {
        self.bytes[0] & TAGGED != 0
    }

    pub(super) fn is_last(&self) -> bool {
        self.bytes[0] & LAST != 0
    }

    pub(super) fn opcode(&self) -> u8 {
        self.bytes[1] & 0xf
    }

    pub(super) fn ddp_size(&self) -> usize {
        match self.is_tagged() {
            true => TAGGED_SIZE,
            false => UNTAGGED_SIZE,
        }
    }

    /// Returns the STag and the tagged offset of a tagged segment.
    pub(super) fn tagged_target(&self) -> Remote {
        self.remote(2)
    }

    pub(super) fn queue(&self) -> u32 {
        self.u32(6)
    }

    pub(super) fn msn(&self) -> u32 {
        self.u32(10)
    }

    pub(super) fn offset(&self) -> u32 {
        self.u32(14)
    }

    /// Returns the Data Sink STag and tagged offset of a Read Request.
    pub(super) fn sink(&self) -> Remote {
        self.remote(UNTAGGED_SIZE)
    }

    /// Checks the DDP and RDMAP version fields, which are in the first two bytes.
    pub(super) fn check_versions(&self) -> Result<(), Cause> {
        match (self.bytes[0] & 3, self.bytes[1] >> 6) {
            (VERSION, VERSION) => Ok(()),
            (VERSION, _) => Err(Cause::INVALID_RDMAP_VERSION),
            _ if self.is_tagged() => Err(Cause::INVALID_TAGGED_VERSION),
            _ => Err(Cause::INVALID_UNTAGGED_VERSION),
        }
    }
}
