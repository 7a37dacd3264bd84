// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A function as the links see it: turns, and frames in and out.

use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::AddressVector;
use ferrule_transport::roce::{self, Defect, Ecn, Route, Vlan};
use ferrule_transport::{Body, Mtu, Packet, Payload as _, Response};

use super::qp::Qp;
use super::{Function, Shared, count};
use crate::classes::Policy;
use crate::dma::AddressSpace;
use crate::frame::Frame;
use crate::mac::Mac;
use crate::payload::Payload;

/// The UDP source ports that RoCEv2 uses have these bits.
const DYNAMIC_PORTS: u16 = 0xc000;
/// How often a queue pair that waits for a port looks whether that port has stalled.
const PARKING_TIME: Duration = Duration::from_millis(250);

/// What one step of a queue pair did.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for each packet"
)]
pub(crate) enum Step<'m> {
    /// Nothing, and it has nothing to do.
    Idle,
    /// Something that sends no packet.
    Worked,
    Frame(Frame<'m>),
}

impl Shared {
    /// Returns where a path's frames go first. One to its own source stays in this port.
    pub(super) fn next_hop(&self, path: &AddressVector) -> Mac {
        match roce::multicast_mac(path.gid) {
            Some(group) => Mac(group),
            None if self.addresses.source(path).gid == path.gid => self.mac,
            None => Mac(path.mac),
        }
    }

    pub(super) fn frame<'m>(
        &self,
        path: &AddressVector,
        packet: Packet<Payload<'m>>,
        mtu: Mtu,
    ) -> Step<'m> {
        let source = self.addresses.source(path);
        // Only what a congestion notification can slow down asks to be marked.
        let ecn = match packet.header.body {
            Body::Request(_)
            | Body::Response {
                response: Response::Read(_),
                ..
            } => Ecn::Capable,
            _ => Ecn::Incapable,
        };
        let route = Route {
            destination_mac: self.next_hop(path).0,
            source_mac: source.mac.unwrap_or(self.mac).0,
            vlan: source.vlan.map(|id| Vlan {
                id,
                priority: path.service_level & 7,
            }),
            source: source.gid,
            destination: path.gid,
            traffic_class: ecn.within(path.traffic_class),
            flow_label: path.flow_label,
            hop_limit: path.hop_limit,
            source_port: path.source_port | DYNAMIC_PORTS,
        };
        Step::Frame(Frame {
            route,
            packets: mtu.packets(packet.payload.length()),
            packet,
            ip_header: None,
        })
    }
}

impl Function {
    /// Picks the queue pair whose turn it is, and says its class. The turn ends in [`Self::rest`],
    /// [`Self::wake`], [`Self::doze`] or [`Self::park`].
    pub(crate) fn next_ready(&mut self, policy: Policy, now: Duration) -> Option<(Qpn, usize)> {
        self.schedule.pop(policy, now)
    }

    /// Charges a class for the bytes of a turn.
    pub(crate) fn charge(&mut self, policy: Policy, class: usize, bytes: u32) {
        self.schedule.charge(policy, class, bytes);
    }

    /// Gives a queue pair another turn.
    pub(crate) fn wake(&mut self, qpn: Qpn) {
        if let Some(qp) = self.qps.get(qpn.0) {
            self.schedule.set_class(qpn, qp.class());
            self.schedule.wake(qpn);
        }
    }

    /// Lets an idle queue pair sleep until its timer expires.
    pub(crate) fn rest(&mut self, qpn: Qpn) {
        let qp = self.qps.get(qpn.0);
        self.schedule.set_class(qpn, qp.map_or(0, Qp::class));
        self.schedule.set_alarm(qpn, qp.and_then(Qp::deadline));
    }

    /// Lets a queue pair sleep until [`Self::unpark`], because its next hop has no room.
    pub(crate) fn park(&mut self, qpn: Qpn, now: Duration) {
        self.schedule.park(qpn);
        self.schedule.set_alarm(qpn, Some(now + PARKING_TIME));
    }

    pub(crate) fn unpark(&mut self) {
        self.schedule.unpark();
    }

    /// Returns where a queue pair's next frame is likely to go.
    pub(crate) fn next_hop(&self, qpn: Qpn) -> Option<Mac> {
        Some(self.shared.next_hop(self.qps.get(qpn.0)?.path()?))
    }

    /// Returns the number of a queue pair's peer and their path MTU, if it is connected.
    pub(crate) fn connection(&self, qpn: Qpn) -> Option<(Qpn, Mtu)> {
        self.qps.get(qpn.0)?.connection()
    }

    /// Lets a queue pair take one step, whose frame stands for up to `most` packets.
    pub(crate) fn transmit<'m>(
        &mut self,
        qpn: Qpn,
        memory: &'m AddressSpace,
        now: Duration,
        most: u32,
    ) -> Step<'m> {
        self.follow_up(memory);
        match self.qps.get_mut(qpn.0) {
            Some(qp) => qp.transmit(&mut self.shared, memory, now, most),
            None => Step::Idle,
        }
    }

    /// Takes a queue pair's next response, if it has one. It has up to `most` packets of a read's
    /// data, which may be none.
    pub(crate) fn respond<'m>(
        &mut self,
        qpn: Qpn,
        memory: &'m AddressSpace,
        now: Duration,
        most: u32,
    ) -> Option<Frame<'m>> {
        match (self.qps.get_mut(qpn.0)?).respond(&mut self.shared, memory, now, most) {
            Step::Frame(frame) => Some(frame),
            Step::Idle | Step::Worked => None,
        }
    }

    /// Tells a queue pair that the link has taken its frame, or had no port for it.
    pub(crate) fn sent(
        &mut self,
        qpn: Qpn,
        frame: &Frame<'_>,
        routed: bool,
        memory: &AddressSpace,
    ) {
        if routed {
            self.shared.count_sent(frame);
        } else {
            count(&mut self.shared.stats.tx_drops, 1);
        }
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.settle(frame.packet.payload.length(), &mut self.shared, memory);
        }
        self.follow_up(memory);
    }

    /// Handles a frame from a link, and returns whether a queue pair took it.
    pub(crate) fn receive<'m>(
        &mut self,
        frame: &Frame<'m>,
        memory: &'m AddressSpace,
        now: Duration,
    ) -> bool {
        let qpn = Qpn(frame.packet.header.destination.0);
        let ours = (self.shared.addresses).is_local(&frame.route.destination, frame.vlan());
        self.offer(ours.then_some(qpn), frame, memory, now)
    }

    /// Returns whether frames for multicast groups concern it.
    pub(crate) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Gives a datagram to each member of its group.
    pub(crate) fn receive_multicast<'m>(
        &mut self,
        frame: &Frame<'m>,
        memory: &'m AddressSpace,
        now: Duration,
    ) {
        let group = roce::group(&frame.route, &frame.packet.header);
        if let Some(group) = group.filter(|_| self.shared.addresses.is_on(frame.vlan())) {
            for qpn in self.groups.members(&group) {
                self.offer(Some(qpn), frame, memory, now);
            }
        }
    }

    /// Lets a queue pair take a frame, and counts the frame as received or as dropped.
    #[inline]
    fn offer<'m>(
        &mut self,
        qpn: Option<Qpn>,
        frame: &Frame<'m>,
        memory: &'m AddressSpace,
        now: Duration,
    ) -> bool {
        let taker = qpn.filter(|qpn| {
            (self.qps.get_mut(qpn.0))
                .is_some_and(|qp| qp.receive(frame, &mut self.shared, memory, now))
        });
        match taker {
            Some(qpn) => {
                self.shared.count_received(frame);
                self.schedule.wake(qpn);
            }
            None => count(&mut self.shared.stats.rx_drops, 1),
        }
        self.follow_up(memory);
        taker.is_some()
    }

    /// Counts a frame from the wire that could not be decoded.
    pub(crate) fn discard(&mut self, defect: Defect) {
        self.shared.count_defect(defect);
    }
}
