// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The passive side of a connection, from the TCP accept until `IW_CM_EVENT_CONNECT_REQUEST`.
//!
//! # Lock order
//!
//! 1. `Listener::handshakes`.
//! 2. `ConnectRequests::state`.

use crate::{
    objects::cm::{
        mpa_socket::MpaSocket,
        requests::ConnectRequests,
        to_ird_ord,
        PEER_TIMEOUT, //
    },
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::mpa;
use kernel::time::Delta;
use kernel_ext::{
    task::{
        Deadline,
        Job,
        Task,
        Waker, //
    },
    tcp, //
};
use rdma::iw;

/// The most connections on which a listener waits for an MPA request. Any more stay in the backlog
/// of its TCP socket.
const MAX_HANDSHAKES: usize = 128;

/// How soon a listener tries again after it has run out of memory, or of room in the consumer's
/// backlog.
const RETRY_DELAY: Delta = Delta::from_millis(10);

/// An accepted TCP connection whose MPA request has not yet been reported to the consumer.
struct Handshake {
    /// `None` once the request has been reported or rejected, or the connection has failed.
    socket: Option<MpaSocket>,
    deadline: Deadline,
}

/// A listening TCP socket, and the connections that it has accepted.
#[pin_data]
pub(crate) struct Listener {
    socket: tcp::Listener,
    cm_id: iw::Listening,
    requests: Arc<Task<ConnectRequests>>,
    /// True if the adapter supports standard MPA as well as ERDMA's revision.
    has_standard_mpa: bool,
    /// The connections that are waiting for their MPA request, oldest first.
    #[pin]
    handshakes: Mutex<KVec<Handshake>>,
}

impl Listener {
    /// Starts to listen, in a task that adds connection requests to `requests`. Returns `None` if
    /// `call` is for a wildcard address on which this adapter can get no connection.
    pub(crate) fn start(
        resources: &Resources<'_>,
        requests: Arc<Task<ConnectRequests>>,
        mut call: iw::Listen,
        sleep: &MaySleep,
    ) -> Result<Option<Task<Self>>> {
        let has_standard_mpa = resources.extensions.is_some();
        // The base interface has only IPv4. A listen on the IPv6 wildcard must not fail, because
        // rdma_cm makes it on every device.
        if call.local.is_ipv6() && resources.extensions.is_none() {
            match (call.local.ip().is_unspecified(), call.v6_only) {
                (true, false) => call.local.set_ip(core::net::Ipv4Addr::UNSPECIFIED.into()),
                (true, true) => return Ok(None),
                (false, _) => return Err(refuse(EAFNOSUPPORT, fmt!("this adapter has only IPv4"))),
            }
        }
        let mut socket = (call.sockets).listen(call.local, call.v6_only, call.backlog, sleep)?;
        let task = Task::new(&resources.adapter.monitor, |waker| {
            socket.watch(waker)?;
            Ok(try_pin_init!(Self {
                socket,
                cm_id: call.begin(),
                requests,
                has_standard_mpa,
                handshakes <- new_mutex!(KVec::new()),
            }))
        });
        task.map(Some)
    }

    /// Accepts one TCP connection, and adds it to `handshakes`. Fails with `EAGAIN` if there is
    /// none.
    fn accept(&self, handshakes: &mut KVec<Handshake>, waker: &Waker, sleep: &MaySleep) -> Result {
        let mut stream = self.socket.accept(sleep)?;
        // `watch` also schedules another run of the job, which accepts the next connection.
        stream.watch(waker)?;
        let handshake = Handshake {
            socket: Some(MpaSocket::new(stream)),
            deadline: Deadline::after(PEER_TIMEOUT),
        };
        Ok(handshakes.push(handshake, GFP_KERNEL)?)
    }

    /// Reads what has arrived of an MPA request. Once the request has been reported to the
    /// consumer, or rejected, this takes the socket out of `pending`.
    fn read_request(&self, pending: &mut Option<MpaSocket>, sleep: &MaySleep) -> Result {
        let socket = pending.as_mut().ok_or(EINVAL)?;
        let Some(request) = socket.receive(mpa::Kind::Request, sleep)? else {
            return Ok(());
        };
        // Closing without a reply lets the initiator try another revision of MPA.
        if request.is_standard() && !self.has_standard_mpa {
            return Err(EPROTO);
        }
        let is_too_long = socket.private_data(mpa::Kind::Request).len() > iw::MAX_PRIVATE_DATA;
        if !request.is_supported() || is_too_long {
            return pending.take().ok_or(EINVAL)?.reject(&request, &[], sleep);
        }
        ConnectRequests::add(&self.requests, pending, request, |id, socket| {
            let ird_ord = to_ird_ord(request.wanted_read_limits());
            let private_data = socket.private_data(mpa::Kind::Request);
            (self.cm_id).report_request(id, socket.stream.addresses(), ird_ord, private_data)
        })
    }
}

impl Job for Listener {
    fn run(&self, waker: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        let mut handshakes = self.handshakes.lock();
        let mut retry = false;
        handshakes.retain(|Handshake { socket, deadline }| {
            let error = self.read_request(socket, sleep).err();
            retry |= error == Some(ENOMEM);
            let failed = error.is_some_and(|error| error != ENOMEM) || deadline.has_passed();
            if let Some(socket) = socket.take_if(|_| failed) {
                socket.stream.reset(sleep);
            }
            socket.is_some()
        });
        if handshakes.len() < MAX_HANDSHAKES {
            match self.accept(&mut handshakes, waker, sleep) {
                // The peer has already gone, and more connections may be waiting behind this one.
                Err(error) if error == ENOTCONN => waker.wake(),
                Err(error) => retry |= error != EAGAIN,
                Ok(()) => {}
            }
        }
        match retry {
            true => Some(Deadline::after(RETRY_DELAY)),
            false => handshakes.first().map(|oldest| oldest.deadline),
        }
    }
}
