// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The byte streams that can carry a port's frames.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::deframer::Deframer;
use crate::backend::{Receiver, Transmitter, wait_for};
use crate::queue::{FrameQueue, Record};

/// A byte stream in both directions. One thread at a time reads it, and one writes it.
pub(crate) trait Pipe: Transmitter + 'static {
    /// Writes all of `bytes`, and blocks while the peer has no room.
    fn write_all(&self, bytes: &[u8]) -> io::Result<()>;

    /// Returns the receiving half.
    fn receiver(self: Arc<Self>) -> impl Receiver + 'static;
}

/// Reads a socket with the given flags. The end of the stream is an error.
pub(crate) fn read(socket: &UnixStream, buffer: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
    match recv(socket, buffer, flags) {
        Ok((0, _)) => Err(ErrorKind::UnexpectedEof.into()),
        Ok((count, _)) => Ok(count),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Err(error) => Err(error.into()),
    }
}

impl Transmitter for UnixStream {
    fn try_send(&self, queue: &mut FrameQueue) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        queue.discard(send(self, queue.as_stream(), flags).unwrap_or(0));
    }

    fn shut_down(&self) {
        let _ = self.shutdown(Shutdown::Both);
    }
}

impl Pipe for UnixStream {
    fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        Write::write_all(&mut &*self, bytes)
    }

    fn receiver(self: Arc<Self>) -> impl Receiver + 'static {
        Reader {
            socket: self,
            deframer: Deframer::new(),
        }
    }
}

/// The receiving half of an uplink's socket.
struct Reader {
    socket: Arc<UnixStream>,
    deframer: Deframer,
}

impl Receiver for Reader {
    fn wait(&mut self) -> io::Result<()> {
        wait_for(&self.socket, PollFlags::IN)
    }

    fn poll<'a>(&'a mut self, each: &mut dyn FnMut(Record<'a>)) -> io::Result<()> {
        let read = |buffer: &mut [u8]| read(&self.socket, buffer, RecvFlags::DONTWAIT);
        self.deframer.read(read, |frame| each(Record::Frame(frame)))
    }
}
