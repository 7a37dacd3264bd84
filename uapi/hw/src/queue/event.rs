// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The consumer side of an event queue (EQ).

use crate::{
    doorbell::EventDoorbell,
    eqe::{OWNER, WORDS},
    ring::{read_if_valid, Depth, Memory},
};

/// The consumer side of an EQ of at most 2^15 EQEs. The ring must start out zeroed, and the EQ
/// starts out armed.
pub struct EventQueue {
    depth: Depth,
    consumer: u16,
}

impl EventQueue {
    /// Creates the consumer of a new EQ.
    pub const fn new(depth: Depth) -> Self {
        Self { depth, consumer: 0 }
    }

    /// Consumes the next EQE, and returns a copy of it.
    pub fn pop(&mut self, ring: &impl Memory) -> Option<[u64; WORDS]> {
        let words = read_if_valid(ring, self.depth, self.consumer.into(), OWNER)?;
        self.consumer = self.consumer.wrapping_add(1);
        Some(words)
    }

    /// Returns the doorbell value that frees the consumed EQEs and arms the interrupt.
    pub fn arm(&self) -> u64 {
        let doorbell = EventDoorbell {
            consumer: self.consumer,
            arm: true,
        };
        doorbell.encode()[0]
    }
}
