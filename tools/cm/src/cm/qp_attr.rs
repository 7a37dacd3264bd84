// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The attributes with which user space takes a QP through INIT and RTR to RTS.

use rustix::io::Errno;
use zerocopy::FromZeros;

use super::connection::{Connection, State};
use crate::abi::QpAttr;
use crate::id::QpType;

const IB_QPS_INIT: u32 = 1;
const IB_QPS_RTR: u32 = 2;
const IB_QPS_RTS: u32 = 3;
const IB_QPS_ERR: u32 = 6;

const IB_QP_STATE: u32 = 1 << 0;
const IB_QP_ACCESS_FLAGS: u32 = 1 << 3;
const IB_QP_PKEY_INDEX: u32 = 1 << 4;
const IB_QP_PORT: u32 = 1 << 5;
const IB_QP_QKEY: u32 = 1 << 6;
const IB_QP_AV: u32 = 1 << 7;
const IB_QP_PATH_MTU: u32 = 1 << 8;
const IB_QP_TIMEOUT: u32 = 1 << 9;
const IB_QP_RETRY_CNT: u32 = 1 << 10;
const IB_QP_RNR_RETRY: u32 = 1 << 11;
const IB_QP_RQ_PSN: u32 = 1 << 12;
const IB_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
const IB_QP_MIN_RNR_TIMER: u32 = 1 << 15;
const IB_QP_SQ_PSN: u32 = 1 << 16;
const IB_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
const IB_QP_DEST_QPN: u32 = 1 << 20;

const IB_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
const IB_ACCESS_REMOTE_READ: u32 = 1 << 2;
const IB_ACCESS_REMOTE_ATOMIC: u32 = 1 << 3;

/// Returns the attributes of a UD QP, which has a `qkey`, or of a QP that has no connection yet.
/// They are those of the transition to INIT, whatever `qp_state` is.
pub(crate) fn unconnected_qp_attr(
    qp_state: u32,
    port_num: u8,
    qkey: Option<u32>,
) -> Result<QpAttr, Errno> {
    if qp_state > IB_QPS_ERR {
        return Err(Errno::INVAL);
    }
    let access = qkey.map_or(IB_QP_ACCESS_FLAGS, |_| IB_QP_QKEY);
    Ok(QpAttr {
        qp_attr_mask: IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | access,
        qp_state,
        qkey: qkey.unwrap_or(0),
        port_num,
        ..QpAttr::new_zeroed()
    })
}

impl Connection {
    /// Returns the attributes for the transition to `qp_state`. `ack_timeout` overrides the
    /// negotiated one.
    pub(crate) fn qp_attr(
        &self,
        qp_state: u32,
        rq_psn: u32,
        ack_timeout: Option<u8>,
    ) -> Result<QpAttr, Errno> {
        let knows_peer = match self.state {
            State::ReqSent(_) => false,
            State::ReqReceived | State::RepSent(_) | State::RepReceived | State::Established => {
                true
            }
            _ => return Err(Errno::INVAL),
        };
        let (qp, source) = (&self.qp, &self.path.source);
        let mut attr = QpAttr::new_zeroed();
        attr.qp_state = qp_state;
        match qp_state {
            IB_QPS_INIT => {
                attr = unconnected_qp_attr(qp_state, source.port, None)?;
                attr.qp_access_flags = IB_ACCESS_REMOTE_WRITE;
                if qp.responder_resources > 0 {
                    attr.qp_access_flags |= IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC;
                }
            }
            IB_QPS_RTR if knows_peer => {
                attr.qp_attr_mask =
                    IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
                attr.ah_attr = self.path.ah_attr();
                attr.path_mtu = self.path.mtu.into();
                attr.dest_qp_num = qp.remote_qpn;
                attr.rq_psn = rq_psn;
                if self.qp_type == QpType::Rc {
                    attr.qp_attr_mask |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
                    attr.max_dest_rd_atomic = qp.responder_resources.min(source.max_rd_atomic);
                }
            }
            IB_QPS_RTS if knows_peer => {
                attr.qp_attr_mask = IB_QP_STATE | IB_QP_SQ_PSN;
                attr.sq_psn = qp.sq_psn;
                if self.qp_type == QpType::Rc {
                    attr.qp_attr_mask |=
                        IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
                    attr.timeout = ack_timeout.unwrap_or(qp.ack_timeout);
                    attr.retry_cnt = qp.retry_count;
                    attr.rnr_retry = qp.rnr_retry_count;
                    attr.max_rd_atomic = qp.initiator_depth.min(source.max_rd_atomic);
                }
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(attr)
    }
}
