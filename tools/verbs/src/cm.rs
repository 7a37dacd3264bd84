// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connections, by librdmacm.

mod failure;

use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, slice};

use socket2::SockAddr;

use crate::{Device, Qp, Raw, check, sys, wait_for};

pub use failure::Rejection;

/// How long a step of connecting may take, in milliseconds.
const STEP: u16 = 20_000;
/// The timeout of one call of `rdma_resolve_addr`, in milliseconds. The kernel sends its ARP request
/// before it queues the caller's, and if the reply comes in between, it looks at the neighbour again
/// only when the timeout expires. So the timeout is short, and the call is repeated.
const RESOLVE_TIMEOUT: c_int = 250;
/// Reads and atomics in flight, each way.
const READS: u8 = 4;
/// The most retries after a timeout. For a receiver that is not ready it means no limit.
const RETRIES: u8 = 7;
/// The private data that an InfiniBand REJ message holds, in bytes.
const MAX_REASON: usize = 148;

/// Tells an object from the others that are alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(usize);

impl Token {
    pub(crate) fn of<T>(object: *mut T) -> Self {
        Self(object.addr())
    }
}

/// What has happened to an [`Id`].
pub enum Event {
    /// Its address or its route is known.
    Resolved,
    /// It is a listener, and this is a peer's request. Dropping it rejects that.
    Request(Id),
    /// It is connected. The acceptor's greeting may be padded with zeros.
    Established(Vec<u8>),
    /// It has been rejected, has failed, or has been disconnected.
    Ended(io::Error),
    /// Something that calls for no action.
    Other,
}

/// Where the events of some [`Id`]s go.
pub struct EventChannel(Raw<sys::rdma_event_channel>);

impl EventChannel {
    /// Makes one.
    pub fn new() -> io::Result<Arc<Self>> {
        // SAFETY: It has no arguments.
        let raw = unsafe { sys::rdma_create_event_channel() };
        Ok(Arc::new(Self(Raw::new("rdma_create_event_channel", raw)?)))
    }

    /// Waits for an event, and returns it with the [token](Id::token) of its subject.
    pub fn next(self: &Arc<Self>) -> io::Result<(Token, Event)> {
        let mut raw = ptr::null_mut();
        // SAFETY: The channel is live, and so is the event until it is acknowledged. All ids are
        // for connections, so its parameters are a connection's.
        unsafe {
            check(
                "rdma_get_cm_event",
                sys::rdma_get_cm_event(self.0.get(), &mut raw),
            )?;
            let sys::rdma_cm_event {
                id,
                event,
                status,
                param,
                ..
            } = *raw;
            let greeting = match param.conn.private_data.cast::<u8>() {
                start if start.is_null() => Vec::new(),
                start => slice::from_raw_parts(start, param.conn.private_data_len.into()).to_vec(),
            };
            sys::rdma_ack_cm_event(raw);
            let event = match event {
                sys::RDMA_CM_EVENT_ADDR_RESOLVED | sys::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                    Event::Resolved
                }
                sys::RDMA_CM_EVENT_CONNECT_REQUEST => Event::Request(Id::adopt(id, self)?),
                sys::RDMA_CM_EVENT_ESTABLISHED => Event::Established(greeting),
                sys::RDMA_CM_EVENT_TIMEWAIT_EXIT | sys::RDMA_CM_EVENT_ADDR_CHANGE => Event::Other,
                _ => Event::Ended(failure::error(event, status, &greeting)),
            };
            Ok((Token::of(id), event))
        }
    }

    /// Waits for the next event of a connection that is being made. An end is an error.
    pub fn progress(self: &Arc<Self>) -> io::Result<Event> {
        if wait_for([self.as_fd()], Some(Duration::from_millis(STEP.into())))? == [false] {
            let message = format!("the peer did not answer in {} s", STEP / 1000);
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        match self.next()?.1 {
            Event::Ended(error) => Err(error),
            event => Ok(event),
        }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.0.get()).fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: Its ids kept it alive, and so have gone.
        unsafe { sys::rdma_destroy_event_channel(self.0.get()) };
    }
}

fn socket_address(raw: sys::sockaddr_storage) -> io::Result<SocketAddr> {
    // SAFETY: The storage is filled whole, and its length is that of the whole.
    let ((), address) = unsafe {
        SockAddr::try_init(|storage, _| {
            storage.cast::<sys::sockaddr_storage>().write(raw);
            Ok(())
        })
    }?;
    (address.as_socket()).ok_or_else(|| io::Error::other("it has no IP address"))
}

/// A listener, or one end of a connection. Dropping it ends that.
pub struct Id {
    raw: Raw<sys::rdma_cm_id>,
    /// What `raw` points to.
    qp: Option<Arc<Qp>>,
    _channel: Arc<EventChannel>,
}

impl Id {
    fn adopt(raw: *mut sys::rdma_cm_id, channel: &Arc<EventChannel>) -> io::Result<Self> {
        Ok(Self {
            raw: Raw::new("rdma_create_id", raw)?,
            qp: None,
            _channel: Arc::clone(channel),
        })
    }

    fn new(channel: &Arc<EventChannel>) -> io::Result<Self> {
        let (mut raw, space) = (ptr::null_mut(), sys::RDMA_PS_TCP);
        // SAFETY: The channel is live, and the id will keep it.
        let status =
            unsafe { sys::rdma_create_id(channel.0.get(), &mut raw, ptr::null_mut(), space) };
        check("rdma_create_id", status)?;
        Self::adopt(raw, channel)
    }

    /// Listens at `address`, in which port 0 stands for any.
    pub fn listen(channel: &Arc<EventChannel>, address: SocketAddr) -> io::Result<Self> {
        let (id, address) = (Self::new(channel)?, SockAddr::from(address));
        let address = address.as_ptr().cast_mut().cast();
        // SAFETY: The id is live, and the address is only read.
        unsafe {
            check("rdma_bind_addr", sys::rdma_bind_addr(id.raw.get(), address))?;
            check("rdma_listen", sys::rdma_listen(id.raw.get(), 0))?;
        }
        Ok(id)
    }

    /// Finds the device and the route to `address`. Nothing else may have events on `channel`.
    pub fn resolve(channel: &Arc<EventChannel>, address: SocketAddr) -> io::Result<Self> {
        let (id, address) = (Self::new(channel)?, SockAddr::from(address));
        let (raw, address) = (id.raw.get(), address.as_ptr().cast_mut().cast());
        let deadline = Instant::now() + Duration::from_millis(STEP.into());
        loop {
            // SAFETY: The id is live, and the address is only read.
            let status =
                unsafe { sys::rdma_resolve_addr(raw, ptr::null_mut(), address, RESOLVE_TIMEOUT) };
            check("rdma_resolve_addr", status)?;
            match channel.progress() {
                Ok(_) => break,
                Err(error)
                    if error.kind() == io::ErrorKind::TimedOut && Instant::now() < deadline => {}
                Err(error) => return Err(error),
            }
        }
        // SAFETY: The id is live.
        let status = unsafe { sys::rdma_resolve_route(raw, STEP.into()) };
        check("rdma_resolve_route", status)?;
        channel.progress().map(|_| id)
    }

    /// What stands for it in its channel's events.
    pub fn token(&self) -> Token {
        Token::of(self.raw.get())
    }

    /// Its device. A listener at any address has none.
    pub fn device(&self) -> io::Result<Device> {
        // SAFETY: The id is live.
        let device = Device::find(unsafe { (*self.raw.get()).verbs })?;
        device.ok_or_else(|| io::Error::other("the address is not that of an RDMA device"))
    }

    /// Its own address and port.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        // SAFETY: The id is live, and librdmacm has initialised all of the address.
        socket_address(unsafe { (*self.raw.get()).route.addr.__bindgen_anon_1.src_storage })
    }

    /// Those of its peer.
    pub fn peer_address(&self) -> io::Result<SocketAddr> {
        // SAFETY: The id is live, and librdmacm has initialised all of the address.
        socket_address(unsafe { (*self.raw.get()).route.addr.__bindgen_anon_2.dst_storage })
    }

    /// Gives it a new queue pair of its device, which then takes receives.
    pub fn attach(&mut self, qp: &Arc<Qp>) -> io::Result<()> {
        let (mut attributes, mut mask) = (sys::ibv_qp_attr::default(), 0);
        attributes.qp_state = sys::IBV_QPS_INIT;
        // SAFETY: Both are live, and the id keeps the queue pair for as long as it points to it.
        unsafe {
            let status = sys::rdma_init_qp_attr(self.raw.get(), &mut attributes, &mut mask);
            check("rdma_init_qp_attr", status)?;
            let status = sys::ibv_modify_qp(qp.raw.get(), &mut attributes, mask);
            check("ibv_modify_qp", status)?;
            (*self.raw.get()).qp = qp.raw.get();
        }
        self.qp = Some(Arc::clone(qp));
        Ok(())
    }

    fn parameters(greeting: &[u8]) -> io::Result<sys::rdma_conn_param> {
        Ok(sys::rdma_conn_param {
            private_data: greeting.as_ptr().cast(),
            private_data_len: greeting.len().try_into().map_err(io::Error::other)?,
            responder_resources: READS,
            initiator_depth: READS,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            ..Default::default()
        })
    }

    /// Starts to connect its queue pair.
    pub fn connect(&mut self) -> io::Result<()> {
        // SAFETY: The id is live.
        let status = unsafe { sys::rdma_connect(self.raw.get(), &mut Self::parameters(&[])?) };
        check("rdma_connect", status)
    }

    /// Accepts a request on its queue pair, with a `greeting` for the peer.
    pub fn accept(&mut self, greeting: &[u8]) -> io::Result<()> {
        // SAFETY: The id is live, and the greeting goes with its length.
        let status = unsafe { sys::rdma_accept(self.raw.get(), &mut Self::parameters(greeting)?) };
        check("rdma_accept", status)
    }

    /// Rejects a request. The peer gets the first 148 bytes of `reason` as a [`Rejection::Refused`].
    pub fn reject(self, reason: &str) -> io::Result<()> {
        let length = reason.len().min(MAX_REASON).try_into().unwrap_or(0);
        // SAFETY: The id is live, and `reason` has at least `length` bytes, which are only read.
        let status = unsafe { sys::rdma_reject(self.raw.get(), reason.as_ptr().cast(), length) };
        check("rdma_reject", status)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: The id is live, each of its events has been acknowledged or is about to be, and
        // it is not used again.
        unsafe { sys::rdma_destroy_id(self.raw.get()) };
    }
}
