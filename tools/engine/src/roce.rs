// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 on the local link and on the wire link.
//!
//! The local link passes packets from one device to another in this process, and queues nothing.
//! The receiver copies a packet's payload straight from the sender's memory, and its response
//! arrives before the next packet leaves. Consecutive packets of an RC message are coalesced into
//! one [`Frame`]. The wire link instead encodes each packet as an Ethernet frame for the switch.
//!
//! Multicast goes through the switch on both links, so that there is one path to each member.

mod secondary;

use std::ops::ControlFlow;

use ferrule_device::{Device, Frame, NO_GID, OVERHEAD, Sleep, Step};
use ferrule_fabric::{FrameQueue, TcpSource};
use ferrule_hw::Qpn;
use ferrule_transport::roce::MAX_FRAME;
use ferrule_transport::{Body, Mac, Payload as _, Request};

use crate::link::{LinkKind, LinkProtocol, QpRef, Quantum, Round, SHORT_QUANTUM};
use secondary::SecondaryMacs;

/// The maximum number of packets in a coalesced frame. A payload can refer to this many pages.
const MAX_COALESCED: u32 = 16;
/// The maximum number of responses that are sent as soon as a frame arrives: a CNP, the first
/// packet of an RDMA READ response, and an ACK.
const IMMEDIATE_RESPONSES: u32 = 3;

/// The result of sending a frame.
enum Delivery {
    /// The frame was passed to the device with this index.
    Local(usize),
    /// The frame went to the switch, which has room for this many more bytes.
    Wire(usize),
    /// The frame was dropped, because its destination QP is connected to a different sender.
    Forged,
    /// The frame was dropped, because its route is invalid or no switch port can take it.
    NoRoute,
}

/// How a RoCEv2 QP's packets reach its peer during one quantum.
pub(crate) struct Path {
    kind: LinkKind,
    /// The maximum number of packets to coalesce into one frame.
    coalesce: u32,
    /// The number of bytes that the next hop has room for.
    room: usize,
}

/// The link's state in RoCEv2 mode.
pub(crate) struct Roce {
    secondary_macs: SecondaryMacs,
    /// The buffer in which a frame is encoded for the switch.
    buffer: Box<[u8; MAX_FRAME]>,
}

impl LinkProtocol for Roce {
    type Path = Path;

    fn sync(&mut self, round: &mut Round<'_>) {
        self.secondary_macs.update(round.devices, round.switch);
    }

    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Path> {
        let room = self.room(round, qp).unwrap_or(usize::MAX);
        if room == 0 {
            round.devices[qp.dev].sleep(qp.qpn, Sleep::Blocked);
            return None;
        }
        Some(Path {
            kind: round.kind,
            coalesce: self.coalescing_limit(round, qp),
            room,
        })
    }

    #[inline]
    fn step(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        path: &mut Path,
        quantum: &mut Quantum,
    ) -> ControlFlow<()> {
        let (memory, coalesce) = (&round.memories[qp.dev], path.coalesce);
        let max_packets = |quantum: &Quantum| quantum.left.clamp(1, coalesce);
        let mut frame = match round.devices[qp.dev].transmit(qp.qpn, memory, max_packets(quantum)) {
            Step::Idle => return ControlFlow::Break(()),
            Step::Worked => {
                quantum.spend(1, 0);
                return ControlFlow::Continue(());
            }
            Step::Frame(frame) => frame,
        };
        let length = frame.packet.payload.length();
        quantum.spend(frame.packets, length);
        // Request an ACK for the last packet of a quantum. The QP may not run again for some time,
        // and its retransmission timer is running.
        let is_last =
            quantum.left == 0 || path.room <= (length + (frame.packets + 1) * OVERHEAD) as usize;
        let header = &mut frame.packet.header;
        header.ack_request |= is_last && matches!(header.body, Body::Request(_));

        match self.deliver(round, path.kind, qp, &frame) {
            Delivery::Local(dev) => {
                // The first response is sent even if the quantum is used up. Otherwise the receiver
                // could see its CQE and destroy its QP before the ACK has left.
                let qpn = Qpn(frame.packet.header.destination.0);
                while let Some((packets, length)) =
                    self.respond(round, QpRef { dev, qpn }, max_packets(quantum))
                {
                    quantum.spend(packets, length);
                    if quantum.left == 0 {
                        break;
                    }
                }
            }
            Delivery::Wire(0) => quantum.left = 0,
            Delivery::Wire(room) => path.room = room,
            Delivery::Forged | Delivery::NoRoute => {}
        }
        if Mac(frame.route.destination_mac).is_group() {
            // Later packets of this quantum must not overtake the multicast packet.
            path.kind = LinkKind::Wire;
        }
        ControlFlow::Continue(())
    }

    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, _: Vec<TcpSource>) {
        for frame in frames.frames() {
            match Mac::of_frame(frame).and_then(|[to, _]| self.device_at(round, to)) {
                Some(dev) => self.receive_unicast(round, dev, frame),
                None => receive_multicast(round, frame),
            }
        }
    }

    /// A quantum is a single packet if this thread must both encode and decode it, which is slow.
    fn short_quantum(&self, round: &Round<'_>, qp: QpRef) -> u32 {
        let next_hop = round.devices[qp.dev].next_hop(qp.qpn);
        let peer = next_hop.and_then(|to| self.device_at(round, to));
        match (round.kind, peer) {
            (LinkKind::Wire, Some(_)) => 1,
            _ => SHORT_QUANTUM,
        }
    }
}

impl Roce {
    pub(crate) fn new() -> Self {
        Self {
            secondary_macs: SecondaryMacs::default(),
            buffer: Box::new([0; MAX_FRAME]),
        }
    }

    /// Passes a frame from the switch to a device, and sends the responses before any command can
    /// run.
    fn receive_unicast(&mut self, round: &mut Round<'_>, dev: usize, bytes: &mut [u8]) {
        let (device, switch) = (&mut round.devices[dev], round.switch);
        let frame = match Frame::decode(bytes) {
            Ok(frame) => frame,
            Err(error) => return device.discard(error),
        };
        // The switch lets no port send from another port's address, so a frame from the wrong port
        // is forged. Beyond an uplink, the routes in the two directions may legitimately differ.
        let source = Mac(frame.route.source_mac);
        let forged = |(hop, _)| hop != source && switch.belong_to_different_ports(hop, source);
        if device.expected_sender(&frame).is_some_and(forged) {
            return device.count_forged();
        }
        if !device.receive(&frame, &round.memories[dev]) {
            return;
        }
        let header = frame.packet.header;
        let qpn = Qpn(header.destination.0);
        let qp = QpRef { dev, qpn };
        // Only the first packet of an RDMA READ response is sent outside the QP's quantum.
        let mut data = matches!(header.body, Body::Request(Request::Read(_)))
            && self.room(round, qp) > Some(0);
        for _ in 0..IMMEDIATE_RESPONSES {
            if (self.respond(round, qp, std::mem::take(&mut data).into())).is_none() {
                break;
            }
        }
    }

    /// Sends a QP's next response, which may have up to `max_packets` packets of RDMA READ data.
    /// Returns the number of packets and the payload length, or `None` if there is no response.
    fn respond(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        max_packets: u32,
    ) -> Option<(u32, u32)> {
        let frame = round.devices[qp.dev].respond(qp.qpn, &round.memories[qp.dev], max_packets)?;
        self.deliver(round, round.kind, qp, &frame);
        Some((frame.packets, frame.packet.payload.length()))
    }

    /// Returns how many of a QP's packets may be coalesced. That is one, unless its peer is on the
    /// local link, is connected to it and has the same path MTU.
    fn coalescing_limit(&self, round: &Round<'_>, QpRef { dev, qpn }: QpRef) -> u32 {
        let agrees = || {
            let device = &round.devices[dev];
            let (peer, mtu) = device.connection(qpn)?;
            let other = &round.devices[self.device_at(round, device.next_hop(qpn)?)?];
            Some(other.connection(peer)? == (qpn, mtu))
        };
        match round.kind {
            LinkKind::Local if agrees() == Some(true) => MAX_COALESCED,
            _ => 1,
        }
    }

    /// Returns the index of the device that has the address `mac`.
    fn device_at(&self, round: &Round<'_>, mac: Mac) -> Option<usize> {
        let own = round.devices.iter().position(|device| device.mac() == mac);
        own.or_else(|| self.secondary_macs.owner(mac))
    }

    /// Returns the number of bytes that a QP's next hop has room for, or `None` if it has no next
    /// hop.
    fn room(&self, round: &Round<'_>, qp: QpRef) -> Option<usize> {
        let device = &round.devices[qp.dev];
        let to = device.next_hop(qp.qpn)?;
        Some(match self.device_at(round, to) {
            Some(_) => usize::MAX,
            None => round.switch.room(device.mac(), to, round.now),
        })
    }

    /// Passes a frame from the QP `sender` to its destination device or to the switch.
    fn deliver<'a>(
        &mut self,
        round: &mut Round<'a>,
        kind: LinkKind,
        sender: QpRef,
        frame: &Frame<'a>,
    ) -> Delivery {
        let (route, header, from) = (&frame.route, &frame.packet.header, Some(sender.dev));
        let to = self.device_at(round, Mac(route.destination_mac));
        // A QP that NAKs its own request enters the error state as soon as the NAK has left, and so
        // could not receive that NAK through the switch.
        let naks_itself =
            to == from && header.destination.0 == sender.qpn.0 && header.body.is_fatal_nak();
        let is_forged = |to: &Device| {
            (to.expected_sender(frame))
                .is_some_and(|(hop, peer)| (self.device_at(round, hop), peer) != (from, sender.qpn))
        };
        let owns_source = self.device_at(round, Mac(route.source_mac)) == from;
        let delivery = match to {
            _ if route.source == NO_GID || !owns_source || !route.is_valid() => Delivery::NoRoute,
            Some(to) if is_forged(&round.devices[to]) => {
                round.devices[to].count_forged();
                Delivery::Forged
            }
            Some(to) if kind == LinkKind::Local || naks_itself => {
                round.devices[to].receive(frame, &round.memories[to]);
                Delivery::Local(to)
            }
            _ => (frame.encode(&mut self.buffer))
                .and_then(|bytes| round.switch.send(bytes, round.now))
                .map_or(Delivery::NoRoute, Delivery::Wire),
        };
        let routed = !matches!(delivery, Delivery::NoRoute);
        round.devices[sender.dev].sent(sender.qpn, frame, routed, &round.memories[sender.dev]);
        delivery
    }
}

/// Passes a multicast frame to every device that has a QP attached to any multicast group.
fn receive_multicast(round: &mut Round<'_>, bytes: &mut [u8]) {
    let frame = Frame::decode(bytes);
    let devices = round.devices.iter_mut().zip(round.memories);
    for (device, memory) in devices.filter(|(device, _)| device.has_groups()) {
        match &frame {
            Ok(frame) => device.receive_multicast(frame, memory),
            Err(error) => device.discard(*error),
        }
    }
}
