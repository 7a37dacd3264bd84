// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The local link, which hands packets from one function to another in this process.
//!
//! It queues nothing. A packet's payload still lies in the sender's memory when the receiver
//! copies it, and the answer comes back before the next packet leaves.

use std::time::Duration;

use ferrule_hw::Qpn;

use crate::dma::AddressSpace;
use crate::frame::{Frame, NO_GID};
use crate::function::{Function, Step};
use crate::mac::Mac;

/// Packets and queue entries that a queue pair may handle in one turn: at most 256 KiB of copying.
const BUDGET: u32 = 64;

/// The functions, and at the same indices their memory, for the length of one turn.
pub(crate) struct Link<'a> {
    pub(crate) functions: &'a mut [Function],
    pub(crate) memories: &'a [AddressSpace],
    pub(crate) now: Duration,
}

impl Link<'_> {
    /// Gives a queue pair its turn.
    pub(crate) fn serve(&mut self, port: usize, qpn: Qpn) {
        let memories = self.memories;
        let mut spent = 0;
        while spent < BUDGET {
            spent += 1;
            let frame = match self.functions[port].transmit(qpn, &memories[port], self.now) {
                Step::Idle => return self.functions[port].rest(qpn),
                Step::Worked => continue,
                Step::Frame(frame) => frame,
            };
            let Some(peer) = self.deliver(port, qpn, &frame) else {
                continue;
            };
            // The first answer is free. Otherwise a receiver that sees its completion could destroy
            // its queue pair before the acknowledgement has left.
            let responder = Qpn(frame.packet.header.destination.0);
            while let Some(answer) = self.functions[peer].respond(responder, &memories[peer]) {
                self.deliver(peer, responder, &answer);
                spent += 1;
                if spent >= BUDGET {
                    break;
                }
            }
        }
        self.functions[port].wake(qpn);
    }

    /// Hands a frame to the port that it is for, and returns that port.
    fn deliver(&mut self, from: usize, sender: Qpn, frame: &Frame<'_>) -> Option<usize> {
        let to = match frame.source {
            NO_GID => None,
            source if source == frame.path.gid => Some(from),
            _ => self
                .functions
                .iter()
                .position(|function| function.mac() == Mac(frame.path.mac)),
        };
        if let Some(to) = to {
            self.functions[to].receive(frame, &self.memories[to], self.now);
        }
        self.functions[from].sent(sender, frame, to.is_some(), &self.memories[from]);
        to
    }
}
