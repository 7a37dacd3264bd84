// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A function as the links see it: turns, and frames in and out.

use ferrule_hw::Qpn;
use ferrule_transport::Mac;
use ferrule_transport::roce::{self, Defect};
use ferrule_transport::{Mtu, Payload as _};

use super::Device;
use crate::dma::Dma;
use crate::frame::{Frame, Step};
use crate::port::count;

impl Device {
    /// Returns where a queue pair's next frame is likely to go.
    pub fn next_hop(&self, qpn: Qpn) -> Option<Mac> {
        Some(self.resources.port.next_hop(self.qps.get(qpn.0)?.path()?))
    }

    /// Returns the number of a queue pair's peer and their path MTU, if it is connected.
    pub fn connection(&self, qpn: Qpn) -> Option<(Qpn, Mtu)> {
        self.qps.get(qpn.0)?.connection()
    }

    /// Lets a queue pair take one step, whose frame stands for up to `max_packets` packets.
    pub fn transmit<'m>(&mut self, qpn: Qpn, memory: &'m impl Dma, max_packets: u32) -> Step<'m> {
        self.run_deferred(memory);
        match self.qps.get_mut(qpn.0) {
            Some(qp) => qp.transmit(&mut self.resources, memory, max_packets),
            None => Step::Idle,
        }
    }

    /// Takes a queue pair's next response, if it has one. It has up to `max_packets` packets of a read's
    /// data, which may be none.
    pub fn respond<'m>(
        &mut self,
        qpn: Qpn,
        memory: &'m impl Dma,
        max_packets: u32,
    ) -> Option<Frame<'m>> {
        match (self.qps.get_mut(qpn.0)?).respond(&mut self.resources, memory, max_packets) {
            Step::Frame(frame) => Some(frame),
            Step::Idle | Step::Worked => None,
        }
    }

    /// Tells a queue pair that the link has taken its frame, or had no port for it.
    pub fn sent(&mut self, qpn: Qpn, frame: &Frame<'_>, routed: bool, memory: &impl Dma) {
        if routed {
            self.resources.port.count_sent(frame);
        } else {
            count(&mut self.resources.port.stats.tx_drops, 1);
        }
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.finish_transmit(frame.packet.payload.length(), &mut self.resources, memory);
        }
        self.run_deferred(memory);
    }

    /// Handles a frame from a link, and returns whether a queue pair took it.
    pub fn receive<'m>(&mut self, frame: &Frame<'m>, memory: &'m impl Dma) -> bool {
        let qpn = Qpn(frame.packet.header.destination.0);
        let ours = (self.resources.port).is_local(&frame.route.destination, frame.vlan());
        self.offer(ours.then_some(qpn), frame, memory)
    }

    /// Returns whether frames for multicast groups concern it.
    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Gives a datagram to each member of its group.
    pub fn receive_multicast<'m>(&mut self, frame: &Frame<'m>, memory: &'m impl Dma) {
        let group = roce::group(&frame.route, &frame.packet.header);
        if let Some(group) = group.filter(|_| self.resources.port.is_on(frame.vlan())) {
            for qpn in self.groups.members(&group) {
                self.offer(Some(qpn), frame, memory);
            }
        }
    }

    /// Lets a queue pair take a frame, and counts the frame as received or as dropped.
    #[inline]
    fn offer<'m>(&mut self, qpn: Option<Qpn>, frame: &Frame<'m>, memory: &'m impl Dma) -> bool {
        let taker = qpn.filter(|qpn| {
            (self.qps.get_mut(qpn.0))
                .is_some_and(|qp| qp.receive(frame, &mut self.resources, memory))
        });
        match taker {
            Some(qpn) => {
                self.resources.port.count_received(frame);
                self.scheduler.wake(qpn);
            }
            None => count(&mut self.resources.port.stats.rx_drops, 1),
        }
        self.run_deferred(memory);
        taker.is_some()
    }

    /// Returns the next hop and the remote QPN of the connected QP that a frame is for.
    ///
    /// A packet names its sender only by a GID, which all processes of a guest share and any guest can
    /// claim. So whoever guesses a PSN could consume a connection's receive WQEs or break it. The link
    /// can tell the true sender if either the forger or the true peer is on this adapter.
    pub fn expected_sender(&self, frame: &Frame<'_>) -> Option<(Mac, Qpn)> {
        let (path, peer) = self.qps.get(frame.packet.header.destination.0)?.peer()?;
        Some((self.resources.port.next_hop(path), peer))
    }

    /// Counts a frame that was dropped because it did not come from the expected sender.
    pub fn count_forged(&mut self) {
        count(&mut self.resources.port.stats.rx_drops, 1);
    }

    /// Counts a frame from the wire that could not be decoded.
    pub fn discard(&mut self, defect: Defect) {
        self.resources.port.count_defect(defect);
    }
}
