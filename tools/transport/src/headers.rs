// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The base and extended transport headers (sections 9.2 and 9.3).

use std::ops::Range;

use crate::bytes::{DecodeError, Reader, Writer};
use crate::{
    Atomic, Body, Flush, Header, ImmOrInv, Nak, Position, Psn, Qpn, Remote, RemoteRange, Request,
    Response, Rkey, RnrTimer, Syndrome,
};

pub(crate) const BTH_SIZE: usize = 12;
/// The offset of the BTH byte that switches may change, and that the ICRC therefore masks.
pub(crate) const BTH_VARIANT_BYTE: usize = 4;
pub(crate) const ICRC_SIZE: usize = 4;
/// The size of an XRCETH, and of an AETH.
const WORD_HEADER_SIZE: u64 = 4;
/// The size of the longest transport headers: a BTH, an XRCETH and an AtomicETH.
const MAX_SIZE: usize = BTH_SIZE + 32;

const SOLICITED: u8 = 0x80;
/// The MigReq bit. It is always set, because connections have no alternate path.
const MIG_REQ: u8 = 0x40;
const PAD_SHIFT: u8 = 4;
const VERSION: u8 = 0xf;
const BECN: u8 = 0x40;
const ACK_REQUEST: u8 = 0x80;
/// The number of reserved bytes after the BTH of a CNP (A17.9.3).
const CNP_RESERVED: usize = 16;

// The bits of the FETH: two placement types and the selectivity level.
const FLUSH_GLOBAL: u8 = 0x01;
const FLUSH_PERSISTENT: u8 = 0x02;
const FLUSH_REGION: u8 = 0x10;
const FLUSH_RESERVED: u8 = 0xc0;

fn flag(set: bool, bit: u8) -> u8 {
    u8::from(set) * bit
}

/// Returns the size of the transport headers. Nothing reads the bytes, so the compiler only counts them.
#[inline(always)]
fn size(header: &Header) -> usize {
    let mut scratch = [0; MAX_SIZE];
    let mut writer = Writer::new(&mut scratch);
    write_extended(&mut writer, header);
    BTH_SIZE + writer.written().len()
}

/// Returns the total size of the transport headers of the `packets` that are
/// [coalesced](Header::split) under `header`.
#[inline]
pub(crate) fn coalesced_size(header: &Header, packets: u32) -> u64 {
    let later = u64::from(packets.saturating_sub(1));
    // The other extended headers are in either the first packet or the last.
    let repeated = match header.body {
        Body::Request(_) if header.xrc.is_some() => later * WORD_HEADER_SIZE,
        Body::Response {
            response: Response::Read(Position::Only),
            ..
        } => later.min(1) * WORD_HEADER_SIZE,
        _ => 0,
    };
    size(header) as u64 + later * BTH_SIZE as u64 + repeated
}

/// Returns the bytes from the BTH to the ICRC, both included, of a packet with `length` bytes of
/// payload.
#[inline(always)]
pub(crate) fn transport_length(header: &Header, length: u32) -> usize {
    size(header) + (length as usize).next_multiple_of(4) + ICRC_SIZE
}

/// Writes the transport headers, the `length` bytes of payload that `fill` supplies, and the padding.
#[inline]
pub(crate) fn write(
    writer: &mut Writer<'_>,
    (header, pkey): (&Header, u16),
    length: u32,
    fill: impl FnOnce(&mut [u8]),
) {
    let pad = length.wrapping_neg().to_le_bytes()[0] % 4;
    write_headers(writer, header, pkey, pad);
    fill(writer.reserve(length as usize));
    writer.reserve(pad.into()).fill(0);
}

fn write_headers(writer: &mut Writer<'_>, header: &Header, pkey: u16, pad: u8) {
    let flags = flag(header.solicited, SOLICITED) | MIG_REQ | (pad << PAD_SHIFT);
    writer.put([header.opcode(), flags]);
    writer.put(pkey.to_be_bytes());
    let congestion = flag(header.body == Body::Cnp, BECN);
    writer.tagged(congestion, header.destination.0);
    writer.tagged(flag(header.ack_request, ACK_REQUEST), header.psn.get());
    write_extended(writer, header);
}

#[inline(always)]
fn write_extended(writer: &mut Writer<'_>, header: &Header) {
    if let (Body::Request(_), Some(srqn)) = (header.body, header.xrc) {
        writer.tagged(0, srqn);
    }
    match header.body {
        Body::Request(request) | Body::Unreliable(request) => write_request(writer, request),
        Body::Response { response, msn } => match response {
            Response::Read(Position::Middle) => {}
            Response::Read(_) => writer.tagged(code_of(Syndrome::Ack), msn),
            Response::Acknowledge(syndrome) => writer.tagged(code_of(syndrome), msn),
            Response::Atomic(original) => {
                writer.tagged(code_of(Syndrome::Ack), msn);
                writer.put(original.to_be_bytes());
            }
        },
        Body::Datagram {
            qkey,
            source,
            immediate,
        } => {
            writer.put(qkey.to_be_bytes());
            writer.tagged(0, source.0);
            write_immediate(writer, immediate);
        }
        Body::Cnp => writer.put([0; CNP_RESERVED]),
    }
}

#[inline(always)]
fn write_request(writer: &mut Writer<'_>, request: Request) {
    match request {
        Request::Send { last, .. } => match last {
            None | Some(ImmOrInv::None) => {}
            Some(ImmOrInv::Immediate(word) | ImmOrInv::Invalidate(Rkey(word))) => {
                writer.put(word.to_be_bytes());
            }
        },
        Request::Write { first, last } => {
            if let Some(extent) = first {
                write_reth(writer, extent);
            }
            write_immediate(writer, last.flatten());
        }
        Request::Read(extent) => write_reth(writer, extent),
        Request::Atomic(word, atomic) => {
            let (operand, compare) = match atomic {
                Atomic::CompareSwap { compare, swap } => (swap, compare),
                Atomic::FetchAdd(add) => (add, 0),
            };
            write_remote(writer, word);
            writer.put(operand.to_be_bytes());
            writer.put(compare.to_be_bytes());
        }
        // The specification calls the word a payload, so its bytes keep their order.
        Request::AtomicWrite(extent, value) => {
            write_reth(writer, extent);
            writer.put(value.to_le_bytes());
        }
        Request::Flush(flush) => {
            let kind = flag(flush.global, FLUSH_GLOBAL)
                | flag(flush.persistent, FLUSH_PERSISTENT)
                | flag(flush.whole_mr, FLUSH_REGION);
            writer.put([0, 0, 0, kind]);
            write_reth(writer, flush.extent);
        }
    }
}

fn write_immediate(writer: &mut Writer<'_>, immediate: Option<u32>) {
    if let Some(word) = immediate {
        writer.put(word.to_be_bytes());
    }
}

fn write_reth(writer: &mut Writer<'_>, extent: RemoteRange) {
    write_remote(writer, extent.start);
    writer.put(extent.length.to_be_bytes());
}

fn write_remote(writer: &mut Writer<'_>, remote: Remote) {
    writer.put(remote.address.to_be_bytes());
    writer.put(remote.key.0.to_be_bytes());
}

/// Parses a packet that has lost its ICRC, whose BTH is at `start`, and whose payload is at most
/// `limit` bytes. Returns the headers, the P_Key and the position of the payload.
#[inline]
pub(crate) fn read(
    packet: &[u8],
    start: usize,
    limit: u32,
) -> Result<(Header, u16, Range<usize>), DecodeError> {
    let mut reader = Reader(packet.get(start..).ok_or(DecodeError::Malformed)?);
    let (header, pkey, pad) = read_headers(&mut reader)?;
    let padded = reader.0.len();
    let limit = if header.body.has_payload() { limit } else { 0 };
    if padded % 4 != 0 || padded < pad.into() || padded > limit as usize {
        return Err(DecodeError::Malformed);
    }
    Ok((
        header,
        pkey,
        packet.len() - padded..packet.len() - usize::from(pad),
    ))
}

/// Parses the transport headers, and returns them with the P_Key and the pad count.
fn read_headers(reader: &mut Reader<'_>) -> Result<(Header, u16, u8), DecodeError> {
    let ([opcode, flags], pkey) = (reader.take()?, reader.u16()?);
    let ((_, destination), (ack_request, psn)) = (reader.tagged()?, reader.tagged()?);
    if flags & VERSION != 0 {
        return Err(DecodeError::Malformed);
    }

    let (opcode, xrc) = match opcode {
        0xad..=0xb2 => (opcode - Header::XRC, Some(0)),
        0xa0..=0xbf => (opcode - Header::XRC, Some(reader.tagged()?.1)),
        _ => (opcode, None),
    };
    let body = match opcode {
        0x0d..=0x12 => read_response(reader, opcode)?,
        0x20..=0x2b => Body::Unreliable(read_request(reader, opcode - 0x20)?),
        0x64 | 0x65 => Body::Datagram {
            qkey: reader.u32()?,
            source: Qpn(reader.tagged()?.1),
            immediate: (opcode == 0x65).then(|| reader.u32()).transpose()?,
        },
        0x81 => reader.take::<CNP_RESERVED>().map(|_| Body::Cnp)?,
        _ => Body::Request(read_request(reader, opcode)?),
    };
    let header = Header {
        destination: Qpn(destination),
        psn: Psn::new(psn),
        solicited: flags & SOLICITED != 0,
        ack_request: ack_request & ACK_REQUEST != 0,
        xrc,
        body,
    };
    Ok((header, pkey, (flags >> PAD_SHIFT) & 3))
}

fn read_request(reader: &mut Reader<'_>, opcode: u8) -> Result<Request, DecodeError> {
    Ok(match opcode {
        0x00..=0x05 | 0x16 | 0x17 => Request::Send {
            first: matches!(opcode, 0x00 | 0x04 | 0x05 | 0x17),
            last: match opcode {
                0x00 | 0x01 => None,
                0x02 | 0x04 => Some(ImmOrInv::None),
                0x03 | 0x05 => Some(ImmOrInv::Immediate(reader.u32()?)),
                _ => Some(ImmOrInv::Invalidate(Rkey(reader.u32()?))),
            },
        },
        0x06..=0x0b => Request::Write {
            first: match opcode {
                0x06 | 0x0a | 0x0b => Some(read_reth(reader)?),
                _ => None,
            },
            last: match opcode {
                0x06 | 0x07 => None,
                0x08 | 0x0a => Some(None),
                _ => Some(Some(reader.u32()?)),
            },
        },
        0x0c => Request::Read(read_reth(reader)?),
        0x13 | 0x14 => {
            let (word, swap, compare) = (read_remote(reader)?, reader.u64()?, reader.u64()?);
            match opcode {
                0x13 => Request::Atomic(word, Atomic::CompareSwap { compare, swap }),
                _ => Request::Atomic(word, Atomic::FetchAdd(swap)),
            }
        }
        0x1c => Request::Flush(read_flush(reader)?),
        0x1d => Request::AtomicWrite(read_reth(reader)?, u64::from_le_bytes(reader.take()?)),
        _ => return Err(DecodeError::Malformed),
    })
}

fn read_flush(reader: &mut Reader<'_>) -> Result<Flush, DecodeError> {
    let [_, _, _, kind] = reader.take()?;
    if kind & !(FLUSH_GLOBAL | FLUSH_PERSISTENT | FLUSH_REGION | FLUSH_RESERVED) != 0 {
        return Err(DecodeError::Malformed);
    }
    Ok(Flush {
        extent: read_reth(reader)?,
        global: kind & FLUSH_GLOBAL != 0,
        persistent: kind & FLUSH_PERSISTENT != 0,
        whole_mr: kind & FLUSH_REGION != 0,
    })
}

fn read_response(reader: &mut Reader<'_>, opcode: u8) -> Result<Body, DecodeError> {
    let (code, msn) = match opcode {
        0x0e => (code_of(Syndrome::Ack), 0),
        _ => reader.tagged()?,
    };
    let response = match (opcode, syndrome_of(code)?) {
        (0x0d, Syndrome::Ack) => Response::Read(Position::First),
        (0x0e, Syndrome::Ack) => Response::Read(Position::Middle),
        (0x0f, Syndrome::Ack) => Response::Read(Position::Last),
        (0x10, Syndrome::Ack) => Response::Read(Position::Only),
        (0x11, syndrome) => Response::Acknowledge(syndrome),
        (0x12, Syndrome::Ack) => Response::Atomic(reader.u64()?),
        _ => return Err(DecodeError::Malformed),
    };
    Ok(Body::Response { response, msn })
}

fn read_remote(reader: &mut Reader<'_>) -> Result<Remote, DecodeError> {
    Ok(Remote {
        address: reader.u64()?,
        key: Rkey(reader.u32()?),
    })
}

fn read_reth(reader: &mut Reader<'_>) -> Result<RemoteRange, DecodeError> {
    Ok(RemoteRange {
        start: read_remote(reader)?,
        length: reader.u32()?,
    })
}

/// Encodes the syndrome field of an AETH (section 9.7.5.2).
fn code_of(syndrome: Syndrome) -> u8 {
    match syndrome {
        // The credit count 0x1f means that the responder does not advertise credits.
        Syndrome::Ack => 0x1f,
        Syndrome::RnrNak(timer) => 0x20 | timer.code(),
        Syndrome::Nak(Nak::Sequence) => 0x60,
        Syndrome::Nak(Nak::InvalidRequest) => 0x61,
        Syndrome::Nak(Nak::RemoteAccess) => 0x62,
        Syndrome::Nak(Nak::RemoteOperation) => 0x63,
    }
}

fn syndrome_of(code: u8) -> Result<Syndrome, DecodeError> {
    Ok(match code & 0x7f {
        0x00..=0x1f => Syndrome::Ack,
        0x20..=0x3f => Syndrome::RnrNak(RnrTimer::new(code)),
        0x60 => Syndrome::Nak(Nak::Sequence),
        0x61 => Syndrome::Nak(Nak::InvalidRequest),
        0x62 => Syndrome::Nak(Nak::RemoteAccess),
        0x63 => Syndrome::Nak(Nak::RemoteOperation),
        _ => return Err(DecodeError::Malformed),
    })
}
