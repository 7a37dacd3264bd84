// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When a queue pair can do without its doorbells.
//!
//! Its send queue can while the function [watches](crate::function::watch) the record. Its receive
//! queue can while there is a receive for the next message, because each message looks at that record.

use ferrule_hw::cmd::QpState;

use super::Qp;
use crate::dma::Dma;
use crate::resources::Resources;

impl Qp {
    fn may_suppress(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Error)
    }

    /// After a send doorbell, spares software the next ones.
    pub(crate) fn suppress_send_doorbell(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if self.may_suppress()
            && (self.queues.send.as_mut()).is_some_and(|ring| ring.suppress_doorbell(memory))
        {
            resources
                .polled_qps
                .push((self.queues.config.qpn, resources.now));
        }
    }

    /// Does the same after a receive doorbell.
    pub(crate) fn suppress_receive_doorbell(&mut self, memory: &impl Dma) {
        if let (true, Some(ring)) = (self.may_suppress(), &mut self.queues.receive.ring) {
            ring.suppress_doorbell(memory);
        }
    }

    /// Returns whether the send queue's record has new requests. If that is the `last` look, later
    /// ones come with a doorbell.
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

    /// Has software ring for both queues from now on.
    pub(crate) fn end_suppression(&mut self, resources: &mut Resources, memory: &impl Dma) {
        if (self.queues.send.as_mut()).is_some_and(|ring| ring.require_doorbell(memory)) {
            resources
                .polled_qps
                .retain(|(qpn, _)| *qpn != self.queues.config.qpn);
        }
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.require_doorbell(memory);
        }
    }
}
