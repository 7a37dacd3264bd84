// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 on the local link and on the wire link.
//!
//! The local link passes packets from one device to another in this process, and queues nothing.
//! The receiver copies a packet's payload straight from the sender's memory, and its response
//! arrives before the next packet leaves. Consecutive packets of an RC message are coalesced into
//! one [`Frame`]. The wire link instead encodes each packet as an Ethernet frame for the switch.
//! Packets to and from an uplink are coalesced too, but only inside the adapter.
//!
//! The link is chosen anew for each quantum, so traffic moves to the wire link while either port's
//! link has faults, and returns when they end.
//!
//! Multicast goes through the switch on both links, so that there is one path to each member.

mod receive;
mod secondary;

use std::ops::ControlFlow;

use ferrule_device::{
    Device, DirectWrites, Frame, MAX_PAYLOAD_PAGES, NO_GID, OVERHEAD, Sleep, Step, Strike,
};
use ferrule_fabric::{Diverted, FrameQueue, PolledUplinks};
use ferrule_hw::Qpn;
use ferrule_transport::roce::{Coalesced, MAX_FRAME};
use ferrule_transport::{Body, Mac, Payload as _, Request};

use crate::link::{Link, LinkKind, LinkProtocol, QpRef, Quantum, Round};
use crate::topology::DevicePort;
use secondary::SecondaryMacs;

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
#[derive(Clone, Copy)]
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
    /// The peer, while it is worth trying to execute small writes to it directly.
    direct: Option<QpRef>,
}

/// The link's state in RoCEv2 mode.
#[derive(Clone)]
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
        let hop = self.hop(round, qp);
        let room = match hop {
            Some(Hop::Switch { from, to }) => round.switch.room(from, to, round.now),
            Some(Hop::Local(_)) | None => usize::MAX,
        };
        if room == 0 {
            round.devices[qp.dev].sleep(qp.qpn, Sleep::Blocked);
            return None;
        }
        let (device, peer) = (&round.devices[qp.dev], connected_peer(round, qp, hop));
        let connection = device.connection(qp.qpn);
        let coalesce = match (peer, hop, connection) {
            (Some(_), ..) => MAX_PAYLOAD_PAGES,
            (None, Some(Hop::Switch { from, to }), Some((_, mtu)))
                if !device.awaits_packet() && round.switch.cuts_through(from, to) =>
            {
                mtu.packets(Coalesced::MAX_PAYLOAD)
            }
            _ => 1,
        };
        Some(Path {
            kind: match hop {
                Some(Hop::Switch { .. }) | None if connection.is_some() => LinkKind::Wire,
                _ if device.awaits_packet() => LinkKind::Wire,
                _ => round.kind,
            },
            coalesce,
            room,
            direct: peer,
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
                let is_small_write = matches!(
                    frame.packet.header.body,
                    Body::Request(Request::Write {
                        first: Some(_),
                        last: Some(None)
                    }) if frame.packets == 1
                );
                if is_small_write && round.devices[qp.dev].has_send_wqes(qp.qpn) {
                    (path.direct).take_if(|peer| !write_directly(round, qp, *peer, quantum));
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
        self.receive_inbox(round, frames, diverted);
    }

    fn receive_uplinks(&mut self, round: &mut Round<'_>, uplinks: &mut PolledUplinks) {
        self.receive_in_place(round, uplinks);
    }

    fn peer_on(path: &Path) -> Option<usize> {
        Some(path.direct?.dev)
    }
}

impl Link<Roce> {
    /// Runs one round for the devices in `own`, while other threads have the rest. Returns `Break`
    /// on finding work that needs another device or the switch, and leaves that work undone.
    pub(crate) fn run_part(&mut self, round: &mut Round<'_>, own: &[usize]) -> ControlFlow<()> {
        for &dev in own {
            round.devices[dev].poll(&round.memories[dev]);
            if round.devices[dev].has_gid_change() || round.switch.has_events() {
                return ControlFlow::Break(());
            }
            if let Some((qpn, class)) = round.devices[dev].next_ready() {
                let qp = QpRef { dev, qpn };
                if connected_peer(round, qp, self.protocol.hop(round, qp)).is_none() {
                    round.devices[dev].wake(qpn);
                    return ControlFlow::Break(());
                }
                self.run_qp(round, qp, class);
            }
        }
        ControlFlow::Continue(())
    }
}

impl Roce {
    pub(crate) fn new() -> Self {
        Self {
            secondary_macs: SecondaryMacs::default(),
            buffer: Box::new([0; MAX_FRAME]),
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
        if frame.packets > 1 {
            let (port, packets) = (from.switch_port, frame.coalesced());
            let fill = |offset, part: &mut [u8]| frame.packet.payload.read(offset, part);
            return (round.switch.send_coalesced(port, &packets, fill, round.now))
                .map_or(Delivery::NoRoute, Delivery::Wire);
        }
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

/// Returns a QP's peer, if its `hop` is on the local link and the peer is connected to it with the
/// same path MTU.
fn connected_peer(round: &Round<'_>, qp: QpRef, hop: Option<Hop>) -> Option<QpRef> {
    let Hop::Local(DevicePort { dev, .. }) = hop? else {
        return None;
    };
    let (qpn, mtu) = round.devices[qp.dev].connection(qp.qpn)?;
    (round.devices[dev].connection(qpn) == Some((qp.qpn, mtu))).then_some(QpRef { dev, qpn })
}

/// Executes the small writes that follow one which `qp` has just sent to `peer`, for the rest of a
/// quantum. Returns whether there were any.
fn write_directly(round: &mut Round<'_>, qp: QpRef, peer: QpRef, quantum: &mut Quantum) -> bool {
    let (memory, mut writes) = (&round.memories[qp.dev], DirectWrites::default());
    let to = (
        &round.devices[peer.dev],
        peer.qpn,
        &round.memories[peer.dev],
    );
    round.devices[qp.dev].write_directly((qp.qpn, memory), to, quantum.left, &mut writes);
    if writes.messages > 0 {
        round.devices[peer.dev].received_directly(peer.qpn, &writes);
        round.devices[qp.dev].sent_directly(qp.qpn, &writes, memory);
        quantum.spend(writes.messages, writes.bytes);
    }
    writes.messages > 0
}
