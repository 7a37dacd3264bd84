// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which link a connection takes, and how it ends there.

use std::net::SocketAddr;
use std::time::Duration;

use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_transport::iwarp::{Header, Segment};
use ferrule_transport::tcp::{Status, Tuple};
use tracing::debug;

use super::wire::Wire;
use super::{End, Links};
use crate::function::Notice;
use crate::link::Kind;
use crate::payload::Payload;

/// How long one end of a connection waits for the other to be handed over.
const PATIENCE: Duration = Duration::from_secs(10);

/// A connection as one of its ends was handed it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Ends {
    tuple: Tuple,
    send_next: u32,
    receive_next: u32,
}

impl Ends {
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
        ends: Ends,
        /// Absent if the port has seen no such connection, as of one within the guest.
        wire: Option<Wire>,
        until: Duration,
    },
    Local(End),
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

impl Links<'_> {
    /// Acts on the functions' notices. One may lead to others, but a connection ends only once.
    pub(crate) fn settle(&mut self) {
        while let Some(port) = (self.functions.iter()).position(|function| function.has_notices()) {
            for notice in self.functions[port].take_notices() {
                match notice {
                    Notice::Connected(handover) => self.open(port, &handover),
                    Notice::Ended(qpn, terminate) => self.close(End { port, qpn }, terminate),
                    Notice::Reset => self.abandon(port),
                }
            }
        }
    }

    fn set_route(&mut self, end: End, route: Route) {
        self.take_route(end);
        let port = &mut self.ports[end.port];
        port.routes.insert(end.qpn, route);
        (port.owners).extend(route.wire().map(|wire| (wire.stream, end.qpn)));
        if let Route::Undecided { ends, .. } = route {
            port.undecided.insert(ends, end.qpn);
        }
    }

    fn take_route(&mut self, end: End) -> Option<Route> {
        let port = &mut self.ports[end.port];
        let route = port.routes.remove(&end.qpn)?;
        if let Some(wire) = route.wire() {
            port.owners.remove(&wire.stream);
        }
        if let Route::Undecided { ends, .. } = route {
            port.undecided.remove(&ends);
        }
        Some(route)
    }

    fn open(&mut self, port: usize, handover: &ConnectIwarpQp) {
        let (ends, qpn, crc) = (Ends::of(handover), handover.qpn, handover.crc);
        let offload = &mut self.ports[port].offload;
        let stream = offload.hand_over(ends.tuple, ends.send_next, ends.receive_next, self.now);
        if let Err(refusal) = &stream {
            let mac = self.functions[port].mac();
            debug!(
                "{mac}: {qpn:?} has no stream, {refusal:?}: {:?}",
                ends.tuple
            );
        }
        let wire = stream.ok().map(|stream| Wire { stream, crc });
        let (end, until) = (End { port, qpn }, self.now + PATIENCE);
        match self.pair(port, ends, wire.is_some()) {
            Some(peer) => {
                self.set_route(end, Route::Local(peer));
                self.set_route(peer, Route::Local(end));
            }
            None => self.set_route(end, Route::Undecided { ends, wire, until }),
        }
    }

    /// Finds the queue pair that waits for this end, and gives TCP back to the two kernels.
    ///
    /// Two guests are joined only if both ports have `seen` the connection, so that neither can
    /// claim one that it has not made.
    fn pair(&mut self, port: usize, ends: Ends, seen: bool) -> Option<End> {
        let theirs = ends.mirror();
        let peer = (self.ports.iter().enumerate()).find_map(|(index, other)| {
            let qpn = *other.undecided.get(&theirs)?;
            let joins = match (seen, other.routes.get(&qpn)?.wire().is_some()) {
                (false, false) => index == port,
                (true, true) => self.kind == Kind::Local,
                _ => false,
            };
            joins.then_some(End { port: index, qpn })
        })?;
        let bypassed = !seen
            || (self.ports[peer.port].offload.bypass(theirs.tuple)
                && self.ports[port].offload.bypass(ends.tuple));
        bypassed.then_some(peer)
    }

    /// Returns a queue pair's route, once it has been decided if it can be.
    pub(super) fn review(&mut self, end: End) -> Option<Route> {
        let route = *self.ports[end.port].routes.get(&end.qpn)?;
        let Route::Undecided { ends, wire, until } = route else {
            return Some(route);
        };
        match wire {
            Some(wire) if self.now >= until || !self.may_be_local(end.port, ends, wire) => {
                self.set_route(end, Route::Wire(wire));
                return Some(Route::Wire(wire));
            }
            None if self.now >= until => self.hang_up(end, false),
            _ => self.functions[end.port].doze(end.qpn, true),
        }
        Some(route)
    }

    fn may_be_local(&mut self, port: usize, ends: Ends, wire: Wire) -> bool {
        let is_quiet = (self.ports[port].offload.stream(wire.stream))
            .is_some_and(|stream| stream.status() == Status::Open && stream.received().is_empty());
        let mut others = self.ports.iter().zip(&*self.functions);
        self.kind == Kind::Local
            && is_quiet
            && others.any(|(other, function)| {
                function.is_running() && other.offload.watches(ends.tuple.mirror())
            })
    }

    pub(super) fn hang_up(&mut self, end: End, orderly: bool) {
        self.functions[end.port].hang_up(end.qpn, orderly, &self.memories[end.port]);
    }

    fn close(&mut self, end: End, terminate: Option<Header>) {
        let Some(route) = self.take_route(end) else {
            return;
        };
        let terminate = terminate.map(|header| Segment {
            header,
            payload: Payload::default(),
        });
        if let Route::Local(peer) = route {
            self.take_route(peer);
            if let Some(segment) = &terminate {
                let memory = &self.memories[peer.port];
                self.functions[peer.port].receive_segment(peer.qpn, segment, memory);
            }
            self.hang_up(peer, true);
        } else if let Some(wire) = route.wire() {
            wire.close(&mut self.ports[end.port].offload, terminate, self.now);
        }
    }

    /// Aborts every connection of a function that has been reset.
    fn abandon(&mut self, port: usize) {
        while let Some((&qpn, &route)) = self.ports[port].routes.first_key_value() {
            self.take_route(End { port, qpn });
            if let Route::Local(peer) = route {
                self.take_route(peer);
                self.hang_up(peer, false);
            } else if let Some(wire) = route.wire() {
                self.ports[port].offload.abort(wire.stream, self.now);
            }
        }
    }
}
