// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the other end of each iWARP connection, and tears connections down.

use std::net::SocketAddr;
use std::time::Duration;

use ferrule_device::{ConnectionEvent, Payload, Sleep};
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_transport::iwarp::{Header, Segment};
use ferrule_transport::tcp::{Status, Tuple};
use tracing::debug;

use super::wire::MpaStream;
use super::{Iwarp, local};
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

/// How a connected QP reaches its peer.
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
    /// The peer is this QP of the same guest, and there is no TCP stream.
    Loopback(QpRef),
    /// The peer is at the other end of a TCP stream.
    Stream {
        wire: MpaStream,
        /// The peer's QP, if the local link may reach it too.
        peer: Option<QpRef>,
    },
}

impl Route {
    fn wire(self) -> Option<MpaStream> {
        match self {
            Self::Undecided { wire, .. } => wire,
            Self::Loopback(_) => None,
            Self::Stream { wire, .. } => Some(wire),
        }
    }

    pub(super) fn peer(self) -> Option<QpRef> {
        match self {
            Self::Undecided { .. } => None,
            Self::Loopback(peer) => Some(peer),
            Self::Stream { peer, .. } => peer,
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

    fn set_route(&mut self, qp: QpRef, tuple: Tuple, route: Route) {
        self.take_route(qp);
        let tcp = &mut self.tcp[qp.dev];
        tcp.routes.insert(qp.qpn, (tuple, route));
        if let Some(wire) = route.wire() {
            tcp.qpns.insert(wire.stream, qp.qpn);
            tcp.senders.insert(tuple, qp.qpn);
        }
        if let Route::Undecided { key, .. } = route {
            tcp.undecided.insert(key, qp.qpn);
        }
    }

    fn take_route(&mut self, qp: QpRef) -> Option<Route> {
        let tcp = &mut self.tcp[qp.dev];
        let (tuple, route) = tcp.routes.remove(&qp.qpn)?;
        if let Some(wire) = route.wire() {
            tcp.qpns.remove(&wire.stream);
            tcp.senders.remove(&tuple);
        }
        if let Route::Undecided { key, .. } = route {
            tcp.undecided.remove(&key);
        }
        Some(route)
    }

    fn route(&self, qp: QpRef) -> Option<Route> {
        Some(self.tcp[qp.dev].routes.get(&qp.qpn)?.1)
    }

    /// Returns, for the direction from `qp` to `peer` and for the opposite one, whether the TCP
    /// stream holds no data that a segment on the local link would overtake.
    pub(super) fn drained(&self, qp: QpRef, peer: QpRef) -> [bool; 2] {
        let stream = |it: QpRef| {
            let stream = self.tcp[it.dev]
                .offload
                .peek(self.route(it)?.wire()?.stream);
            stream.filter(|stream| stream.status() == Status::Open)
        };
        match (stream(qp), stream(peer)) {
            (Some(own), Some(other)) => [
                own.has_sent_all() && other.has_consumed_all(),
                other.has_sent_all() && own.has_consumed_all(),
            ],
            _ => [false; 2],
        }
    }

    /// Offloads a connection that a driver has handed over, and pairs it with its other end if that
    /// end has been handed over already.
    fn open(&mut self, round: &mut Round<'_>, dev: usize, handover: &ConnectIwarpQp) {
        let (key, qpn, crc) = (ConnectionKey::of(handover), handover.qpn, handover.crc);
        let offload = &mut self.tcp[dev].offload;
        let stream = offload.hand_over(key.tuple, key.send_next, key.receive_next, round.now);
        if let Err(error) = &stream {
            let mac = round.devices[dev].mac();
            let (qpn, remote) = (qpn.0, key.tuple.remote());
            debug!("{mac}: QP {qpn} has no offloaded TCP stream to {remote} ({error:?}).");
        }
        let wire = stream.ok().map(|stream| MpaStream { stream, crc });
        let (qp, until) = (QpRef { dev, qpn }, round.now + PAIRING_TIMEOUT);
        // The class is the IP precedence, which is the class selector of the DSCP (RFC 2474, 4.2).
        let stream = wire.and_then(|wire| offload.peek(wire.stream));
        round.devices[dev].set_class(qpn, stream.map_or(0, |it| it.traffic_class() >> 5));

        let joined = |wire: Option<MpaStream>, peer| match wire {
            Some(wire) => Route::Stream {
                wire,
                peer: Some(peer),
            },
            None => Route::Loopback(peer),
        };
        match self.other_end(round, dev, key, wire.is_some()) {
            Some((peer, theirs)) => {
                self.set_route(qp, key.tuple, joined(wire, peer));
                self.set_route(peer, key.tuple.reversed(), joined(theirs, qp));
                round.devices[peer.dev].wake(peer.qpn);
            }
            None => self.set_route(qp, key.tuple, Route::Undecided { key, wire, until }),
        }
    }

    /// Returns the QP that is waiting for the end `key`, with its stream.
    ///
    /// `seen` says whether this device saw the TCP handshake. QPs of two guests are paired only if
    /// both devices saw it, so that a guest cannot claim a connection that it did not make.
    fn other_end(
        &self,
        round: &Round<'_>,
        dev: usize,
        key: ConnectionKey,
        seen: bool,
    ) -> Option<(QpRef, Option<MpaStream>)> {
        (self.tcp.iter().enumerate()).find_map(|(index, other)| {
            let qpn = *other.undecided.get(&key.reversed())?;
            let peer = QpRef { dev: index, qpn };
            let wire = self.route(peer)?.wire();
            let joins = match (seen, wire.is_some()) {
                (false, false) => round.topology.guest_of(index) == round.topology.guest_of(dev),
                (true, true) => round.kind == LinkKind::Local,
                _ => false,
            };
            joins.then_some((peer, wire))
        })
    }

    /// Returns a QP's route, or `None` if the QP is not connected. An undecided route becomes a
    /// wire route once the QP cannot be paired. A QP that must keep waiting is put to sleep.
    pub(super) fn resolve_route(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Route> {
        let route = self.route(qp)?;
        let Route::Undecided { key, wire, until } = route else {
            return Some(route);
        };
        match wire {
            Some(wire) if round.now >= until || !self.may_be_local(round, qp.dev, key, wire) => {
                let route = Route::Stream { wire, peer: None };
                self.set_route(qp, key.tuple, route);
                return Some(route);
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

    /// Removes a QP's route, and parts the QP from its peer. Returns the route, and the peer if the
    /// local link can tell it at once that the connection has ended.
    fn part(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<(Route, Option<QpRef>)> {
        let route = self.route(qp)?;
        let reachable =
            route
                .peer()
                .filter(|other| match self.tcp[other.dev].routes.get(&other.qpn) {
                    Some((_, Route::Stream { .. })) => {
                        local::is_allowed(round, qp, *other) && self.drained(qp, *other)[0]
                    }
                    _ => true,
                });
        self.take_route(qp);
        if let Some(other) = route.peer() {
            let tcp = &mut self.tcp[other.dev];
            if let Some((_, Route::Stream { wire, peer })) = tcp.routes.get_mut(&other.qpn) {
                *peer = None;
                tcp.offload.set_keep_alive(wire.stream, true, round.now);
                round.devices[other.dev].wake(other.qpn);
            } else {
                self.take_route(other);
            }
        }
        Some((route, reachable))
    }

    /// Closes a QP's connection gracefully, after sending the Terminate message if there is one.
    fn close(&mut self, round: &mut Round<'_>, qp: QpRef, terminate: Option<Header>) {
        let Some((route, reachable)) = self.part(round, qp) else {
            return;
        };
        let mut terminate = terminate.map(|header| Segment {
            header,
            payload: Payload::default(),
        });
        if let Some(peer) = reachable {
            if let Some(segment) = &terminate.take() {
                let memory = &round.memories[peer.dev];
                round.devices[peer.dev].receive_segment(peer.qpn, segment, 1, memory);
            }
            self.disconnect(round, peer, true);
        }
        if let Some(wire) = route.wire() {
            wire.close(&mut self.tcp[qp.dev].offload, terminate, round.now);
        }
    }

    /// Aborts every connection of a device that has been reset.
    fn abort_all(&mut self, round: &mut Round<'_>, dev: usize) {
        while let Some((route, reachable)) = (self.tcp[dev].routes.keys().next().copied())
            .and_then(|qpn| self.part(round, QpRef { dev, qpn }))
        {
            if let Some(peer) = reachable {
                self.disconnect(round, peer, false);
            }
            if let Some(wire) = route.wire() {
                self.tcp[dev].offload.abort(wire.stream, round.now);
            }
        }
    }
}
