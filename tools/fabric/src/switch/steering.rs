// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The way of a TCP frame in iWARP mode.
//!
//! A function sits between its guest and the switch. So the engine sees a guest's frame before the
//! faults and the capture, and a frame for a guest after them. What a function says to its own
//! guest meets neither.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrule_transport::Mac;

use super::{State, Station, Switch};

/// Where a TCP frame is when the engine gets it.
#[derive(Clone, Copy, Debug)]
pub enum TcpSource {
    /// It has left the guest whose function has this address.
    FromGuest(Mac),
    /// It has come from this port, for a function. The engine says whether the faults apply.
    FromPort(usize),
    /// It has crossed the switch to a function.
    ToGuest,
}

impl State {
    /// Says if a frame that has come in goes to the engine before it crosses the switch.
    pub(super) fn tcp_source(&self, from: usize, to: Mac, frame: &[u8]) -> Option<TcpSource> {
        match self.forwarder.ports[from].station {
            _ if !self.forwarder.is_watched(frame) => None,
            Station::Device(mac) => Some(TcpSource::FromGuest(mac)),
            _ if self.faults.any() && self.forwarder.has_device(to) => {
                Some(TcpSource::FromPort(from))
            }
            _ => None,
        }
    }
}

impl Switch {
    /// Takes a frame from a function: one of its guest's, or of a stream that it has `offloaded`.
    pub fn send_tcp(&self, source: Mac, frame: &mut [u8], offloaded: bool, now: Duration) {
        let from = self.state().forwarder.configured(source);
        if let Some(from) = from {
            self.admit_tcp(from, frame, offloaded, now);
        }
    }

    /// Lets a frame from a port cross.
    pub fn admit_tcp(&self, from: usize, frame: &mut [u8], offloaded: bool, now: Duration) {
        let mut state = self.state();
        state.forward(from, frame, offloaded, now);
        self.has_events.store(state.has_events(), Ordering::Relaxed);
    }

    /// Queues a frame for the guest whose function has the address `mac`.
    pub fn send_to_guest(&self, mac: Mac, frame: &[u8]) {
        let forwarder = &mut self.state().forwarder;
        if let Some(port) = forwarder.configured(mac) {
            forwarder.ports[port].push(frame);
        }
    }
}
