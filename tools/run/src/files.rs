// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that processes hold, each of which is the read end of a pipe.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{PIPE_BUF, PipeFlags};

thread_local! {
    /// A descriptor that is held back for when the fabric has no other left.
    static SPARE: Cell<Option<File>> = const { Cell::new(None) };
}

/// Gives up the spare descriptor while `function` runs, and then holds one back again.
pub(crate) fn lend_spare_descriptor(function: impl FnOnce()) {
    SPARE.set(None);
    function();
    SPARE.set(File::open("/dev/null").ok());
}

/// The write end of a pipe. An epoll instance reports it, by its inode number, with `EPOLLERR` once
/// no process has the read end.
pub(crate) struct Pipe {
    end: OwnedFd,
    pub(crate) inode: u64,
    watcher: Rc<OwnedFd>,
}

impl Pipe {
    /// Creates a pipe whose permission bits are `mode`, and returns it with its read end.
    pub(crate) fn new(watcher: &Rc<OwnedFd>, mode: u32) -> Result<(Self, OwnedFd), Errno> {
        let (reader, end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::fs::fchmod(&end, Mode::from_raw_mode(mode))?;
        rustix::fs::fcntl_setfl(&end, OFlags::NONBLOCK)?;
        // A user's pipes share a quota of memory.
        rustix::pipe::fcntl_setpipe_size(&end, PIPE_BUF)?;
        let (inode, watcher) = (rustix::fs::fstat(&end)?.st_ino, Rc::clone(watcher));
        epoll::add(
            &watcher,
            &end,
            EventData::new_u64(inode),
            EventFlags::empty(),
        )?;
        Ok((
            Self {
                end,
                inode,
                watcher,
            },
            reader,
        ))
    }

    /// Stops the reports, for a pipe that outlives its readers.
    pub(crate) fn unwatch(&self) {
        let _ = epoll::delete(&self.watcher, &self.end);
    }

    fn is_empty(&self) -> bool {
        rustix::io::ioctl_fionread(&self.end).unwrap_or(0) == 0
    }

    /// Takes back everything that no process has read yet.
    fn take_back(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if !self.is_empty() {
            // Keeping a read end would hide when the processes close theirs.
            let path = format!("/proc/self/fd/{}", self.end.as_raw_fd());
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut drain = || {
                let reader = rustix::fs::open(&path, flags, Mode::empty())?;
                // This ends with `EAGAIN`, and keeps what it has read by then.
                let _ = std::io::Read::read_to_end(&mut File::from(reader), &mut bytes);
                Ok(())
            };
            if drain() == Err(Errno::MFILE) {
                lend_spare_descriptor(|| _ = drain());
            }
        }
        bytes
    }

    /// Makes the read end readable, or not.
    pub(crate) fn set_readable(&self, is_readable: bool) {
        match is_readable {
            true if self.is_empty() => _ = rustix::io::write(&self.end, &[0]),
            true => {}
            false => drop(self.take_back()),
        }
    }
}

/// A completion channel or a file of asynchronous events. Each event begins with the 8-byte handle
/// by which the process knows its object.
pub(crate) struct EventFile {
    pub(crate) pipe: Pipe,
    pub(crate) event_size: usize,
    /// The events that the pipe has no room for.
    backlog: RefCell<VecDeque<u8>>,
    awaits_room: Cell<bool>,
}

impl EventFile {
    /// The size of an event in a completion channel.
    pub(crate) const COMPLETION: usize = 8;
    /// The size of an asynchronous event, whose type follows the handle.
    pub(crate) const ASYNC: usize = 16;

    /// Creates a file, and returns it with the descriptor for the process.
    pub(crate) fn new(watcher: &Rc<OwnedFd>, event_size: usize) -> Result<(Self, OwnedFd), Errno> {
        let (pipe, reader) = Pipe::new(watcher, 0o600)?;
        let file = Self {
            pipe,
            event_size,
            backlog: RefCell::default(),
            awaits_room: Cell::new(false),
        };
        Ok((file, reader))
    }

    /// Queues an event. A completion event has no `kind`.
    pub(crate) fn push(&self, handle: u64, kind: u32) {
        let event = [handle.to_le_bytes(), u64::from(kind).to_le_bytes()];
        (self.backlog.borrow_mut()).extend(event.as_flattened().iter().take(self.event_size));
        if !self.awaits_room.get() {
            self.flush();
        }
    }

    /// Moves as many events as fit into the pipe. If any are left, the watcher reports the pipe with
    /// `EPOLLOUT` when it has room again.
    pub(crate) fn flush(&self) {
        let mut backlog = self.backlog.borrow_mut();
        while !backlog.is_empty() {
            // A write of this length is all or nothing, so no event is split.
            let events = Vec::from_iter(backlog.iter().take(PIPE_BUF).copied());
            match rustix::io::write(&self.pipe.end, &events) {
                Ok(count) => drop(backlog.drain(..count)),
                Err(Errno::AGAIN) => break,
                Err(_) => backlog.clear(),
            }
        }
        let awaits_room = !backlog.is_empty();
        if self.awaits_room.replace(awaits_room) != awaits_room {
            let Pipe {
                end,
                inode,
                watcher,
            } = &self.pipe;
            let flags = if awaits_room {
                EventFlags::OUT
            } else {
                EventFlags::empty()
            };
            let _ = epoll::modify(watcher, end, EventData::new_u64(*inode), flags);
        }
    }

    /// Removes the events for `handle` that no process has read, and returns how many there were.
    pub(crate) fn withdraw(&self, handle: u64) -> usize {
        let mut all = self.pipe.take_back();
        all.extend(self.backlog.take());
        let others = all
            .chunks(self.event_size)
            .filter(|it| !it.starts_with(&handle.to_le_bytes()));
        let others = VecDeque::from(others.collect::<Vec<_>>().concat());
        let count = (all.len() - others.len()) / self.event_size;
        self.backlog.replace(others);
        self.flush();
        count
    }
}
