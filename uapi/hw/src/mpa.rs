// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The MPA request and reply frames that start an iWARP connection (RFC 5044, section 7.1, and RFC
//! 6581).
//!
//! The driver exchanges these frames on a TCP socket before it hands the connection to the adapter.
//! Unlike the adapter's own layouts, they are byte strings in network order.

mod negotiation;

pub use negotiation::{LocalConfig, Negotiated, ReadLimits};

use crate::Malformed;

const KEY: usize = 16;
/// The size of the fixed header: the key, the flags, the revision and the private data length.
const FIXED: usize = KEY + 4;
/// The maximum value of the private data length field.
const MAX_LENGTH: usize = 512;

/// The size of the longest frame in bytes.
pub const MAX_FRAME: usize = FIXED + Erdma::SIZE + MAX_LENGTH;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;

/// Whether a frame is an MPA request or an MPA reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The frame that the initiator sends.
    Request,
    /// The frame that the responder sends.
    Reply,
}

impl Kind {
    fn key(self) -> &'static [u8; KEY] {
        match self {
            Self::Request => b"MPA ID Req Frame",
            Self::Reply => b"MPA ID Rep Frame",
        }
    }
}

/// The enhanced connection data at the start of the private data (RFC 6581, section 9). The frame's
/// length field includes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Enhanced {
    /// The sender's IRD, in 14 bits: how many RDMA reads it can serve at once.
    pub incoming: u16,
    /// The sender's ORD, in 14 bits: how many RDMA reads it may have outstanding.
    pub outgoing: u16,
    /// Peer-to-peer mode: the initiator first sends a zero-length ready-to-receive (RTR) message,
    /// after which either end may send.
    pub peer_to_peer: bool,
    /// The RTR message may be a send.
    pub by_send: bool,
    /// The RTR message may be an RDMA write.
    pub by_write: bool,
    /// The RTR message may be an RDMA read.
    pub by_read: bool,
}

impl Enhanced {
    /// The IRD or ORD value that leaves the negotiation to the applications.
    pub const UNSTATED: u16 = 0x3fff;

    const SIZE: usize = 4;

    fn encode(&self) -> [u8; Self::SIZE] {
        let half = |first: bool, second: bool, depth: u16| {
            (u32::from(first) << 15) | (u32::from(second) << 14) | u32::from(depth & Self::UNSTATED)
        };
        let high = half(self.peer_to_peer, self.by_send, self.incoming);
        ((high << 16) | half(self.by_write, self.by_read, self.outgoing)).to_be_bytes()
    }

    fn decode([a, b, c, d]: [u8; Self::SIZE]) -> Self {
        Self {
            incoming: u16::from_be_bytes([a, b]) & Self::UNSTATED,
            outgoing: u16::from_be_bytes([c, d]) & Self::UNSTATED,
            peer_to_peer: a & 0x80 != 0,
            by_send: a & 0x40 != 0,
            by_write: c & 0x80 != 0,
            by_read: c & 0x40 != 0,
        }
    }
}

/// The data that ERDMA's MPA revision puts before the private data. The frame's length field does
/// not include it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Erdma {
    /// The [cookie](crate::cmd::QpCookie) of the sender's QP.
    pub cookie: u32,
    /// The sender's congestion control algorithm, in 4 bits.
    pub congestion_control: u8,
    /// In a request, whether the initiator offers to use CRCs. The reply's CRC flag then turns them
    /// on.
    ///
    /// This is Ferrule's addition, in a bit that upstream's driver ignores. The standard CRC flag
    /// cannot be used, because upstream's driver rejects a request that sets it.
    pub offers_crc: bool,
}

impl Erdma {
    const SIZE: usize = 8;

    fn encode(&self) -> [u8; Self::SIZE] {
        let bits = (u64::from(self.offers_crc) << 31) | u64::from(self.congestion_control & 0xf);
        ((u64::from(self.cookie) << 32) | bits).to_be_bytes()
    }

    fn decode([a, b, c, d, first, .., last]: [u8; Self::SIZE]) -> Self {
        Self {
            cookie: u32::from_be_bytes([a, b, c, d]),
            congestion_control: last & 0xf,
            offers_crc: first & 0x80 != 0,
        }
    }
}

/// An MPA revision, with the data that it adds to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revision {
    /// Revision 1, from RFC 5044.
    First,
    /// Revision 2, from RFC 6581.
    Second(Option<Enhanced>),
    /// Revision 129, which is ERDMA's own. It uses CRCs only if the request
    /// [offers](Erdma::offers_crc) them.
    Erdma(Erdma),
}

/// The fields of an MPA request or reply, apart from the application's private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Whether the frame is a request or a reply.
    pub kind: Kind,
    /// Whether the sender requires markers in the FPDUs that it receives.
    pub markers: bool,
    /// Whether the sender requests CRCs.
    pub crc: bool,
    /// Whether the frame is a reply that rejects the connection.
    pub rejected: bool,
    /// The MPA revision.
    pub revision: Revision,
}

impl Header {
    /// Writes the frame into `buffer` and returns it, or returns `None` if `private_data` is too
    /// long.
    pub fn encode<'a>(
        &self,
        private_data: &[u8],
        buffer: &'a mut [u8; MAX_FRAME],
    ) -> Option<&'a [u8]> {
        let (number, counted, uncounted) = match self.revision {
            Revision::First => (1, None, None),
            Revision::Second(enhanced) => (2, enhanced.as_ref().map(Enhanced::encode), None),
            Revision::Erdma(erdma) => (129, None, Some(erdma.encode())),
        };
        let length = private_data.len() + counted.map_or(0, |bytes| bytes.len());
        if length > MAX_LENGTH {
            return None;
        }
        let flags = [
            (self.markers, MARKERS),
            (self.crc, CRC),
            (self.rejected, REJECTED),
            (counted.is_some(), ENHANCED),
        ];
        let flags = (flags.iter()).fold(0, |all, &(set, flag)| all | (u8::from(set) * flag));
        let pieces: [&[u8]; 6] = [
            self.kind.key(),
            &[flags, number],
            &u16::try_from(length).ok()?.to_be_bytes(),
            counted.as_ref().map_or(&[], |bytes| bytes),
            uncounted.as_ref().map_or(&[], |bytes| bytes),
            private_data,
        ];
        let mut end = 0;
        for piece in pieces {
            (buffer.get_mut(end..end + piece.len())?).copy_from_slice(piece);
            end += piece.len();
        }
        buffer.get(..end)
    }
}

/// The result of decoding the start of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoded<'a> {
    /// The frame is incomplete, and has at least this many bytes, which never exceeds
    /// [`MAX_FRAME`]. A caller that reads no more than this never consumes data that follows the
    /// frame.
    Short(usize),
    /// A complete frame, with the application's private data.
    Whole(Header, &'a [u8]),
}

/// Decodes a frame of `kind` from the start of `stream`. A wrong key is rejected at its first wrong
/// byte.
pub fn decode(kind: Kind, stream: &[u8]) -> Result<Decoded<'_>, Malformed> {
    if stream.iter().zip(kind.key()).any(|(got, key)| got != key) {
        return Err(Malformed("MPA key"));
    }
    let Some((&[.., flags, number, high, low], rest)) = stream.split_first_chunk::<FIXED>() else {
        return Ok(Decoded::Short(FIXED));
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    let enhanced = number == 2 && flags & ENHANCED != 0;
    if length > MAX_LENGTH || (enhanced && length < Enhanced::SIZE) {
        return Err(Malformed("MPA length"));
    }
    let size = match number {
        1 | 2 => length,
        129 => Erdma::SIZE + length,
        _ => return Err(Malformed("MPA revision")),
    };
    let parts = rest.get(..size).and_then(|body| match number {
        1 => Some((Revision::First, body)),
        2 if !enhanced => Some((Revision::Second(None), body)),
        2 => (body.split_first_chunk())
            .map(|(own, data)| (Revision::Second(Some(Enhanced::decode(*own))), data)),
        _ => (body.split_first_chunk())
            .map(|(own, data)| (Revision::Erdma(Erdma::decode(*own)), data)),
    });
    let Some((revision, private_data)) = parts else {
        return Ok(Decoded::Short(FIXED + size));
    };
    let header = Header {
        kind,
        markers: flags & MARKERS != 0,
        crc: flags & CRC != 0,
        rejected: kind == Kind::Reply && flags & REJECTED != 0,
        revision,
    };
    Ok(Decoded::Whole(header, private_data))
}
