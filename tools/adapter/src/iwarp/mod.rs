// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two links in iWARP mode.
//!
//! Every TCP frame to or from a function's guest comes through here, so that a port can watch a
//! connection being made and then take it over. If the other end is handed over on this adapter
//! too, the [`local`] link joins the two queue pairs and TCP carries no data. Otherwise the
//! [`wire`] link runs MPA on the stream. [`routes`] decides which.

mod local;
mod routes;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_transport::tcp::{Offload, StreamId, Toward, Verdict};

use crate::dma::AddressSpace;
use crate::function::Function;
use crate::link::Kind;
use crate::mac::Mac;
use crate::switch::{Passage, Switch};
use routes::{Ends, Route};

/// The most payload in a segment that a function sends.
const MAX_PAYLOAD: u32 = 4096;

/// A function's share of TCP. It outlasts a reset, so that its connections can be ended.
#[derive(Default)]
pub(crate) struct Port {
    offload: Offload,
    /// One for each connected queue pair.
    routes: BTreeMap<Qpn, Route>,
    /// The queue pair whose route has each stream.
    owners: HashMap<StreamId, Qpn>,
    /// The queue pairs whose routes are undecided.
    undecided: HashMap<Ends, Qpn>,
}

impl Port {
    /// Returns when TCP next has something to do.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.offload.deadline()
    }
}

/// A queue pair on one of the functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct End {
    port: usize,
    qpn: Qpn,
}

/// The functions, and at the same indices their memory and their ports, for part of a turn.
pub(crate) struct Links<'a> {
    pub(crate) kind: Kind,
    pub(crate) functions: &'a mut [Function],
    pub(crate) memories: &'a [AddressSpace],
    pub(crate) ports: &'a mut [Port],
    pub(crate) switch: &'a Switch,
    pub(crate) now: Duration,
}

impl Links<'_> {
    /// Lets a queue pair handle up to `budget` segments and entries, if it is connected. Returns the
    /// bytes that moved.
    pub(crate) fn serve(&mut self, port: usize, qpn: Qpn, budget: u32) -> Option<u32> {
        let end = End { port, qpn };
        let bytes = match self.review(end)? {
            Route::Local(peer) => self.exchange(end, peer, budget),
            Route::Wire(wire) => {
                self.drain(end, wire);
                self.fill(end, wire, budget)
            }
            Route::Undecided { .. } => 0,
        };
        self.settle();
        Some(bytes)
    }

    /// Takes a TCP frame from the switch.
    pub(crate) fn steer(&mut self, passage: Passage, frame: &mut [u8]) {
        let (switch, now) = (self.switch, self.now);
        let Some([to, _]) = Mac::of_frame(frame) else {
            return;
        };
        let guest = match passage {
            Passage::FromGuest(mac) => mac,
            Passage::FromPort(_) | Passage::ToGuest => to,
        };
        let Some(port) = (self.functions.iter()).position(|function| function.mac() == guest)
        else {
            return;
        };
        let offload = &mut self.ports[port].offload;
        match passage {
            Passage::FromGuest(_) if offload.kernel_sent(frame, now) == Verdict::Pass => {
                switch.send_tcp(guest, frame, false, now);
            }
            Passage::FromPort(from) => switch.admit_tcp(from, frame, offload.owns(frame), now),
            Passage::ToGuest if offload.network_sent(frame, now) == Verdict::Pass => {
                switch.give_to_guest(guest, frame);
            }
            Passage::FromGuest(_) | Passage::ToGuest => {}
        }
    }

    /// Places what has arrived, and only then lets TCP speak. So a peer whose request is refused
    /// has the Terminate no later than the acknowledgement.
    pub(crate) fn poll(&mut self) {
        self.settle();
        let (switch, now) = (self.switch, self.now);
        for port in 0..self.ports.len() {
            while let Some(stream) = self.ports[port].offload.next_ready() {
                let Some(&qpn) = self.ports[port].owners.get(&stream) else {
                    continue;
                };
                let end = End { port, qpn };
                if let Some(Route::Wire(wire)) = self.review(end) {
                    self.drain(end, wire);
                    self.functions[port].wake(qpn);
                }
                self.settle();
            }
            let (function, offload) = (&mut self.functions[port], &mut self.ports[port].offload);
            if offload.deadline().is_some_and(|due| due <= now) {
                let mac = function.mac();
                offload.poll(now, |toward, frame| match toward {
                    Toward::Kernel => switch.give_to_guest(mac, frame),
                    Toward::Network => switch.send_tcp(mac, frame, true, now),
                });
                function.count_recovery(offload.take_tally());
            }
        }
    }
}
