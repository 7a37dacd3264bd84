// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The steps of a queue pair: one packet out, or one entry finished.

use std::time::Duration;

use ferrule_hw::cmd::QpState;
use ferrule_hw::eqe::EventKind;
use ferrule_transport::{Body, Header, Packet, Payload as _, Progress, Psn, SendQueue, Service};

use super::{Qp, Transport};
use crate::dma::AddressSpace;
use crate::function::{Shared, Step};
use crate::payload::Payload;

impl Qp {
    pub(in crate::function) fn transmit<'m>(
        &mut self,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
        most: u32,
    ) -> Step<'m> {
        if self.announce_drained && self.state == QpState::SendDrained && self.is_drained() {
            self.announce_drained = false;
            self.report(EventKind::SendDrained, shared, memory);
        }
        let allowed = self.within_limit(now);
        match (self.state, &mut self.transport) {
            (QpState::Error | QpState::SendError, _) => self.flush(shared, memory),
            _ if !allowed => self.respond(shared, memory, now, 0),
            (QpState::ReadyToSend, Transport::Datagram(_)) => self.send_datagram(shared, memory),
            (_, Transport::Connected(Some(connection))) => {
                connection.responder_first ^= true;
                if connection.responder_first && connection.responder.has_output() {
                    if let step @ Step::Frame(_) = self.respond(shared, memory, now, most) {
                        return step;
                    }
                }
                match self.request(shared, memory, now, most) {
                    Step::Idle => self.respond(shared, memory, now, most),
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

    fn request<'m>(
        &mut self,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
        most: u32,
    ) -> Step<'m> {
        let most = self.bucket.bound(most);
        let Transport::Connected(Some(connection)) = &mut self.transport else {
            return Step::Idle;
        };
        let Some(requester) = &mut connection.requester else {
            return Step::Idle;
        };
        let progress =
            requester.transmit_bundle(now, most, &mut self.queues.sender(shared, memory));
        shared.count_recovery(requester.take_tally());
        match progress {
            Progress::Packet(mut packet) => {
                // The next packet may be later than the timeout.
                packet.header.ack_request |= connection.service == Service::Reliable
                    && self.bucket.is_emptied_by(packet.payload.length());
                shared.frame(&connection.path, packet, connection.mtu)
            }
            _ if requester.has_failed() => {
                self.fail_sending(shared, memory);
                Step::Worked
            }
            Progress::Local => Step::Worked,
            Progress::Idle => Step::Idle,
        }
    }

    /// Makes a congestion notification or the next response. A read's has up to `most` packets,
    /// which may be none.
    pub(in crate::function) fn respond<'m>(
        &mut self,
        shared: &mut Shared,
        memory: &'m AddressSpace,
        now: Duration,
        most: u32,
    ) -> Step<'m> {
        let data = most > 0 && self.within_limit(now);
        let most = self.bucket.bound(most);
        let connection = match &mut self.transport {
            Transport::Connected(Some(connection)) if self.state != QpState::Error => connection,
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
            return shared.frame(&connection.path, Packet { header, payload }, connection.mtu);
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
            .transmit_bundle(most, &mut self.queues.receiver(shared, memory))
        else {
            return Step::Idle;
        };
        shared.frame(&connection.path, packet, connection.mtu)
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
                shared.frame(&path, packet, mtu)
            }
            Err(error) => {
                sender.complete(posted, Err(error));
                self.fail_sending(shared, memory);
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
        self.check_responder(shared, memory);
    }
}
