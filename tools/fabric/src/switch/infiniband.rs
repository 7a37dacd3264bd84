// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The links of the devices' ports in InfiniBand mode.
//!
//! The engine forwards InfiniBand packets itself, through its subnet. The switch lends it the link at
//! each end, with the cable, the faults and the partition that Ethernet frames meet too, and the
//! capture.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{State, Switch};
use crate::faults::Passing;
use crate::shaper::Kind;

impl Switch {
    /// Applies `action`, and records whether that has made work for the engine.
    fn with_links<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state();
        let result = action(state);
        self.has_events.store(state.has_events(), Ordering::Relaxed);
        result
    }

    /// Sends a packet along the link from the device on the port `from`. Returns true if the link would
    /// not change or delay it, and so has left it to the caller. Otherwise what crosses the link is
    /// [diverted](super::Diverted::ToSubnet).
    pub fn enter_subnet(&self, from: usize, packet: &[u8], now: Duration) -> bool {
        self.with_links(|state| {
            let is_clear = state.links.is_clear_from(from);
            if !is_clear {
                state.forward(from, packet, Kind::InfiniBand, self.departure(state, now));
            }
            is_clear
        })
    }

    /// Sends a packet that has come from the port `from` along the link to the device on the port `to`.
    /// What crosses the link is [diverted](super::Diverted::ToDevice), and is captured unless it is
    /// multicast.
    pub fn leave_subnet(&self, (from, to): (usize, usize), packet: &[u8], now: Duration) {
        let passing = Passing {
            from,
            kind: Kind::InfiniBand,
            frame: packet,
        };
        self.with_links(|state| {
            let now = self.departure(state, now);
            state.links.send_to(&mut state.forwarder, to, passing, now);
        });
    }

    /// Captures a packet that no link to a device will: one that is multicast, or ends in the subnet.
    pub fn capture_in_subnet(&self, packet: &[u8], now: Duration) {
        self.with_links(|state| state.forwarder.record(Kind::InfiniBand, packet, now));
    }

    /// Returns how many more bytes the device on the port `from` should send to the one on the port
    /// `to`, as [`Self::room`] does.
    pub fn room_in_subnet(&self, from: usize, to: Option<usize>, now: Duration) -> usize {
        self.with_links(|state| state.links.room_between(from, to, now))
    }

    /// Returns whether the frames that have been diverted should be collected before more are sent.
    pub fn is_inbox_congested(&self) -> bool {
        self.state().forwarder.inbox.is_congested()
    }
}
