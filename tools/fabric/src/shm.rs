// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A byte stream through memory that two adapters on one host share.
//!
//! The adapter that connects creates a sealed memfd, and passes it over the socket. The file has a
//! ring for each direction. From then on the socket carries only a byte to wake a reader that
//! sleeps, and shows when the peer has gone.
//!
//! The peer may change any byte of the file at any time. Bytes are therefore copied out of the ring
//! before they are parsed, and each side keeps its own index in private memory. The payload of
//! coalesced packets is never parsed, so it is copied straight from the ring to a guest, and straight
//! from a guest to the ring while that has room.
//!
//! # No wake-up is lost
//!
//! A writer stores its index and then loads the reader's flag. A reader stores its flag and then
//! loads the writer's index. All four accesses are sequentially consistent, so one side sees the
//! other's store.

mod reader;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use ferrule_control::descriptor;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};
use rustix::net::{SendFlags, send};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use crate::backend::{Fill, Receiver, Transmitter};
use crate::queue::FrameQueue;
use crate::stream::{Pipe, SHM_GREETING};
use reader::Reader;

/// The bytes in a ring. A larger one is no faster, because it does not stay in the CPUs' caches.
const RING_SIZE: usize = 256 << 10;
/// The size of the page before each ring, which holds its three words in separate cache lines.
const HEAD_SIZE: usize = 4096;
/// The offsets of the number of bytes ever written, the number ever read, and a flag that is set
/// while the reader sleeps.
const WRITTEN: usize = 0;
const READ: usize = 128;
const SLEEPING: usize = 256;
/// This is not a multiple of a huge page, so the file cannot be on hugetlbfs, where a page fault can
/// fail.
const FILE_SIZE: usize = 2 * (HEAD_SIZE + RING_SIZE);
/// The shortest and the longest time for which a writer sleeps while its ring is full.
const FULL_RING_SLEEP: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(100)];

fn invalid(message: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}

/// Creates the memory for a new connection, and passes it to the listener.
pub(crate) fn offer(socket: &UnixStream) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = memfd_create(c"ferrule-uplink", flags)?;
    rustix::fs::ftruncate(&file, FILE_SIZE as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    descriptor::send(socket, &SHM_GREETING, Some(file.as_fd()))?;
    Ok(file)
}

/// One direction of the stream, as one side sees it.
struct Ring {
    /// The offset of the ring's head in the file.
    start: usize,
    /// The number of bytes that this side has ever written or read, which wraps.
    position: AtomicUsize,
}

/// One end of the stream.
pub(crate) struct SharedPipe {
    socket: UnixStream,
    memory: MmapRegion,
    outgoing: Ring,
    incoming: Ring,
    is_shut_down: AtomicBool,
}

impl SharedPipe {
    /// Returns the end of the adapter that has made the [`offer`].
    pub(crate) fn connected(socket: UnixStream, file: OwnedFd) -> io::Result<Self> {
        Self::new(socket, file.into(), [0, FILE_SIZE / 2])
    }

    /// Waits for the peer's [`offer`], and returns the listener's end.
    pub(crate) fn accepted(socket: UnixStream) -> io::Result<Self> {
        let mut greeting = [0; SHM_GREETING.len()];
        let file = descriptor::receive(&socket, &mut greeting)?;
        let file = (file.filter(|_| greeting == SHM_GREETING).map(File::from))
            .ok_or_else(|| invalid("the peer offers no shared memory; give it connect-shm="))?;
        // A file that could shrink would let the peer raise SIGBUS here.
        let is_sealed = fcntl_get_seals(&file).is_ok_and(|it| it.contains(SealFlags::SHRINK));
        if !is_sealed || file.metadata()?.len() != FILE_SIZE as u64 {
            return Err(invalid(
                "the peer's memory is unsealed or has the wrong size",
            ));
        }
        Self::new(socket, file, [FILE_SIZE / 2, 0])
    }

    fn new(socket: UnixStream, file: File, starts: [usize; 2]) -> io::Result<Self> {
        let memory = MmapRegion::from_file(FileOffset::new(file, 0), FILE_SIZE);
        let [outgoing, incoming] = starts.map(|start| Ring {
            start,
            position: AtomicUsize::new(0),
        });
        Ok(Self {
            socket,
            memory: memory.map_err(io::Error::other)?,
            outgoing,
            incoming,
            is_shut_down: AtomicBool::new(false),
        })
    }

    /// Returns the word at `offset` in a ring's head.
    fn word(&self, ring: &Ring, offset: usize) -> io::Result<&AtomicUsize> {
        (self.memory.get_atomic_ref(ring.start + offset)).map_err(io::Error::other)
    }

    /// Returns `length` bytes of a ring, which may wrap at its end. They start `skip` bytes after this
    /// side's position.
    fn span(&self, ring: &Ring, skip: usize, length: usize) -> io::Result<[VolatileSlice<'_>; 2]> {
        let position = ring.position.load(Relaxed).wrapping_add(skip);
        let (data, offset) = (ring.start + HEAD_SIZE, position % RING_SIZE);
        let first = length.min(RING_SIZE - offset);
        let slice = |at, length| self.memory.get_slice(at, length).map_err(io::Error::other);
        Ok([slice(data + offset, first)?, slice(data, length - first)?])
    }

    /// Returns the number of bytes in a ring, given its two indices.
    fn used(written: usize, read: usize) -> io::Result<usize> {
        (Some(written.wrapping_sub(read)).filter(|used| *used <= RING_SIZE))
            .ok_or_else(|| invalid("the peer has stored an impossible index in shared memory"))
    }

    /// Returns the number of bytes that may be written.
    fn room(&self) -> io::Result<usize> {
        let read = self.word(&self.outgoing, READ)?.load(Acquire);
        Ok(RING_SIZE - Self::used(self.outgoing.position.load(Relaxed), read)?)
    }

    /// Writes `length` bytes, for which there is [room](Self::room).
    fn append(&self, length: usize, fill: Fill<'_>) -> io::Result<()> {
        let ring = &self.outgoing;
        let [first, second] = self.span(ring, 0, length)?;
        fill(0, first);
        fill(first.len(), second);
        let position = ring.position.load(Relaxed).wrapping_add(length);
        ring.position.store(position, Relaxed);
        Ok(())
    }

    fn append_bytes(&self, bytes: &[u8]) -> io::Result<()> {
        self.append(bytes.len(), &|offset, part| {
            part.copy_from(&bytes[offset..])
        })
    }

    /// Writes as much as the ring has room for, and returns its length.
    fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(self.room()?);
        if length > 0 {
            self.append_bytes(&bytes[..length])?;
            self.publish()?;
        }
        Ok(length)
    }

    /// Lets the reader have what has been appended.
    fn publish(&self) -> io::Result<()> {
        let ring = &self.outgoing;
        self.word(ring, WRITTEN)?
            .store(ring.position.load(Relaxed), SeqCst);
        let sleeping = self.word(ring, SLEEPING)?;
        if sleeping.load(SeqCst) != 0 && sleeping.swap(0, SeqCst) != 0 {
            // If the socket is full, the reader has been woken already.
            let _ = send(
                &self.socket,
                &[0],
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            );
        }
        Ok(())
    }
}

impl Transmitter for SharedPipe {
    fn try_send(&self, queue: &mut FrameQueue) {
        queue.discard(self.try_write(queue.as_stream()).unwrap_or(0));
    }

    fn try_send_filled(&self, record: &[u8], payload: Range<usize>, fill: Fill<'_>) -> bool {
        let send = || {
            self.append_bytes(&record[..payload.start])?;
            self.append(payload.len(), fill)?;
            self.append_bytes(&record[payload.end..])?;
            self.publish()
        };
        self.room().is_ok_and(|room| room >= record.len()) && send().is_ok()
    }

    fn shut_down(&self) {
        self.is_shut_down.store(true, Relaxed);
        self.socket.shut_down();
    }

    fn takes_coalesced(&self) -> bool {
        true
    }
}

impl Pipe for SharedPipe {
    /// The engine writes to a busy uplink itself, so this mostly waits for a peer that has stalled. It
    /// therefore checks the ring from time to time, and is not woken.
    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let [mut sleep, longest] = FULL_RING_SLEEP;
        while !self.is_shut_down.load(Relaxed) {
            bytes = &bytes[self.try_write(bytes).inspect_err(|_| self.shut_down())?..];
            if bytes.is_empty() {
                return Ok(());
            }
            thread::sleep(sleep);
            sleep = longest.min(2 * sleep);
        }
        Err(ErrorKind::BrokenPipe.into())
    }

    fn receiver(self: Arc<Self>) -> impl Receiver + 'static {
        Reader::new(self)
    }
}
