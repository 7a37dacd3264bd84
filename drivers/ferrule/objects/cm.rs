// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The iWARP connection manager: TCP connections and their MPA exchange (RFC 5044, section 7.1), up
//! to the handover to the adapter.
//!
//! A socket has one owner at a time. On the passive side, a [`listener::Listener`] owns it until
//! the MPA request has arrived, then [`requests::ConnectRequests`] until the consumer accepts or
//! rejects, and then the QP. On the active side, the QP's [`initiator::Initiator`] owns it until
//! the MPA reply has arrived, and then the QP.

pub(crate) mod initiator;
pub(crate) mod listener;
pub(crate) mod mpa_socket;
pub(crate) mod requests;

use ferrule_hw::mpa;
use kernel::time::Delta;
use rdma::iw;

/// How long the peer may take for each step: to answer a SYN, or to send its MPA request or reply.
const PEER_TIMEOUT: Delta = Delta::from_secs(10);

/// Converts the RDMA read queue depths of an MPA frame to the IRD and ORD of a CM event.
pub(super) fn to_ird_ord(depths: mpa::ReadLimits) -> iw::IrdOrd {
    let (ird, ord) = (depths.incoming, depths.outgoing);
    iw::IrdOrd { ird, ord }
}
