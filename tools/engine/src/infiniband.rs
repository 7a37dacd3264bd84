// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand on the local link and on the wire link.
//!
//! On both links a packet goes where the forwarding tables of the [`Subnet`] send it, and each port on
//! its way checks and counts it. Management datagrams and multicast always take the wire link.

mod wire;

use std::ops::ControlFlow;
use std::time::Duration;

use ferrule_device::{Device, Frame, Route};
use ferrule_fabric::{Diverted, FrameQueue, Switch};
use ferrule_hw::Qpn;
use ferrule_subnet::{AdapterPort, Adapters, Destination, Load, Node, Port, PortState, Subnet};
use ferrule_transport::infiniband::{self, MAX_PACKET};
use ferrule_transport::{self as transport, Payload as _};

use crate::link::{LinkKind, LinkProtocol, QpRef, Quantum, Round};
use crate::network::{Delivery, Hop, Network, Path, encode, is_fatal_to_sender};
use crate::topology::{DevicePort, Topology};

/// The link's state in InfiniBand mode. A device's index is also its index in the subnet.
pub(crate) struct InfiniBand {
    pub(crate) subnet: Subnet,
    /// The buffer in which a QP's packet is encoded. It is absent only while it is in use.
    buffer: Option<Box<[u8; MAX_PACKET]>>,
    /// The routes that the current quantum has taken on the local link since its last packet on the wire
    /// link, which alone can manage the subnet. Each is followed once to find it, and once to count its
    /// load.
    taken: Vec<TakenRoute>,
}

/// A route that leads to a port which admits its packets.
struct TakenRoute {
    from: DevicePort,
    route: infiniband::Route,
    to: DevicePort,
    /// The packets that the ports on the way have yet to count.
    load: Load,
}

/// The devices, as the subnet's channel adapters.
struct Devices<'a> {
    devices: &'a mut [Device],
    topology: &'a Topology,
    switch: &'a Switch,
}

impl Adapters for Devices<'_> {
    fn node(&mut self, adapter: usize) -> Option<&mut Node> {
        self.devices.get_mut(adapter)?.node_mut()
    }

    fn is_plugged(&self, port: AdapterPort) -> bool {
        device_port(self.topology, port)
            .is_some_and(|port| self.switch.link_state(port.switch_port).up)
    }
}

#[inline]
fn device_port(topology: &Topology, port: AdapterPort) -> Option<DevicePort> {
    topology.device_port(port.adapter, usize::from(port.number).checked_sub(1)?)
}

#[inline]
fn adapter_port(port: DevicePort) -> AdapterPort {
    AdapterPort {
        adapter: port.dev,
        number: port.port.to_le_bytes()[0] + 1,
    }
}

/// Returns the state that the subnet manager has given to a device's port.
#[inline]
pub(crate) fn node_port(devices: &[Device], port: DevicePort) -> Option<&Port> {
    Some(devices[port.dev].node()?.port(adapter_port(port).number))
}

/// Returns the load of a frame on `route`.
#[inline]
fn load_of(route: &infiniband::Route, frame: &Frame<'_>) -> Load {
    Load::of(
        route,
        &frame.packet.header,
        frame.packets,
        frame.packet.payload.length(),
    )
}

/// Returns whether a packet is for the port that sends it, and so never leaves that port.
#[inline]
fn loops_back(port: &Port, route: &infiniband::Route) -> bool {
    port.path_bits(route.destination).is_some()
        && (route.is_management || port.state() == PortState::Active)
}

impl InfiniBand {
    pub(crate) fn new() -> Self {
        Self {
            subnet: Subnet::default(),
            buffer: None,
            taken: Vec::new(),
        }
    }

    /// Returns where unicast packets from a device's port end, and counts them as `load` at each port that
    /// they cross. That leaves out the port of the device that receives them.
    #[inline]
    fn route(
        &self,
        round: &Round<'_>,
        from: DevicePort,
        route: &infiniband::Route,
        load: Load,
    ) -> Option<Destination> {
        let port = node_port(round.devices, from)?;
        if loops_back(port, route) {
            return Some(Destination::Adapter(adapter_port(from)));
        }
        (port.transmit(route, load))
            .then(|| self.subnet.forward(adapter_port(from), route, load))?
    }

    /// Returns the device's port that unicast packets from `from` would reach, and counts nothing.
    #[inline]
    fn receiver(
        &self,
        round: &Round<'_>,
        from: DevicePort,
        route: &infiniband::Route,
    ) -> Option<DevicePort> {
        match self.route(round, from, route, Load::default())? {
            Destination::Adapter(port) => device_port(round.topology, port),
            Destination::Switch(_) => None,
        }
    }

    /// Counts the load of the routes that have been taken, and forgets them.
    fn count_taken(&mut self, round: &Round<'_>) {
        while let Some(TakenRoute {
            from,
            route,
            to,
            load,
        }) = self.taken.pop()
        {
            self.route(round, from, &route, load);
            admit(round, to, &route, load);
        }
    }

    /// Brings the links up to date with the cables and the ports, and tells the drivers and the subnet
    /// manager.
    fn update_links(&mut self, round: &mut Round<'_>) {
        self.subnet.update_links(&mut Devices {
            devices: round.devices,
            topology: round.topology,
            switch: round.switch,
        });
        for (device, memory) in round.devices.iter_mut().zip(round.memories) {
            device.report_port_events(memory);
        }
        for trap in self.subnet.send_traps() {
            wire::deliver_mad(round, None, &trap);
        }
    }
}

/// Counts packets at the device's port that they have reached, and returns whether it takes them.
#[inline]
fn admit(round: &Round<'_>, at: DevicePort, route: &infiniband::Route, load: Load) -> bool {
    node_port(round.devices, at).is_some_and(|port| {
        // A packet with the port's own SLID has been looped back, and has crossed no link.
        port.path_bits(route.source).is_some() || port.receive(route, load)
    })
}

impl Network for InfiniBand {
    /// The switch port of the receiving device, if the packet is for one.
    type Address = Option<usize>;
    const HAS_DIRECT_WRITES: bool = false;

    fn hop(&self, round: &Round<'_>, qp: QpRef) -> Option<Hop<Option<usize>>> {
        let (port, route) = round.devices[qp.dev].next_route(qp.qpn)?;
        let from = round.topology.device_port(qp.dev, port)?;
        Some(match self.receiver(round, from, &route) {
            Some(to) if round.is_local(from, to) => Hop::Local(to),
            to => Hop::Switch {
                from: from.switch_port,
                to: to.map(|to| to.switch_port),
            },
        })
    }

    fn room(&self, round: &Round<'_>, from: usize, to: Option<usize>) -> usize {
        round.switch.room_in_subnet(from, to, round.now)
    }

    fn carry<'a>(
        &mut self,
        round: &mut Round<'a>,
        kind: LinkKind,
        sender: QpRef,
        frame: &Frame<'a>,
    ) -> Delivery {
        let (Route::InfiniBand(route), Some(from)) = (
            &frame.route,
            round.topology.device_port(sender.dev, frame.port),
        ) else {
            return Delivery::NoRoute;
        };
        let header = &frame.packet.header;
        // A QP's requests and its peer's responses take turns, so the last two routes are enough.
        let taken = (0..self.taken.len())
            .rev()
            .take(2)
            .find(|at| self.taken[*at].from == from && self.taken[*at].route == *route);
        let to = taken.map_or_else(
            || self.receiver(round, from, route),
            |at| Some(self.taken[at].to),
        );
        // All processes of a guest share its LID, so the receiver could not tell this by itself.
        let peer = to.and_then(|to| {
            Some((
                to,
                round.devices[to.dev]
                    .connection(Qpn(header.destination.0))?
                    .0,
            ))
        });
        if let Some((to, _)) = peer.filter(|(_, peer)| *peer != sender.qpn) {
            round.devices[to.dev].count_forged(to.port);
            return Delivery::Dropped;
        }

        let is_mad = matches!(
            header.destination,
            transport::Qpn::SMI | transport::Qpn::GSI
        );
        let is_local = |to: &DevicePort| {
            (kind == LinkKind::Local && !is_mad && round.is_local(from, *to))
                || (*to == from && is_fatal_to_sender(sender, frame))
        };
        if let Some(to) = to.filter(is_local) {
            let load = load_of(route, frame);
            match taken {
                Some(at) => self.taken[at].load += load,
                // Only a quantum has this kind of link.
                None if kind == LinkKind::Local && admit(round, to, route, Load::default()) => {
                    let route = *route;
                    self.taken.push(TakenRoute {
                        from,
                        route,
                        to,
                        load,
                    });
                }
                None => {
                    self.route(round, from, route, load);
                    if !admit(round, to, route, load) {
                        return Delivery::Dropped;
                    }
                }
            }
            round.devices[to.dev].receive(to.port, frame, &round.memories[to.dev]);
            return Delivery::Local(to.dev);
        }
        if frame.packets > 1 {
            // The packets were coalesced for a route that has ended since, and will be sent again.
            return Delivery::Dropped;
        }

        self.count_taken(round);
        let mut buffer = self
            .buffer
            .take()
            .unwrap_or_else(|| Box::new([0; MAX_PACKET]));
        let delivery = encode(round, sender, frame, &mut buffer).map(|packet| {
            self.send_on_wire(round, from, packet);
            match route.destination.is_multicast() && round.switch.is_inbox_congested() {
                true => Delivery::Wire(0),
                false => {
                    Delivery::Wire(self.room(round, from.switch_port, to.map(|to| to.switch_port)))
                }
            }
        });
        self.buffer = Some(buffer);
        delivery.unwrap_or_else(|outcome| outcome)
    }
}

impl LinkProtocol for InfiniBand {
    type Path = Path;

    fn sync(&mut self, round: &mut Round<'_>) {
        let has_work = |device: &Device| device.node().is_some_and(Node::has_work);
        if !self.subnet.links_changed() && !round.devices.iter().any(has_work) {
            return;
        }
        let nodes = round.devices.iter_mut().filter_map(Device::node_mut);
        if nodes.fold(self.subnet.links_changed(), |any, node| {
            any | node.take_link_change()
        }) {
            self.update_links(round);
        }
        for adapter in 0..round.devices.len() {
            while let Some((number, trap)) =
                round.devices[adapter].node_mut().and_then(Node::take_trap)
            {
                if let Some(from) = device_port(round.topology, AdapterPort { adapter, number }) {
                    wire::with_encoded(&trap, |packet| self.send_on_wire(round, from, packet));
                }
            }
        }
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

    fn receive(&mut self, round: &mut Round<'_>, packets: &mut FrameQueue, diverted: &[Diverted]) {
        for (packet, diverted) in packets.frames().zip(diverted) {
            match *diverted {
                Diverted::ToSubnet(port) => {
                    (round.topology.device_on(port)).map(|from| self.cross(round, from, packet))
                }
                Diverted::ToDevice(port) => {
                    (round.topology.device_on(port)).map(|at| self.arrive(round, at, packet))
                }
                Diverted::FromGuest(_) | Diverted::FromPort(..) | Diverted::ToGuest(_) => None,
            };
        }
    }

    fn end_quantum(&mut self, round: &mut Round<'_>) {
        self.count_taken(round);
    }

    fn links_changed(&mut self, round: &mut Round<'_>) {
        self.update_links(round);
    }

    fn deadline(&self) -> Option<Duration> {
        self.subnet.links_changed().then_some(Duration::ZERO)
    }

    fn peer_on(path: &Path) -> Option<usize> {
        path.peer()
    }
}
