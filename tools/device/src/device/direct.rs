// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The methods by which the local link executes small RDMA writes with no packets.

use ferrule_hw::Qpn;

use super::Device;
use crate::dma::Dma;
use crate::qp::{DirectWrites, End};

impl Device {
    fn end<'a, M>(&'a self, qpn: Qpn, memory: &'a M) -> Option<End<'a, M>> {
        Some(End {
            qp: self.qps.get(qpn.0)?,
            resources: &self.resources,
            memory,
        })
    }

    /// Copies the data of up to `limit` small RDMA writes, from the head of a QP's SQ to the QP
    /// `peer` of the device `to`, which may be this one. Adds the writes to `done`, which must be
    /// empty.
    ///
    /// The two QPs must be connected to each other with the same path MTU, and the last thing that
    /// either device did must be to exchange an RDMA write and its response between them. The caller
    /// must next call [`Self::sent_directly`] and [`Self::received_directly`].
    pub fn write_directly<M: Dma>(
        &self,
        (qpn, memory): (Qpn, &M),
        (to, peer, peers_memory): (&Self, Qpn, &M),
        limit: u32,
        done: &mut DirectWrites,
    ) {
        if let Some((own, peer)) = self.end(qpn, memory).zip(to.end(peer, peers_memory)) {
            own.write_to(&peer, limit, done);
        }
    }

    /// Returns whether a QP's SQ has WQEs that the QP has not fetched.
    #[inline]
    pub fn has_send_wqes(&self, qpn: Qpn) -> bool {
        self.qps.get(qpn.0).is_some_and(|qp| qp.has_send_wqes())
    }

    /// Completes the writes that [`Self::write_directly`] has executed for a QP of this device.
    pub fn sent_directly(&mut self, qpn: Qpn, writes: &DirectWrites, memory: &impl Dma) {
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.sent_directly(writes, &mut self.resources, memory);
        }
        self.update_other_qps(memory);
    }

    /// Accounts for the writes that [`Self::write_directly`] has executed to a QP of this device.
    pub fn received_directly(&mut self, qpn: Qpn, writes: &DirectWrites) {
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.received_directly(writes, &mut self.resources);
        }
    }
}
