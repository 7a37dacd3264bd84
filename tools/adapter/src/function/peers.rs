// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who may speak on a RoCEv2 connection.
//!
//! Its packets name no sender but by a GID, which all processes of a guest share and any guest can
//! claim. So a stranger who guesses a PSN could fill a connection's receives or break it. The links
//! know better if the stranger or the true peer is on this adapter.

use ferrule_hw::Qpn;

use super::{Function, count};
use crate::frame::Frame;
use crate::mac::Mac;

impl Function {
    /// Returns the next hop and the peer of the queue pair that a frame is for, if it is connected.
    pub(crate) fn expected_sender(&self, frame: &Frame<'_>) -> Option<(Mac, Qpn)> {
        let (path, peer) = self.qps.get(frame.packet.header.destination.0)?.peer()?;
        Some((self.shared.next_hop(path), peer))
    }

    /// Counts a frame that comes from anyone else.
    pub(crate) fn turn_away(&mut self) {
        count(&mut self.shared.stats.rx_drops, 1);
    }
}
