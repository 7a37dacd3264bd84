// SPDX-License-Identifier: GPL-2.0 OR MIT

//! vfio-user's messages on a socket: their headers, lengths and descriptors.
//!
//! The `vfio_user` crate's server is not used. In 0.1.7 it panics on a short VERSION, allocates as
//! much as an access claims, and keeps its socket to itself, so nothing can check a message first.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::message::MAX_TRANSFER;

const HEADER: usize = 16;
/// An access to a region, with its 16 bytes of fields.
const MAX_BODY: usize = 16 + MAX_TRANSFER;
/// The kernel closes any more that come with one message.
const MAX_DESCRIPTORS: usize = 16;

/// The answer that ends the connection, with no reply.
pub(super) const HANG_UP: Errno = Errno::SHUTDOWN;

const REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

/// Takes the next header, and the descriptors that come with its first byte.
fn receive_header(mut stream: &UnixStream) -> io::Result<([u8; HEADER], Vec<File>)> {
    let mut header = [0; HEADER];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let parts = &mut [IoSliceMut::new(&mut header)];
        recvmsg(stream, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            files.extend(descriptors.map(File::from));
        }
    }
    stream.read_exact(&mut header[received.bytes..])?;
    Ok((header, files))
}

/// Lets `answer` append to the reply for each command's number, body and descriptors, until the
/// connection ends or a length makes no sense.
pub(super) fn converse(
    mut stream: &UnixStream,
    mut answer: impl FnMut(u16, &[u8], Vec<File>, &mut Vec<u8>) -> Result<(), Errno>,
) -> io::Result<()> {
    let (mut buffer, mut reply) = ([0; MAX_BODY], Vec::new());
    loop {
        let (header, files) = receive_header(stream)?;
        let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| header[at + byte]));
        let (number, size) = (u16::from_ne_bytes([header[2], header[3]]), word(4));
        let body = (size as usize).checked_sub(HEADER);
        let Some(body) = body.and_then(|length| buffer.get_mut(..length)) else {
            let message = format!("a message of {size} bytes; is the peer a vfio-user-pci device?");
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        };
        stream.read_exact(body)?;

        reply.clear();
        reply.extend(header);
        let (flags, error) = match answer(number, body, files, &mut reply) {
            Err(HANG_UP) => return Ok(()),
            _ if word(8) & NO_REPLY != 0 => continue,
            Ok(()) => (REPLY, 0),
            Err(error) => {
                reply.truncate(HEADER);
                (REPLY | ERROR, error.raw_os_error().unsigned_abs())
            }
        };
        let size = u32::try_from(reply.len()).map_err(io::Error::other)?;
        let words = [size, flags, error].map(u32::to_ne_bytes);
        reply[4..HEADER].copy_from_slice(words.as_flattened());
        stream.write_all(&reply)?;
    }
}
