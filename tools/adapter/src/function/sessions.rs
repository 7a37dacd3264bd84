// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A function in iWARP mode, as the links see it: connections, and segments in and out.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{IwarpState, ModifyIwarpQp};
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_hw::limits::MAX_READS;
use ferrule_transport::iwarp::{Cause, Endpoint, Header, Output, Receipt, Segment, Terminate};
use ferrule_transport::{Payload as _, Tally};

use super::qp::{Posted, Qp, Reach};
use super::refusal::Refusal;
use super::{Function, count};
use crate::dma::AddressSpace;
use crate::payload::Payload;

/// The layer of a Terminate whose only error is a wrong CRC (RFC 5044, 8).
const MPA: u8 = 2;

/// What a function has to tell the links, in order.
pub(crate) enum Notice {
    Connected(ConnectIwarpQp),
    /// A queue pair has left its connection, perhaps with a Terminate for the peer.
    Ended(Qpn, Option<Header>),
    /// Every queue pair has gone, and no driver will close their sockets.
    Reset,
}

impl Function {
    pub(super) fn modify_iwarp_qp(
        &mut self,
        change: &ModifyIwarpQp,
        memory: &AddressSpace,
    ) -> Result<(), Refusal> {
        if change.state != IwarpState::ReadyToSend {
            (self.qps.find(change.qpn.0)?).enter(change.state, &mut self.shared, memory)?;
            self.schedule.wake(change.qpn);
            return Ok(());
        }
        let mapped = |address| Ipv4Addr::from(address).to_ipv6_mapped().octets();
        let handover = ConnectIwarpQp {
            qpn: change.qpn,
            local_port: change.local_port,
            remote_port: change.remote_port,
            local: mapped(change.local),
            remote: mapped(change.remote),
            send_next: change.send_next,
            receive_next: change.receive_next,
            outgoing_reads: MAX_READS,
            incoming_reads: MAX_READS,
            ..ConnectIwarpQp::default()
        };
        self.connect_qp(&handover, memory)
    }

    pub(super) fn connect_qp(
        &mut self,
        handover: &ConnectIwarpQp,
        memory: &AddressSpace,
    ) -> Result<(), Refusal> {
        (self.qps.find(handover.qpn.0)?).connect(handover, &mut self.shared, memory)?;
        self.schedule.wake(handover.qpn);
        Ok(())
    }

    /// Returns whether a driver has started it.
    pub(crate) fn is_running(&self) -> bool {
        self.commands.is_some()
    }

    pub(crate) fn has_notices(&self) -> bool {
        !self.shared.notices.is_empty()
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.shared.notices)
    }

    /// Takes one step with a queue pair's endpoint, if it is connected.
    fn step<'m, T>(
        &mut self,
        qpn: Qpn,
        memory: &'m AddressSpace,
        act: impl FnOnce(&mut Endpoint<Posted>, &mut Reach<'_, 'm>) -> T,
    ) -> Option<T> {
        let qp = self.qps.get_mut(qpn.0)?;
        let result = qp.with_endpoint(&mut self.shared, memory, act);
        if qp.has_failed() {
            self.schedule.wake(qpn);
        }
        self.follow_up(memory);
        result
    }

    /// Offers a queue pair's next segment. It is offered again until it is [sent](Self::segment_sent).
    pub(crate) fn next_segment<'m>(
        &mut self,
        qpn: Qpn,
        limit: u32,
        memory: &'m AddressSpace,
    ) -> Output<Payload<'m>> {
        (self.step(qpn, memory, |end, reach| end.transmit(limit, reach))).unwrap_or(Output::Idle)
    }

    /// Says that the segment on offer, of `length` bytes, ends at a `position` in a TCP stream. With
    /// none, the peer has taken it.
    pub(crate) fn segment_sent(
        &mut self,
        qpn: Qpn,
        length: u32,
        position: Option<u64>,
        memory: &AddressSpace,
    ) {
        count(&mut self.shared.stats.tx_packets, 1);
        count(&mut self.shared.stats.tx_bytes, length);
        self.step(qpn, memory, |end, reach| match position {
            Some(position) => end.sent(position),
            None => end.delivered(reach),
        });
    }

    /// Says how much of a queue pair's TCP stream the peer has.
    pub(crate) fn acknowledge(&mut self, qpn: Qpn, position: u64, memory: &AddressSpace) {
        self.step(qpn, memory, |end, reach| end.acknowledge(position, reach));
    }

    pub(crate) fn receive_segment<'m>(
        &mut self,
        qpn: Qpn,
        segment: &Segment<Payload<'m>>,
        memory: &'m AddressSpace,
    ) -> Receipt {
        let now = self.shared.now;
        let receipt = self.step(qpn, memory, |end, reach| end.receive(now, segment, reach));
        let stats = &mut self.shared.stats;
        match receipt {
            Some(Receipt::Wait) => {}
            Some(_) => {
                count(&mut stats.rx_packets, 1);
                count(&mut stats.rx_bytes, segment.payload.length());
            }
            None => count(&mut stats.rx_drops, 1),
        }
        receipt.unwrap_or(Receipt::Refused)
    }

    /// Fails a queue pair whose stream holds something that is no FPDU.
    pub(crate) fn refuse_stream(&mut self, qpn: Qpn, terminate: Terminate, memory: &AddressSpace) {
        let counters = &mut self.shared.counters;
        match terminate.cause {
            Cause { layer: MPA, .. } => count(&mut counters.crc_errors, 1),
            _ => count(&mut counters.malformed_frames, 1),
        }
        self.step(qpn, memory, |end, reach| end.refuse(terminate, reach));
    }

    /// Ends a wait that has lasted too long, for a receive or for the peer to begin.
    pub(crate) fn expire(&mut self, qpn: Qpn, memory: &AddressSpace) {
        let now = self.shared.now;
        self.step(qpn, memory, |end, reach| end.expire(now, reach));
    }

    /// Fails a queue pair whose connection has ended.
    pub(crate) fn hang_up(&mut self, qpn: Qpn, orderly: bool, memory: &AddressSpace) {
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.hang_up(orderly, &mut self.shared, memory);
            self.schedule.wake(qpn);
            self.follow_up(memory);
        }
    }

    /// Lets an idle queue pair sleep. If it is `waiting`, or a message is, it soon looks again: a
    /// shared receive queue has no doorbell.
    pub(crate) fn doze(&mut self, qpn: Qpn, waiting: bool) {
        const INTERVAL: Duration = Duration::from_millis(2);
        let endpoint = self.qps.get(qpn.0).and_then(Qp::endpoint);
        let alarm = match waiting || endpoint.is_some_and(Endpoint::lacks_receive) {
            true => Some(self.shared.now + INTERVAL),
            false => endpoint.and_then(Endpoint::deadline),
        };
        self.schedule.set_alarm(qpn, alarm);
    }

    /// Counts what TCP has done to recover from loss.
    pub(crate) fn count_recovery(&mut self, tally: Tally) {
        self.shared.count_recovery(tally);
    }
}
