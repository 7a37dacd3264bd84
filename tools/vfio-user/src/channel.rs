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
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};

use crate::header::{HEADER_SIZE, Header};
use crate::message::MAX_TRANSFER;
use crate::outstanding::Outstanding;

/// An access to a region, with its 16 bytes of fields.
const MAX_MESSAGE: usize = HEADER_SIZE + 16 + MAX_TRANSFER;
/// The kernel closes any more that come with one message.
const MAX_DESCRIPTORS: usize = 16;

/// The answer that ends the connection.
pub(crate) const HANG_UP: Errno = Errno::SHUTDOWN;

/// Fills `buffer`, and returns the descriptors that come with its first part.
fn receive(mut stream: &UnixStream, buffer: &mut [u8]) -> io::Result<Vec<File>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let parts = &mut [IoSliceMut::new(buffer)];
        recvmsg(stream, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            files.extend(descriptors.map(File::from));
        }
    }
    stream.read_exact(&mut buffer[received.bytes..])?;
    Ok(files)
}

/// Takes the next command, and returns its header, its body and its descriptors.
///
/// A command that has come whole, as QEMU's do, is noted first and then taken in one call. So
/// whenever the adapter dies, the broker knows of it and finds the socket between two commands.
fn next_command<'a>(
    mut stream: &UnixStream,
    outstanding: &Outstanding,
    buffer: &'a mut [u8; MAX_MESSAGE],
) -> io::Result<(Header, &'a [u8], Vec<File>)> {
    let is_possible = |size| (HEADER_SIZE..=MAX_MESSAGE).contains(&size);
    let mut command = Header::default();
    let (seen, _) = retry_on_intr(|| recv(stream, &mut command.0[..], RecvFlags::PEEK))?;
    let mut taken = HEADER_SIZE;
    if seen == HEADER_SIZE && is_possible(command.size()) {
        outstanding.begin(command);
        taken = command.size();
    }
    let files = receive(stream, &mut buffer[..taken])?;
    command.0.copy_from_slice(&buffer[..HEADER_SIZE]);
    let size = command.size();
    if !is_possible(size) {
        let message = format!("a message of {size} bytes; is the peer a vfio-user-pci device?");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    stream.read_exact(&mut buffer[taken..size])?;
    Ok((command, &buffer[HEADER_SIZE..size], files))
}

/// Lets `execute` append to the reply for each command's number, body and descriptors, until the
/// connection ends or a length makes no sense.
pub(crate) fn serve_commands(
    mut stream: &UnixStream,
    outstanding: &Outstanding,
    mut execute: impl FnMut(u16, &[u8], Vec<File>, &mut Vec<u8>) -> Result<(), Errno>,
) -> io::Result<()> {
    let (mut buffer, mut reply) = ([0; MAX_MESSAGE], Vec::new());
    loop {
        let (command, body, files) = next_command(stream, outstanding, &mut buffer)?;
        reply.clear();
        reply.resize(HEADER_SIZE, 0);
        let outcome = execute(command.number(), body, files, &mut reply);
        match outcome {
            Err(HANG_UP) => return outstanding.fail_all(stream),
            _ if !command.wants_reply() => continue,
            Ok(()) => {}
            Err(_) => reply.truncate(HEADER_SIZE),
        }
        let start = command.reply(reply.len(), outcome);
        reply[..HEADER_SIZE].copy_from_slice(&start.0);
        stream.write_all(&reply)?;
        outstanding.end();
    }
}
