// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The methods that the link uses in iWARP mode, and the commands that start and end connections.

use std::net::Ipv4Addr;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{IwarpState, ModifyIwarpQp};
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_hw::limits::MAX_READS;
use ferrule_transport::iwarp::{Cause, Endpoint, Output, ReceiveOutcome, Segment, Terminate};
use ferrule_transport::{Payload as _, RetransmitStats};

use super::Device;
use crate::dma::Dma;
use crate::payload::Payload;
use crate::port::count;
use crate::qp::{FetchedSendWqe, QpContext};
use crate::refusal::Result;
use crate::resources::ConnectionEvent;

/// The layer number of MPA in a Terminate message. Its only error here is a wrong CRC (RFC 5044,
/// 8).
const MPA: u8 = 2;

impl Device {
    pub(super) fn modify_iwarp_qp(&mut self, change: &ModifyIwarpQp, memory: &impl Dma) -> Result {
        if change.state != IwarpState::ReadyToSend {
            (self.qps.find(change.qpn.0)?).enter(change.state, &mut self.resources, memory)?;
            self.scheduler.wake(change.qpn);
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

    pub(super) fn connect_qp(&mut self, handover: &ConnectIwarpQp, memory: &impl Dma) -> Result {
        (self.qps.find(handover.qpn.0)?).connect(handover, &mut self.resources, memory)?;
        self.scheduler.wake(handover.qpn);
        Ok(())
    }

    /// Returns whether a driver has initialised the device.
    pub fn is_running(&self) -> bool {
        self.commands.is_some()
    }

    /// Returns whether [`Self::take_connection_events`] has anything to return.
    pub fn has_connection_events(&self) -> bool {
        !self.resources.connection_events.is_empty()
    }

    /// Returns the changes to connections since the last call, oldest first.
    pub fn take_connection_events(&mut self) -> Vec<ConnectionEvent> {
        std::mem::take(&mut self.resources.connection_events)
    }

    /// Calls `act` with a QP's iWARP endpoint, if the QP is connected.
    fn step<'m, M: Dma, T>(
        &mut self,
        qpn: Qpn,
        memory: &'m M,
        act: impl FnOnce(&mut Endpoint<FetchedSendWqe>, &mut QpContext<'_, 'm, M>) -> T,
    ) -> Option<T> {
        let qp = self.qps.get_mut(qpn.0)?;
        let result = qp.with_endpoint(&mut self.resources, memory, act);
        if qp.has_failed() {
            self.scheduler.wake(qpn);
        }
        self.update_other_qps(memory);
        result
    }

    /// Returns a QP's next DDP segment, with at most `limit` bytes of payload. The same segment is
    /// returned again until [`Self::segment_sent`] is called.
    pub fn next_segment<'m>(
        &mut self,
        qpn: Qpn,
        limit: u32,
        memory: &'m impl Dma,
    ) -> Output<Payload<'m>> {
        (self.step(qpn, memory, |endpoint, host| endpoint.transmit(limit, host)))
            .unwrap_or(Output::Idle)
    }

    /// Records that the segment from [`Self::next_segment`], with `length` bytes of payload, has
    /// been sent. On the wire link it ends at `position` in the TCP stream. On the local link there
    /// is no position, because the peer already has the segment. It is counted as `packets` packets.
    pub fn segment_sent(
        &mut self,
        qpn: Qpn,
        (length, packets): (u32, u32),
        position: Option<u64>,
        memory: &impl Dma,
    ) {
        count(&mut self.resources.ports[0].stats.tx_packets, packets);
        count(&mut self.resources.ports[0].stats.tx_bytes, length);
        self.step(qpn, memory, |endpoint, host| match position {
            Some(position) => endpoint.sent(position),
            None => endpoint.delivered(host),
        });
    }

    /// Records that the peer has acknowledged a QP's TCP stream up to `position`.
    pub fn acknowledge(&mut self, qpn: Qpn, position: u64, memory: &impl Dma) {
        self.step(qpn, memory, |endpoint, host| {
            endpoint.acknowledge(position, host)
        });
    }

    /// Passes a DDP segment from its peer to a QP. It is counted as `packets` packets.
    pub fn receive_segment<'m>(
        &mut self,
        qpn: Qpn,
        segment: &Segment<Payload<'m>>,
        packets: u32,
        memory: &'m impl Dma,
    ) -> ReceiveOutcome {
        let now = self.resources.now;
        let receipt = self.step(qpn, memory, |endpoint, host| {
            endpoint.receive(now, segment, host)
        });
        let stats = &mut self.resources.ports[0].stats;
        match receipt {
            Some(ReceiveOutcome::Wait) => {}
            Some(_) => {
                count(&mut stats.rx_packets, packets);
                count(&mut stats.rx_bytes, segment.payload.length());
            }
            None => count(&mut stats.rx_drops, 1),
        }
        receipt.unwrap_or(ReceiveOutcome::Refused)
    }

    /// Terminates a QP's connection, because its TCP stream holds an invalid FPDU.
    pub fn refuse_stream(&mut self, qpn: Qpn, terminate: Terminate, memory: &impl Dma) {
        let counters = &mut self.resources.ports[0].counters;
        match terminate.cause {
            Cause { layer: MPA, .. } => count(&mut counters.crc_errors, 1),
            _ => count(&mut counters.malformed_frames, 1),
        }
        self.step(qpn, memory, |endpoint, host| {
            endpoint.refuse(terminate, host)
        });
    }

    /// Fails a QP that has waited too long for a receive WQE or for the peer's first message.
    pub fn expire(&mut self, qpn: Qpn, memory: &impl Dma) {
        let now = self.resources.now;
        self.step(qpn, memory, |endpoint, host| endpoint.expire(now, host));
    }

    /// Moves a QP whose connection has ended to the error state.
    pub fn disconnect(&mut self, qpn: Qpn, orderly: bool, memory: &impl Dma) {
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.disconnect(orderly, &mut self.resources, memory);
            self.scheduler.wake(qpn);
            self.update_other_qps(memory);
        }
    }

    /// Sets the traffic class of a connected QP, which iWARP has no service level for.
    pub fn set_class(&mut self, qpn: Qpn, class: u8) {
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.iwarp_class = class;
        }
    }

    /// Adds TCP's retransmissions and timeouts to the port's counters.
    pub fn count_recovery(&mut self, tally: RetransmitStats) {
        self.resources.ports[0].count_recovery(tally);
    }
}
