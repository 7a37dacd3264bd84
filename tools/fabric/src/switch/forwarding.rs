// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The switch's ports, their addresses and queues, and the forwarding decision.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar};
use std::time::Duration;

use ferrule_transport::tcp::Offload;
use ferrule_transport::{Mac, roce};
use rustix::net::{SendFlags, send};

use super::steering::TcpSource;
use super::{Protocol, Station};
use crate::capture::Capture;
use crate::queue::FrameQueue;

/// The maximum number of addresses learned on one port. Frames for any other address are flooded.
const MAX_LEARNED: usize = 1024;
/// A port that accepts nothing for this long stops blocking its senders, so that their QPs can time
/// out.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Port {
    pub(super) station: Station,
    /// The frames to transmit, or `None` while the port is disconnected.
    pub(super) queue: Option<FrameQueue>,
    /// Wakes the writer thread when there are frames or the port has been disconnected.
    pub(super) has_frames: Arc<Condvar>,
    /// Whether the writer thread must be woken at the end of the current batch of frames.
    pub(super) writer_needs_wake: bool,
    /// The port's stream socket, or `None` if it is not connected through one.
    pub(super) socket: Option<Arc<UnixStream>>,
    /// Whether the writer thread has written all the frames that it took.
    pub(super) writer_idle: bool,
    /// The time since which devices have been waiting for room in `queue`, or `None` if no device
    /// is waiting.
    pub(super) blocked_since: Option<Duration>,
    /// The number of entries in [`Forwarder::learned`] for this port.
    learned: usize,
}

impl Port {
    /// Queues a frame. If the queue is congested, an ECN-capable RoCEv2 frame is marked CE.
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

    /// Writes as much as the socket accepts without blocking, which is cheaper than waking the
    /// writer thread. Returns whether that emptied the queue.
    pub(super) fn write_through(&mut self) -> bool {
        let (Some(socket), Some(queue), true) = (&self.socket, &mut self.queue, self.writer_idle)
        else {
            return false;
        };
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        // An error is ignored here, because the writer thread will get it too.
        queue.discard(send(socket, queue.as_stream(), flags).unwrap_or(0));
        queue.is_empty()
    }
}

pub(super) struct Forwarder {
    protocol: Protocol,
    pub(super) ports: Vec<Port>,
    /// The port on which each source address was last seen.
    learned: HashMap<Mac, usize>,
    /// The port of the device that owns each secondary MAC address.
    pub(super) secondary: HashMap<Mac, usize>,
    /// The frames that have been diverted to the engine.
    pub(super) inbox: FrameQueue,
    /// In iWARP mode, the source of each frame in the inbox.
    pub(super) tcp_sources: Vec<TcpSource>,
    pub(super) capture: Option<Capture>,
}

impl Forwarder {
    pub(super) fn new(stations: &[Station], protocol: Protocol) -> Self {
        let port = |&station| Port {
            station,
            ..Port::default()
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

    /// Returns the port that was configured with the address `mac`. No other port can take it over.
    pub(super) fn configured(&self, mac: Mac) -> Option<usize> {
        (self.ports.iter()).position(|port| port.station.mac() == Some(mac))
    }

    /// Returns the port that owns `mac`, if any. Only that port may send RoCEv2 frames from the
    /// address.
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
        port.has_frames.notify_one();
    }

    /// Returns the ports that receive a frame for `to` from the port `from`.
    ///
    /// If `rdma` is set and `to` is a multicast address, ports with a device are left out, because
    /// the engine delivers the frame to those devices.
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

    /// Returns how many more bytes a device should send, and records on each full port that a
    /// device is waiting.
    pub(super) fn room(&mut self, from: usize, to: Mac, now: Duration) -> usize {
        // The engine empties the inbox after each QP's quantum, so a device always has room.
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

    /// Returns whether a frame is of the kind that iWARP mode diverts on its way to or from a
    /// device's guest.
    pub(super) fn is_iwarp_tcp(&self, frame: &[u8]) -> bool {
        self.protocol == Protocol::Iwarp && Offload::is_tcp(frame)
    }

    /// Queues a TCP frame for the engine.
    pub(super) fn divert(&mut self, source: TcpSource, frame: &[u8]) {
        if self.inbox.push(frame).is_some() {
            self.tcp_sources.push(source);
        }
    }

    /// Captures a frame, and queues it for the engine or for its destination ports.
    pub(super) fn deliver(&mut self, from: usize, frame: &[u8], now: Duration) {
        let Some([to, _]) = Mac::of_frame(frame) else {
            return;
        };
        if let Some(capture) = &mut self.capture {
            capture.record(frame, now);
        }
        if self.is_iwarp_tcp(frame) && self.has_device(to) && self.configured(to) != Some(from) {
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
