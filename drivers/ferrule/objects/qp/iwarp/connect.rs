// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connecting an iWARP QP, on the active and the passive side, and watching its socket afterwards.

use crate::{
    objects::{
        cm::{
            initiator::{
                ConnectProgress,
                Initiator, //
            },
            mpa_socket::{
                MpaSocket,
                PeerState, //
            },
            requests::ConnectRequests,
            to_ird_ord, //
        },
        qp::iwarp::{
            handover::handover_command,
            Connection,
            LockedIwarpQp, //
        }, //
    },
    prelude::*, //
};
use ferrule_hw::{
    cmd,
    mpa, //
};
use kernel_ext::{
    task::Deadline,
    tcp, //
};
use rdma::{
    iw,
    qp::State, //
};

impl LockedIwarpQp<'_, '_> {
    /// Returns what this side offers in the MPA exchange.
    fn mpa_offer(&self, iw::IrdOrd { ird, ord }: iw::IrdOrd, wants_crc: bool) -> mpa::LocalConfig {
        mpa::LocalConfig {
            crc: self.iwarp.is_extended && wants_crc,
            has_crc: self.iwarp.is_extended,
            depths: mpa::ReadLimits {
                incoming: ird,
                outgoing: ord,
            },
            erdma: mpa::Erdma {
                cookie: self.iwarp.cookie.load(Relaxed),
                congestion_control: self.iwarp.congestion_control,
                ..Default::default()
            },
        }
    }

    /// Checks that the QP can take a new connection, and moves it out of the reset state.
    fn prepare(&mut self) -> Result {
        match (self.state(), &*self.connection) {
            (State::Reset, Connection::None) => self.enter_idle(State::Init),
            (State::Init | State::ReadyToReceive, Connection::None) => Ok(()),
            _ => Err(refuse(EINVAL, fmt!("the QP is in use or has failed"))),
        }
    }

    /// Hands the connection over to the adapter, which moves the QP to RTS. The kernel has yet to
    /// send `unsent` bytes on `stream`, and the adapter's data follows those.
    fn hand_over(
        &mut self,
        stream: &mut tcp::Stream,
        unsent: u32,
        terms: &mpa::Negotiated,
    ) -> Result {
        let mut sequence = stream.sequence_numbers();
        sequence.send = sequence.send.wrapping_add(unsent);
        let command = handover_command(self.qp.qpn(), stream.addresses(), sequence, terms);
        self.qp.adapter().execute(command, self.sleep)?;
        self.attributes.max_dest_rd_atomic = Some(terms.depths.incoming);
        self.attributes.max_rd_atomic = Some(terms.depths.outgoing);
        self.enter(State::ReadyToSend);
        Ok(())
    }

    /// Starts to connect as the active side. The QP's job does the work, and reports the outcome.
    pub(crate) fn connect(&mut self, call: iw::Connect<'_>, wants_crc: bool) -> Result {
        let (addresses, has_standard_mpa) = (call.addresses, self.iwarp.is_extended);
        if addresses.remote.is_ipv6() && !self.iwarp.is_extended {
            return Err(refuse(EAFNOSUPPORT, fmt!("this adapter has only IPv4")));
        }
        self.prepare()?;
        let (offer, mut private_data) = (self.mpa_offer(call.ird_ord, wants_crc), KVec::new());
        private_data.extend_from_slice(call.private_data, GFP_KERNEL)?;
        let boxed = KBox::new_uninit(GFP_KERNEL)?;

        let (cm_id, sockets) = call.begin();
        let initiator = Initiator::new(sockets, addresses, offer, has_standard_mpa, private_data);
        *self.connection = Connection::Connecting(boxed.write(initiator), cm_id);
        self.iwarp.waker.wake();
        Ok(())
    }

    /// Accepts one of `requests` as the passive side, and sends the MPA reply.
    pub(crate) fn accept(
        &mut self,
        requests: &ConnectRequests,
        call: iw::Accept<'_>,
        wants_crc: bool,
    ) -> Result {
        self.prepare()?;
        let (mut socket, request) = requests.take(call.request_id)?;
        if socket.check_peer(self.sleep) != PeerState::Idle {
            return Err(ECONNRESET);
        }
        socket.stream.watch(&self.iwarp.waker)?;
        let (reply, terms) = self.mpa_offer(call.ird_ord, wants_crc).accept(&request);

        // The peer may send as soon as it has the reply, so the adapter must be ready first.
        let sleep = self.sleep;
        let hand_over = |stream: &mut tcp::Stream, unsent| self.hand_over(stream, unsent, &terms);
        let _cm_id = (socket.send_after(&reply, call.private_data, hand_over, sleep))
            .and_then(|()| call.establish(to_ird_ord(terms.depths)))
            .inspect_err(|_| self.abort())?;
        *self.connection = Connection::Established { socket, _cm_id };
        Ok(())
    }

    /// Finishes connecting as the active side, once the peer has accepted.
    fn establish(&mut self, mut socket: MpaSocket, terms: &mpa::Negotiated, cm_id: iw::Connecting) {
        let peer = socket.check_peer(self.sleep);
        let result = match peer {
            PeerState::Idle => self.hand_over(&mut socket.stream, 0, terms),
            // The peer has accepted and then disconnected, so the consumer gets both events.
            PeerState::Closed => self.close(cmd::IwarpState::Closing),
            PeerState::SentData => Err(EPROTO),
        };
        if let Err(error) = result {
            return cm_id.fail(error, &[]);
        }
        let (addresses, ird_ord) = (socket.stream.addresses(), to_ird_ord(terms.depths));
        match cm_id.establish(addresses, ird_ord, socket.private_data(mpa::Kind::Reply)) {
            Ok(_cm_id) if peer == PeerState::Idle => {
                *self.connection = Connection::Established { socket, _cm_id };
            }
            _ => self.abort(),
        }
    }

    /// Handles whatever has happened to the QP or to its socket, without waiting for the peer.
    /// Returns the deadline by which this must be called again, if there is one.
    pub(crate) fn poll_connection(&mut self) -> Option<Deadline> {
        let went_down = self.iwarp.netdev_went_down.xchg(false, Relaxed);
        if self.iwarp.failed.load(Relaxed) || (went_down && self.state() == State::ReadyToSend) {
            self.abort();
        }
        if let Connection::Established { socket, .. } = &mut *self.connection {
            let _ = match socket.check_peer(self.sleep) {
                PeerState::Idle => Ok(()),
                PeerState::Closed => self.close(cmd::IwarpState::Closing),
                PeerState::SentData => self.close(cmd::IwarpState::Error),
            };
            return None;
        }
        let Connection::Connecting(mut initiator, cm_id) = core::mem::take(&mut *self.connection)
        else {
            return None;
        };
        match initiator.poll(&self.iwarp.waker, self.sleep) {
            Ok(ConnectProgress::Waiting(deadline)) => {
                *self.connection = Connection::Connecting(initiator, cm_id);
                return Some(deadline);
            }
            Ok(ConnectProgress::Accepted(socket, terms)) => self.establish(socket, &terms, cm_id),
            Ok(ConnectProgress::Rejected(socket)) => {
                cm_id.fail(ECONNREFUSED, socket.private_data(mpa::Kind::Reply));
            }
            // `ETIMEDOUT` is the only error that rdma_cm reports as an unreachable peer.
            Err(error) if error == EHOSTUNREACH || error == ENETUNREACH => {
                cm_id.fail(ETIMEDOUT, &[])
            }
            Err(error) => cm_id.fail(error, &[]),
        }
        None
    }
}
