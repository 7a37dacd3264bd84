// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When a queue pair can do without its doorbells.
//!
//! Its send queue can while the function [watches](crate::function::watch) the record. Its receive
//! queue can while there is a receive for the next message, because each message looks at that record.

use ferrule_hw::cmd::QpState;

use super::Qp;
use crate::dma::AddressSpace;
use crate::function::Shared;

impl Qp {
    fn takes_hints(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Error)
    }

    /// After a send doorbell, spares software the next ones.
    pub(in crate::function) fn hint_at_sends(
        &mut self,
        shared: &mut Shared,
        memory: &AddressSpace,
    ) {
        if self.takes_hints()
            && (self.queues.send.as_mut()).is_some_and(|ring| ring.set_hint(memory))
        {
            shared.watchlist.add(self.queues.identity.qpn, shared.now);
        }
    }

    /// Does the same after a receive doorbell.
    pub(in crate::function) fn hint_at_receives(&mut self, memory: &AddressSpace) {
        if let (true, Some(ring)) = (self.takes_hints(), &mut self.queues.receive.ring) {
            ring.set_hint(memory);
        }
    }

    /// Returns whether the send queue's record has new requests. If that is the `last` look, later
    /// ones come with a doorbell.
    #[inline]
    pub(in crate::function) fn look_for_sends(
        &mut self,
        memory: &AddressSpace,
        last: bool,
    ) -> bool {
        self.queues.send.as_mut().is_some_and(|ring| {
            let before = ring.available();
            if last {
                ring.clear_hint(memory);
            }
            ring.look_ahead(memory);
            ring.available() != before
        })
    }

    /// Has software ring for both queues from now on.
    pub(in crate::function) fn withdraw_hints(
        &mut self,
        shared: &mut Shared,
        memory: &AddressSpace,
    ) {
        if (self.queues.send.as_mut()).is_some_and(|ring| ring.clear_hint(memory)) {
            shared.watchlist.remove(self.queues.identity.qpn);
        }
        if let Some(ring) = &mut self.queues.receive.ring {
            ring.clear_hint(memory);
        }
    }
}
