// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The client of a chain. It uses only SENDs and receives, so it works on any RDMA device.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_verbs::{
    Access, CmEvent, CmId, Completion, CompletionChannel, Cq, EventChannel, Memory, Mr, Pd, Qp,
    QpCapacity, Rejection, SendWr, poll_readable,
};

/// The number of receives that are posted at once. One SEND in this many is signaled.
const BATCH: u16 = 256;
/// How often a client that is waiting for a reply checks whether it has been disconnected.
const DISCONNECT_POLL: Duration = Duration::from_millis(50);
/// How long a client retries connecting while the server rejects it for a stale connection.
const STALE_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause after a rejection for a stale connection.
const STALE_PAUSE: Duration = Duration::from_millis(10);

/// A connection to a [`Server`](crate::Server), with one request outstanding at a time.
pub struct Client {
    _id: CmId,
    events: Arc<EventChannel>,
    qp: Arc<Qp>,
    cq: Arc<Cq>,
    request: Mr,
    reply: Mr,
    reply_size: u32,
    private_data: Vec<u8>,
    calls: u64,
    /// True if a call has had no reply. A late reply could be mistaken for that of the next call.
    broken: bool,
    /// How long a call waits for its reply. The default is 10 seconds.
    pub timeout: Duration,
}

impl Client {
    /// Connects to `address`, with buffers of the given sizes in bytes for requests and replies.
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
        let mut id = CmId::resolve(&events, address)?;
        let pd = Pd::new(id.device()?)?;
        let cq = Cq::new(&CompletionChannel::new(pd.device())?, 3 * BATCH)?;
        let capacity = QpCapacity {
            max_send_wr: 2 * u32::from(BATCH),
            max_recv_wr: BATCH.into(),
            max_send_sge: 1,
        };
        let qp = Qp::new(&pd, &cq, capacity)?;
        let buffer = |size: u32, access| Mr::new(&pd, Memory::new(size.max(1) as usize)?, access);
        let request = buffer(request_size, Access::LocalRead)?;
        let reply = buffer(reply_size, Access::LocalWrite)?;
        id.attach(&qp)?;
        id.connect()?;
        let private_data = loop {
            if let CmEvent::Established(private_data) = events.next_setup_event()? {
                break private_data;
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
            private_data,
            calls: 0,
            broken: false,
            timeout: Duration::from_secs(10),
        })
    }

    /// Returns the private data with which the server accepted. It may be padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Sends `request`, and replaces the contents of `reply` with the server's reply.
    ///
    /// If the reply does not fit its buffer, the error's kind is [`io::ErrorKind::FileTooLarge`].
    /// Every error makes the connection unusable, except the error for a request that is too long.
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
            (self.qp).post_recv(self.reply.sge(0, self.reply_size), BATCH.into())?;
        }
        (self.qp).post_send(SendWr::Send(self.request.sge(0, length)), first)?;
        self.calls += 1;
        reply.resize(self.await_reply()? as usize, 0);
        self.reply.memory().read(0, reply)?;
        self.broken = false;
        Ok(())
    }

    /// Waits for the receive completion, and returns the length of the reply.
    fn await_reply(&self) -> io::Result<u32> {
        let mut start = None;
        loop {
            match self.cq.wait(DISCONNECT_POLL.min(self.timeout)) {
                Ok(Completion::Received(length)) => return Ok(length),
                Ok(Completion::Sent) => {}
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    if poll_readable([self.events.as_fd()], Some(Duration::ZERO))? == [true] {
                        self.events.next_setup_event()?;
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
