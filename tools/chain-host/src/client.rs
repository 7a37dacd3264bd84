// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Calling a program. It takes only sends and receives, so any RDMA device will do.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_verbs::{
    Access, Capacity, Completion, CompletionChannel, Cq, Domain, Event, EventChannel, Id, Memory,
    Qp, Region, Rejection, Request, wait_for,
};

/// The receives that are posted together, and the sends for each that is signaled.
const BATCH: u16 = 256;
/// How often a client that waits looks whether it has been disconnected.
const DISCONNECT_POLL: Duration = Duration::from_millis(50);
/// How long it tries to connect while the server finds connections from before a reboot.
const STALE_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between two of those attempts.
const STALE_PAUSE: Duration = Duration::from_millis(10);

/// A connection to a [`Server`](crate::Server), with one request under way at a time.
pub struct Client {
    _id: Id,
    events: Arc<EventChannel>,
    qp: Arc<Qp>,
    cq: Arc<Cq>,
    request: Region,
    reply: Region,
    reply_size: u32,
    greeting: Vec<u8>,
    calls: u64,
    /// Whether a call has had no reply, which could still come and pass for the next one's.
    broken: bool,
    /// How long a call waits. It is 10 s at first.
    pub timeout: Duration,
}

impl Client {
    /// Connects, with room for requests and replies of so many bytes.
    pub fn connect(address: SocketAddr, request_size: u32, reply_size: u32) -> io::Result<Self> {
        let start = Instant::now();
        let is_stale =
            |error: &io::Error| Rejection::of(error) == Some(&Rejection::StaleConnection);
        loop {
            match Self::attempt(address, request_size, reply_size) {
                Err(error) if is_stale(&error) && start.elapsed() < STALE_TIMEOUT => {
                    std::thread::sleep(STALE_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn attempt(address: SocketAddr, request_size: u32, reply_size: u32) -> io::Result<Self> {
        let events = EventChannel::new()?;
        let mut id = Id::resolve(&events, address)?;
        let domain = Domain::new(id.device()?)?;
        let cq = Cq::new(&CompletionChannel::new(domain.device())?, 3 * BATCH)?;
        let capacity = Capacity {
            sends: 2 * u32::from(BATCH),
            receives: BATCH.into(),
            elements: 1,
        };
        let qp = Qp::new(&domain, &cq, capacity)?;
        let buffer =
            |size: u32, access| Region::new(&domain, Memory::new(size.max(1) as usize)?, access);
        let request = buffer(request_size, Access::Read)?;
        let reply = buffer(reply_size, Access::Receive)?;
        id.attach(&qp)?;
        id.connect()?;
        let greeting = loop {
            if let Event::Established(greeting) = events.progress()? {
                break greeting;
            }
        };
        Ok(Self {
            _id: id,
            events,
            qp,
            cq,
            request,
            reply,
            reply_size,
            greeting,
            calls: 0,
            broken: false,
            timeout: Duration::from_secs(10),
        })
    }

    /// The server's greeting, perhaps with zeros after it.
    pub fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    /// Sends `request`, and replaces the contents of `reply` by the answer.
    ///
    /// A reply that does not fit is an error of the kind [`io::ErrorKind::FileTooLarge`].
    /// After an error, other than for a request that is too long, connect again.
    pub fn call(&mut self, request: &[u8], reply: &mut Vec<u8>) -> io::Result<()> {
        if self.broken {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let length = (request.len().try_into().ok())
            .filter(|_| request.len() <= self.request.memory().size())
            .ok_or_else(|| {
                io::Error::new(io::ErrorKind::InvalidInput, "the request is too long")
            })?;
        self.request.memory().write(0, request)?;
        self.broken = true;
        let first = self.calls % u64::from(BATCH) == 0;
        if first {
            (self.qp).receive(self.reply.element(0, self.reply_size), BATCH.into())?;
        }
        (self.qp).post(Request::Send(self.request.element(0, length)), first)?;
        self.calls += 1;
        reply.resize(self.await_reply()? as usize, 0);
        self.reply.memory().read(0, reply)?;
        self.broken = false;
        Ok(())
    }

    fn await_reply(&self) -> io::Result<u32> {
        let mut start = None;
        loop {
            match self.cq.wait(DISCONNECT_POLL.min(self.timeout)) {
                Ok(Completion::Received(length)) => return Ok(length),
                Ok(Completion::Sent) => {}
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    if wait_for([self.events.as_fd()], Some(Duration::ZERO))? == [true] {
                        self.events.progress()?;
                    }
                    if start.get_or_insert_with(Instant::now).elapsed() + DISCONNECT_POLL
                        >= self.timeout
                    {
                        return Err(error);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    let room = self.reply_size;
                    let message =
                        format!("the reply is longer than the {room} bytes of its buffer");
                    return Err(io::Error::new(error.kind(), message));
                }
                Err(error) => return Err(error),
            }
        }
    }
}
