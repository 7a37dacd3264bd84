// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The wire format of the DDP and RDMAP headers (section 4 of RFC 5040, of RFC 5041 and of RFC
//! 7306).

use super::{Cause, Header, MaskedAtomic, Terminate};
use crate::{Extent, Remote, Rkey, Trailer};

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
const READ_RESPONSE: u8 = 0x2;
const SEND: u8 = 0x3;
const SEND_INVALIDATE: u8 = 0x4;
const SEND_SOLICITED: u8 = 0x5;
const SEND_SOLICITED_INVALIDATE: u8 = 0x6;
const TERMINATE: u8 = 0x7;
const IMMEDIATE: u8 = 0x8;
const IMMEDIATE_SOLICITED: u8 = 0x9;
const ATOMIC_REQUEST: u8 = 0xa;
const ATOMIC_RESPONSE: u8 = 0xb;
// These two opcodes are not in any RFC. They carry the immediate data in the Invalidate STag field.
const SEND_IMMEDIATE: u8 = 0xe;
const SEND_SOLICITED_IMMEDIATE: u8 = 0xf;

const FETCH_ADD: u32 = 0;
const COMPARE_SWAP: u32 = 2;

pub(super) const SEND_QUEUE: u32 = 0;
pub(super) const REQUEST_QUEUE: u32 = 1;
const TERMINATE_QUEUE: u32 = 2;
const ATOMIC_RESPONSE_QUEUE: u32 = 3;

/// A copy of the first bytes of a segment, enough for any header. Bytes past its end read as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    bytes: [u8; MAX_SIZE],
    size: u8,
}

impl Head {
    /// Concatenates `parts`, truncating them to `MAX_SIZE` bytes.
    pub(super) fn new(parts: &[&[u8]]) -> Self {
        let (bytes, size) = ([0; MAX_SIZE], 0);
        (parts.iter()).fold(Self { bytes, size }, |head, part| head.with(part))
    }

    /// Appends `part`, truncating the result to `MAX_SIZE` bytes.
    pub(super) fn with(mut self, part: &[u8]) -> Self {
        let room = &mut self.bytes[self.size.into()..];
        let count = part.len().min(room.len());
        room[..count].copy_from_slice(&part[..count]);
        self.size += u8::try_from(count).unwrap_or(0);
        self
    }

    fn with_remote(self, remote: Remote) -> Self {
        (self.with(&remote.key.0.to_be_bytes())).with(&remote.address.to_be_bytes())
    }

    fn with_words(self, words: &[u32]) -> Self {
        (words.iter()).fold(self, |head, word| head.with(&word.to_be_bytes()))
    }

    fn tagged(opcode: u8, last: bool, to: Remote) -> Self {
        let ddp = TAGGED | if last { LAST } else { 0 } | VERSION;
        Self::new(&[&[ddp, (VERSION << 6) | opcode]]).with_remote(to)
    }

    /// Builds an untagged DDP header. `words` are the Invalidate STag, the queue number, the MSN
    /// and the message offset.
    fn untagged(opcode: u8, last: bool, words: [u32; 4]) -> Self {
        let ddp = if last { LAST } else { 0 } | VERSION;
        Self::new(&[&[ddp, (VERSION << 6) | opcode]]).with_words(&words)
    }

    /// Builds the untagged DDP header of a message that consists of one segment.
    fn whole(opcode: u8, queue: u32, msn: u32) -> Self {
        Self::untagged(opcode, true, [0, queue, msn, 0])
    }

    pub(super) fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.size.into()]
    }

    pub(super) fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.bytes[at + index])
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.field(at))
    }

    fn u64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.field(at))
    }

    fn remote(&self, at: usize) -> Remote {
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
    pub(super) fn place(&self) -> Remote {
        self.remote(2)
    }

    pub(super) fn queue(&self) -> u32 {
        self.u32(6)
    }

    pub(super) fn msn(&self) -> u32 {
        self.u32(10)
    }

    fn offset(&self) -> u32 {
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
            (VERSION, _) => Err(Cause::RDMAP_VERSION),
            _ if self.is_tagged() => Err(Cause::TAGGED_VERSION),
            _ => Err(Cause::UNTAGGED_VERSION),
        }
    }

    /// Parses the headers of a segment of `length` bytes, and returns them with their size.
    pub(super) fn decode(&self, length: usize) -> Result<(Header, usize), Cause> {
        if length >= 2 {
            self.check_versions()?;
        }
        if length < self.ddp_size() {
            return Err(Cause::BROKEN_STREAM);
        }
        let (to, last, msn) = (self.place(), self.is_last(), self.msn());
        let whole = |queue, size| self.check_whole(queue, size, length).map(|()| size);
        Ok(match (self.is_tagged(), self.opcode()) {
            (true, WRITE) => (Header::Write { to, last }, TAGGED_SIZE),
            (true, READ_RESPONSE) => (Header::ReadResponse { to, last }, TAGGED_SIZE),
            (
                false,
                SEND..=SEND_SOLICITED_INVALIDATE | SEND_IMMEDIATE | SEND_SOLICITED_IMMEDIATE,
            ) => (self.send()?, UNTAGGED_SIZE),
            (false, opcode @ (IMMEDIATE | IMMEDIATE_SOLICITED)) => {
                let header = Header::Immediate {
                    msn,
                    solicited: opcode == IMMEDIATE_SOLICITED,
                    data: self.u64(18),
                };
                (header, whole(SEND_QUEUE, UNTAGGED_SIZE + 8)?)
            }
            (false, READ_REQUEST) => {
                let (sink, length, start) = (self.sink(), self.u32(30), self.remote(34));
                let source = Extent { start, length };
                let size = whole(REQUEST_QUEUE, READ_SIZE)?;
                (Header::ReadRequest { msn, sink, source }, size)
            }
            (false, ATOMIC_REQUEST) => {
                let size = whole(REQUEST_QUEUE, MAX_SIZE)?;
                (self.atomic_request()?, size)
            }
            (false, ATOMIC_RESPONSE) => {
                let (id, original) = (self.u32(18), self.u64(22));
                let size = whole(ATOMIC_RESPONSE_QUEUE, UNTAGGED_SIZE + 12)?;
                (Header::AtomicResponse { msn, id, original }, size)
            }
            // A Terminate is never answered with another Terminate, however malformed it is.
            (false, TERMINATE) => {
                let body = Self::new(&[&self.as_slice()[UNTAGGED_SIZE..]]);
                (Header::Terminate(Terminate::decode(&body)), length)
            }
            _ => return Err(Cause::OPCODE),
        })
    }

    /// Validates a message that must consist of one segment of `size` bytes on the DDP queue
    /// `queue`.
    fn check_whole(&self, queue: u32, size: usize, length: usize) -> Result<(), Cause> {
        if self.queue() != queue {
            Err(Cause::QUEUE)
        } else if self.offset() != 0 {
            Err(Cause::OFFSET)
        } else if length > size {
            Err(Cause::TOO_LONG)
        } else if length < size || !self.is_last() {
            Err(Cause::BROKEN_STREAM)
        } else {
            Ok(())
        }
    }

    fn send(&self) -> Result<Header, Cause> {
        if self.queue() != SEND_QUEUE {
            return Err(Cause::QUEUE);
        }
        let (opcode, word) = (self.opcode(), self.u32(2));
        Ok(Header::Send {
            msn: self.msn(),
            offset: self.offset(),
            last: self.is_last(),
            solicited: !matches!(opcode, SEND | SEND_INVALIDATE | SEND_IMMEDIATE),
            trailer: match opcode {
                SEND | SEND_SOLICITED => Trailer::None,
                SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE => Trailer::Invalidate(Rkey(word)),
                _ => Trailer::Immediate(word),
            },
        })
    }

    fn atomic_request(&self) -> Result<Header, Cause> {
        let [data, mask, compare, compare_mask] = [38, 46, 54, 62].map(|at| self.u64(at));
        let atomic = match self.u32(18) & 0xf {
            FETCH_ADD => MaskedAtomic::FetchAdd {
                add: data,
                boundaries: mask,
            },
            COMPARE_SWAP => MaskedAtomic::CompareSwap {
                compare,
                compare_mask,
                swap: data,
                swap_mask: mask,
            },
            _ => return Err(Cause::OPCODE),
        };
        Ok(Header::AtomicRequest {
            msn: self.msn(),
            id: self.u32(22),
            word: self.remote(26),
            atomic,
        })
    }
}

impl Header {
    pub(super) fn encode(&self) -> Head {
        match *self {
            Self::Write { to, last } => Head::tagged(WRITE, last, to),
            Self::ReadResponse { to, last } => Head::tagged(READ_RESPONSE, last, to),
            Self::Send {
                msn,
                offset,
                last,
                solicited,
                trailer,
            } => {
                let (opcodes, word) = match trailer {
                    Trailer::None => ([SEND, SEND_SOLICITED], 0),
                    Trailer::Invalidate(key) => {
                        ([SEND_INVALIDATE, SEND_SOLICITED_INVALIDATE], key.0)
                    }
                    Trailer::Immediate(data) => ([SEND_IMMEDIATE, SEND_SOLICITED_IMMEDIATE], data),
                };
                let opcode = opcodes[usize::from(solicited)];
                Head::untagged(opcode, last, [word, SEND_QUEUE, msn, offset])
            }
            Self::Immediate {
                msn,
                solicited,
                data,
            } => {
                let opcode = [IMMEDIATE, IMMEDIATE_SOLICITED][usize::from(solicited)];
                Head::whole(opcode, SEND_QUEUE, msn).with(&data.to_be_bytes())
            }
            Self::ReadRequest { msn, sink, source } => {
                Head::whole(READ_REQUEST, REQUEST_QUEUE, msn)
                    .with_remote(sink)
                    .with_words(&[source.length])
                    .with_remote(source.start)
            }
            Self::AtomicRequest {
                msn,
                id,
                word,
                atomic,
            } => {
                let (opcode, operands) = match atomic {
                    MaskedAtomic::FetchAdd { add, boundaries } => {
                        (FETCH_ADD, [add, boundaries, 0, u64::MAX])
                    }
                    MaskedAtomic::CompareSwap {
                        compare,
                        compare_mask,
                        swap,
                        swap_mask,
                    } => (COMPARE_SWAP, [swap, swap_mask, compare, compare_mask]),
                };
                Head::whole(ATOMIC_REQUEST, REQUEST_QUEUE, msn)
                    .with_words(&[opcode, id])
                    .with_remote(word)
                    .with(operands.map(u64::to_be_bytes).as_flattened())
            }
            Self::AtomicResponse { msn, id, original } => {
                Head::whole(ATOMIC_RESPONSE, ATOMIC_RESPONSE_QUEUE, msn)
                    .with_words(&[id])
                    .with(&original.to_be_bytes())
            }
            Self::Terminate(terminate) => {
                terminate.encode(Head::whole(TERMINATE, TERMINATE_QUEUE, 1))
            }
        }
    }
}
