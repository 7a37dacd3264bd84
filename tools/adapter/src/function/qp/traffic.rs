// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The steps of a queue pair: one packet in or out, or one entry flushed.

use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::QpState;
use ferrule_hw::eqe::EventKind;
use ferrule_transport::datagram::Accepted;
use ferrule_transport::roce::Ecn;
use ferrule_transport::{
    Body, Header, Packet, Payload as _, Progress, Psn, ReceiveError, Request, Requester,
    ResponderError, SendError, SendQueue, Target,
};
use tracing::debug;

use super::send::Sender;
use super::{Qp, Transport};
use crate::dma::AddressSpace;
use crate::frame::Frame;
use crate::function::eq::{ASYNC_EQ, Event, Subject};
use crate::function::{Shared, Step, count};
use crate::payload::Payload;

impl Qp {
    pub(in crate::function) fn transmit<'m>(
        &mut self,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
    ) -> Step<'m> {
        let allowed = self.within_limit(now);
        match (self.state, &mut self.transport) {
            (QpState::Error | QpState::SendError, _) => self.flush(shared, memory),
            _ if !allowed => self.respond(shared, memory, now, false),
            (QpState::ReadyToSend, Transport::Datagram(_)) => self.send_datagram(shared, memory),
            (_, Transport::Reliable(Some(connection))) => {
                connection.responder_first ^= true;
                if connection.responder_first && connection.responder.has_output() {
                    if let step @ Step::Frame(_) = self.respond(shared, memory, now, true) {
                        return step;
                    }
                }
                match self.request(shared, memory, now) {
                    Step::Idle => self.respond(shared, memory, now, true),
                    step => step,
                }
            }
            _ => Step::Idle,
        }
    }

    fn within_limit(&mut self, now: Duration) -> bool {
        self.bucket
            .refill(self.attributes.rate_limit.unwrap_or(0), now)
    }

    fn flush<'m>(&mut self, shared: &mut Shared, memory: &'m AddressSpace) -> Step<'m> {
        let mut sender = self.queues.sender(shared, memory);
        if let Some(posted) = sender.pop() {
            sender.complete(posted, Err(SendError::Flushed));
        } else if !(self.has_failed() && self.queues.receiver(shared, memory).flush_one()) {
            return Step::Idle;
        }
        Step::Worked
    }

    fn request<'m>(
        &mut self,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
    ) -> Step<'m> {
        let Transport::Reliable(Some(connection)) = &mut self.transport else {
            return Step::Idle;
        };
        let Some(requester) = &mut connection.requester else {
            return Step::Idle;
        };
        let paused = self.state == QpState::SendDrained;
        let mut sender = Sender {
            paused,
            ..self.queues.sender(shared, memory)
        };
        let progress = requester.transmit(now, &mut sender);
        shared.count_recovery(requester.take_tally());
        match progress {
            Progress::Packet(mut packet) => {
                // The next packet may be later than the timeout.
                packet.header.ack_request |= self.bucket.is_emptied_by(packet.payload.length());
                shared.frame(&connection.path, packet)
            }
            _ if requester.has_failed() => {
                self.fail(shared, memory);
                Step::Worked
            }
            Progress::Local => Step::Worked,
            Progress::Idle => Step::Idle,
        }
    }

    /// Makes a congestion notification or the next response. A read's goes only with `data`.
    pub(in crate::function) fn respond<'m>(
        &mut self,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
        data: bool,
    ) -> Step<'m> {
        let data = data && self.within_limit(now);
        let connection = match &mut self.transport {
            Transport::Reliable(Some(connection)) if self.state != QpState::Error => connection,
            _ => return Step::Idle,
        };
        if connection.congestion.take_notification() {
            let header = Header {
                destination: connection.peer,
                psn: Psn::default(),
                solicited: false,
                ack_request: false,
                body: Body::Congestion,
            };
            let payload = Payload::default();
            return shared.frame(&connection.path, Packet { header, payload });
        }
        let allowed = connection.congestion.allows_reads(now) && data;
        if connection.responder.has_data() {
            if !allowed {
                return Step::Idle;
            }
            connection.congestion.read_sent(now);
        }
        let Some(packet) = connection
            .responder
            .transmit(&mut self.queues.receiver(shared, memory))
        else {
            return Step::Idle;
        };
        shared.frame(&connection.path, packet)
    }

    fn send_datagram<'m>(&mut self, shared: &mut Shared, memory: &'m AddressSpace) -> Step<'m> {
        let Transport::Datagram(endpoint) = &mut self.transport else {
            return Step::Idle;
        };
        let mtu = shared.mtu;
        let mut sender = self.queues.sender(shared, memory);
        let Some(posted) = sender.pop() else {
            return Step::Idle;
        };
        match sender.datagram(&posted, endpoint, mtu) {
            Ok((path, packet)) => {
                (self.sent, self.last_path) = (Some(posted), Some(path));
                shared.frame(&path, packet)
            }
            Err(error) => {
                sender.complete(posted, Err(error));
                self.state = QpState::SendError;
                Step::Worked
            }
        }
    }

    /// Finishes what had to wait until the link was done with the last packet: a datagram refers to
    /// its sender's buffers, and a NAK may be for this same queue pair.
    pub(in crate::function) fn settle(
        &mut self,
        length: u32,
        shared: &mut Shared,
        memory: &AddressSpace,
    ) {
        self.bucket.spend(length);
        if let Some(posted) = self.sent.take() {
            self.queues.sender(shared, memory).complete(posted, Ok(()));
        }
        let Transport::Reliable(Some(connection)) = &mut self.transport else {
            return;
        };
        let Some(error) = connection
            .responder
            .failure()
            .filter(|_| !connection.reported)
        else {
            return;
        };
        connection.reported = true;
        let (qpn, mtu) = (self.queues.identity.qpn, connection.mtu.bytes());
        debug!(
            "{}: {qpn:?}, with a path MTU of {mtu}, failed as responder: {error:?}",
            shared.mac
        );
        let kind = match error {
            ResponderError::Receive(_) => None,
            ResponderError::InvalidRequest => Some(EventKind::QpRequestError),
            ResponderError::Access(_) => Some(EventKind::QpAccessError),
        };
        if let Some(kind) = kind {
            shared
                .events
                .post(memory, ASYNC_EQ, Subject::Qp(qpn), Event::Async(kind));
        }
        self.fail(shared, memory);
    }

    /// Handles a frame, and returns whether it was taken rather than dropped.
    pub(in crate::function) fn receive<'m>(
        &mut self,
        frame: &Frame<'m>,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
    ) -> bool {
        if matches!(self.state, QpState::Reset | QpState::Init | QpState::Error) {
            return false;
        }
        let packet = &frame.packet;
        let connection = match &mut self.transport {
            Transport::Datagram(endpoint) => {
                let accepted = endpoint.accept(&packet.header);
                return accepted.is_some_and(|accepted| {
                    self.receive_datagram(frame, accepted, shared, memory)
                });
            }
            Transport::Reliable(Some(connection)) if connection.path.gid == frame.route.source => {
                connection
            }
            Transport::Reliable(_) => return false,
        };
        match (packet.header.body, &mut connection.requester) {
            (Body::Request(request), _) => {
                let duplicate = packet.header.psn.precedes(connection.responder.psn());
                count(&mut shared.counters.duplicate_requests, duplicate.into());
                if duplicate && matches!(request, Request::Read(_)) {
                    connection.congestion.read_repeated();
                }
                connection
                    .responder
                    .receive(packet, &mut self.queues.receiver(shared, memory));
            }
            (Body::Response { .. } | Body::Congestion, Some(requester)) => {
                requester.receive(now, packet, &mut self.queues.sender(shared, memory));
            }
            (Body::Congestion, None) => {}
            (Body::Response { .. } | Body::Datagram { .. }, _) => return false,
        }
        if packet.header.body == Body::Congestion {
            connection.congestion.notified(now);
        } else if Ecn::of(frame.route.traffic_class) == Ecn::Congested {
            connection.congestion.marked(now);
        }
        if self.requester().is_some_and(Requester::has_failed) {
            self.fail(shared, memory);
        }
        true
    }

    fn receive_datagram<'m>(
        &mut self,
        frame: &Frame<'m>,
        accepted: Accepted,
        shared: &mut Shared,
        memory: &'m AddressSpace,
    ) -> bool {
        let general_services = self.queues.identity.qpn == Qpn::GSI;
        let mut receiver = self.queues.receiver(shared, memory);
        if !receiver.claim() {
            return false;
        }
        // The sender chooses the length, so that must not stop the queue pair. Nor may it use up
        // QP1's receives, which ib_core does not post again after an error.
        match receiver.datagram(frame, accepted) {
            Ok(()) => {}
            Err(ReceiveError::Length) if general_services => return false,
            Err(error @ ReceiveError::Length) => receiver.reject(error),
            Err(error) => {
                receiver.reject(error);
                self.fail(shared, memory);
            }
        }
        true
    }
}
