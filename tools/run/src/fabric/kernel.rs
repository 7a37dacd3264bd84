// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What stands in for the kernel: the open device files, and the system calls on them.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use ferrule_cm::{ConnectionManager, FileId};
use ferrule_preload_abi::{Node, Reply, Request};
use rustix::event::epoll::{self, EventFlags};
use rustix::io::Errno;
use tracing::debug;

use super::NO_WAIT;
use crate::files::{EventFile, Pipe};
use crate::netlink;
use crate::network::Network;
use crate::process::{Caller, Stop};
use crate::uverbs::{Context, Verb};

/// More than the length of any command of the connection manager.
const MAX_CM_COMMAND: u64 = 4096;

/// How far the counters in sysfs may lag, for a reader whose path does not show what it reads.
const COUNTER_LAG: Duration = Duration::from_millis(100);

/// A reply, and the file that it carries.
type Answer = (Reply, Option<OwnedFd>);

/// The open files of each kind are found by their inode numbers.
pub(super) struct Kernel {
    /// The epoll instance that watches the files' pipes.
    pub(super) watcher: Rc<OwnedFd>,
    pub(super) network: Network,
    pub(super) cm: ConnectionManager,
    contexts: HashMap<u64, Context>,
    event_files: HashMap<u64, Rc<EventFile>>,
    /// The connection manager's event channels, each with whether it has an event.
    cm_files: HashMap<u64, (Pipe, bool)>,
    /// Whether any process has looked at the counters, and when they are next written.
    are_counters_read: bool,
    counters_due: Option<Duration>,
}

/// A caller, as the connection manager needs it.
struct CmCaller<'a> {
    caller: &'a Caller,
    /// Why a descriptor could not be looked up.
    stop: Option<Stop>,
}

impl ferrule_cm::Process for CmCaller<'_> {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.caller.write(address, bytes)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        (self.caller.read(address, bytes.len())).map(|read| bytes.copy_from_slice(&read))
    }

    fn file(&mut self, fd: i32) -> Option<FileId> {
        let inode = self.caller.inode(fd.try_into().ok()?);
        inode
            .map(FileId)
            .map_err(|stop| self.stop = Some(stop))
            .ok()
    }
}

impl Kernel {
    pub(super) fn new(network: Network) -> Result<Self, Errno> {
        Ok(Self {
            watcher: Rc::new(epoll::create(epoll::CreateFlags::empty())?),
            network,
            cm: ConnectionManager::new(fastrand::u64(..)),
            contexts: HashMap::new(),
            event_files: HashMap::new(),
            cm_files: HashMap::new(),
            are_counters_read: false,
            counters_due: None,
        })
    }

    /// Delivers events and runs timers. Returns how soon this must be called again, if ever.
    pub(super) fn poll(&mut self, now: Duration) -> Option<Duration> {
        if self.cm.deadline().is_some_and(|deadline| deadline <= now) {
            self.cm.run_timers(&mut self.network);
        }
        // Any activity starts the timer, so an idle fabric writes the counters once and then sleeps.
        if self.counters_due.take_if(|due| *due <= now).is_some() {
            self.network.update_counters();
        } else if self.are_counters_read {
            self.counters_due.get_or_insert(now + COUNTER_LAG);
        }
        let is_busy = self.network.poll(&mut self.cm);
        self.update_readiness();
        // The engine has the deadline of a MAD that has been posted. This is for those behind it.
        let backlog = is_busy.then_some(Duration::from_millis(1));
        let deadlines = self.cm.deadline().into_iter().chain(self.counters_due);
        (deadlines.map(|it| it.saturating_sub(now)).chain(backlog)).min()
    }

    fn update_readiness(&mut self) {
        while let Some((FileId(inode), has_event)) = self.cm.take_readiness_change() {
            if let Some(file) = self.cm_files.get_mut(&inode) {
                file.0.set_readable(has_event);
                file.1 = has_event;
            }
        }
    }

    /// Releases every file that no process has open any more, and refills the event files that have
    /// room again.
    pub(super) fn release_closed(&mut self) {
        let mut events = [const { MaybeUninit::uninit() }; 64];
        while let Ok((events @ [_, ..], _)) = epoll::wait(&self.watcher, &mut events, NO_WAIT) {
            for event in events {
                let inode = { event.data }.u64();
                if !{ event.flags }.contains(EventFlags::ERR) {
                    self.event_files.get(&inode).inspect(|file| file.flush());
                } else if let Some(context) = self.contexts.remove(&inode) {
                    debug!(
                        "a context is closed, with {} objects",
                        context.object_count()
                    );
                } else if let Some(file) = self.event_files.remove(&inode) {
                    file.pipe.unwatch();
                } else if self.cm_files.remove(&inode).is_some() {
                    self.cm.close(FileId(inode), &mut self.network);
                }
            }
        }
    }

    pub(super) fn ring_doorbell(&self, inode: u64, offset: u64, value: u64) {
        (self.contexts.get(&inode)).inspect(|context| context.ring_doorbell(offset, value));
    }

    /// Answers a request that has a reply.
    pub(super) fn call(&mut self, caller: &mut Caller, request: Request) -> Answer {
        // A file that was closed before this call has no effect on it.
        self.release_closed();
        let done = |()| (Reply::Done, None);
        let answer = match request {
            Request::Open { mode } => self.open(mode),
            Request::Ioctl {
                inode,
                request,
                argument,
            } => self.ioctl(caller, inode, request, argument),
            Request::Write {
                inode,
                address,
                length,
            } => self.write(caller, inode, address, length).map(done),
            Request::Refresh => {
                self.are_counters_read = true;
                self.network.update_counters();
                Ok(done(()))
            }
            Request::Netlink { address, length } => {
                let contexts =
                    |device: &_| self.contexts.values().filter(|it| it.is_of(device)).count();
                netlink::serve(caller, address, length, &self.network, contexts, &self.cm).map(done)
            }
            Request::Sync => Ok(done(())),
            _ => Err(Errno::PROTO.into()),
        };
        let answer = answer.unwrap_or_else(|Stop(reply)| (reply, None));
        if !matches!(answer.0, Reply::NeedsDescriptor { .. }) {
            caller.descriptors.clear();
            caller.is_prepared = false;
        }
        // A verb's events, such as those of a flush, can be read as soon as it has returned.
        self.network
            .devices()
            .for_each(|device| device.dispatch_events());
        answer
    }

    fn open(&mut self, mode: u64) -> Result<Answer, Stop> {
        let node = mode
            .try_into()
            .ok()
            .and_then(Node::from_mode)
            .ok_or(Errno::NXIO)?;
        let (pipe, reader) = Pipe::new(&self.watcher, node.mode())?;
        match node {
            Node::Uverbs(index) => {
                let device = self
                    .network
                    .devices()
                    .nth(index.into())
                    .ok_or(Errno::NXIO)?;
                self.contexts
                    .insert(pipe.inode, Context::new(Rc::clone(device), pipe));
            }
            Node::RdmaCm => {
                self.cm.open(FileId(pipe.inode));
                self.cm_files.insert(pipe.inode, (pipe, false));
            }
        }
        Ok((Reply::Done, Some(reader)))
    }

    fn ioctl(
        &mut self,
        caller: &Caller,
        inode: u64,
        request: u64,
        argument: u64,
    ) -> Result<Answer, Stop> {
        let mut verb = Verb {
            context: self.contexts.get_mut(&inode).ok_or(Errno::NOTTY)?,
            caller,
            network: &mut self.network,
            event_files: &mut self.event_files,
            watcher: &self.watcher,
            opened: None,
        };
        verb.ioctl(request, argument)?;
        Ok(match verb.opened {
            Some((file, address)) => (Reply::Install { address }, Some(file)),
            None => (Reply::Done, None),
        })
    }

    fn write(
        &mut self,
        caller: &Caller,
        inode: u64,
        address: u64,
        length: u64,
    ) -> Result<(), Stop> {
        self.cm_files.get(&inode).ok_or(Errno::OPNOTSUPP)?;
        let command = caller.read(address, length.min(MAX_CM_COMMAND).try_into().unwrap_or(0))?;
        let mut process = CmCaller { caller, stop: None };
        let result = (self.cm).write(FileId(inode), &command, &mut process, &mut self.network);
        self.update_readiness();
        // A caller that was blocked has consumed the byte that made the file readable.
        self.cm_files
            .get(&inode)
            .inspect(|(pipe, has_event)| pipe.set_readable(*has_event));
        result.map_err(|error| match error {
            Errno::AGAIN => Stop(Reply::Blocked),
            _ => process.stop.unwrap_or(error.into()),
        })
    }
}
