// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Send and receive entries.
//!
//! A send entry is a one-block head and a body. Every operation has its fields in the same places,
//! and the first word holds only the opcode, the flags and an operand that the adapter ignores. So
//! one compare-and-swap on that word can test the operand and turn one operation into another.

use crate::{
    cmd::Service,
    cqe::Opcode,
    layout::{bit, bits, bytes, nested},
    limits::{INLINE_PAGES, MAX_MESSAGE},
    ring::BLOCK_WORDS,
    sqe::{Atomic, Destination, Extra, Operation, Payload, Registration, Remote, SendEntry},
    Access, Ahn, DmaAddress, Key, Malformed, Qpn, Sge,
};

const TOO_SHORT: Malformed = Malformed("entry size");

layout! {
    struct Head[BLOCK_WORDS] {
        opcode: Opcode = bytes(0, 1),
        signaled: bool = bit(1, 0),
        solicited: bool = bit(1, 1),
        fence: bool = bit(1, 2),
        inline: bool = bit(1, 3),
        // Immediate data, a key to invalidate, or a registration's length.
        value: u32 = bytes(8, 4),
        // Bytes if `inline`, otherwise elements.
        count: u16 = bytes(12, 2),
        // The remote address, a datagram's `Target`, or a registration's start.
        address: u64 = bytes(16, 8),
        // The remote key, a datagram's Q_Key, or the key to register.
        key: u32 = bytes(24, 4),
    }

    struct Target[1] {
        ahn: Ahn = bytes(0, 4),
        qpn: Qpn = bytes(4, 3),
    }

    struct AtomicBody[4] {
        into: Sge = nested(0),
        swap_or_add: u64 = bytes(16, 8),
        compare: u64 = bytes(24, 8),
    }

    struct RegionBody[5] {
        pages: u32 = bits(0, 19, 0),
        access: Access = bits(4, 4, 0),
        inline: Option<[DmaAddress; INLINE_PAGES]> = bytes(8, 8).when(bit(5, 0)),
    }

    // The first word has the count. Its low half is reserved for a shared queue's tag.
    struct Receive[BLOCK_WORDS] {
        count: u16 = bytes(4, 2),
        first: Sge = nested(16),
    }
}

/// Gives `put` each word of `entry` that means something, with its place.
#[inline(always)]
pub(crate) fn emit_send(entry: &SendEntry, mut put: impl FnMut(usize, u64)) {
    let mut head = Head {
        opcode: entry.operation.opcode(),
        signaled: entry.signaled,
        solicited: entry.solicited,
        fence: entry.fence,
        inline: false,
        value: 0,
        count: 0,
        address: 0,
        key: 0,
    };
    let mut body = |words: &[u64]| {
        for (at, word) in (BLOCK_WORDS..).zip(words) {
            put(at, *word);
        }
    };
    let mut payload = |head: &mut Head, payload: &Payload| {
        let (count, inline) = payload.shape();
        (head.count, head.inline) = (count.into(), inline);
        body(payload.words());
    };
    match &entry.operation {
        Operation::Send {
            payload: data,
            extra,
        } => {
            head.value = match *extra {
                Extra::None => 0,
                Extra::Immediate(value) | Extra::Invalidate(Key(value)) => value,
            };
            payload(&mut head, data);
        }
        Operation::Datagram {
            payload: data,
            immediate,
            to,
        } => {
            let Destination { ahn, qpn, qkey } = *to;
            ([head.address], head.key) = (Target { ahn, qpn }.encode(), qkey);
            head.value = immediate.unwrap_or(0);
            payload(&mut head, data);
        }
        Operation::Write {
            payload: data,
            immediate,
            to,
        } => {
            (head.address, head.key) = (to.address, to.key.0);
            head.value = immediate.unwrap_or(0);
            payload(&mut head, data);
        }
        Operation::Read {
            from,
            into,
            invalidate,
        } => {
            (head.address, head.key, head.count) = (from.address, from.key.0, 1);
            head.value = invalidate.map_or(0, |key| key.0);
            body(&into.encode());
        }
        Operation::Atomic {
            atomic,
            target,
            into,
        } => {
            (head.address, head.key, head.count) = (target.address, target.key.0, 1);
            let (swap_or_add, compare) = atomic.operands();
            body(
                &AtomicBody {
                    into: *into,
                    swap_or_add,
                    compare,
                }
                .encode(),
            );
        }
        Operation::Register(region) => {
            (head.address, head.key, head.value) = (region.start, region.key.0, region.length);
            let Registration {
                pages,
                access,
                inline,
                ..
            } = *region;
            body(
                &RegionBody {
                    pages,
                    access,
                    inline,
                }
                .encode(),
            );
        }
        Operation::Invalidate(key) => head.value = key.0,
    }
    for (at, word) in head.encode().into_iter().enumerate() {
        put(at, word);
    }
}

/// The buffer of an entry that has `count` elements in `words`, of which it may have one.
fn only(count: u16, words: &[u64]) -> Result<Sge, Malformed> {
    match count {
        0 => Ok(Sge::default()),
        1 => Sge::decode(words.get(..2).ok_or(TOO_SHORT)?),
        _ => Err(Malformed("element count")),
    }
}

/// Decodes the send entry `words` of a `service` queue pair.
pub fn decode_send(words: &[u64], service: Service) -> Result<SendEntry, Malformed> {
    let head = Head::decode(words)?;
    let body = words.get(BLOCK_WORDS..).ok_or(TOO_SHORT)?;
    let payload = || {
        let count = u8::try_from(head.count).map_err(|_| Malformed("Payload"))?;
        Payload::decode(body, count, head.inline)
    };
    let remote = Remote {
        address: head.address,
        key: Key(head.key),
    };
    let value_if = |opcode| (head.opcode == opcode).then_some(head.value);
    let send = |extra| {
        Ok(Operation::Send {
            payload: payload()?,
            extra,
        })
    };

    let operation = match (service, head.opcode) {
        (Service::Datagram, Opcode::Send | Opcode::SendWithImmediate) => {
            let Target { ahn, qpn } = Target::decode(&[head.address])?;
            Operation::Datagram {
                payload: payload()?,
                immediate: value_if(Opcode::SendWithImmediate),
                to: Destination {
                    ahn,
                    qpn,
                    qkey: head.key,
                },
            }
        }
        (Service::Datagram, _) => return Err(Malformed("Opcode")),
        (_, Opcode::Send) => send(Extra::None)?,
        (_, Opcode::SendWithImmediate) => send(Extra::Immediate(head.value))?,
        (_, Opcode::SendWithInvalidate) => send(Extra::Invalidate(Key(head.value)))?,
        (_, Opcode::Write | Opcode::WriteWithImmediate) => Operation::Write {
            payload: payload()?,
            immediate: value_if(Opcode::WriteWithImmediate),
            to: remote,
        },
        (_, Opcode::Read | Opcode::ReadWithInvalidate) => Operation::Read {
            from: remote,
            into: Some(only(head.count, body)?)
                .filter(|into| into.length <= MAX_MESSAGE)
                .ok_or(Malformed("length"))?,
            invalidate: value_if(Opcode::ReadWithInvalidate).map(Key),
        },
        (_, Opcode::CompareSwap | Opcode::FetchAdd) => {
            let body = AtomicBody::decode(body.get(..4).ok_or(TOO_SHORT)?)?;
            Operation::Atomic {
                atomic: Atomic::new(head.opcode, body.swap_or_add, body.compare),
                target: remote,
                into: body.into,
            }
        }
        (_, Opcode::RegisterRegion) => {
            let RegionBody {
                pages,
                access,
                inline,
            } = RegionBody::decode(body)?;
            if inline.is_some() && pages as usize > INLINE_PAGES.min(body.len().saturating_sub(1)) {
                return Err(Malformed("page list"));
            }
            Operation::Register(Registration {
                key: remote.key,
                start: head.address,
                length: head.value,
                access,
                pages,
                inline,
            })
        }
        (_, Opcode::LocalInvalidate) => Operation::Invalidate(Key(head.value)),
        _ => return Err(Malformed("Opcode")),
    };
    Ok(SendEntry {
        operation,
        signaled: head.signaled,
        solicited: head.solicited,
        fence: head.fence,
    })
}

/// The words of a receive entry for `buffer`.
#[inline]
pub(crate) fn emit_receive(buffer: Sge) -> [u64; BLOCK_WORDS] {
    Receive {
        count: 1,
        first: buffer,
    }
    .encode()
}

/// The buffer in the receive entry `words`.
pub fn decode_receive(words: &[u64]) -> Result<Sge, Malformed> {
    let Receive { count, first } = Receive::decode(words)?;
    only(count, &first.encode())
}
