// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 on the local link and on the wire link.
//!
//! On the wire link, packets to and from an uplink are coalesced too, but only inside the adapter.
//!
//! Multicast goes through the switch on both links, so that there is one path to each member.

mod receive;
mod secondary;

use std::ops::ControlFlow;

use ferrule_device::{Device, Frame, NO_GID, Route};
use ferrule_fabric::{Diverted, FrameQueue, PolledUplinks};
use ferrule_transport::Mac;
use ferrule_transport::roce::{self, MAX_FRAME};
use vm_memory::VolatileSlice;

use crate::link::{Link, LinkKind, LinkProtocol, QpRef, Quantum, Round};
use crate::network::{Delivery, Hop, Network, Path, connected_peer, encode, is_fatal_to_sender};
use crate::topology::DevicePort;
use secondary::SecondaryMacs;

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
        self.choose_path(round, qp)
    }

    #[inline]
    fn step(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        path: &mut Path,
        quantum: &mut Quantum,
    ) -> ControlFlow<()> {
        self.send_next(round, qp, path, quantum)
    }

    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, diverted: &[Diverted]) {
        self.receive_inbox(round, frames, diverted);
    }

    fn receive_uplinks(&mut self, round: &mut Round<'_>, uplinks: &mut PolledUplinks) {
        self.receive_in_place(round, uplinks);
    }

    fn peer_on(path: &Path) -> Option<usize> {
        path.peer()
    }
}

impl Network for Roce {
    type Address = Mac;
    const HAS_DIRECT_WRITES: bool = true;

    fn hop(&self, round: &Round<'_>, qp: QpRef) -> Option<Hop<Mac>> {
        let (port, to) = round.devices[qp.dev].next_hop(qp.qpn)?;
        let own = round.topology.device_port(qp.dev, port)?;
        let local = self
            .device_at(round, to)
            .filter(|peer| round.is_local(own, *peer));
        let from = own.switch_port;
        Some(local.map_or(Hop::Switch { from, to }, Hop::Local))
    }
    fn room(&self, round: &Round<'_>, from: usize, to: Mac) -> usize {
        round.switch.room(from, to, round.now)
    }

    fn cuts_through(&self, round: &Round<'_>, from: usize, to: Mac) -> bool {
        round.switch.cuts_through(from, to)
    }

    #[inline]
    fn carry<'a>(
        &mut self,
        round: &mut Round<'a>,
        kind: LinkKind,
        sender: QpRef,
        frame: &Frame<'a>,
    ) -> Delivery {
        let Route::Ethernet(route) = &frame.route else {
            return Delivery::NoRoute;
        };
        let from = (self.device_at(round, Mac(route.source_mac)))
            .filter(|from| (from.dev, from.port) == (sender.dev, frame.port))
            .filter(|_| route.source != NO_GID && route.is_valid());
        let to = self.device_at(round, Mac(route.destination_mac));
        let naks_itself = to == from && is_fatal_to_sender(sender, frame);
        let is_forged = |to: &Device| {
            (to.expected_sender(frame))
                .is_some_and(|(hop, peer)| (self.device_at(round, hop), peer) != (from, sender.qpn))
        };
        match (from, to) {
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
            (Some(from), _) => self.send_on_wire(round, sender, from, frame, route),
        }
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

    /// Returns the device port that has the address `mac`.
    #[inline]
    fn device_at(&self, round: &Round<'_>, mac: Mac) -> Option<DevicePort> {
        (round.topology.device_at(mac)).or_else(|| self.secondary_macs.owner(mac))
    }

    fn send_on_wire(
        &mut self,
        round: &mut Round<'_>,
        sender: QpRef,
        from: DevicePort,
        frame: &Frame<'_>,
        route: &roce::Route,
    ) -> Delivery {
        if frame.packets > 1 {
            let (port, packets) = (from.switch_port, frame.coalesced(*route));
            let fill =
                |offset, part: VolatileSlice<'_>| frame.packet.payload.read_volatile(offset, part);
            return (round.switch.send_coalesced(port, &packets, fill, round.now))
                .map_or(Delivery::NoRoute, Delivery::Wire);
        }
        let bytes = match encode(round, sender, frame, &mut self.buffer) {
            Ok(bytes) => bytes,
            Err(outcome) => return outcome,
        };
        (round.switch.send(from.switch_port, bytes, round.now))
            .map_or(Delivery::NoRoute, Delivery::Wire)
    }
}
