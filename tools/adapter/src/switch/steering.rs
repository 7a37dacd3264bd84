// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The way of a TCP frame in iWARP mode.
//!
//! A function sits between its guest and the switch. So the engine sees a guest's frame before the
//! faults and the capture, and a frame for a guest after them. What a function says to its own
//! guest meets neither.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{State, Station, Switch};
use crate::mac::Mac;

/// Where a TCP frame is when the engine gets it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Passage {
    /// It has left the guest whose function has this address.
    FromGuest(Mac),
    /// It has come from this port, for a function. The engine says whether the faults apply.
    FromPort(usize),
    /// It has crossed the switch to a function.
    ToGuest,
}

impl State {
    /// Says if a frame that has come in goes to the engine before it crosses the switch.
    pub(super) fn detour(&self, from: usize, to: Mac, frame: &[u8]) -> Option<Passage> {
        match self.fabric.ports[from].station {
            _ if !self.fabric.is_watched(frame) => None,
            Station::Function(mac) => Some(Passage::FromGuest(mac)),
            _ if self.faults.any() && self.fabric.has_function(to) => Some(Passage::FromPort(from)),
            _ => None,
        }
    }
}

impl Switch {
    /// Takes a frame from a function: one of its guest's, or of a stream that it has `offloaded`.
    pub(crate) fn send_tcp(&self, source: Mac, frame: &mut [u8], offloaded: bool, now: Duration) {
        let from = self.state().fabric.configured(source);
        if let Some(from) = from {
            self.admit_tcp(from, frame, offloaded, now);
        }
    }

    /// Lets a frame from a port cross.
    pub(crate) fn admit_tcp(&self, from: usize, frame: &mut [u8], offloaded: bool, now: Duration) {
        let mut state = self.state();
        state.forward(from, frame, offloaded, now);
        self.news.store(state.has_news(), Ordering::Relaxed);
    }

    /// Queues a frame for the guest whose function has the address `mac`.
    pub(crate) fn give_to_guest(&self, mac: Mac, frame: &[u8]) {
        let fabric = &mut self.state().fabric;
        if let Some(port) = fabric.configured(mac) {
            fabric.ports[port].push(frame);
        }
    }
}
