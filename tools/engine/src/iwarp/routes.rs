// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses the local link or the wire link for each iWARP connection, and tears connections down.

use std::net::SocketAddr;
use std::time::Duration;

use ferrule_device::{ConnectionEvent, Payload, Sleep};
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_transport::iwarp::{Header, Segment};
use ferrule_transport::tcp::{Status, Tuple};
use tracing::debug;

use super::Iwarp;
use super::wire::MpaStream;
use crate::link::{LinkKind, QpRef, Round};

/// How long one end of a connection waits for the other to be handed over.
const PAIRING_TIMEOUT: Duration = Duration::from_secs(10);

/// Identifies one end of a TCP connection by its addresses and its sequence numbers at the
/// handover.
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

    /// Returns the key that the other end of the connection has.
    fn reversed(self) -> Self {
        Self {
            tuple: self.tuple.reversed(),
            send_next: self.receive_next,
            receive_next: self.send_next,
        }
    }
}

/// The link that a connected QP uses.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// The other end may still be handed over to a device of this engine. The QP sends nothing
    /// until that happens or the wire link is chosen.
    Undecided {
        key: ConnectionKey,
        /// The offloaded stream. It is `None` if the device did not see the TCP handshake, as when
        /// both ends are in one guest.
        wire: Option<MpaStream>,
        /// When the QP stops waiting for the other end.
        until: Duration,
    },
    /// The peer is this QP, on the local link.
    Local(QpRef),
    /// The peer is reached through this TCP stream.
    Wire(MpaStream),
}

impl Route {
    fn wire(self) -> Option<MpaStream> {
        match self {
            Self::Undecided { wire, .. } => wire,
            Self::Local(_) => None,
            Self::Wire(wire) => Some(wire),
        }
    }
}

impl Iwarp {
    /// Handles the devices' connection events until there are none. One event may cause others, but
    /// the loop is bounded, because a connection ends only once.
    pub(super) fn handle_connection_events(&mut self, round: &mut Round<'_>) {
        while let Some(dev) =
            (round.devices.iter()).position(|device| device.has_connection_events())
        {
            for event in round.devices[dev].take_connection_events() {
                match event {
                    ConnectionEvent::Connected(handover) => self.open(round, dev, &handover),
                    ConnectionEvent::Ended(qpn, terminate) => {
                        self.close(round, QpRef { dev, qpn }, terminate)
                    }
                    ConnectionEvent::Reset => self.abort_all(round, dev),
                }
            }
        }
    }

    fn set_route(&mut self, qp: QpRef, route: Route) {
        self.take_route(qp);
        let tcp = &mut self.tcp[qp.dev];
        tcp.routes.insert(qp.qpn, route);
        (tcp.qpns).extend(route.wire().map(|wire| (wire.stream, qp.qpn)));
        if let Route::Undecided { key, .. } = route {
            tcp.undecided.insert(key, qp.qpn);
        }
    }

    fn take_route(&mut self, qp: QpRef) -> Option<Route> {
        let tcp = &mut self.tcp[qp.dev];
        let route = tcp.routes.remove(&qp.qpn)?;
        if let Some(wire) = route.wire() {
            tcp.qpns.remove(&wire.stream);
        }
        if let Route::Undecided { key, .. } = route {
            tcp.undecided.remove(&key);
        }
        Some(route)
    }

    /// Offloads a connection that a driver has handed over, and pairs it with its other end if that
    /// end has been handed over already.
    fn open(&mut self, round: &mut Round<'_>, dev: usize, handover: &ConnectIwarpQp) {
        let (key, qpn, crc) = (ConnectionKey::of(handover), handover.qpn, handover.crc);
        let offload = &mut self.tcp[dev].offload;
        let stream = offload.hand_over(key.tuple, key.send_next, key.receive_next, round.now);
        if let Err(error) = &stream {
            let mac = round.devices[dev].mac();
            debug!("{mac}: {qpn:?} has no stream, {error:?}: {:?}", key.tuple);
        }
        let wire = stream.ok().map(|stream| MpaStream { stream, crc });
        let (qp, until) = (QpRef { dev, qpn }, round.now + PAIRING_TIMEOUT);
        match self.pair(round, dev, key, wire.is_some()) {
            Some(peer) => {
                self.set_route(qp, Route::Local(peer));
                self.set_route(peer, Route::Local(qp));
            }
            None => self.set_route(qp, Route::Undecided { key, wire, until }),
        }
    }

    /// Finds the QP that is waiting for the end `key`, and returns their TCP connection to the two
    /// kernels.
    ///
    /// `seen` says whether this device saw the TCP handshake. QPs of two guests are paired only if
    /// both devices saw it, so that a guest cannot claim a connection that it did not make.
    fn pair(
        &mut self,
        round: &mut Round<'_>,
        dev: usize,
        key: ConnectionKey,
        seen: bool,
    ) -> Option<QpRef> {
        let theirs = key.reversed();
        let peer = (self.tcp.iter().enumerate()).find_map(|(index, other)| {
            let qpn = *other.undecided.get(&theirs)?;
            let joins = match (seen, other.routes.get(&qpn)?.wire().is_some()) {
                (false, false) => index == dev,
                (true, true) => round.kind == LinkKind::Local,
                _ => false,
            };
            joins.then_some(QpRef { dev: index, qpn })
        })?;
        let bypassed = !seen
            || (self.tcp[peer.dev].offload.bypass(theirs.tuple)
                && self.tcp[dev].offload.bypass(key.tuple));
        bypassed.then_some(peer)
    }

    /// Returns a QP's route, or `None` if the QP is not connected. An undecided route becomes a
    /// wire route once the QP cannot be paired. A QP that must keep waiting is put to sleep.
    pub(super) fn resolve_route(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Route> {
        let route = *self.tcp[qp.dev].routes.get(&qp.qpn)?;
        let Route::Undecided { key, wire, until } = route else {
            return Some(route);
        };
        match wire {
            Some(wire) if round.now >= until || !self.may_be_local(round, qp.dev, key, wire) => {
                self.set_route(qp, Route::Wire(wire));
                return Some(Route::Wire(wire));
            }
            None if round.now >= until => self.disconnect(round, qp, false),
            _ => round.devices[qp.dev].sleep(qp.qpn, Sleep::Retry),
        }
        Some(route)
    }

    /// Returns whether the other end of a connection could still be handed over to one of the
    /// devices.
    fn may_be_local(
        &mut self,
        round: &mut Round<'_>,
        dev: usize,
        key: ConnectionKey,
        wire: MpaStream,
    ) -> bool {
        let is_quiet = (self.tcp[dev].offload.stream(wire.stream))
            .is_some_and(|stream| stream.status() == Status::Open && stream.received().is_empty());
        let mut others = self.tcp.iter().zip(&*round.devices);
        round.kind == LinkKind::Local
            && is_quiet
            && others.any(|(other, device)| {
                device.is_running() && other.offload.watches(key.tuple.reversed())
            })
    }

    fn disconnect(&mut self, round: &mut Round<'_>, qp: QpRef, orderly: bool) {
        round.devices[qp.dev].disconnect(qp.qpn, orderly, &round.memories[qp.dev]);
    }

    /// Closes a QP's connection gracefully, after sending the Terminate message if there is one.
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
                let memory = &round.memories[peer.dev];
                round.devices[peer.dev].receive_segment(peer.qpn, segment, memory);
            }
            self.disconnect(round, peer, true);
        } else if let Some(wire) = route.wire() {
            wire.close(&mut self.tcp[qp.dev].offload, terminate, round.now);
        }
    }

    /// Aborts every connection of a device that has been reset.
    fn abort_all(&mut self, round: &mut Round<'_>, dev: usize) {
        while let Some((&qpn, &route)) = self.tcp[dev].routes.first_key_value() {
            self.take_route(QpRef { dev, qpn });
            if let Route::Local(peer) = route {
                self.take_route(peer);
                self.disconnect(round, peer, false);
            } else if let Some(wire) = route.wire() {
                self.tcp[dev].offload.abort(wire.stream, round.now);
            }
        }
    }
}
