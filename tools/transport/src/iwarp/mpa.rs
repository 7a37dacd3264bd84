// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MPA framing of DDP segments in a TCP stream, without markers (RFC 5044, section 4).
//!
//! An FPDU consists of a 16-bit length, a segment, padding to a multiple of four bytes, and a
//! CRC32c. The CRC field is present even on a connection that does not use CRCs.

use super::layout::{Head, UNTAGGED_SIZE};
use super::{Cause, Header, Segment, Terminate};
use crate::Payload;

const LENGTH_SIZE: usize = 2;
const CRC_SIZE: usize = 4;

/// The largest MULPDU, which is the longest segment that a sender may frame (section 3).
const MAX_SEGMENT: u16 = 64768;
/// The smallest payload limit. With a smaller MSS an FPDU spans several TCP segments, so that a
/// tiny MSS does not multiply the work.
const MIN_PAYLOAD: u32 = 256;

/// A range of a TCP stream. It has two parts because it may wrap around the end of a ring buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slices<'a>(pub [&'a [u8]; 2]);

impl Slices<'_> {
    fn len(self) -> usize {
        self.0[0].len() + self.0[1].len()
    }

    /// Returns the bytes from `start` to `end`, truncated to the bytes that are present.
    fn range(self, start: usize, end: usize) -> Self {
        let mut skipped = 0;
        Self(self.0.map(|part| {
            let [start, end] = [start, end].map(|at| at.saturating_sub(skipped).min(part.len()));
            skipped += part.len();
            &part[start..end]
        }))
    }

    fn field<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        let [first, second] = self.range(at, at + N).0;
        let mut bytes = first.iter().chain(second);
        let mut field = [0; N];
        for byte in &mut field {
            *byte = *bytes.next()?;
        }
        Some(field)
    }
}

impl Payload for Slices<'_> {
    fn length(&self) -> u32 {
        self.len().try_into().unwrap_or(u32::MAX)
    }
}

/// An FPDU that [`deframe`] found at the start of a stream.
#[derive(Clone, Debug)]
pub struct Fpdu<'a> {
    /// The DDP segment that the FPDU carries.
    pub segment: Segment<Slices<'a>>,
    /// The offset of the segment's payload in the stream.
    pub payload_at: usize,
    /// The size of the whole FPDU in bytes.
    pub size: usize,
}

const fn framed(segment: usize) -> usize {
    (LENGTH_SIZE + segment).next_multiple_of(4) + CRC_SIZE
}

/// Returns the longest payload whose FPDU fits in a TCP segment of `mss` bytes, but at least 256.
pub fn max_payload(mss: usize) -> u32 {
    let fpdu = mss.min(MAX_SEGMENT.into()) & !3;
    let payload = fpdu.saturating_sub(LENGTH_SIZE + UNTAGGED_SIZE + CRC_SIZE);
    u32::try_from(payload).map_or(MIN_PAYLOAD, |payload| payload.max(MIN_PAYLOAD))
}

/// Returns the size of the FPDU that carries `header` and `payload` bytes.
pub fn size(header: &Header, payload: u32) -> usize {
    framed(header.encode().as_slice().len() + payload as usize)
}

/// Writes an FPDU at the start of `buffer`, and calls `fill` to write its `payload` bytes. Returns
/// the size of the FPDU, or `None` if it is too long for the buffer or for MPA.
pub fn frame(
    header: &Header,
    payload: u32,
    crc: bool,
    buffer: &mut [u8],
    fill: impl FnOnce(&mut [u8]),
) -> Option<usize> {
    let head = header.encode();
    let head = head.as_slice();
    let length = u16::try_from(head.len() + payload as usize).ok()?;
    let size = framed(length.into());
    let (covered, sum) = buffer.get_mut(..size)?.split_at_mut(size - CRC_SIZE);
    let (headers, rest) = covered.split_at_mut(LENGTH_SIZE + head.len());
    let (data, padding) = rest.split_at_mut(payload as usize);
    headers[..LENGTH_SIZE].copy_from_slice(&length.to_be_bytes());
    headers[LENGTH_SIZE..].copy_from_slice(head);
    fill(data);
    padding.fill(0);
    let value = if crc { crc32c::crc32c(covered) } else { 0 };
    sum.copy_from_slice(&value.to_le_bytes());
    Some(size)
}

/// Parses the FPDU at the start of `stream`. Returns `None` if it has not all arrived yet.
///
/// # Errors
///
/// Returns the Terminate to send if the CRC is wrong or the segment is malformed. The stream cannot
/// be used after that.
pub fn deframe(stream: [&[u8]; 2], crc: bool) -> Result<Option<Fpdu<'_>>, Terminate> {
    let stream = Slices(stream);
    let Some(length) = stream.field(0).map(u16::from_be_bytes).map(usize::from) else {
        return Ok(None);
    };
    let (size, end) = (framed(length), LENGTH_SIZE + length);
    let head = Head::new(&stream.range(LENGTH_SIZE, end).0);
    let Some(sum) = stream.field(size - CRC_SIZE).map(u32::from_le_bytes) else {
        // Check the versions early, because a garbage stream may never reach the length that it
        // claims. With CRCs, no field is trusted until the CRC has been verified.
        if !crc && head.as_slice().len() >= 2 {
            head.check_versions()?;
        }
        return Ok(None);
    };
    let covered = stream.range(0, size - CRC_SIZE).0;
    if crc && covered.into_iter().fold(0, crc32c::crc32c_append) != sum {
        return Err(Cause::CRC.into());
    }
    let (header, header_size) =
        (head.decode(length)).map_err(|cause| Terminate::for_head(cause, &head, length))?;
    let payload_at = LENGTH_SIZE + header_size;
    let payload = stream.range(payload_at, end);
    Ok(Some(Fpdu {
        segment: Segment { header, payload },
        payload_at,
        size,
    }))
}
