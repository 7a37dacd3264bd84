// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receives vfio-user commands and their file descriptors from a socket, and sends the replies.
//!
//! The `vfio_user` crate's server is not used. In 0.1.7 it panics on a short VERSION command,
//! allocates as much memory as an access claims, and hides its socket, so that messages cannot be
//! checked first.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};

use crate::header::{HEADER_SIZE, Header};
use crate::message::MAX_TRANSFER;
use crate::outstanding::OutstandingCommand;

/// The size of the longest message, which is a region access with 16 bytes of fields before its
/// data.
const MAX_MESSAGE: usize = HEADER_SIZE + 16 + MAX_TRANSFER;
/// The maximum number of file descriptors in one message. The kernel closes any more.
const MAX_DESCRIPTORS: usize = 16;

/// The error by which a command handler ends the connection.
pub(crate) const HANG_UP: Errno = Errno::SHUTDOWN;

/// Fills `buffer`, and returns the file descriptors that arrive with its first bytes.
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

/// Receives the next command, and returns its header, its body and its file descriptors.
///
/// A command that has arrived in one piece, as QEMU's do, is first recorded in `outstanding` and
/// then read with one system call. At whatever point the adapter dies, the broker therefore knows
/// of the command and finds the socket at a message boundary.
fn next_command<'a>(
    mut stream: &UnixStream,
    outstanding: &OutstandingCommand,
    buffer: &'a mut [u8; MAX_MESSAGE],
) -> io::Result<(Header, &'a [u8], Vec<File>)> {
    let is_valid_size = |size| (HEADER_SIZE..=MAX_MESSAGE).contains(&size);
    let mut command = Header::default();
    let (peeked, _) = retry_on_intr(|| recv(stream, &mut command.0[..], RecvFlags::PEEK))?;
    let mut taken = HEADER_SIZE;
    if peeked == HEADER_SIZE && is_valid_size(command.size()) {
        outstanding.begin(command);
        taken = command.size();
    }
    let files = receive(stream, &mut buffer[..taken])?;
    command.0.copy_from_slice(&buffer[..HEADER_SIZE]);
    let size = command.size();
    if !is_valid_size(size) {
        let message = format!("a message of {size} bytes; is the peer a vfio-user-pci device?");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    // A command whose header has arrived in pieces has not been recorded yet.
    outstanding.begin(command);
    stream.read_exact(&mut buffer[taken..size])?;
    Ok((command, &buffer[HEADER_SIZE..size], files))
}

/// Serves commands until the connection ends or a message has an invalid size. `execute` receives
/// each command's number, body and file descriptors, and appends the body of the reply.
pub(crate) fn serve_commands(
    mut stream: &UnixStream,
    outstanding: &OutstandingCommand,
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
