// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MPA framing of DDP segments in a TCP stream, without markers (RFC 5044, section 4).
//!
//! An FPDU consists of a 16-bit length, a segment, padding to a multiple of four bytes, and a
//! CRC32c. The CRC field is present even on a connection that does not use CRCs.

use std::ops::Range;

use super::layout::{Head, UNTAGGED_SIZE};
use super::{Cause, Header, Terminate};

const LENGTH_SIZE: usize = 2;
const CRC_SIZE: usize = 4;

/// The largest MULPDU, which is the longest segment that a sender may frame (section 3).
const MAX_SEGMENT: u16 = 64768;
/// The smallest payload limit. With a smaller MSS an FPDU spans several TCP segments, so that a
/// tiny MSS does not multiply the work.
const MIN_PAYLOAD: u32 = 256;

/// An FPDU that [`deframe`] found at the start of a stream.
#[derive(Clone, Debug)]
pub struct Fpdu {
    /// The headers of the DDP segment that the FPDU carries.
    pub header: Header,
    /// The position of the segment's payload in the stream.
    pub payload: Range<usize>,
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
pub fn deframe(stream: &[u8], crc: bool) -> Result<Option<Fpdu>, Terminate> {
    let Some((&length, rest)) = stream.split_first_chunk::<LENGTH_SIZE>() else {
        return Ok(None);
    };
    let length = usize::from(u16::from_be_bytes(length));
    let size = framed(length);
    let head = Head::new(rest.get(..length).unwrap_or(rest));
    let Some((covered, &sum)) = stream.get(..size).and_then(<[u8]>::split_last_chunk) else {
        // Check the versions early, because a garbage stream may never reach the length that it
        // claims. With CRCs, no field is trusted until the CRC has been verified.
        if !crc && head.as_slice().len() >= 2 {
            head.check_versions()?;
        }
        return Ok(None);
    };
    if crc && crc32c::crc32c(covered) != u32::from_le_bytes(sum) {
        return Err(Cause::CRC_ERROR.into());
    }
    let (header, header_size) =
        (head.decode(length)).map_err(|cause| Terminate::for_head(cause, &head, length))?;
    Ok(Some(Fpdu {
        header,
        payload: LENGTH_SIZE + header_size..LENGTH_SIZE + length,
        size,
    }))
}
