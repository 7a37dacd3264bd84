// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which link a connection takes, and how it ends there.

use std::net::SocketAddr;
use std::time::Duration;

use ferrule_device::{ConnectionEvent, Payload, Sleep};
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_transport::iwarp::{Header, Segment};
use ferrule_transport::tcp::{Status, Tuple};
use tracing::debug;

use super::Iwarp;
use super::wire::Wire;
use crate::link::{LinkKind, QpRef, Round};

/// How long one end of a connection waits for the other to be handed over.
const PAIRING_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection as one of its ends was handed it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ConnectionKey {
    tuple: Tuple,
    send_next: u32,
    receive_next: u32,
}

impl ConnectionKey {
    fn of(handover: &ConnectIwarpQp) -> Self {
        let local = SocketAddr::from((handover.local, handover.local_port));
        let remote = SocketAddr::from((handover.remote, handover.remote_port));
        Self {
            tuple: Tuple::new(local, remote),
            send_next: handover.send_next,
            receive_next: handover.receive_next,
        }
    }

    fn mirror(self) -> Self {
        Self {
            tuple: self.tuple.mirror(),
            send_next: self.receive_next,
            receive_next: self.send_next,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// The other end may yet be handed over here. Nothing is sent meanwhile.
    Undecided {
        key: ConnectionKey,
        /// Absent if the port has seen no such connection, as of one within the guest.
        wire: Option<Wire>,
        until: Duration,
    },
    Local(QpRef),
    Wire(Wire),
}

impl Route {
    fn wire(self) -> Option<Wire> {
        match self {
            Self::Undecided { wire, .. } => wire,
            Self::Local(_) => None,
            Self::Wire(wire) => Some(wire),
        }
    }
}

impl Iwarp {
    /// Acts on the functions' notices. One may lead to others, but a connection ends only once.
    pub(super) fn handle_connection_events(&mut self, round: &mut Round<'_>) {
        while let Some(port) =
            (round.devices.iter()).position(|device| device.has_connection_events())
        {
            for event in round.devices[port].take_connection_events() {
                match event {
                    ConnectionEvent::Connected(handover) => self.open(round, port, &handover),
                    ConnectionEvent::Ended(qpn, terminate) => {
                        self.close(round, QpRef { port, qpn }, terminate)
                    }
                    ConnectionEvent::Reset => self.abort_all(round, port),
                }
            }
        }
    }

    fn set_route(&mut self, qp: QpRef, route: Route) {
        self.take_route(qp);
        let port = &mut self.ports[qp.port];
        port.routes.insert(qp.qpn, route);
        (port.qpns).extend(route.wire().map(|wire| (wire.stream, qp.qpn)));
        if let Route::Undecided { key, .. } = route {
            port.undecided.insert(key, qp.qpn);
        }
    }

    fn take_route(&mut self, qp: QpRef) -> Option<Route> {
        let port = &mut self.ports[qp.port];
        let route = port.routes.remove(&qp.qpn)?;
        if let Some(wire) = route.wire() {
            port.qpns.remove(&wire.stream);
        }
        if let Route::Undecided { key, .. } = route {
            port.undecided.remove(&key);
        }
        Some(route)
    }

    fn open(&mut self, round: &mut Round<'_>, port: usize, handover: &ConnectIwarpQp) {
        let (key, qpn, crc) = (ConnectionKey::of(handover), handover.qpn, handover.crc);
        let offload = &mut self.ports[port].offload;
        let stream = offload.hand_over(key.tuple, key.send_next, key.receive_next, round.now);
        if let Err(refusal) = &stream {
            let mac = round.devices[port].mac();
            debug!("{mac}: {qpn:?} has no stream, {refusal:?}: {:?}", key.tuple);
        }
        let wire = stream.ok().map(|stream| Wire { stream, crc });
        let (qp, until) = (QpRef { port, qpn }, round.now + PAIRING_TIMEOUT);
        match self.pair(round, port, key, wire.is_some()) {
            Some(peer) => {
                self.set_route(qp, Route::Local(peer));
                self.set_route(peer, Route::Local(qp));
            }
            None => self.set_route(qp, Route::Undecided { key, wire, until }),
        }
    }

    /// Finds the queue pair that waits for this end, and gives TCP back to the two kernels.
    ///
    /// Two guests are joined only if both ports have `seen` the connection, so that neither can
    /// claim one that it has not made.
    fn pair(
        &mut self,
        round: &mut Round<'_>,
        port: usize,
        key: ConnectionKey,
        seen: bool,
    ) -> Option<QpRef> {
        let theirs = key.mirror();
        let peer = (self.ports.iter().enumerate()).find_map(|(index, other)| {
            let qpn = *other.undecided.get(&theirs)?;
            let joins = match (seen, other.routes.get(&qpn)?.wire().is_some()) {
                (false, false) => index == port,
                (true, true) => round.kind == LinkKind::Local,
                _ => false,
            };
            joins.then_some(QpRef { port: index, qpn })
        })?;
        let bypassed = !seen
            || (self.ports[peer.port].offload.bypass(theirs.tuple)
                && self.ports[port].offload.bypass(key.tuple));
        bypassed.then_some(peer)
    }

    /// Returns a queue pair's route, once it has been decided if it can be.
    pub(super) fn resolve_route(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Route> {
        let route = *self.ports[qp.port].routes.get(&qp.qpn)?;
        let Route::Undecided { key, wire, until } = route else {
            return Some(route);
        };
        match wire {
            Some(wire) if round.now >= until || !self.may_be_local(round, qp.port, key, wire) => {
                self.set_route(qp, Route::Wire(wire));
                return Some(Route::Wire(wire));
            }
            None if round.now >= until => self.disconnect(round, qp, false),
            _ => round.devices[qp.port].sleep(qp.qpn, Sleep::Retry),
        }
        Some(route)
    }

    fn may_be_local(
        &mut self,
        round: &mut Round<'_>,
        port: usize,
        key: ConnectionKey,
        wire: Wire,
    ) -> bool {
        let is_quiet = (self.ports[port].offload.stream(wire.stream))
            .is_some_and(|stream| stream.status() == Status::Open && stream.received().is_empty());
        let mut others = self.ports.iter().zip(&*round.devices);
        round.kind == LinkKind::Local
            && is_quiet
            && others.any(|(other, device)| {
                device.is_running() && other.offload.watches(key.tuple.mirror())
            })
    }

    fn disconnect(&mut self, round: &mut Round<'_>, qp: QpRef, orderly: bool) {
        round.devices[qp.port].disconnect(qp.qpn, orderly, &round.memories[qp.port]);
    }

    fn close(&mut self, round: &mut Round<'_>, qp: QpRef, terminate: Option<Header>) {
        let Some(route) = self.take_route(qp) else {
            return;
        };
        let terminate = terminate.map(|header| Segment {
            header,
            payload: Payload::default(),
        });
        if let Route::Local(peer) = route {
            self.take_route(peer);
            if let Some(segment) = &terminate {
                let memory = &round.memories[peer.port];
                round.devices[peer.port].receive_segment(peer.qpn, segment, memory);
            }
            self.disconnect(round, peer, true);
        } else if let Some(wire) = route.wire() {
            wire.close(&mut self.ports[qp.port].offload, terminate, round.now);
        }
    }

    /// Aborts every connection of a function that has been reset.
    fn abort_all(&mut self, round: &mut Round<'_>, port: usize) {
        while let Some((&qpn, &route)) = self.ports[port].routes.first_key_value() {
            self.take_route(QpRef { port, qpn });
            if let Route::Local(peer) = route {
                self.take_route(peer);
                self.disconnect(round, peer, false);
            } else if let Some(wire) = route.wire() {
                self.ports[port].offload.abort(wire.stream, round.now);
            }
        }
    }
}
