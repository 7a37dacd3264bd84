// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Conversion between a segment's decoded [`Header`] and its bytes.

use super::layout::{Head, MAX_SIZE, READ_REQUEST, READ_SIZE, REQUEST_QUEUE, SEND_QUEUE};
use super::layout::{TAGGED_SIZE, UNTAGGED_SIZE, WRITE};
use super::{Cause, Header, MaskedAtomic, Terminate};
use crate::{ImmOrInv, RemoteRange, Rkey};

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

const TERMINATE_QUEUE: u32 = 2;
const ATOMIC_RESPONSE_QUEUE: u32 = 3;

impl Head {
    /// Parses the headers of a segment of `length` bytes, and returns them with their size.
    pub(super) fn decode(&self, length: usize) -> Result<(Header, usize), Cause> {
        if length >= 2 {
            self.check_versions()?;
        }
        if length < self.ddp_size() {
            return Err(Cause::STREAM_CATASTROPHIC);
        }
        let (to, last, msn) = (self.tagged_target(), self.is_last(), self.msn());
        let single_segment = |queue, size| {
            self.check_single_segment(queue, size, length)
                .map(|()| size)
        };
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
                (header, single_segment(SEND_QUEUE, UNTAGGED_SIZE + 8)?)
            }
            (false, READ_REQUEST) => {
                let (sink, length, start) = (self.sink(), self.u32(30), self.remote(34));
                let source = RemoteRange { start, length };
                let size = single_segment(REQUEST_QUEUE, READ_SIZE)?;
                (Header::ReadRequest { msn, sink, source }, size)
            }
            (false, ATOMIC_REQUEST) => {
                let size = single_segment(REQUEST_QUEUE, MAX_SIZE)?;
                (self.atomic_request()?, size)
            }
            (false, ATOMIC_RESPONSE) => {
                let (id, original) = (self.u32(18), self.u64(22));
                let size = single_segment(ATOMIC_RESPONSE_QUEUE, UNTAGGED_SIZE + 12)?;
                (Header::AtomicResponse { msn, id, original }, size)
            }
            // A Terminate is never answered with another Terminate, however malformed it is.
            (false, TERMINATE) => {
                let body = Self::new(&self.as_slice()[UNTAGGED_SIZE..]);
                (Header::Terminate(Terminate::decode(&body)), length)
            }
            _ => return Err(Cause::UNEXPECTED_OPCODE),
        })
    }

    /// Validates a message that must consist of one segment of `size` bytes on the DDP queue
    /// `queue`.
    fn check_single_segment(&self, queue: u32, size: usize, length: usize) -> Result<(), Cause> {
        if self.queue() != queue {
            Err(Cause::INVALID_QN)
        } else if self.offset() != 0 {
            Err(Cause::INVALID_MO)
        } else if length > size {
            Err(Cause::MESSAGE_TOO_LONG)
        } else if length < size || !self.is_last() {
            Err(Cause::STREAM_CATASTROPHIC)
        } else {
            Ok(())
        }
    }

    fn send(&self) -> Result<Header, Cause> {
        if self.queue() != SEND_QUEUE {
            return Err(Cause::INVALID_QN);
        }
        let (opcode, word) = (self.opcode(), self.u32(2));
        Ok(Header::Send {
            msn: self.msn(),
            offset: self.offset(),
            last: self.is_last(),
            solicited: !matches!(opcode, SEND | SEND_INVALIDATE | SEND_IMMEDIATE),
            imm_or_inv: match opcode {
                SEND | SEND_SOLICITED => ImmOrInv::None,
                SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE => ImmOrInv::Invalidate(Rkey(word)),
                _ => ImmOrInv::Immediate(word),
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
            _ => return Err(Cause::UNEXPECTED_OPCODE),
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
    /// Builds the Terminate for an error in a segment with this header and `payload` bytes.
    pub(super) fn terminate(&self, cause: Cause, payload: u32) -> Terminate {
        let head = self.encode();
        Terminate::for_head(cause, &head, head.as_slice().len() + payload as usize)
    }

    pub(super) fn encode(&self) -> Head {
        match *self {
            Self::Write { to, last } => Head::tagged(WRITE, last, to),
            Self::ReadResponse { to, last } => Head::tagged(READ_RESPONSE, last, to),
            Self::Send {
                msn,
                offset,
                last,
                solicited,
                imm_or_inv,
            } => {
                let (opcodes, word) = match imm_or_inv {
                    ImmOrInv::None => ([SEND, SEND_SOLICITED], 0),
                    ImmOrInv::Invalidate(key) => {
                        ([SEND_INVALIDATE, SEND_SOLICITED_INVALIDATE], key.0)
                    }
                    ImmOrInv::Immediate(data) => ([SEND_IMMEDIATE, SEND_SOLICITED_IMMEDIATE], data),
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
                Head::single_segment(opcode, SEND_QUEUE, msn).with(&data.to_be_bytes())
            }
            Self::ReadRequest { msn, sink, source } => {
                Head::single_segment(READ_REQUEST, REQUEST_QUEUE, msn)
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
                Head::single_segment(ATOMIC_REQUEST, REQUEST_QUEUE, msn)
                    .with_words(&[opcode, id])
                    .with_remote(word)
                    .with(operands.map(u64::to_be_bytes).as_flattened())
            }
            Self::AtomicResponse { msn, id, original } => {
                Head::single_segment(ATOMIC_RESPONSE, ATOMIC_RESPONSE_QUEUE, msn)
                    .with_words(&[id])
                    .with(&original.to_be_bytes())
            }
            Self::Terminate(terminate) => {
                terminate.encode(Head::single_segment(TERMINATE, TERMINATE_QUEUE, 1))
            }
        }
    }
}
