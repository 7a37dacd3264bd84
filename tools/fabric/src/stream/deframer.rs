// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the frames in a byte stream.

use std::io::{self, ErrorKind};
use std::ops::Range;

use crate::queue::{LENGTH_SIZE, MAX_FRAME};

/// What an uplink through shared memory first writes to its socket. It is not a valid length field.
pub(crate) const SHM_GREETING: [u8; LENGTH_SIZE] = *b"SHM1";
/// The most bytes that are read at once. A longer read would delay the ACKs for its first frames.
const READ_SIZE: usize = 128 << 10;

/// The bytes that have been read from a stream.
pub(super) struct Deframer {
    buffer: Vec<u8>,
    /// The start of a frame whose end has not been read.
    rest: Range<usize>,
}

impl Deframer {
    pub(super) fn new() -> Self {
        Self {
            buffer: vec![0; LENGTH_SIZE + MAX_FRAME + READ_SIZE],
            rest: 0..0,
        }
    }

    /// Calls `read` for more bytes, and then passes every complete frame to `each`.
    pub(super) fn read<'a>(
        &'a mut self,
        read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
        mut each: impl FnMut(&'a mut [u8]),
    ) -> io::Result<()> {
        if self.rest.start > 0 {
            self.buffer.copy_within(self.rest.clone(), 0);
            self.rest = 0..self.rest.len();
        }
        self.rest.end += read(&mut self.buffer[self.rest.end..][..READ_SIZE])?;
        let mut bytes = &mut self.buffer[self.rest.clone()];
        while let Some((field, tail)) = bytes.split_first_chunk_mut() {
            let length = u32::from_be_bytes(*field) as usize;
            if length > MAX_FRAME {
                return Err(too_long(*field));
            }
            let Some((frame, tail)) = tail.split_at_mut_checked(length) else {
                break;
            };
            (self.rest.start, bytes) = (self.rest.start + LENGTH_SIZE + length, tail);
            each(frame);
        }
        Ok(())
    }
}

/// Returns the error for a length field that is too large.
pub(crate) fn too_long(field: [u8; LENGTH_SIZE]) -> io::Error {
    let message = match (field, u32::from_be_bytes(field)) {
        (SHM_GREETING, _) => "the peer has connect-shm=, which needs listen-shm= here".into(),
        (_, length) => format!("a frame of {length} bytes; is the peer a -netdev stream?"),
    };
    io::Error::new(ErrorKind::InvalidData, message)
}
