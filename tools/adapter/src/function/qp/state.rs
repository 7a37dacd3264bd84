// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's state machine (InfiniBand specification, 10.3.1).

use ferrule_hw::cmd::{ModifyQp, QpState, QpStatus};
use ferrule_hw::extended::{ConnectionAttributes, Format};
use ferrule_transport::{self as transport, Mtu, Psn, Requester, Responder};

use super::{Congestion, Connection, Qp, Transport, attributes};
use crate::dma::AddressSpace;
use crate::function::Shared;
use crate::function::addresses::check_path;
use crate::function::contexts::Owner;
use crate::function::refusal::{Refusal, require};

fn is_allowed(from: QpState, to: QpState) -> bool {
    use QpState::{Error, Init, ReadyToReceive, ReadyToSend, Reset, SendDrained, SendError};
    matches!(
        (from, to),
        (_, Reset | Error)
            | (Reset | Init, Init)
            | (Init, ReadyToReceive)
            | (
                ReadyToReceive | ReadyToSend | SendDrained | SendError,
                ReadyToSend
            )
            | (ReadyToSend | SendDrained, SendDrained)
    )
}

impl Connection {
    fn new(change: &ModifyQp, given: &ConnectionAttributes, port: Mtu) -> Result<Self, Refusal> {
        let (path, peer) = change.path.zip(change.peer).ok_or(Refusal::Invalid)?;
        let peer = transport::Qpn(peer.0);
        let mtu = attributes::path_mtu(given, port)?;
        let config = attributes::responder(given, peer, mtu);
        let responder = Responder::new(config, Psn::new(change.receive_psn.unwrap_or(0)));
        Ok(Self {
            path,
            peer,
            mtu,
            responder,
            requester: None,
            responder_first: false,
            reported: false,
            congestion: Congestion::default(),
        })
    }

    fn start_sending(&mut self, given: &ConnectionAttributes, psn: Psn) {
        let config = attributes::requester(given, self.peer, self.mtu);
        self.requester = Some(Requester::new(config, psn));
    }
}

impl Qp {
    pub(in crate::function) fn modify(
        &mut self,
        change: &ModifyQp,
        extension: Option<&ConnectionAttributes>,
        shared: &mut Shared,
        memory: &AddressSpace,
    ) -> Result<(), Refusal> {
        let (from, to) = (self.state, change.state.unwrap_or(self.state));
        if change.state.is_some() && !is_allowed(from, to) {
            return Err(Refusal::State);
        }
        change.path.as_ref().map_or(Ok(()), check_path)?;
        let mut given = self.attributes;
        if let Some(extension) = extension {
            require(self.format() == Format::Extended)?;
            attributes::check(extension, shared.mtu)?;
            given.update(extension);
        }

        let send_psn = change.send_psn.map(Psn::new);
        match &mut self.transport {
            Transport::Datagram(endpoint) => {
                endpoint.qkey = change.qkey.unwrap_or(endpoint.qkey);
                endpoint.psn = send_psn.unwrap_or(endpoint.psn);
            }
            Transport::Reliable(place @ None) if to == QpState::ReadyToReceive => {
                *place = Some(Box::new(Connection::new(change, &given, shared.mtu)?));
            }
            Transport::Reliable(None) => {}
            Transport::Reliable(Some(connection)) => {
                connection.path = change.path.unwrap_or(connection.path);
                let config = attributes::responder(&given, connection.peer, connection.mtu);
                connection
                    .responder
                    .set_rules(config.permissions, config.rnr_timer);
                if (from, to) == (QpState::ReadyToReceive, QpState::ReadyToSend) {
                    connection.start_sending(&given, send_psn.unwrap_or_default());
                }
            }
        }

        if from == QpState::Reset && to != QpState::Reset && self.used {
            // By now the driver or the provider has done its half of the reset.
            let kernel = self.owner == Owner::Kernel;
            self.queues.send.restart(memory, kernel);
            self.queues.receive.ring.restart(memory, kernel);
        }
        self.attributes = given;
        match to {
            QpState::Reset => {
                self.attributes = ConnectionAttributes::default();
                self.used |= from != QpState::Reset;
                self.transport = Transport::new(self.queues.identity);
                self.queues.receive.claimed = None;
            }
            QpState::Error => self.fail(shared, memory),
            _ => {}
        }
        self.state = to;
        Ok(())
    }

    /// Enters the error state, and flushes what is in flight. Later steps flush the rings.
    pub(super) fn fail(&mut self, shared: &mut Shared, memory: &AddressSpace) {
        self.state = QpState::Error;
        if let Transport::Reliable(Some(connection)) = &mut self.transport {
            if let Some(requester) = &mut connection.requester {
                requester.flush(&mut self.queues.sender(shared, memory));
            }
        }
        self.queues.send.look_ahead(memory);
        self.queues.receive.ring.look_ahead(memory);
    }

    pub(in crate::function) fn status(&self) -> QpStatus {
        let (send, receive) = match &self.transport {
            Transport::Datagram(endpoint) => (Some(endpoint.psn), None),
            Transport::Reliable(connection) => (
                self.requester().map(Requester::psn),
                connection
                    .as_ref()
                    .map(|connection| connection.responder.psn()),
            ),
        };
        let busy = self
            .requester()
            .is_some_and(|requester| !requester.is_drained());
        QpStatus {
            send_psn: send.map_or(0, Psn::get),
            receive_psn: receive.map_or(0, Psn::get),
            state: self.state,
            draining: self.state == QpState::SendDrained && busy,
        }
    }
}
