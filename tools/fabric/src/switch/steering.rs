// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The steering of frames to the engine.
//!
//! In iWARP mode a device sits between its guest and its link. The engine therefore sees a TCP frame
//! from a guest before fault injection and capture, and a frame for a guest after them. Frames that
//! a device generates for its own guest bypass both.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrule_transport::Mac;

use super::{State, Switch};
use crate::shaper::Kind;

/// The point at which a frame was diverted to the engine. Each number is the index of a port.
#[derive(Clone, Copy, Debug)]
pub enum Diverted {
    /// A RoCEv2 frame or an InfiniBand packet has crossed the link to the device on this port.
    ToDevice(usize),
    /// An InfiniBand packet has crossed the link from the device on this port.
    ToSubnet(usize),
    /// A TCP frame has left the guest of the device on this port.
    FromGuest(usize),
    /// A TCP frame has arrived on the first port, addressed to the device on the second. The engine
    /// decides whether faults apply to it, and passes it to [`Switch::send_tcp`].
    FromPort(usize, usize),
    /// A TCP frame has crossed the switch to the device on this port.
    ToGuest(usize),
}

impl State {
    /// Returns where an incoming frame is diverted, if the engine must see it before it is
    /// forwarded.
    pub(super) fn diversion(&self, from: usize, to: Mac, frame: &[u8]) -> Option<Diverted> {
        if !self.forwarder.is_iwarp_tcp(frame) {
            return None;
        }
        if self.forwarder.ports[from].has_device() {
            return Some(Diverted::FromGuest(from));
        }
        let device = self.forwarder.device_at(to)?;
        let has_faults = !self.links.is_clear(from) || !self.links.is_clear(device);
        has_faults.then_some(Diverted::FromPort(from, device))
    }
}

impl Switch {
    /// Forwards a TCP frame from the port `from`. Only if its stream is `offloaded` does it count
    /// as an RDMA frame, to which every fault applies.
    pub fn send_tcp(&self, from: usize, frame: &[u8], offloaded: bool, now: Duration) {
        let mut state = self.state();
        let kind = if offloaded {
            Kind::Offloaded
        } else {
            Kind::Ethernet
        };
        let now = self.departure(&state, now);
        state.forward(from, frame, kind, now);
        self.has_events.store(state.has_events(), Ordering::Relaxed);
    }

    /// Queues a frame for the guest on `port`, with no faults and no capture.
    pub fn send_to_guest(&self, port: usize, frame: &[u8]) {
        self.state().forwarder.ports[port].push(frame);
    }
}
