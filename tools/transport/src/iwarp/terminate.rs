// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Terminate messages, which say why a stream ends and which segment caused the error (RFC 5040,
//! section 4.8).

use super::cause::{Cause, OP_OR_UNTAGGED, PROTECTION_OR_TAGGED};
use super::layout::{Head, READ_REQUEST, READ_SIZE};

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_RDMAP_HEADER: u8 = 0x20;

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
    pub(super) fn for_head(cause: Cause, head: &Head, length: usize) -> Self {
        let is_read = !head.is_tagged() && head.opcode() == READ_REQUEST;
        let size = match cause.kind {
            PROTECTION_OR_TAGGED if is_read => READ_SIZE,
            PROTECTION_OR_TAGGED => head.ddp_size(),
            // Wireshark assumes that the header quoted with this error type is untagged.
            OP_OR_UNTAGGED if !head.is_tagged() => head.ddp_size(),
            _ => return cause.into(),
        };
        let quote = head.as_slice().get(..size).map(|bytes| Quote {
            head: Head::new(bytes),
            length: length.try_into().ok(),
        });
        Self {
            cause,
            quote: quote.filter(|_| head.check_versions().is_ok()),
        }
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
        let head = Head::new(quoted);
        let size = match flags & HAS_RDMAP_HEADER != 0 && quoted.len() >= READ_SIZE {
            true => READ_SIZE,
            false => head.ddp_size(),
        };
        let quote = quoted.get(..size).map(|bytes| Quote {
            head: Head::new(bytes),
            length: (flags & HAS_LENGTH != 0).then(|| u16::from_be_bytes(body.field(4))),
        });
        Self {
            cause: Cause::new(class >> 4, class & 0xf, code),
            quote: quote.filter(|_| flags & HAS_DDP_HEADER != 0),
        }
    }
}
