// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The establishment of a connection with REQ, REP and RTU.
//!
//! As in Linux, the starting PSN of a REQ or a REP is the first that its sender expects to receive.

use rustix::io::Errno;
use zerocopy::FromZeros;

use super::connection::{Connection, MAX_CM_RETRIES, RESPONSE_TIMEOUT, State, duration};
use super::mad::{Header, Mra, Rep, Req, ReqPath, Rtu, U24, answers, reason};
use super::{Indication, Parameters};
use crate::abi::{Ece, padded};
use crate::address::gid;
use crate::host::Host;
use crate::id::QpType;
use crate::path::{DEFAULT_PKEY, HOP_LIMIT, Path};

/// The time that an MRA asks for, as an exponent of 4.096 µs. It is about a minute.
const SERVICE_TIMEOUT: u8 = 24;

/// How long the local adapter may take to send an ACK, as an exponent of 4.096 µs.
const ACK_DELAY: u8 = 15;

const PERMISSIVE_LID: u16 = 0xffff;

/// Returns the exponent of a sum of two times, given theirs.
fn add_exponents(a: u8, b: u8) -> u8 {
    (a.max(b) + u8::from(a.abs_diff(b) <= 1)).min(31)
}

impl Connection {
    pub(crate) fn send_req(
        &mut self,
        offer: &Parameters,
        psn: u32,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let path = self.path;
        let retry_count = offer.retry_count.min(7);
        let transport = u8::from(self.qp_type == QpType::Uc);
        let req = Req {
            local_id: self.local_id.into(),
            vendor_id: (offer.ece.vendor_id & 0xff_ffff).into(),
            service_id: self.service_id.into(),
            ca_guid: path.source.node_guid.into(),
            qpn: U24::new(offer.qpn),
            responder_resources: offer.responder_resources,
            initiator_depth: offer.initiator_depth,
            remote_timeout_transport_flow_control: (RESPONSE_TIMEOUT << 3)
                | (transport << 1)
                | u8::from(offer.flow_control),
            starting_psn: U24::new(psn),
            local_timeout_retry_count: (RESPONSE_TIMEOUT << 3) | retry_count,
            pkey: DEFAULT_PKEY.into(),
            mtu_rdc_rnr_retry_count: (path.mtu << 4) | offer.rnr_retry_count.min(7),
            max_retries_srq_extended_transport: (MAX_CM_RETRIES << 4) | (u8::from(offer.srq) << 3),
            primary: ReqPath {
                local_lid: PERMISSIVE_LID.into(),
                remote_lid: PERMISSIVE_LID.into(),
                local_gid: gid(path.source.address),
                remote_gid: gid(path.destination),
                flow_label_rate: (path.flow_label << 12).into(),
                traffic_class: path.traffic_class,
                hop_limit: HOP_LIMIT,
                sl_subnet_local: 0,
                ack_timeout: add_exponents(ACK_DELAY, self.qp.ack_timeout) << 3,
            },
            private_data: padded(&offer.private_data).ok_or(Errno::INVAL)?,
            ..Req::new_zeroed()
        };
        self.take_offer(offer);
        self.qp.retry_count = retry_count;
        self.response_timeout += 2 * duration(path.packet_life_time);
        self.state = State::ReqSent(self.transmit(&req, offer.ece.attr_mod, host));
        Ok(())
    }

    fn take_offer(&mut self, offer: &Parameters) {
        self.qp.local_qpn = offer.qpn;
        self.qp.responder_resources = offer.responder_resources;
        self.qp.initiator_depth = offer.initiator_depth;
    }

    fn take_peer_offer(&mut self, offer: &Parameters, psn: U24) {
        self.qp.remote_qpn = offer.qpn;
        self.qp.sq_psn = psn.get();
        self.qp.responder_resources = offer.responder_resources;
        self.qp.initiator_depth = offer.initiator_depth;
        self.qp.rnr_retry_count = offer.rnr_retry_count;
    }

    /// Returns the passive end for a REQ that arrived by the reverse of `path`, and its offer.
    pub(super) fn from_req(path: Path, header: &Header, req: &Req) -> (Self, Parameters) {
        let path = Path {
            traffic_class: req.primary.traffic_class,
            flow_label: req.primary.flow_label_rate.get() >> 12,
            mtu: req.mtu_rdc_rnr_retry_count >> 4,
            packet_life_time: (req.primary.ack_timeout >> 3).saturating_sub(1),
            ..path
        };
        let qp_type = match (req.remote_timeout_transport_flow_control >> 1) & 3 {
            1 => QpType::Uc,
            _ => QpType::Rc,
        };
        let offer = Parameters {
            qpn: req.qpn.get(),
            srq: req.max_retries_srq_extended_transport & (1 << 3) != 0,
            responder_resources: req.initiator_depth,
            initiator_depth: req.responder_resources,
            flow_control: req.remote_timeout_transport_flow_control & 1 != 0,
            retry_count: req.local_timeout_retry_count & 7,
            rnr_retry_count: req.mtu_rdc_rnr_retry_count & 7,
            ece: Ece {
                vendor_id: req.vendor_id.get() & 0xff_ffff,
                attr_mod: header.modifier.get(),
            },
            private_data: req.private_data.to_vec(),
        };
        let mut connection = Self {
            state: State::ReqReceived,
            remote_id: req.local_id.get(),
            remote_guid: req.ca_guid.get(),
            tid: header.tid.get(),
            response_timeout: duration(req.local_timeout_retry_count >> 3),
            max_retries: req.max_retries_srq_extended_transport >> 4,
            ..Self::new(0, qp_type, path, req.service_id.get())
        };
        connection.take_peer_offer(&offer, req.starting_psn);
        connection.qp.retry_count = offer.retry_count;
        (connection, offer)
    }

    pub(super) fn receive_duplicate_req(&self, host: &mut dyn Host) {
        match self.state {
            State::ReqReceived => self.send_mra(answers::REQ, host),
            State::Timewait { .. } => {
                self.send(&self.rej(answers::REQ, reason::STALE_CONNECTION), host);
            }
            _ => {}
        }
    }

    /// Asks the peer to wait while user space makes up its mind.
    fn send_mra(&self, answers: u8, host: &mut dyn Host) {
        let mra = Mra {
            local_id: self.local_id.into(),
            remote_id: self.remote_id.into(),
            answers,
            service_timeout: SERVICE_TIMEOUT << 3,
            ..Mra::new_zeroed()
        };
        self.send(&mra, host);
    }

    pub(crate) fn send_rep(
        &mut self,
        offer: &Parameters,
        psn: u32,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let State::ReqReceived = self.state else {
            return Err(Errno::INVAL);
        };
        let [_, vendor_id_high, vendor_id_middle, vendor_id_low] =
            offer.ece.vendor_id.to_be_bytes();
        let rep = Rep {
            local_id: self.local_id.into(),
            remote_id: self.remote_id.into(),
            qpn: U24::new(offer.qpn),
            starting_psn: U24::new(psn),
            vendor_id_high,
            vendor_id_middle,
            vendor_id_low,
            responder_resources: offer.responder_resources,
            initiator_depth: offer.initiator_depth,
            ack_delay_failover_flow_control: (ACK_DELAY << 3) | u8::from(offer.flow_control),
            rnr_retry_count_srq: (offer.rnr_retry_count.min(7) << 5) | (u8::from(offer.srq) << 4),
            ca_guid: self.path.source.node_guid.into(),
            private_data: padded(&offer.private_data).ok_or(Errno::INVAL)?,
            ..Rep::new_zeroed()
        };
        self.take_offer(offer);
        self.state = State::RepSent(self.transmit(&rep, offer.ece.attr_mod, host));
        Ok(())
    }

    pub(super) fn receive_rep(
        &mut self,
        header: &Header,
        rep: &Rep,
        host: &mut dyn Host,
    ) -> Option<Indication> {
        let duplicate = rep.local_id == self.remote_id;
        match self.state {
            State::ReqSent(_) => return Some(Indication::Reply(self.take_rep(header, rep))),
            State::RepReceived if duplicate => self.send_mra(answers::REP, host),
            State::Established if duplicate => self.send(&self.rtu(), host),
            _ => {}
        }
        None
    }

    fn take_rep(&mut self, header: &Header, rep: &Rep) -> Parameters {
        let vendor_id = [
            0,
            rep.vendor_id_high,
            rep.vendor_id_middle,
            rep.vendor_id_low,
        ];
        let offer = Parameters {
            qpn: rep.qpn.get(),
            srq: rep.rnr_retry_count_srq & (1 << 4) != 0,
            responder_resources: rep.initiator_depth,
            initiator_depth: rep.responder_resources,
            flow_control: rep.ack_delay_failover_flow_control & 1 != 0,
            retry_count: 0,
            rnr_retry_count: rep.rnr_retry_count_srq >> 5,
            ece: Ece {
                vendor_id: u32::from_be_bytes(vendor_id),
                attr_mod: header.modifier.get(),
            },
            private_data: rep.private_data.to_vec(),
        };
        self.state = State::RepReceived;
        self.remote_id = rep.local_id.get();
        self.remote_guid = rep.ca_guid.get();
        self.take_peer_offer(&offer, rep.starting_psn);
        let ack_delay = rep.ack_delay_failover_flow_control >> 3;
        self.qp.ack_timeout = add_exponents(ack_delay, self.qp.ack_timeout);
        offer
    }

    fn rtu(&self) -> Rtu {
        Rtu {
            local_id: self.local_id.into(),
            remote_id: self.remote_id.into(),
            ..Rtu::new_zeroed()
        }
    }

    pub(crate) fn send_rtu(&mut self, host: &mut dyn Host) -> Result<(), Errno> {
        let State::RepReceived = self.state else {
            return Err(Errno::INVAL);
        };
        self.send(&self.rtu(), host);
        self.state = State::Established;
        Ok(())
    }

    /// Completes the passive end, because the RTU or the QP's first packet has arrived.
    pub(crate) fn establish(&mut self) -> Result<Indication, Errno> {
        match self.state {
            State::RepSent(_) => {
                self.state = State::Established;
                Ok(Indication::Established)
            }
            State::Established => Err(Errno::ISCONN),
            _ => Err(Errno::INVAL),
        }
    }
}
