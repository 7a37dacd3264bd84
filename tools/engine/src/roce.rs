// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 on the local link and on the wire link.
//!
//! The local link hands packets from one device to another in this process, and queues nothing.
//! A packet's payload is still in the sender's memory when the receiver copies it, and the response
//! comes back before the next packet leaves. Consecutive packets of an RC message go as one bundle.
//! The wire link encodes frames for the switch.
//!
//! Multicast goes through the switch on either link, so that there is one path to each member.

mod secondary;

use std::ops::ControlFlow;

use ferrule_device::{Device, Frame, NO_GID, OVERHEAD, Sleep, Step};
use ferrule_fabric::{FrameQueue, TcpSource};
use ferrule_hw::Qpn;
use ferrule_transport::Mac;
use ferrule_transport::roce::MAX_FRAME;
use ferrule_transport::{Body, Payload as _, Request};

use crate::link::{LinkKind, Protocol, QpRef, Quantum, Round, SHORT_QUANTUM};
use secondary::SecondaryMacs;

/// The most packets in a bundle. A payload can refer to this many pages.
const MAX_BUNDLE: u32 = 16;
/// The most responses that are sent as soon as a frame arrives: a CNP, the data of a short RDMA READ,
/// and an acknowledgement.
const IMMEDIATE_RESPONSES: u32 = 3;

/// Where a frame went.
enum Delivery {
    /// To the device with this index.
    Local(usize),
    /// To the switch, which has room for this many more bytes.
    Wire(usize),
    /// To a QP that dropped it, because it is connected to another QP.
    Forged,
    Nowhere,
}

pub(crate) struct Path {
    kind: LinkKind,
    /// The most packets that one frame may stand for.
    bundle: u32,
    /// The bytes that the next hop has room for.
    room: usize,
}

pub(crate) struct Roce {
    secondary_macs: SecondaryMacs,
    /// Where a frame for the switch is encoded.
    buffer: Box<[u8; MAX_FRAME]>,
}

impl Protocol for Roce {
    type Path = Path;

    fn sync(&mut self, round: &mut Round<'_>) {
        self.secondary_macs.update(round.devices, round.switch);
    }

    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Path> {
        let room = self.room(round, qp).unwrap_or(usize::MAX);
        if room == 0 {
            round.devices[qp.port].sleep(qp.qpn, Sleep::Blocked);
            return None;
        }
        let kind = round.kind;
        let bundle = if self.can_bundle(round, qp) {
            MAX_BUNDLE
        } else {
            1
        };
        Some(Path { kind, bundle, room })
    }

    #[inline]
    fn step(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        path: &mut Path,
        quantum: &mut Quantum,
    ) -> ControlFlow<()> {
        let (memory, bundle) = (&round.memories[qp.port], path.bundle);
        let max_packets = |quantum: &Quantum| quantum.left.clamp(1, bundle);
        let mut frame = match round.devices[qp.port].transmit(qp.qpn, memory, max_packets(quantum))
        {
            Step::Idle => return ControlFlow::Break(()),
            Step::Worked => {
                quantum.spend(1, 0);
                return ControlFlow::Continue(());
            }
            Step::Frame(frame) => frame,
        };
        let length = frame.packet.payload.length();
        quantum.spend(frame.packets, length);
        // The QP's next quantum may be far off, and its retransmission timer is running.
        let is_last =
            quantum.left == 0 || path.room <= (length + (frame.packets + 1) * OVERHEAD) as usize;
        let header = &mut frame.packet.header;
        header.ack_request |= is_last && matches!(header.body, Body::Request(_));

        match self.deliver(round, path.kind, qp, &frame) {
            Delivery::Local(port) => {
                // The first response is sent even if the quantum is used up. Otherwise a receiver
                // that sees its completion could destroy its QP before the acknowledgement has left.
                let qpn = Qpn(frame.packet.header.destination.0);
                while let Some((packets, length)) =
                    self.respond(round, QpRef { port, qpn }, max_packets(quantum))
                {
                    quantum.spend(packets, length);
                    if quantum.left == 0 {
                        break;
                    }
                }
            }
            Delivery::Wire(0) => quantum.left = 0,
            Delivery::Wire(room) => path.room = room,
            Delivery::Forged | Delivery::Nowhere => {}
        }
        if Mac(frame.route.destination_mac).is_group() {
            // The rest of this quantum's packets must not overtake the multicast.
            path.kind = LinkKind::Wire;
        }
        ControlFlow::Continue(())
    }

    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, _: Vec<TcpSource>) {
        for frame in frames.frames() {
            match Mac::of_frame(frame).and_then(|[to, _]| self.device_at(round, to)) {
                Some(port) => self.receive_unicast(round, port, frame),
                None => receive_multicast(round, frame),
            }
        }
    }

    /// A packet takes much longer if this thread both encodes and decodes it.
    fn short_quantum(&self, round: &Round<'_>, qp: QpRef) -> u32 {
        let next_hop = round.devices[qp.port].next_hop(qp.qpn);
        match (
            round.kind,
            next_hop.and_then(|to| self.device_at(round, to)),
        ) {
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

    /// Hands a frame from the switch to its device, and responds to it before any command can run.
    fn receive_unicast(&mut self, round: &mut Round<'_>, port: usize, bytes: &mut [u8]) {
        let (device, switch) = (&mut round.devices[port], round.switch);
        let frame = match Frame::decode(bytes) {
            Ok(frame) => frame,
            Err(defect) => return device.discard(defect),
        };
        // The switch lets no port use another's address. Elsewhere, routes may differ by direction.
        let source = Mac(frame.route.source_mac);
        let forged = |(hop, _)| hop != source && switch.belong_to_different_ports(hop, source);
        if device.expected_sender(&frame).is_some_and(forged) {
            return device.count_forged();
        }
        if !device.receive(&frame, &round.memories[port]) {
            return;
        }
        let header = frame.packet.header;
        let qpn = Qpn(header.destination.0);
        let qp = QpRef { port, qpn };
        // Of an RDMA READ's data, only the first packet is sent outside the QP's quantum.
        let mut data = matches!(header.body, Body::Request(Request::Read(_)))
            && self.room(round, qp) > Some(0);
        for _ in 0..IMMEDIATE_RESPONSES {
            if (self.respond(round, qp, std::mem::take(&mut data).into())).is_none() {
                break;
            }
        }
    }

    /// Sends a QP's next response, with up to `max_packets` of an RDMA READ's data. Returns the number
    /// of its packets and the length of its payload.
    fn respond(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        max_packets: u32,
    ) -> Option<(u32, u32)> {
        let frame =
            round.devices[qp.port].respond(qp.qpn, &round.memories[qp.port], max_packets)?;
        self.deliver(round, round.kind, qp, &frame);
        Some((frame.packets, frame.packet.payload.length()))
    }

    /// Returns whether a QP's peer is on the local link, is connected to it and has the same path MTU.
    fn can_bundle(&self, round: &Round<'_>, QpRef { port, qpn }: QpRef) -> bool {
        let agrees = || {
            let device = &round.devices[port];
            let (peer, mtu) = device.connection(qpn)?;
            let other = &round.devices[self.device_at(round, device.next_hop(qpn)?)?];
            Some(other.connection(peer)? == (qpn, mtu))
        };
        round.kind == LinkKind::Local && agrees() == Some(true)
    }

    /// Returns the index of the device that has the address `mac`.
    fn device_at(&self, round: &Round<'_>, mac: Mac) -> Option<usize> {
        let own = round.devices.iter().position(|device| device.mac() == mac);
        own.or_else(|| self.secondary_macs.holder(mac))
    }

    /// Returns how many bytes a QP's next hop has room for, if it has a next hop.
    fn room(&self, round: &Round<'_>, qp: QpRef) -> Option<usize> {
        let device = &round.devices[qp.port];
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
        let (route, header, from) = (&frame.route, &frame.packet.header, Some(sender.port));
        let to = self.device_at(round, Mac(route.destination_mac));
        // A QP that NAKs its own request fails once the NAK has left, and so could not receive that
        // NAK from the switch.
        let naks_itself =
            to == from && header.destination.0 == sender.qpn.0 && header.body.is_refusal();
        let is_forged = |to: &Device| {
            (to.expected_sender(frame))
                .is_some_and(|(hop, peer)| (self.device_at(round, hop), peer) != (from, sender.qpn))
        };
        let owns_source = self.device_at(round, Mac(route.source_mac)) == from;
        let delivery = match to {
            _ if route.source == NO_GID || !owns_source || !route.is_valid() => Delivery::Nowhere,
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
                .map_or(Delivery::Nowhere, Delivery::Wire),
        };
        let routed = !matches!(delivery, Delivery::Nowhere);
        round.devices[sender.port].sent(sender.qpn, frame, routed, &round.memories[sender.port]);
        delivery
    }
}

/// Offers a frame that is addressed to no single device to all that have joined a multicast group.
fn receive_multicast(round: &mut Round<'_>, bytes: &mut [u8]) {
    let frame = Frame::decode(bytes);
    let devices = round.devices.iter_mut().zip(round.memories);
    for (device, memory) in devices.filter(|(device, _)| device.has_groups()) {
        match &frame {
            Ok(frame) => device.receive_multicast(frame, memory),
            Err(defect) => device.discard(*defect),
        }
    }
}
