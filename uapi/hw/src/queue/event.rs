// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The consumer of an event queue.

use crate::{
    doorbell::EventDoorbell,
    eqe::{OWNER, WORDS},
    ring::{published, Depth, Memory},
};

/// The consumer of an event queue of at most 2^15 entries. Its ring starts out zeroed, and armed.
pub struct EventQueue {
    depth: Depth,
    consumer: u16,
}

impl EventQueue {
    /// The consumer of a new queue.
    pub const fn new(depth: Depth) -> Self {
        Self { depth, consumer: 0 }
    }

    /// Takes a copy of the next entry.
    pub fn pop(&mut self, ring: &impl Memory) -> Option<[u64; WORDS]> {
        let words = published(ring, self.depth, self.consumer.into(), OWNER)?;
        self.consumer = self.consumer.wrapping_add(1);
        Some(words)
    }

    /// The doorbell that returns the entries taken, and asks for the next interrupt.
    pub fn arm(&self) -> u64 {
        let doorbell = EventDoorbell {
            consumer: self.consumer,
            arm: true,
        };
        doorbell.encode()[0]
    }
}
