// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Error replies for the vfio-user commands that will never be executed.
//!
//! When its socket closes, QEMU fails later commands immediately. But it keeps waiting for the
//! reply to a command that it has already sent, and the whole guest stalls. Whoever ends a
//! connection must therefore first answer those commands with an error. If the adapter has died,
//! its broker process does that.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use vm_memory::{MmapRegion, VolatileMemory};

use crate::header::{HEADER_SIZE, Header};

/// The vfio-user command that a server is executing and has not yet answered. It is kept in shared
/// memory, so that a forked process can read it.
#[derive(Clone)]
pub struct OutstandingCommand(Arc<MmapRegion>);

impl OutstandingCommand {
    /// Allocates the shared memory.
    pub fn new() -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_ANONYMOUS | libc::MAP_SHARED;
        let page = MmapRegion::build(None, size_of::<AtomicU32>(), protection, flags);
        Ok(Self(Arc::new(page.map_err(io::Error::other)?)))
    }

    /// Replaces the recorded command, and returns the previous one. Zero stands for none, because
    /// no command has the number zero.
    fn replace(&self, command: Option<Header>) -> Option<Header> {
        let word = self.0.get_atomic_ref::<AtomicU32>(0).ok()?;
        let old = word.swap(command.map_or(0, |new| new.identity()), Ordering::SeqCst);
        (old != 0).then(|| Header::with_identity(old))
    }

    /// Records a command. Call this before reading the command from the socket.
    pub(crate) fn begin(&self, command: Header) {
        if command.wants_reply() {
            self.replace(Some(command));
        }
    }

    /// Records that the reply to the command has been sent.
    pub(crate) fn end(&self) {
        self.replace(None);
    }

    /// Shuts `stream` down for reading, and sends an error reply to the recorded command and to
    /// every command that is still unread.
    pub fn fail_all(&self, mut stream: &UnixStream) -> io::Result<()> {
        let mut current = self.replace(None);
        stream.shutdown(Shutdown::Read)?;
        let fail = move |command: Header| {
            let reply = command.reply(HEADER_SIZE, Err(Errno::SHUTDOWN));
            // Do not block, so that a client that reads no replies cannot keep the broker alive.
            send(stream, &reply.0, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
            Ok(())
        };
        let mut command = Header::default();
        while stream.read_exact(&mut command.0).is_ok() {
            let body = command.size().saturating_sub(HEADER_SIZE);
            io::copy(&mut stream.take(body as u64), &mut io::sink())?;
            if command.wants_reply() {
                current.take_if(|recorded| recorded.identity() == command.identity());
                fail(command)?;
            }
        }
        // The recorded command comes last, because it may already have had its reply, and QEMU may
        // not tolerate a second one.
        current.map_or(Ok(()), fail)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const READ: u16 = 9;

    fn command(id: u16, flags: u32) -> [u8; 20] {
        let mut bytes = [0; 20];
        bytes[..4].copy_from_slice([id, READ].map(u16::to_ne_bytes).as_flattened());
        bytes[4..12].copy_from_slice([20, flags].map(u32::to_ne_bytes).as_flattened());
        bytes
    }

    #[test]
    fn each_command_that_wants_a_reply_fails_once() {
        // The recorded command has either been read from the socket or is still there.
        for (recorded, expected) in [(1, &[2, 4, 1][..]), (2, &[2, 4])] {
            let (mut client, server) = UnixStream::pair().unwrap();
            let outstanding = OutstandingCommand::new().unwrap();
            outstanding.begin(Header(*command(recorded, 0).first_chunk().unwrap()));
            let unread = [command(2, 0), command(3, 1 << 4), command(4, 0)];
            client.write_all(unread.as_flattened()).unwrap();

            outstanding.fail_all(&server).unwrap();
            assert!(client.write_all(&command(5, 0)).is_err());
            server.shutdown(Shutdown::Write).unwrap();
            let mut replies = Vec::new();
            client.read_to_end(&mut replies).unwrap();
            let ids = replies.chunks(HEADER_SIZE).map(|reply| reply[0]);
            assert_eq!(Vec::from_iter(ids), expected);
            assert!(replies.chunks(HEADER_SIZE).all(|reply| reply[8] == 0x21));
        }
    }
}
