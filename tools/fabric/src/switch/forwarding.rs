// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The switch's ports, their addresses and queues, and the forwarding decision.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Condvar};
use std::time::Duration;

use ferrule_transport::roce::Coalesced;
use ferrule_transport::tcp::Offload;
use ferrule_transport::{Mac, roce};

use super::{Diverted, Protocol, Station};
use crate::backend::{Fill, Transmitter};
use crate::capture::Capture;
use crate::queue::{COALESCED, FrameQueue, LENGTH_SIZE};
use crate::shaper::Kind;

/// The maximum number of addresses learned on one port. Frames for any other address are flooded.
const MAX_LEARNED: usize = 1024;
/// A port that accepts nothing for this long stops blocking its senders, so that their QPs can time
/// out.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// The RoCEv2 frames that have passed through a port's socket in one direction.
#[derive(Clone, Copy, Default)]
pub(super) struct RoceTotals {
    pub(super) packets: u64,
    /// The bytes between the BTH and the ICRC.
    pub(super) bytes: u64,
}

impl RoceTotals {
    /// Counts a frame in which `packets` packets are coalesced, if it is RoCEv2.
    pub(super) fn count(&mut self, frame: &[u8], packets: u32) {
        const BTH_AND_ICRC: usize = 16;
        if let Some(bth) = roce::transport_offset(frame) {
            self.packets += u64::from(packets);
            self.bytes += frame.len().saturating_sub(bth + BTH_AND_ICRC) as u64;
        }
    }
}

#[derive(Default)]
pub(super) struct Port {
    pub(super) station: Station,
    /// The index of one of the guest's ports, which is the same for all of them.
    pub(super) guest: usize,
    /// Whether the port has been closed for its removal, so that no backend may connect to it.
    pub(super) is_closed: bool,
    pub(super) sent: RoceTotals,
    pub(super) received: RoceTotals,
    /// The frames to transmit, or `None` while the port is disconnected.
    pub(super) queue: Option<FrameQueue>,
    /// Wakes the writer thread when there are frames or the port has been disconnected.
    pub(super) has_frames: Arc<Condvar>,
    /// Whether the writer thread must be woken at the end of the current batch of frames.
    pub(super) writer_needs_wake: bool,
    /// Present if the port's backend can transmit without blocking.
    pub(super) transmitter: Option<Arc<dyn Transmitter>>,
    /// Whether the engine is polling the port, and so will try again to transmit what is queued.
    pub(super) is_polled: bool,
    /// Whether the writer thread has written all the frames that it took.
    pub(super) writer_idle: bool,
    /// The time since which devices have been waiting for room in `queue`, or `None` if no device
    /// is waiting.
    pub(super) blocked_since: Option<Duration>,
    /// The number of entries in [`Forwarder::learned`] for this port.
    learned: usize,
}

impl Port {
    pub(super) fn has_device(&self) -> bool {
        matches!(self.station, Station::Device(_))
    }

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

    /// Queues the RoCEv2 frame that `encode` builds in place, and in which `packets` packets are
    /// coalesced. Returns the frame, unless it is dropped.
    pub(super) fn encode<const N: usize>(
        &mut self,
        (packets, flags): (u32, u32),
        encode: impl FnOnce(&mut [u8; N]) -> Option<&mut [u8]>,
    ) -> Option<&mut [u8]> {
        let queue = self.queue.as_mut()?;
        self.writer_needs_wake |= queue.is_empty();
        let congested = queue.is_congested();
        let build = |spare: &mut [u8]| Some(encode(spare.first_chunk_mut()?)?.len());
        let frame = queue.push_with((N, flags), build)?;
        self.received.count(frame, packets);
        if congested {
            roce::mark_congestion(frame);
        }
        Some(frame)
    }

    /// Sends `packets` as one frame. If nothing waits before it and the backend has room, the payload
    /// is copied straight to the backend, and otherwise to the queue.
    pub(super) fn send_coalesced(&mut self, packets: &Coalesced, fill: Fill<'_>) -> Option<()> {
        let start = self.queue.as_ref()?.as_stream().len();
        let frame = self.encode((packets.packets(), COALESCED), |buffer| {
            packets.encode(buffer, |_| {})
        });
        let length = frame?.len();
        let (queue, transmitter) = (self.queue.as_mut()?, self.transmitter.as_ref()?);
        let payload = packets.payload_before(start + LENGTH_SIZE + length);
        let is_next = start == 0 && self.writer_idle;
        if is_next && transmitter.try_send_filled(queue.as_stream(), payload.clone(), fill) {
            queue.clear();
        } else {
            fill(0, queue.as_stream_mut().get_mut(payload)?.into());
        }
        Some(())
    }

    /// Transmits as much as the backend accepts without blocking, which is cheaper than waking the
    /// writer thread. Returns whether that emptied the queue.
    pub(super) fn write_through(&mut self) -> bool {
        match (&self.transmitter, &mut self.queue) {
            (Some(transmitter), Some(queue)) if self.writer_idle => {
                transmitter.try_send(queue);
                queue.is_empty()
            }
            _ => false,
        }
    }
}

/// The ports of the switch, and the addresses behind each.
pub(super) struct Forwarder {
    pub(super) protocol: Protocol,
    pub(super) ports: Vec<Port>,
    /// The port of each configured address. It can move only between the ports of its guest.
    pub(super) configured: BTreeMap<[u8; 6], usize>,
    /// The port on which each source address was last seen.
    learned: HashMap<Mac, usize>,
    /// The port of the device that owns each secondary MAC address.
    pub(super) secondary: HashMap<Mac, usize>,
    /// The frames that have been diverted to the engine.
    pub(super) inbox: FrameQueue,
    /// Where each frame in the inbox was diverted.
    pub(super) diverted: Vec<Diverted>,
    pub(super) capture: Option<Capture>,
}

impl Forwarder {
    pub(super) fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            ports: Vec::new(),
            configured: BTreeMap::new(),
            learned: HashMap::new(),
            secondary: HashMap::new(),
            inbox: FrameQueue::default(),
            diverted: Vec::new(),
            capture: None,
        }
    }

    /// Returns the port that owns `mac`, if any. Only that port may send RoCEv2 frames from the
    /// address.
    pub(super) fn owner(&self, mac: Mac) -> Option<usize> {
        let configured = self.configured.get(&mac.0);
        configured.or_else(|| self.secondary.get(&mac)).copied()
    }

    /// Returns the port of the device that owns `mac`, if any.
    pub(super) fn device_at(&self, mac: Mac) -> Option<usize> {
        self.owner(mac)
            .filter(|port| self.ports[*port].has_device())
    }

    /// Moves a configured address to the port from which its guest has sent a frame with it, as a
    /// bond does when it fails over. Returns whether the address has moved.
    pub(super) fn follow(&mut self, mac: Mac, port: usize) -> bool {
        let is_sibling =
            |old: usize| old != port && self.ports[old].guest == self.ports[port].guest;
        let owner = self
            .configured
            .get_mut(&mac.0)
            .filter(|old| is_sibling(**old));
        owner.map(|owner| *owner = port).is_some()
    }

    pub(super) fn learn(&mut self, mac: Mac, port: usize) {
        if !mac.is_unicast() || self.configured.contains_key(&mac.0) {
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

    /// Forgets the addresses that were learned on a port.
    pub(super) fn forget(&mut self, index: usize) {
        self.learned.retain(|_, owner| *owner != index);
        self.ports[index].learned = 0;
    }

    pub(super) fn disconnect(&mut self, index: usize) {
        self.forget(index);
        let port = &mut self.ports[index];
        (port.queue, port.blocked_since, port.transmitter) = (None, None, None);
        port.has_frames.notify_one();
    }

    /// Returns whether a frame is RoCEv2, and the devices speak that protocol.
    pub(super) fn is_roce(&self, frame: &[u8]) -> bool {
        self.protocol == Protocol::RoceV2 && roce::transport_offset(frame).is_some()
    }

    /// Returns whether a frame is of the kind that iWARP mode diverts on its way to or from a
    /// device's guest.
    pub(super) fn is_iwarp_tcp(&self, frame: &[u8]) -> bool {
        self.protocol == Protocol::Iwarp && Offload::is_tcp(frame)
    }

    /// Returns the ports to which a frame for `to` goes: the one that has the address, or else all.
    pub(super) fn candidates(&self, to: Mac, is_roce: bool) -> Range<usize> {
        let owner = is_roce.then(|| self.device_at(to)).flatten();
        let others = || self.configured.get(&to.0).or_else(|| self.learned.get(&to));
        match owner.or_else(|| others().copied()) {
            Some(port) => port..port + 1,
            None => 0..self.ports.len(),
        }
    }

    /// Returns whether the device on `port`, and not its guest, receives a RoCEv2 frame for `to`.
    pub(super) fn device_takes(&self, port: usize, to: Mac) -> bool {
        self.ports[port].has_device() && (to.is_group() || self.owner(to) == Some(port))
    }

    /// Returns how many more bytes a device should queue for a port's socket, and records that a
    /// device is waiting if that is zero.
    pub(super) fn room(&mut self, port: usize, now: Duration) -> usize {
        let port = &mut self.ports[port];
        match port.queue.as_ref().map(FrameQueue::room) {
            Some(0) if now >= *port.blocked_since.get_or_insert(now) + STALL_TIMEOUT => usize::MAX,
            room => room.unwrap_or(usize::MAX),
        }
    }

    /// Queues a frame for the engine.
    pub(super) fn divert(&mut self, at: Diverted, frame: &[u8]) {
        if self.inbox.push(frame).is_some() {
            self.diverted.push(at);
        }
    }

    /// Captures a frame, unless the capture is of the other link layer.
    pub(super) fn record(&mut self, kind: Kind, frame: &[u8], now: Duration) {
        let is_wanted = (kind == Kind::InfiniBand) == (self.protocol == Protocol::InfiniBand);
        if let Some(capture) = self.capture.as_mut().filter(|_| is_wanted) {
            capture.record(frame, now);
        }
    }

    /// Queues a frame that has reached the end of a port's link, for the port's device or socket.
    pub(super) fn arrive(&mut self, port: usize, frame: &[u8]) {
        let Some([to, _]) = Mac::of_frame(frame) else {
            return;
        };
        if self.ports[port].station == Station::Device(to) && self.is_iwarp_tcp(frame) {
            self.divert(Diverted::ToGuest(port), frame);
        } else if self.device_takes(port, to) && self.is_roce(frame) {
            self.divert(Diverted::ToDevice(port), frame);
        } else {
            self.ports[port].received.count(frame, 1);
            self.ports[port].push(frame);
        }
    }
}
