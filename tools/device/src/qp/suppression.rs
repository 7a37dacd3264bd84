// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbell suppression for a QP.
//!
//! The SQ needs no doorbell while the device polls its doorbell record. The RQ needs no doorbell
//! while it has a WQE for the next message, because the device reads the doorbell record when a
//! message finds the RQ empty.

use ferrule_hw::cmd::QpState;

use super::Qp;
use crate::dma::Dma;
use crate::resources::Resources;

impl Qp {
    fn may_suppress(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Error)
    }

    /// Suppresses further SQ doorbells after one has been rung, and starts polling the record.
    pub(crate) fn suppress_send_doorbell(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if self.may_suppress()
            && (self.queues.send.as_mut()).is_some_and(|ring| ring.suppress_doorbell(memory))
        {
            resources
                .polled_qps
                .push((self.queues.config.qpn, resources.now));
        }
    }

    /// Suppresses further RQ doorbells after one has been rung.
    pub(crate) fn suppress_receive_doorbell(&mut self, memory: &impl Dma) {
        if let (true, Some(ring)) = (self.may_suppress(), &mut self.queues.receive) {
            ring.suppress_doorbell(memory);
        }
    }

    /// Returns whether the SQ's doorbell record announces new WQEs. If this is the `last` poll,
    /// software must ring the doorbell for later ones.
    #[inline]
    pub(crate) fn poll_send_record(&mut self, memory: &impl Dma, last: bool) -> bool {
        self.queues.send.as_mut().is_some_and(|ring| {
            let before = ring.available();
            if last {
                ring.require_doorbell(memory);
            }
            ring.read_record(memory);
            ring.available() != before
        })
    }

    /// Makes software ring the doorbells of both queues from now on.
    pub(crate) fn end_suppression(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if (self.queues.send.as_mut()).is_some_and(|ring| ring.require_doorbell(memory)) {
            resources
                .polled_qps
                .retain(|(qpn, _)| *qpn != self.queues.config.qpn);
        }
        if let Some(ring) = &mut self.queues.receive {
            ring.require_doorbell(memory);
        }
    }
}
