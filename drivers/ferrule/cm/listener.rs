// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The passive side, from a TCP connection to the offer of its request.

use super::{
    reported,
    Channel,
    Requests,
    PEER_LIMIT, //
};
use ferrule_hw::mpa::Kind;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use kernel_ext::{
    sync::MaySleep,
    task::{
        Deadline,
        Job,
        Task,
        Waker, //
    },
    tcp, //
};
use rdma::iw::{
    Listen,
    Listening,
    MAX_PRIVATE_DATA, //
};

/// The connections whose request a listener awaits. Any more wait in its socket's backlog.
const MAX_HANDSHAKES: usize = 128;

/// How soon it tries again after a lack of memory, or of room in the consumer's backlog.
const RETRY: Delta = Delta::from_millis(10);

struct Handshake {
    /// `None` once it is over.
    channel: Option<Channel>,
    deadline: Deadline,
}

#[pin_data]
pub(crate) struct Listener {
    socket: tcp::Listener,
    consumer: Listening,
    requests: Arc<Task<Requests>>,
    /// The adapter has standard MPA.
    standard: bool,
    /// The oldest is first.
    #[pin]
    handshakes: Mutex<KVec<Handshake>>,
}

impl Listener {
    pub(super) fn start(
        call: Listen,
        requests: Arc<Task<Requests>>,
        standard: bool,
        sibling: &Waker,
        sleep: &MaySleep,
    ) -> Result<Task<Self>> {
        let mut socket = (call.sockets).listen(call.local, call.v6_only, call.backlog, sleep)?;
        Task::new(sibling, |waker| {
            socket.watch(waker)?;
            Ok(try_pin_init!(Self {
                socket,
                consumer: call.begin(),
                requests,
                standard,
                handshakes <- new_mutex!(KVec::new()),
            }))
        })
    }

    /// Takes a connection, or fails with `EAGAIN`.
    fn admit(&self, handshakes: &mut KVec<Handshake>, waker: &Waker, sleep: &MaySleep) -> Result {
        let mut stream = self.socket.accept(sleep)?;
        // This also brings the run that takes the next one.
        stream.watch(waker)?;
        let handshake = Handshake {
            channel: Some(Channel::new(stream)),
            deadline: Deadline::after(PEER_LIMIT),
        };
        Ok(handshakes.push(handshake, GFP_KERNEL)?)
    }

    /// Reads a request, and takes the channel out of `place` once that is offered or rejected.
    fn advance(&self, place: &mut Option<Channel>, sleep: &MaySleep) -> Result {
        let channel = place.as_mut().ok_or(EINVAL)?;
        let Some(request) = channel.receive(Kind::Request, sleep)? else {
            return Ok(());
        };
        // With no reply, the initiator may try another revision.
        if request.is_standard() && !self.standard {
            return Err(EPROTO);
        }
        if !request.is_supported() || channel.private_data(Kind::Request).len() > MAX_PRIVATE_DATA {
            return place.take().ok_or(EINVAL)?.reject(&request, &[], sleep);
        }
        Requests::add(&self.requests, place, request, |ticket, channel| {
            let (ends, depths) = (
                channel.stream.addresses(),
                reported(request.wanted_depths()),
            );
            (self.consumer).report_request(
                ticket,
                ends,
                depths,
                channel.private_data(Kind::Request),
            )
        })
    }
}

impl Job for Listener {
    fn run(&self, waker: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        let mut handshakes = self.handshakes.lock();
        let mut retry = false;
        handshakes.retain(|Handshake { channel, deadline }| {
            let error = self.advance(channel, sleep).err();
            retry |= error == Some(ENOMEM);
            let failed = error.is_some_and(|error| error != ENOMEM) || deadline.has_passed();
            if let Some(channel) = channel.take_if(|_| failed) {
                channel.stream.reset(sleep);
            }
            channel.is_some()
        });
        if handshakes.len() < MAX_HANDSHAKES {
            match self.admit(&mut handshakes, waker, sleep) {
                Err(error) if error == ENOTCONN => waker.wake(),
                Err(error) => retry |= error != EAGAIN,
                Ok(()) => {}
            }
        }
        match retry {
            true => Some(Deadline::after(RETRY)),
            false => handshakes.first().map(|oldest| oldest.deadline),
        }
    }
}
