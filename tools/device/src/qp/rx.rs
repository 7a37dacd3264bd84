// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a RoCEv2 QP handles a packet that arrives.

use ferrule_hw::cmd::QpState;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::Format;
use ferrule_hw::limits::GRH_SIZE;
use ferrule_transport::datagram::Accepted;
use ferrule_transport::roce::Ecn;
use ferrule_transport::{Body, Payload as _, Request, Requester, Service, Target};

use super::{Qp, Transport};
use crate::dma::Dma;
use crate::frame::Frame;
use crate::port::count;
use crate::resources::Resources;

impl Qp {
    /// Handles a frame, and returns whether it was accepted rather than dropped.
    pub(crate) fn receive<'m>(
        &mut self,
        frame: &Frame<'m>,
        resources: &mut Resources,
        memory: &'m impl Dma,
    ) -> bool {
        if matches!(self.state, QpState::Reset | QpState::Init | QpState::Error) {
            return false;
        }
        let (packet, base) = (&frame.packet, self.queues.config.format == Format::Base);
        let connection = match &mut self.transport {
            Transport::Datagram(endpoint) => {
                let accepted = endpoint.accept(&packet.header);
                return accepted.is_some_and(|accepted| {
                    self.receive_datagram(frame, accepted, resources, memory)
                });
            }
            Transport::Connected(Some(connection)) if connection.path.gid == frame.route.source => {
                connection
            }
            Transport::Connected(_) | Transport::Iwarp(_) => return false,
        };
        let reliable = connection.service == Service::Reliable;
        match (packet.header.body, &mut connection.requester) {
            (Body::Unreliable(_), _) if !reliable => {
                let responder = &mut connection.responder;
                responder.receive(packet, 1, &mut self.queues.context(resources, memory));
                count(
                    &mut resources.ports[self.queues.port].stats.rx_drops,
                    responder.take_dropped(),
                );
                self.check_established(resources, memory);
                // A UC responder sends no NAK, so it can fail at once.
                self.check_responder(resources, memory);
                return true;
            }
            _ if !reliable => return false,
            (Body::Request(Request::AtomicWrite(..) | Request::Flush(_)), _) if base => {
                return false;
            }
            (Body::Request(request), _) => {
                let duplicate = packet.header.psn.precedes(connection.responder.psn());
                let counters = &mut resources.ports[self.queues.port].counters;
                count(&mut counters.duplicate_requests, duplicate.into());
                if duplicate && matches!(request, Request::Read(_)) {
                    connection.congestion.read_repeated();
                }
                let target = &mut self.queues.context(resources, memory);
                connection.responder.receive(packet, frame.packets, target);
            }
            (Body::Response { .. } | Body::Cnp, Some(requester)) => {
                let (now, sender) = (resources.now, &mut self.queues.context(resources, memory));
                requester.receive(now, packet, frame.packets, sender);
            }
            (Body::Cnp, None) => {}
            (Body::Response { .. } | Body::Datagram { .. } | Body::Unreliable(_), _) => {
                return false;
            }
        }
        if packet.header.body == Body::Cnp {
            connection.congestion.notified(resources.now);
        } else if Ecn::of(frame.route.traffic_class) == Ecn::Congested {
            connection.congestion.marked(resources.now);
        }
        self.check_established(resources, memory);
        if self.requester().is_some_and(Requester::has_failed) {
            self.fail(resources, memory);
        }
        true
    }

    /// Returns whether a connected QP has no work and no timer, apart from an ACK or a NAK to send.
    #[inline]
    pub(crate) fn has_only_ack(&self) -> bool {
        self.connection().is_some_and(|connection| {
            matches!(self.state, QpState::ReadyToReceive | QpState::ReadyToSend)
                && connection.responder.has_only_ack()
                && (connection.requester.as_ref()).is_none_or(Requester::is_idle)
                && connection.congestion.is_idle()
                && !self.has_send_wqes()
        })
    }

    /// Returns whether a packet has the PSN that the QP's connection is waiting for, and carries a
    /// full MTU.
    pub(crate) fn expects_in_full(&self, frame: &Frame<'_>) -> bool {
        let header = &frame.packet.header;
        self.connection().is_some_and(|connection| {
            let expected = match header.body {
                Body::Request(_) => Some(connection.responder.psn()),
                _ => self.requester().map(Requester::unacknowledged_psn),
            };
            expected == Some(header.psn) && frame.packet.payload.length() == connection.mtu.bytes()
        })
    }

    /// Raises COMM_EST if an extended QP has received its first request in the RTR state.
    #[inline]
    fn check_established(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if let (QpState::ReadyToReceive, Format::Extended, Transport::Connected(Some(connection))) =
            (self.state, self.queues.config.format, &mut self.transport)
        {
            if connection.responder.take_established() {
                self.report(EventKind::Established, resources, memory);
            }
        }
    }

    fn receive_datagram<'m>(
        &mut self,
        frame: &Frame<'m>,
        accepted: Accepted,
        resources: &mut Resources,
        memory: &'m impl Dma,
    ) -> bool {
        let mut receiver = self.queues.context(resources, memory);
        // The sender chooses the length, so a datagram that is too long must not consume a WQE or
        // fail the QP.
        if !receiver.next_wqe(GRH_SIZE + frame.packet.payload.length()) {
            return false;
        }
        if let Err(error) = receiver.receive_datagram(frame, accepted) {
            receiver.reject(error);
            self.fail(resources, memory);
        }
        true
    }
}
