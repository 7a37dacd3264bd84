// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The local link: each segment goes straight from one queue pair to the other, with its payload
//! still in the sender's memory.

use ferrule_transport::Payload as _;
use ferrule_transport::iwarp::{Output, Receipt};

use super::{End, Links, MAX_PAYLOAD};
use crate::link::OVERHEAD;

impl Links<'_> {
    /// Runs both directions of a connection by turns, and returns the bytes that moved.
    pub(super) fn exchange(&mut self, end: End, peer: End, budget: u32) -> u32 {
        for End { port, qpn } in [end, peer] {
            self.functions[port].expire(qpn, &self.memories[port]);
        }
        let (mut spent, mut bytes) = (0, 0);
        while spent < budget {
            let before = spent;
            for (from, to) in [(end, peer), (peer, end)] {
                if let Some(size) = self.carry(from, to) {
                    (spent, bytes) = (spent + 1, bytes + size);
                }
            }
            if spent == before {
                for End { port, qpn } in [end, peer] {
                    self.functions[port].doze(qpn, false);
                }
                return bytes;
            }
        }
        self.functions[end.port].wake(end.qpn);
        bytes
    }

    /// Takes one step, and returns its cost, unless there is nothing that can be done.
    fn carry(&mut self, from: End, to: End) -> Option<u32> {
        let (source, target) = (&self.memories[from.port], &self.memories[to.port]);
        let segment = match self.functions[from.port].next_segment(from.qpn, MAX_PAYLOAD, source) {
            Output::Idle => return None,
            Output::Local => return Some(OVERHEAD),
            Output::Segment(segment) => segment,
        };
        if self.functions[to.port].receive_segment(to.qpn, &segment, target) != Receipt::Taken {
            return None;
        }
        let length = segment.payload.length();
        self.functions[from.port].segment_sent(from.qpn, length, None, source);
        Some(length + OVERHEAD)
    }
}
