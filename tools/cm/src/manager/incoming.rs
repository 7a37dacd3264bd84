// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns what peers send into events: requests for listeners, and indications for other IDs.

use std::net::SocketAddr;

use rustix::io::Errno;
use zerocopy::FromBytes;

use super::ConnectionManager;
use crate::abi::{EventResp, EventType};
use crate::address::IpCmHeader;
use crate::channel::{Event, Subject};
use crate::cm::{Connection, Indication, Parameters, reason, sidr_status};
use crate::handle::Handle;
use crate::host::Host;
use crate::id::{Id, QpType, State};
use crate::ports::ServicePort;

/// Why a request gets no ID.
enum Refusal {
    /// Nothing listens on the port on this device.
    NoService,
    /// No listener on the port has the request's address and QP type.
    Mismatch,
    BacklogFull,
}

impl ConnectionManager {
    pub(super) fn receive_request(
        &mut self,
        mut connection: Connection,
        mut offer: Parameters,
        host: &mut dyn Host,
    ) {
        let header = IpCmHeader::read_from_prefix(&offer.private_data).ok();
        let header = header.map(|(header, _)| header);
        offer.private_data = offer
            .private_data
            .into_iter()
            .skip(size_of::<IpCmHeader>())
            .collect();
        let is_sidr = connection.qp_type == QpType::Ud;
        match self.admit(&connection, header, &offer) {
            Ok(handle) => {
                // The reply and the QP will need the peer's MAC address.
                host.neighbour(&connection.path.source, connection.path.destination);
                self.connections.insert(handle, connection);
            }
            Err(Refusal::NoService) if is_sidr => {
                _ = connection.refuse_sidr(sidr_status::UNSUPPORTED, &[], host);
            }
            Err(Refusal::NoService) => _ = connection.reject(reason::INVALID_SERVICE_ID, &[], host),
            // The peer will send the REQ again, and there may be room by then.
            Err(Refusal::BacklogFull) if !is_sidr => {}
            Err(Refusal::Mismatch | Refusal::BacklogFull) => connection.abort(host),
        }
    }

    /// Makes an ID for a request, and reports it to its listener.
    fn admit(
        &mut self,
        connection: &Connection,
        header: Option<IpCmHeader>,
        offer: &Parameters,
    ) -> Result<Handle, Refusal> {
        let source = connection.path.source;
        let port = ServicePort::from_service_id(connection.service_id).ok_or(Refusal::NoService)?;
        let listeners = self.ports.listeners(port).iter();
        let mut listeners = listeners
            .filter_map(|handle| Some((*handle, self.ids.table.get(handle)?)))
            .filter(|(_, id)| id.source.is_none_or(|bound| bound.device == source.device))
            .peekable();
        listeners.peek().ok_or(Refusal::NoService)?;

        // The header's word is not enough, or a peer could reach a listener on a loopback address.
        let (remote, address) = header
            .and_then(|header| header.addresses())
            .filter(|(_, address)| address.to_canonical() == source.address.to_canonical())
            .ok_or(Refusal::Mismatch)?;
        let (owner, _) = listeners
            .find(|(_, id)| {
                id.binding
                    .is_some_and(|binding| binding.claim.covers(address))
            })
            .filter(|(_, id)| id.qp_type == connection.qp_type)
            .ok_or(Refusal::Mismatch)?;

        let handle = self.ids.unused_handle();
        let listener = self.ids.table.get_mut(&owner).ok_or(Refusal::NoService)?;
        match &mut listener.state {
            State::Listen {
                backlog,
                unreported,
            } if *unreported < *backlog => *unreported += 1,
            _ => return Err(Refusal::BacklogFull),
        }
        let response = EventResp {
            uid: listener.uid,
            id: handle,
            ..EventResp::new(EventType::ConnectRequest)
        };
        let (response, path) = match connection.qp_type {
            QpType::Ud => (response.with_ud(None, &offer.private_data), None),
            QpType::Rc | QpType::Uc => (response.with_conn(offer), Some(connection.path)),
        };
        let event = Event {
            owner,
            subject: Subject::Request(handle),
            response: Box::new(response),
        };
        self.channels.push(listener, event);
        let id = Id {
            state: State::Connect,
            local: Some(SocketAddr::new(address, port.number)),
            remote: Some(remote),
            source: Some(source),
            path,
            ..Id::new(port.space, connection.qp_type, &mut self.random)
        };
        self.ids.table.insert(handle, id);
        Ok(handle)
    }

    /// Reports the event, if any, that an indication from an ID's connection calls for.
    pub(super) fn indicate(&mut self, handle: Handle, indication: Indication) {
        let Some(id) = self.ids.table.get_mut(&handle) else {
            return;
        };
        let expected = match indication {
            Indication::TimewaitExit => State::Disconnect,
            _ => State::Connect,
        };
        if id.state != expected {
            return;
        }
        let event = EventResp::new;
        let response = match indication {
            Indication::Reply(offer) => event(EventType::ConnectResponse).with_conn(&offer),
            Indication::Established => event(EventType::Established),
            Indication::Rejected {
                reason,
                private_data,
            } => event(EventType::Rejected)
                .with_status(reason.into())
                .with_conn(&Parameters {
                    private_data,
                    ..Parameters::default()
                }),
            Indication::Unreachable => event(EventType::Unreachable).with_error(Errno::TIMEDOUT),
            Indication::Disconnected => {
                id.state = State::Disconnect;
                event(EventType::Disconnected)
            }
            Indication::DisconnectTimeout => {
                id.state = State::Disconnect;
                event(EventType::Disconnected).with_error(Errno::TIMEDOUT)
            }
            Indication::TimewaitExit => event(EventType::TimewaitExit),
            Indication::SidrReply {
                status,
                qpn,
                qkey,
                private_data,
            } => {
                let (response, target) = if status != sidr_status::SUCCESS {
                    (
                        event(EventType::Unreachable).with_status(status.into()),
                        None,
                    )
                } else if qkey == 0 || id.qkey.is_some_and(|own| own != qkey) {
                    (event(EventType::AddrError).with_error(Errno::INVAL), None)
                } else {
                    let target = id.path.map(|path| (path.ah_attr(), qpn, qkey));
                    (event(EventType::Established), target)
                };
                response.with_ud(target, &private_data)
            }
        };
        self.report(handle, response);
    }
}
