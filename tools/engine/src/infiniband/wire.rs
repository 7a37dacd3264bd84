// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An encoded packet's way: along its sender's link, across the subnet, and along its receiver's link.

use ferrule_device::{Frame, Route};
use ferrule_subnet::{Arrival, Destination, Load, ManagementPacket};
use ferrule_transport::infiniband::{self, Decoded, MAX_PACKET};

use super::{InfiniBand, adapter_port, admit, device_port, load_of, node_port};
use crate::link::Round;
use crate::network::Network;
use crate::topology::DevicePort;

/// Calls `send` with the bytes of a packet that an agent or a switch has made.
pub(super) fn with_encoded(packet: &ManagementPacket, send: impl FnOnce(&[u8])) {
    let ManagementPacket { route, header, mad } = packet;
    let buffer = &mut [0; MAX_PACKET];
    if let Some(bytes) = infiniband::encode(buffer, route, header, 256, |place| {
        place.copy_from_slice(mad)
    }) {
        send(bytes);
    }
}

/// Sends a MAD from a switch along the link to a device. `origin` is the port whose packet has caused it.
pub(super) fn deliver_mad(round: &Round<'_>, origin: Option<DevicePort>, (to, packet): &Arrival) {
    if let Some(to) = device_port(round.topology, *to) {
        let ports = (origin.unwrap_or(to).switch_port, to.switch_port);
        with_encoded(packet, |bytes| {
            round.switch.leave_subnet(ports, bytes, round.now)
        });
    }
}

impl InfiniBand {
    pub(super) fn send_on_wire(&mut self, round: &Round<'_>, from: DevicePort, packet: &[u8]) {
        if round
            .switch
            .enter_subnet(from.switch_port, packet, round.now)
        {
            self.cross(round, from, packet);
        }
    }

    /// Takes a packet that has crossed the link from a device's port to its receivers' links.
    pub(super) fn cross(&mut self, round: &Round<'_>, from: DevicePort, packet: &[u8]) {
        // As in a switch that cuts through, only the receiver finds out whether the packet is damaged.
        let Ok(Decoded {
            route,
            header,
            payload,
        }) = infiniband::parse(packet)
        else {
            return round.switch.capture_in_subnet(packet, round.now);
        };
        let load = Load::of(&route, &header, 1, payload.len().try_into().unwrap_or(0));
        let leave = |to| {
            if let Some(to) = device_port(round.topology, to) {
                (round.switch).leave_subnet((from.switch_port, to.switch_port), packet, round.now);
            }
        };
        if route.destination.is_multicast() {
            if node_port(round.devices, from).is_some_and(|port| port.transmit(&route, load)) {
                round.switch.capture_in_subnet(packet, round.now);
                let members = self.subnet.replicate(adapter_port(from), &route, load);
                // The sender's own QPs get the packet too, and not from a switch.
                members
                    .into_iter()
                    .chain([adapter_port(from)])
                    .for_each(leave);
            }
            return;
        }
        let at = match self.route(round, from, &route, load) {
            Some(Destination::Adapter(to)) => return leave(to),
            Some(Destination::Switch(at)) => Some(at),
            None => None,
        };
        round.switch.capture_in_subnet(packet, round.now);
        let mad = packet[payload]
            .try_into()
            .ok()
            .filter(|_| infiniband::decode(packet).is_ok());
        let answer = |(at, mad)| {
            (self.subnet).manage(at, ManagementPacket { route, header, mad }, round.now)
        };
        if let Some(arrival) = at.zip(mad).and_then(answer) {
            deliver_mad(round, Some(from), &arrival);
        }
    }

    /// Passes a packet that has crossed the link to a device's port to that device.
    pub(super) fn arrive(&mut self, round: &mut Round<'_>, at: DevicePort, packet: &mut [u8]) {
        let frame = match Frame::decode_infiniband(packet) {
            Ok(frame) => frame,
            Err(error) => {
                node_port(round.devices, at).inspect(|port| port.count_error());
                return round.devices[at.dev].discard(at.port, error);
            }
        };
        match &frame.route {
            Route::InfiniBand(route) if !admit(round, at, route, load_of(route, &frame)) => {}
            route if route.is_multicast() => {
                round.devices[at.dev].receive_multicast(at.port, &frame, &round.memories[at.dev]);
            }
            _ => self.receive_from_wire(round, at, &frame),
        }
    }
}
