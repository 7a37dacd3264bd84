// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a frame goes: the ports, their addresses and their queues.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar};
use std::time::Duration;

use ferrule_transport::Mac;
use ferrule_transport::roce;
use ferrule_transport::tcp::Offload;
use rustix::net::{SendFlags, send};

use super::steering::TcpSource;
use super::{Protocol, Station};
use crate::capture::Capture;
use crate::queue::FrameQueue;

/// Addresses that one port may teach the switch. Frames for any others are flooded.
const MAX_LEARNED: usize = 1024;
/// A port that takes nothing for this long no longer holds its senders back, so that they time out.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Port {
    pub(super) station: Station,
    /// Present while the port is connected.
    pub(super) queue: Option<FrameQueue>,
    /// Wakes its writer, which then has frames or must end.
    pub(super) filled: Arc<Condvar>,
    /// Whether its writer has yet to be woken. That waits for the end of a batch of frames.
    pub(super) writer_needs_wake: bool,
    /// Its socket, if it has one.
    pub(super) socket: Option<Arc<UnixStream>>,
    /// Whether its writer has nothing left to write.
    pub(super) writer_idle: bool,
    /// Since when a function has been waiting for room.
    pub(super) blocked_since: Option<Duration>,
    /// How many entries of [`Forwarder::learned`] name it.
    learned: usize,
}

impl Port {
    /// Queues a frame, and marks it if it has met congestion.
    pub(super) fn push(&mut self, frame: &[u8]) {
        let Some(queue) = &mut self.queue else {
            return;
        };
        self.writer_needs_wake |= queue.is_empty();
        let congested = queue.is_congested();
        if let Some(copy) = queue.push(frame).filter(|_| congested) {
            roce::mark_congestion(copy);
        }
    }

    /// Writes what the socket takes at once, which is cheaper than waking the writer. Returns
    /// whether that was all.
    pub(super) fn write_through(&mut self) -> bool {
        let (Some(socket), Some(queue), true) = (&self.socket, &mut self.queue, self.writer_idle)
        else {
            return false;
        };
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        // The writer meets the error again.
        queue.discard(send(socket, queue.as_stream(), flags).unwrap_or(0));
        queue.is_empty()
    }
}

pub(super) struct Forwarder {
    protocol: Protocol,
    pub(super) ports: Vec<Port>,
    learned: HashMap<Mac, usize>,
    /// The ports whose functions hold [secondary addresses](crate::secondary).
    pub(super) secondary: HashMap<Mac, usize>,
    /// RoCEv2 frames for the functions, or in iWARP mode TCP frames.
    pub(super) inbox: FrameQueue,
    /// In iWARP mode, one for each frame in the inbox.
    pub(super) tcp_sources: Vec<TcpSource>,
    pub(super) capture: Option<Capture>,
}

impl Forwarder {
    pub(super) fn new(stations: &[Station], protocol: Protocol) -> Self {
        let port = |&station| Port {
            station,
            queue: None,
            filled: Arc::default(),
            writer_needs_wake: false,
            socket: None,
            writer_idle: false,
            blocked_since: None,
            learned: 0,
        };
        Self {
            protocol,
            ports: stations.iter().map(port).collect(),
            learned: HashMap::new(),
            secondary: HashMap::new(),
            inbox: FrameQueue::default(),
            tcp_sources: Vec::new(),
            capture: None,
        }
    }

    /// Returns the port that was configured with an address, which no other can take over.
    pub(super) fn configured(&self, mac: Mac) -> Option<usize> {
        (self.ports.iter()).position(|port| port.station.mac() == Some(mac))
    }

    /// Returns the only port that may send RoCEv2 frames from an address, if there is one.
    pub(super) fn owner(&self, mac: Mac) -> Option<usize> {
        (self.configured(mac)).or_else(|| self.secondary.get(&mac).copied())
    }

    pub(super) fn has_device(&self, mac: Mac) -> bool {
        (self.owner(mac)).is_some_and(|port| matches!(self.ports[port].station, Station::Device(_)))
    }

    pub(super) fn learn(&mut self, mac: Mac, port: usize) {
        if !mac.is_unicast() || self.configured(mac).is_some() {
            return;
        }
        if let Some(previous) = self.learned.remove(&mac) {
            self.ports[previous].learned -= 1;
        }
        if self.ports[port].learned < MAX_LEARNED {
            self.learned.insert(mac, port);
            self.ports[port].learned += 1;
        }
    }

    pub(super) fn disconnect(&mut self, index: usize) {
        self.learned.retain(|_, owner| *owner != index);
        let port = &mut self.ports[index];
        (port.queue, port.blocked_since, port.learned) = (None, None, 0);
        port.socket = None;
        port.filled.notify_one();
    }

    /// Returns the ports that get a frame for `to` from the port `from`.
    ///
    /// If it is `rdma` for a group, a function gets it in the place of its port.
    fn targets(&mut self, from: usize, to: Mac, rdma: bool) -> impl Iterator<Item = &mut Port> {
        let diverted = rdma && to.is_group();
        let known = (self.configured(to)).or_else(|| self.learned.get(&to).copied());
        (self.ports.iter_mut().enumerate())
            .filter(move |(index, _)| *index != from && known.is_none_or(|known| known == *index))
            .map(|(_, port)| port)
            .filter(move |port| !(diverted && matches!(port.station, Station::Device(_))))
    }

    /// Returns whether a RoCEv2 frame would reach any queue.
    pub(super) fn reaches(&mut self, from: usize, to: Mac) -> bool {
        self.has_device(to)
            || to.is_group()
            || (self.targets(from, to, true))
                .any(|port| port.queue.as_ref().is_some_and(|queue| !queue.is_full()))
    }

    /// Returns how many more bytes a function should send, and notes if it has to wait.
    pub(super) fn room(&mut self, from: usize, to: Mac, now: Duration) -> usize {
        // The engine empties the inbox after each queue pair's turn.
        if self.has_device(to) {
            return usize::MAX;
        }
        let room_at = |port: &mut Port| {
            let room = port.queue.as_ref()?.room();
            (room > 0 || now < *port.blocked_since.get_or_insert(now) + STALL_TIMEOUT)
                .then_some(room)
        };
        (self.targets(from, to, true).filter_map(room_at).min()).unwrap_or(usize::MAX)
    }

    /// Returns whether the engine must see a frame if it is to or from a function's guest.
    pub(super) fn is_watched(&self, frame: &[u8]) -> bool {
        self.protocol == Protocol::Iwarp && Offload::is_tcp(frame)
    }

    /// Queues a TCP frame for the engine.
    pub(super) fn divert(&mut self, source: TcpSource, frame: &[u8]) {
        if self.inbox.push(frame).is_some() {
            self.tcp_sources.push(source);
        }
    }

    pub(super) fn deliver(&mut self, from: usize, frame: &[u8], now: Duration) {
        let Some([to, _]) = Mac::of_frame(frame) else {
            return;
        };
        if let Some(capture) = &mut self.capture {
            capture.record(frame, now);
        }
        if self.is_watched(frame) && self.has_device(to) && self.configured(to) != Some(from) {
            return self.divert(TcpSource::ToGuest, frame);
        }
        let rdma = self.protocol == Protocol::RoceV2 && roce::transport_offset(frame).is_some();
        if rdma && (self.has_device(to) || to.is_group()) {
            self.inbox.push(frame);
            if !to.is_group() {
                return;
            }
        }
        (self.targets(from, to, rdma)).for_each(|port| port.push(frame));
    }
}
