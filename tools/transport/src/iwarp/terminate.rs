// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Terminate messages, which say why a stream ends and which segment caused the error (RFC 5040,
//! section 4.8).

use super::Header;
use super::layout::{Head, READ_REQUEST, READ_SIZE};
use crate::{SendError, Violation};

const RDMAP: u8 = 0;
const DDP: u8 = 1;
const MPA: u8 = 2;

/// The error type for a remote protection error in RDMAP, and for a tagged buffer error in DDP.
const MEMORY: u8 = 1;
/// The error type for a remote operation error in RDMAP, and for an untagged buffer error in DDP.
const MESSAGE: u8 = 2;

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_RDMAP_HEADER: u8 = 0x20;

/// The layer, error type and error code in a Terminate message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    /// The layer that detected the error: 0 for RDMAP, 1 for DDP and 2 for MPA.
    pub layer: u8,
    /// The error type within that layer.
    pub kind: u8,
    /// The error code within that type.
    pub code: u8,
}

impl Cause {
    pub(super) const LOCAL: Self = Self::new(RDMAP, 0, 0);
    pub(super) const CANNOT_INVALIDATE: Self = Self::new(RDMAP, MEMORY, 9);
    pub(super) const RDMAP_VERSION: Self = Self::new(RDMAP, MESSAGE, 5);
    pub(super) const OPCODE: Self = Self::new(RDMAP, MESSAGE, 6);
    pub(super) const BROKEN_STREAM: Self = Self::new(RDMAP, MESSAGE, 7);
    pub(super) const UNSPECIFIED: Self = Self::new(RDMAP, MESSAGE, 0xff);
    pub(super) const TAGGED_VERSION: Self = Self::new(DDP, MEMORY, 4);
    pub(super) const QUEUE: Self = Self::new(DDP, MESSAGE, 1);
    pub(super) const NO_BUFFER: Self = Self::new(DDP, MESSAGE, 2);
    pub(super) const MSN: Self = Self::new(DDP, MESSAGE, 3);
    pub(super) const OFFSET: Self = Self::new(DDP, MESSAGE, 4);
    pub(super) const TOO_LONG: Self = Self::new(DDP, MESSAGE, 5);
    pub(super) const UNTAGGED_VERSION: Self = Self::new(DDP, MESSAGE, 6);
    pub(super) const CRC: Self = Self::new(MPA, 0, 2);

    const fn new(layer: u8, kind: u8, code: u8) -> Self {
        Self { layer, kind, code }
    }

    /// Returns the RDMAP error for an access error in a read or atomic request.
    pub(super) fn of_request(violation: Violation) -> Self {
        let code = match violation {
            Violation::Key => 0,
            Violation::Bounds => 1,
            Violation::Rights => 2,
            Violation::Domain => 3,
            Violation::Wrap => 4,
            Violation::Unreachable => 0xff,
        };
        Self::new(RDMAP, MEMORY, code)
    }

    /// Returns the DDP error for an access error in a tagged segment, or the RDMAP error where DDP
    /// defines no code.
    pub(super) fn of_placement(violation: Violation) -> Self {
        let code = match violation {
            Violation::Key => 0,
            Violation::Bounds => 1,
            Violation::Domain => 2,
            Violation::Wrap => 3,
            Violation::Rights | Violation::Unreachable => return Self::of_request(violation),
        };
        Self::new(DDP, MEMORY, code)
    }

    /// Returns the completion status for the work request that caused this error.
    pub(super) fn send_error(self) -> SendError {
        match (self.layer, self.kind, self.code) {
            (RDMAP, MEMORY, 0..=4) | (RDMAP, _, 9) | (DDP, MEMORY, 0..=3) => {
                SendError::RemoteAccess
            }
            _ if self == Self::NO_BUFFER => SendError::RnrRetryExceeded,
            (RDMAP, MESSAGE, 5..=7) | (DDP, MEMORY | MESSAGE, _) => SendError::RemoteInvalidRequest,
            _ => SendError::RemoteOperation,
        }
    }
}

/// The copy of the offending segment's headers that a Terminate carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Quote {
    /// The DDP header, followed by the RDMAP header if the segment is a Read Request.
    pub(super) head: Head,
    /// The length of the segment including its headers, if it is known and fits in 16 bits.
    pub(super) length: Option<u16>,
}

/// A Terminate message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminate {
    /// The error that ended the stream.
    pub cause: Cause,
    pub(super) quote: Option<Quote>,
}

impl From<Cause> for Terminate {
    fn from(cause: Cause) -> Self {
        Self { cause, quote: None }
    }
}

impl Terminate {
    /// Builds a Terminate for the segment of `length` bytes that starts with `head`.
    pub(super) fn quoting(cause: Cause, head: &Head, length: usize) -> Self {
        let is_read = !head.is_tagged() && head.opcode() == READ_REQUEST;
        let size = match cause.kind {
            MEMORY if is_read => READ_SIZE,
            MEMORY => head.ddp_size(),
            // Wireshark assumes that the header quoted with this error type is untagged.
            MESSAGE if !head.is_tagged() => head.ddp_size(),
            _ => return cause.into(),
        };
        let quote = head.as_slice().get(..size).map(|bytes| Quote {
            head: Head::new(&[bytes]),
            length: length.try_into().ok(),
        });
        Self {
            cause,
            quote: quote.filter(|_| head.check_versions().is_ok()),
        }
    }

    /// Builds a Terminate for a segment that has this header and `payload` bytes of payload.
    pub(super) fn blaming(cause: Cause, header: &Header, payload: u32) -> Self {
        let head = header.encode();
        Self::quoting(cause, &head, head.as_slice().len() + payload as usize)
    }

    /// Appends the Terminate header to `head`, which holds the message's DDP header.
    pub(super) fn encode(&self, head: Head) -> Head {
        let Cause { layer, kind, code } = self.cause;
        let head = head.with(&[(layer << 4) | kind, code]);
        let Some(quote) = &self.quote else {
            return head.with(&[0, 0]);
        };
        let (bytes, mut flags) = (quote.head.as_slice(), HAS_DDP_HEADER);
        if quote.length.is_some() {
            flags |= HAS_LENGTH;
        }
        if bytes.len() == READ_SIZE {
            flags |= HAS_RDMAP_HEADER;
        }
        (head.with(&[flags, 0]))
            .with(&quote.length.unwrap_or(0).to_be_bytes())
            .with(bytes)
    }

    /// Parses as much as possible of the bytes after the DDP header.
    pub(super) fn decode(body: &Head) -> Self {
        let [mut class, code, mut flags] = body.field(0);
        // On a little-endian machine, Linux's siw fills the bit fields of each byte in reverse
        // order. Its segment length also leaves out the headers, so ignore the length.
        if matches!(flags, 0x03 | 0x07) {
            class = class.rotate_left(4);
            flags = flags.reverse_bits() & !HAS_LENGTH;
        }
        let quoted = body.as_slice().get(6..).unwrap_or_default();
        let head = Head::new(&[quoted]);
        let size = match flags & HAS_RDMAP_HEADER != 0 && quoted.len() >= READ_SIZE {
            true => READ_SIZE,
            false => head.ddp_size(),
        };
        let quote = quoted.get(..size).map(|bytes| Quote {
            head: Head::new(&[bytes]),
            length: (flags & HAS_LENGTH != 0).then(|| u16::from_be_bytes(body.field(4))),
        });
        Self {
            cause: Cause::new(class >> 4, class & 0xf, code),
            quote: quote.filter(|_| flags & HAS_DDP_HEADER != 0),
        }
    }
}
