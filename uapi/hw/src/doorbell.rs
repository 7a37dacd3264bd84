// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells: single 64-bit writes to the register BAR.
//!
//! Software first stores the same word in the queue's *doorbell record* in memory. A doorbell names
//! its queue, so its offset within a page only spreads the writes out.

use crate::{
    layout::{bit, bits},
    Cqn, Qpn,
};

layout! {
    /// Announces new entries in a send queue, a receive queue or the command ring.
    pub struct WorkDoorbell[1] {
        /// The index after the last entry, in 32-byte blocks. It runs free and wraps at 2^16.
        pub producer: u16 = bits(0, 15, 0),
        /// The queue's owner.
        pub qpn: Qpn = bits(4, 31, 0),
    }

    /// Asks for an event for a completion queue's next entry.
    pub struct CompletionDoorbell[1] {
        /// The index of the first entry not yet read. It runs free and wraps at 2^24.
        pub consumer: u32 = bits(0, 23, 0),
        /// The events seen so far, modulo 4.
        pub events: u8 = bits(0, 29, 28),
        /// Only a solicited or failed completion counts.
        pub solicited: bool = bit(0, 30),
        /// Clear if the doorbell only reports `consumer`.
        pub arm: bool = bit(0, 31),
        /// The queue; zero for the reply ring.
        pub cqn: Cqn = bits(0, 55, 32),
        /// The doorbells rung so far, modulo 256.
        pub sequence: u8 = bits(0, 63, 56),
    }

    /// Returns entries to an event queue, and asks for an interrupt for the next.
    pub struct EventDoorbell[1] {
        /// The index of the first entry not yet read. It runs free and wraps at 2^16.
        pub consumer: u16 = bits(0, 15, 0),
        /// Clear if the doorbell only reports `consumer`.
        pub arm: bool = bit(0, 31),
    }
}

impl CompletionDoorbell {
    /// What the record of the new queue `cqn` holds: the counters are one short of those in its
    /// first doorbell, so that a card which reads the record takes that doorbell for a new one.
    pub const fn before_first(cqn: Cqn) -> Self {
        Self {
            consumer: 0,
            events: 3,
            solicited: false,
            arm: false,
            cqn,
            sequence: u8::MAX,
        }
    }
}

/// The [`WorkDoorbell`]s that announce one entry each, from the one after `last` up to `next`.
///
/// A base receive queue needs them all, because a card may count its doorbells.
#[inline]
pub fn one_by_one(last: u64, next: u64) -> impl Iterator<Item = u64> {
    const PRODUCER: u64 = u16::MAX as u64;
    let count = next.wrapping_sub(last) & PRODUCER;
    (0..count).map(move |step| (next & !PRODUCER) | (last.wrapping_add(step + 1) & PRODUCER))
}

/// Where in its page a send queue's doorbell goes, in bytes.
pub const fn send_offset(qpn: Qpn) -> usize {
    qpn.0 as usize % 32 * 128
}

/// Where in its page a receive queue's doorbell goes, in bytes.
pub const fn receive_offset(qpn: Qpn) -> usize {
    qpn.0 as usize % 128 * 32
}

/// Where in its page a completion queue's doorbell goes, in bytes.
pub const fn completion_offset(cqn: Cqn) -> usize {
    cqn.0 as usize % 512 * 8
}
