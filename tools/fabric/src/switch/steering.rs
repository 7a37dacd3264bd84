// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The steering of TCP frames in iWARP mode.
//!
//! A device sits between its guest and the switch. The engine therefore sees a frame from a guest
//! before fault injection and capture, and a frame for a guest after them. Frames that a device
//! generates for its own guest bypass both.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrule_transport::Mac;

use super::{State, Station, Switch};

/// The point at which a TCP frame was diverted to the engine.
#[derive(Clone, Copy, Debug)]
pub enum TcpSource {
    /// The frame has left the guest whose device has this address.
    FromGuest(Mac),
    /// The frame has arrived on this port, addressed to a device. The engine decides whether faults
    /// apply to it, and passes it to [`Switch::admit_tcp`].
    FromPort(usize),
    /// The frame has crossed the switch to a device.
    ToGuest,
}

impl State {
    /// Returns the source of an incoming frame if the engine must see it before it is forwarded.
    pub(super) fn tcp_source(&self, from: usize, to: Mac, frame: &[u8]) -> Option<TcpSource> {
        match self.forwarder.ports[from].station {
            _ if !self.forwarder.is_iwarp_tcp(frame) => None,
            Station::Device(mac) => Some(TcpSource::FromGuest(mac)),
            _ if self.faults.any() && self.forwarder.has_device(to) => {
                Some(TcpSource::FromPort(from))
            }
            _ => None,
        }
    }
}

impl Switch {
    /// Forwards a TCP frame from the device at `source`. `offloaded` is true if the frame belongs
    /// to an offloaded stream, and false if it comes from the device's guest.
    pub fn send_tcp(&self, source: Mac, frame: &mut [u8], offloaded: bool, now: Duration) {
        let from = self.state().forwarder.configured(source);
        if let Some(from) = from {
            self.admit_tcp(from, frame, offloaded, now);
        }
    }

    /// Forwards a TCP frame from the port `from`. Faults apply only if its stream is `offloaded`.
    pub fn admit_tcp(&self, from: usize, frame: &mut [u8], offloaded: bool, now: Duration) {
        let mut state = self.state();
        state.forward(from, frame, offloaded, now);
        self.has_events.store(state.has_events(), Ordering::Relaxed);
    }

    /// Queues a frame for the guest whose device has the address `mac`, with no faults and no
    /// capture.
    pub fn send_to_guest(&self, mac: Mac, frame: &[u8]) {
        let forwarder = &mut self.state().forwarder;
        if let Some(port) = forwarder.configured(mac) {
            forwarder.ports[port].push(frame);
        }
    }
}
