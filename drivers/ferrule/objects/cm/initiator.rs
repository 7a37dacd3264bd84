// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The active side of a connection, from the first SYN until the MPA reply has arrived.

use crate::{
    objects::cm::{
        mpa_socket::MpaSocket,
        PEER_TIMEOUT, //
    },
    prelude::*, //
};
use ferrule_hw::mpa;
use kernel_ext::{
    task::{
        Deadline,
        Waker, //
    },
    tcp, //
};
use rdma::iw;

/// The outcome of [`Initiator::poll`].
pub(crate) enum ConnectProgress {
    /// The peer has not yet replied, and must do its next step by this deadline.
    Waiting(Deadline),
    Accepted(MpaSocket, mpa::Negotiated),
    Rejected(MpaSocket),
}

/// One TCP connection, on which an [`Initiator`] tries one revision of MPA.
struct Attempt {
    socket: MpaSocket,
    request_sent: bool,
    deadline: Deadline,
}

/// The MPA initiator of one `iw_connect` call. Dropping it gives the connection up.
pub(crate) struct Initiator {
    sockets: tcp::SocketFactory,
    addresses: tcp::AddressPair,
    offer: mpa::LocalConfig,
    request: mpa::Header,
    private_data: KVec<u8>,
    attempt: Option<Attempt>,
}

impl Initiator {
    /// Creates an initiator, which sends nothing until it is polled. If `has_standard_mpa` is true,
    /// it tries standard MPA before ERDMA's revision. Otherwise it tries only ERDMA's.
    pub(crate) fn new(
        sockets: tcp::SocketFactory,
        addresses: tcp::AddressPair,
        offer: mpa::LocalConfig,
        has_standard_mpa: bool,
        private_data: KVec<u8>,
    ) -> Self {
        let request = match has_standard_mpa {
            true => offer.standard_request(),
            false => offer.erdma_request(),
        };
        Self {
            sockets,
            addresses,
            offer,
            request,
            private_data,
            attempt: None,
        }
    }

    /// Starts a TCP connection, whose events wake `waker`.
    fn start_attempt(&self, waker: &Waker, sleep: &MaySleep) -> Result<Attempt> {
        let mut stream = match self.sockets.connect(self.addresses, sleep) {
            // rdma_cm chose the local port without knowing which ports TCP is using.
            Err(error) if error == EADDRINUSE || error == EADDRNOTAVAIL => {
                let mut addresses = self.addresses;
                addresses.local.set_port(0);
                self.sockets.connect(addresses, sleep)
            }
            result => result,
        }?;
        stream.watch(waker)?;
        Ok(Attempt {
            socket: MpaSocket::new(stream),
            request_sent: false,
            deadline: Deadline::after(PEER_TIMEOUT),
        })
    }

    /// Sends the MPA request once TCP has connected, and returns the reply once it has arrived.
    fn exchange(&self, attempt: &mut Attempt, sleep: &MaySleep) -> Result<Option<mpa::Header>> {
        if !attempt.request_sent && !attempt.socket.stream.is_connecting() {
            let sent = (attempt.socket).send(&self.request, &self.private_data, sleep);
            sent.map_err(|error| if error == EPIPE { ECONNRESET } else { error })?;
            (attempt.request_sent, attempt.deadline) = (true, Deadline::after(PEER_TIMEOUT));
        }
        let reply = match attempt.request_sent {
            true => attempt.socket.receive(mpa::Kind::Reply, sleep)?,
            false => None,
        };
        match reply {
            None if attempt.deadline.has_passed() => Err(ETIMEDOUT),
            reply => Ok(reply),
        }
    }

    /// Interprets the peer's `reply`. Fails with `EPROTO` if it does not fit the request.
    fn handle_reply(&self, socket: MpaSocket, reply: &mpa::Header) -> Result<ConnectProgress> {
        if reply.rejected {
            return Ok(ConnectProgress::Rejected(socket));
        }
        match self.offer.conclude(&self.request, reply) {
            Ok(terms) if socket.private_data(mpa::Kind::Reply).len() <= iw::MAX_PRIVATE_DATA => {
                Ok(ConnectProgress::Accepted(socket, terms))
            }
            _ => Err(refuse(EPROTO, fmt!("the peer's MPA reply is unusable"))),
        }
    }

    /// Makes as much progress as is possible without waiting for the peer. Any result but
    /// [`ConnectProgress::Waiting`] is final.
    pub(crate) fn poll(&mut self, waker: &Waker, sleep: &MaySleep) -> Result<ConnectProgress> {
        let mut attempt = match self.attempt.take() {
            Some(attempt) => attempt,
            None => self.start_attempt(waker, sleep)?,
        };
        match self.exchange(&mut attempt, sleep) {
            Ok(Some(reply)) => return self.handle_reply(attempt.socket, &reply),
            Ok(None) => {}
            Err(error) => {
                // A responder that does not know a revision of MPA closes without a reply. The
                // initiator then retries with ERDMA's revision, which works only over IPv4.
                let is_unknown = error == ECONNRESET && attempt.socket.has_received_nothing();
                attempt.socket.stream.reset(sleep);
                if !(is_unknown && self.request.is_standard() && self.addresses.remote.is_ipv4()) {
                    return Err(error);
                }
                self.request = self.offer.erdma_request();
                attempt = self.start_attempt(waker, sleep)?;
            }
        }
        Ok(ConnectProgress::Waiting(
            self.attempt.insert(attempt).deadline,
        ))
    }
}
