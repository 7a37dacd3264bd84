// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 on the local link and on the wire link.
//!
//! The local link passes packets from one device to another in this process, and queues nothing.
//! The receiver copies a packet's payload straight from the sender's memory, and its response
//! arrives before the next packet leaves. Consecutive packets of an RC message are coalesced into
//! one [`Frame`]. The wire link instead encodes each packet as an Ethernet frame for the switch.
//!
//! The link is chosen anew for each quantum, so traffic moves to the wire link while either port's
//! link has faults, and returns when they end.
//!
//! Multicast goes through the switch on both links, so that there is one path to each member.

mod secondary;

use std::ops::ControlFlow;

use ferrule_device::{Device, Dma as _, Frame, NO_GID, OVERHEAD, Sleep, Step, Strike};
use ferrule_fabric::{Diverted, FrameQueue};
use ferrule_hw::Qpn;
use ferrule_transport::roce::MAX_FRAME;
use ferrule_transport::{Body, Mac, Payload as _, Request};

use crate::link::{FOREIGN_QUANTUM, LinkKind, LinkProtocol, QpRef, Quantum, Round, SHORT_QUANTUM};
use crate::topology::DevicePort;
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
    /// The frame was dropped, because its destination QP is connected to a different sender, or
    /// because an order has selected it.
    Dropped,
    /// The frame was dropped, because its route is invalid or no switch port can take it.
    NoRoute,
}

/// Where a QP's next frame is likely to go.
enum Hop {
    /// To this port, on the local link.
    Local(DevicePort),
    /// To the address `to`, through the switch port `from`.
    Switch { from: usize, to: Mac },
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
        self.secondary_macs.update(round);
    }

    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Path> {
        let (local_peer, room) = match self.hop(round, qp) {
            Some(Hop::Local(peer)) => (Some(peer), usize::MAX),
            Some(Hop::Switch { from, to }) => (None, round.switch.room(from, to, round.now)),
            None => (None, usize::MAX),
        };
        if room == 0 {
            round.devices[qp.dev].sleep(qp.qpn, Sleep::Blocked);
            return None;
        }
        Some(Path {
            kind: match local_peer {
                None if round.devices[qp.dev].connection(qp.qpn).is_some() => LinkKind::Wire,
                _ if round.devices[qp.dev].awaits_packet() => LinkKind::Wire,
                _ => round.kind,
            },
            coalesce: local_peer.map_or(1, |peer| coalescing_limit(round, qp, peer.dev)),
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
                while let Some((packets, length)) = self.respond(
                    round,
                    LinkKind::Local,
                    QpRef { dev, qpn },
                    max_packets(quantum),
                ) {
                    quantum.spend(packets, length);
                    if quantum.left == 0 {
                        break;
                    }
                }
            }
            Delivery::Wire(0) => quantum.left = 0,
            Delivery::Wire(room) => path.room = room,
            Delivery::Dropped | Delivery::NoRoute => {}
        }
        if Mac(frame.route.destination_mac).is_group() {
            // Later packets of this quantum must not overtake the multicast packet.
            path.kind = LinkKind::Wire;
        }
        ControlFlow::Continue(())
    }

    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, diverted: &[Diverted]) {
        for (frame, at) in frames.frames().zip(diverted) {
            let port = match *at {
                Diverted::ToDevice(port) => round.topology.device_on(port),
                _ => None,
            };
            match (port, Mac::of_frame(frame)) {
                (Some(port), Some([to, _])) if to.is_group() => {
                    receive_multicast(round, port, frame)
                }
                (Some(port), _) => self.receive_unicast(round, port, frame),
                (None, _) => {}
            }
        }
    }

    /// A quantum is a single packet if this thread must both encode and decode it, which is slow.
    fn short_quantum(&self, round: &Round<'_>, qp: QpRef) -> u32 {
        match self.hop(round, qp) {
            Some(Hop::Switch { to, .. }) if self.device_at(round, to).is_some() => 1,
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
    fn receive_unicast(&mut self, round: &mut Round<'_>, at: DevicePort, bytes: &mut [u8]) {
        let DevicePort { dev, port, .. } = at;
        let (device, switch) = (&mut round.devices[dev], round.switch);
        let frame = match Frame::decode(bytes) {
            Ok(frame) => frame,
            Err(error) => return device.discard(port, error),
        };
        // The switch lets no port send from another port's address, so a frame from the wrong port
        // is forged. Beyond an uplink, the routes in the two directions may legitimately differ.
        let source = Mac(frame.route.source_mac);
        let forged = |(hop, _)| hop != source && switch.belong_to_different_ports(hop, source);
        if device.expected_sender(&frame).is_some_and(forged) {
            return device.count_forged(port);
        }
        if !device.receive(port, &frame, &round.memories[dev]) {
            return;
        }
        let header = frame.packet.header;
        let qpn = Qpn(header.destination.0);
        let qp = QpRef { dev, qpn };
        // Only the first packet of an RDMA READ response is sent outside the QP's quantum.
        let mut data = matches!(header.body, Body::Request(Request::Read(_)))
            && match self.hop(round, qp) {
                Some(Hop::Switch { from, to }) => switch.room(from, to, round.now) > 0,
                hop => hop.is_some(),
            };
        for _ in 0..IMMEDIATE_RESPONSES {
            // Earlier responses may still be in the switch, so this one must not bypass it.
            if (self.respond(round, LinkKind::Wire, qp, std::mem::take(&mut data).into())).is_none()
            {
                break;
            }
        }
    }

    /// Sends a QP's next response, which may have up to `max_packets` packets of RDMA READ data.
    /// Returns the number of packets and the payload length, or `None` if there is no response.
    fn respond(
        &mut self,
        round: &mut Round<'_>,
        kind: LinkKind,
        qp: QpRef,
        max_packets: u32,
    ) -> Option<(u32, u32)> {
        let frame = round.devices[qp.dev].respond(qp.qpn, &round.memories[qp.dev], max_packets)?;
        self.deliver(round, kind, qp, &frame);
        Some((frame.packets, frame.packet.payload.length()))
    }

    /// Returns the device port that has the address `mac`.
    #[inline]
    fn device_at(&self, round: &Round<'_>, mac: Mac) -> Option<DevicePort> {
        (round.topology.device_at(mac)).or_else(|| self.secondary_macs.owner(mac))
    }

    /// Returns where a QP's next frame is likely to go, or `None` if it has no next hop.
    fn hop(&self, round: &Round<'_>, qp: QpRef) -> Option<Hop> {
        let (port, to) = round.devices[qp.dev].next_hop(qp.qpn)?;
        let own = round.topology.device_port(qp.dev, port)?;
        let local = self
            .device_at(round, to)
            .filter(|peer| round.is_local(own, *peer));
        let from = own.switch_port;
        Some(local.map_or(Hop::Switch { from, to }, Hop::Local))
    }

    /// Passes a frame from the QP `sender` to its destination device or to the switch.
    fn deliver<'a>(
        &mut self,
        round: &mut Round<'a>,
        kind: LinkKind,
        sender: QpRef,
        frame: &Frame<'a>,
    ) -> Delivery {
        let (route, header) = (&frame.route, &frame.packet.header);
        let from = (self.device_at(round, Mac(route.source_mac)))
            .filter(|from| (from.dev, from.port) == (sender.dev, frame.port))
            .filter(|_| route.source != NO_GID && route.is_valid());
        let to = self.device_at(round, Mac(route.destination_mac));
        // A QP that NAKs its own request enters the error state as soon as the NAK has left, and so
        // could not receive that NAK through the switch.
        let naks_itself =
            to == from && header.destination.0 == sender.qpn.0 && header.body.is_fatal_nak();
        let is_forged = |to: &Device| {
            (to.expected_sender(frame))
                .is_some_and(|(hop, peer)| (self.device_at(round, hop), peer) != (from, sender.qpn))
        };
        let delivery = match (from, to) {
            (None, _) => Delivery::NoRoute,
            (_, Some(to)) if is_forged(&round.devices[to.dev]) => {
                round.devices[to.dev].count_forged(to.port);
                Delivery::Dropped
            }
            (Some(from), Some(to))
                if (kind == LinkKind::Local && round.is_local(from, to)) || naks_itself =>
            {
                round.devices[to.dev].receive(to.port, frame, &round.memories[to.dev]);
                Delivery::Local(to.dev)
            }
            (Some(from), _) => self.send_on_wire(round, sender, from, frame),
        };
        let routed = !matches!(delivery, Delivery::NoRoute);
        round.devices[sender.dev].sent(sender.qpn, frame, routed, &round.memories[sender.dev]);
        delivery
    }

    fn send_on_wire(
        &mut self,
        round: &mut Round<'_>,
        sender: QpRef,
        from: DevicePort,
        frame: &Frame<'_>,
    ) -> Delivery {
        let Some(bytes) = frame.encode(&mut self.buffer) else {
            return Delivery::NoRoute;
        };
        match round.devices[sender.dev].strike(sender.qpn) {
            Some(Strike::Drop) => return Delivery::Dropped,
            Some(Strike::Corrupt) => ferrule_fabric::corrupt(bytes),
            None => {}
        }
        (round.switch.send(from.switch_port, bytes, round.now))
            .map_or(Delivery::NoRoute, Delivery::Wire)
    }
}

/// Returns how many of a QP's packets may be coalesced on the local link to the device `to`. That is
/// one, unless its peer is connected to it and has the same path MTU.
fn coalescing_limit(round: &Round<'_>, QpRef { dev, qpn }: QpRef, to: usize) -> u32 {
    let agrees = |(peer, mtu)| round.devices[to].connection(peer) == Some((qpn, mtu));
    match round.devices[dev].connection(qpn).is_some_and(agrees) {
        // A payload in foreign memory is in one piece, and each piece costs two system calls.
        true if round.memories[dev].has_foreign() && round.memories[to].has_foreign() => {
            FOREIGN_QUANTUM
        }
        true => MAX_COALESCED,
        false => 1,
    }
}

/// Passes a multicast frame to a device, if that has a QP attached to any multicast group.
fn receive_multicast(
    round: &mut Round<'_>,
    DevicePort { dev, port, .. }: DevicePort,
    bytes: &mut [u8],
) {
    let device = &mut round.devices[dev];
    if device.has_groups() {
        match Frame::decode(bytes) {
            Ok(frame) => device.receive_multicast(port, &frame, &round.memories[dev]),
            Err(error) => device.discard(port, error),
        }
    }
}
