// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One end of a connection: its states (IBTA section 12.9), its timer, and the ways it ends.

use std::time::Duration;

use rustix::io::Errno;
use zerocopy::FromZeros;

use super::mad::{Body, Drep, Dreq, Mra, Rej, U24, answers, reason, sidr_status};
use super::{Indication, RemoteKey};
use crate::abi::padded;
use crate::host::{Host, MAD_SIZE};
use crate::id::QpType;
use crate::path::Path;

/// How long either CM may take to answer, as an exponent. It is about four seconds.
pub(super) const RESPONSE_TIMEOUT: u8 = 20;

pub(super) const MAX_CM_RETRIES: u8 = 15;

/// Converts a 5-bit exponent of 4.096 µs to a time, rounded to a power of two of milliseconds.
pub(super) fn duration(exponent: u8) -> Duration {
    Duration::from_millis(1 << exponent.min(31).saturating_sub(8))
}

/// A MAD that is sent until it is answered.
pub(super) struct Retransmission {
    mad: Box<[u8; MAD_SIZE]>,
    deadline: Duration,
    interval: Duration,
    retries_left: u8,
    /// Only the first MRA extends the wait.
    mra_received: bool,
}

/// Corresponds to the C `enum ib_cm_state`.
///
/// There are no states for "MRA sent", because an MRA is sent only in answer to a duplicate.
pub(super) enum State {
    Idle,
    ReqSent(Retransmission),
    ReqReceived,
    RepSent(Retransmission),
    RepReceived,
    Established,
    DreqSent(Retransmission),
    DreqReceived,
    Timewait { until: Duration },
    SidrReqSent(Retransmission),
    SidrReqReceived,
}

/// The values that the REQ and the REP settle for the local QP.
#[derive(Default)]
pub(super) struct QpSettings {
    pub(super) local_qpn: u32,
    pub(super) remote_qpn: u32,
    pub(super) sq_psn: u32,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
    pub(super) retry_count: u8,
    pub(super) rnr_retry_count: u8,
    pub(super) ack_timeout: u8,
}

pub(crate) struct Connection {
    pub(super) state: State,
    pub(crate) qp_type: QpType,
    pub(crate) path: Path,
    pub(crate) service_id: u64,
    pub(super) local_id: u32,
    /// The peer's communication ID, or 0 until the REP arrives.
    pub(super) remote_id: u32,
    pub(super) remote_guid: u64,
    /// The transaction ID of the current exchange.
    pub(super) tid: u64,
    pub(super) response_timeout: Duration,
    pub(super) max_retries: u8,
    pub(super) qp: QpSettings,
}

impl Connection {
    /// Returns an idle connection. `local_id` is 0 for a request that has not found a listener.
    pub(crate) fn new(local_id: u32, qp_type: QpType, path: Path, service_id: u64) -> Self {
        Self {
            state: State::Idle,
            qp_type,
            path,
            service_id,
            local_id,
            remote_id: 0,
            remote_guid: 0,
            tid: local_id.into(),
            response_timeout: duration(RESPONSE_TIMEOUT),
            max_retries: MAX_CM_RETRIES,
            qp: QpSettings {
                ack_timeout: path.packet_life_time + 1,
                ..QpSettings::default()
            },
        }
    }

    /// Returns the keys by which duplicates and stale connections are detected.
    pub(super) fn remote_keys(&self) -> impl Iterator<Item = RemoteKey> + use<> {
        let (peer, guid) = (self.path.destination, self.remote_guid);
        let (id, qpn) = (self.remote_id, self.qp.remote_qpn);
        let by_id = Some(RemoteKey::CommunicationId { peer, guid, id });
        let keys = match self.state {
            State::Idle | State::ReqSent(_) | State::SidrReqSent(_) => [None, None],
            State::SidrReqReceived => [Some(RemoteKey::SidrRequest { peer, id }), None],
            // The peer has finished with its QP, and may use the number again.
            State::DreqReceived | State::Timewait { .. } => [by_id, None],
            State::ReqReceived
            | State::RepSent(_)
            | State::RepReceived
            | State::Established
            | State::DreqSent(_) => [by_id, Some(RemoteKey::Qpn { peer, guid, qpn })],
        };
        keys.into_iter().flatten()
    }

    pub(super) fn send(&self, body: &impl Body, host: &mut dyn Host) {
        self.path.send(&body.encode(self.tid, 0), host);
    }

    /// Sends a MAD that needs an answer.
    pub(super) fn transmit(
        &self,
        body: &impl Body,
        modifier: u32,
        host: &mut dyn Host,
    ) -> Retransmission {
        let mad = Box::new(body.encode(self.tid, modifier));
        self.path.send(&mad, host);
        Retransmission {
            mad,
            deadline: host.now().saturating_add(self.response_timeout),
            interval: self.response_timeout,
            retries_left: self.max_retries,
            mra_received: false,
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        match &self.state {
            State::ReqSent(sent)
            | State::RepSent(sent)
            | State::DreqSent(sent)
            | State::SidrReqSent(sent) => Some(sent.deadline),
            State::Timewait { until } => Some(*until),
            _ => None,
        }
    }

    /// Handles the expiry of the timer.
    pub(super) fn expire(&mut self, host: &mut dyn Host) -> Option<Indication> {
        match &mut self.state {
            State::ReqSent(sent)
            | State::RepSent(sent)
            | State::DreqSent(sent)
            | State::SidrReqSent(sent)
                if sent.retries_left > 0 =>
            {
                sent.retries_left -= 1;
                sent.deadline = host.now().saturating_add(sent.interval);
                self.path.send(&sent.mad, host);
                None
            }
            State::ReqSent(_) | State::RepSent(_) | State::SidrReqSent(_) => {
                self.state = State::Idle;
                Some(Indication::Unreachable)
            }
            State::DreqSent(_) => {
                self.enter_timewait(host);
                Some(Indication::DisconnectTimeout)
            }
            State::Timewait { .. } => {
                self.state = State::Idle;
                Some(Indication::TimewaitExit)
            }
            _ => None,
        }
    }

    fn enter_timewait(&mut self, host: &dyn Host) {
        let until = host.now().saturating_add(duration(self.qp.ack_timeout));
        self.state = State::Timewait { until };
    }

    pub(super) fn receive_mra(&mut self, mra: &Mra, host: &dyn Host) {
        let sent = match (&mut self.state, mra.answers & answers::MASK) {
            (State::ReqSent(sent), answers::REQ) => sent,
            (State::RepSent(sent), answers::REP) if mra.local_id == self.remote_id => sent,
            _ => return,
        };
        if !std::mem::replace(&mut sent.mra_received, true) {
            sent.interval = duration(mra.service_timeout >> 3) + duration(self.qp.ack_timeout);
            sent.deadline = host.now().saturating_add(sent.interval);
        }
    }

    pub(super) fn rej(&self, answers: u8, reason: u16) -> Rej {
        Rej {
            local_id: self.local_id.into(),
            remote_id: self.remote_id.into(),
            answers,
            reason: reason.into(),
            ..Rej::new_zeroed()
        }
    }

    /// Sends a REJ, which is possible until the connection is established.
    pub(crate) fn reject(
        &mut self,
        reason: u16,
        private_data: &[u8],
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let answers = match self.state {
            State::ReqReceived => answers::REQ,
            State::RepReceived => answers::REP,
            State::ReqSent(_) | State::RepSent(_) => answers::OTHER,
            _ => return Err(Errno::INVAL),
        };
        let mut rej = self.rej(answers, reason);
        rej.private_data = padded(private_data).ok_or(Errno::INVAL)?;
        if reason == reason::TIMEOUT {
            // The peer's communication ID is unknown, so the peer searches by ours and our GUID.
            rej.ari_length = 8 << 1;
            rej.ari_guid = self.path.source.node_guid.into();
        }
        self.send(&rej, host);
        match self.state {
            State::RepSent(_) => self.enter_timewait(host),
            _ => self.state = State::Idle,
        }
        Ok(())
    }

    pub(super) fn receive_rej(&mut self, rej: &Rej, host: &dyn Host) -> Option<Indication> {
        let reason = rej.reason.get();
        match self.state {
            State::ReqSent(_) | State::ReqReceived | State::RepSent(_)
                if reason != reason::STALE_CONNECTION =>
            {
                self.state = State::Idle;
            }
            State::ReqSent(_)
            | State::ReqReceived
            | State::RepSent(_)
            | State::RepReceived
            | State::Established
            | State::DreqSent(_) => self.enter_timewait(host),
            _ => return None,
        }
        let private_data = rej.private_data.to_vec();
        Some(Indication::Rejected {
            reason,
            private_data,
        })
    }

    /// Sends a DREQ, or the DREP if the peer's DREQ has arrived. In other states it does nothing.
    pub(crate) fn disconnect(&mut self, host: &mut dyn Host) {
        match self.state {
            State::Established => {
                // A disconnection is a transaction of its own.
                self.tid = (1 << 32) | u64::from(self.local_id);
                let dreq = Dreq {
                    local_id: self.local_id.into(),
                    remote_id: self.remote_id.into(),
                    remote_qpn: U24::new(self.qp.remote_qpn),
                    ..Dreq::new_zeroed()
                };
                self.state = State::DreqSent(self.transmit(&dreq, 0, host));
            }
            State::DreqReceived => {
                self.send(&drep(self.local_id, self.remote_id), host);
                self.enter_timewait(host);
            }
            _ => {}
        }
    }

    pub(super) fn receive_dreq(
        &mut self,
        tid: u64,
        dreq: &Dreq,
        host: &mut dyn Host,
    ) -> Option<Indication> {
        if dreq.remote_qpn.get() != self.qp.local_qpn {
            return None;
        }
        match self.state {
            State::RepSent(_) | State::Established | State::DreqSent(_) => {
                self.state = State::DreqReceived;
                self.tid = tid;
                Some(Indication::Disconnected)
            }
            State::Timewait { .. } | State::Idle => {
                let mad = drep(self.local_id, self.remote_id).encode(tid, 0);
                self.path.send(&mad, host);
                None
            }
            _ => None,
        }
    }

    pub(super) fn receive_drep(&mut self, host: &dyn Host) -> Option<Indication> {
        matches!(self.state, State::DreqSent(_) | State::DreqReceived).then(|| {
            self.enter_timewait(host);
            Indication::Disconnected
        })
    }

    /// Becomes idle at once. The MAD that tells the peer is not retransmitted.
    pub(crate) fn abort(&mut self, host: &mut dyn Host) {
        // An error means only that the state calls for no MAD.
        match self.state {
            State::Established | State::DreqReceived => self.disconnect(host),
            State::ReqSent(_) => _ = self.reject(reason::TIMEOUT, &[], host),
            State::SidrReqReceived => _ = self.refuse_sidr(sidr_status::REJECT, &[], host),
            _ => _ = self.reject(reason::CONSUMER_DEFINED, &[], host),
        }
        self.state = State::Idle;
    }
}

pub(super) fn drep(local_id: u32, remote_id: u32) -> Drep {
    Drep {
        local_id: local_id.into(),
        remote_id: remote_id.into(),
        ..Drep::new_zeroed()
    }
}
