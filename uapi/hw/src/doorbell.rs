// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells, each of which is a single 64-bit write to the register BAR.
//!
//! Software first stores the same value in the queue's doorbell record in memory. The value
//! identifies the queue, so the offset of the write within its page serves only to spread writes
//! out.

use crate::{
    layout::{bit, bits},
    Cqn, Qpn,
};

layout! {
    /// The doorbell of an SQ, an RQ or the command queue, which announces new WQEs.
    pub struct WorkDoorbell[1] {
        /// The producer index after the last WQE, in 32-byte blocks. It wraps at 2^16, not at the
        /// ring size.
        pub producer: u16 = bits(0, 15, 0),
        /// The QP number.
        pub qpn: Qpn = bits(4, 31, 0),
    }

    /// The doorbell of a CQ, which arms it to raise an event for the next CQE.
    pub struct CompletionDoorbell[1] {
        /// The consumer index: the first CQE not yet polled. It wraps at 2^24, not at the ring
        /// size.
        pub consumer: u32 = bits(0, 23, 0),
        /// The number of completion events seen so far, modulo 4.
        pub events: u8 = bits(0, 29, 28),
        /// If set, only a solicited or failed completion raises the event.
        pub solicited: bool = bit(0, 30),
        /// If clear, the doorbell only updates the consumer index and does not arm the CQ.
        pub arm: bool = bit(0, 31),
        /// The CQ number, which is zero for the reply ring.
        pub cqn: Cqn = bits(0, 55, 32),
        /// The number of doorbells rung so far, modulo 256.
        pub sequence: u8 = bits(0, 63, 56),
    }

    /// The doorbell of an event queue (EQ), which frees the consumed EQEs and arms the interrupt.
    pub struct EventDoorbell[1] {
        /// The consumer index: the first EQE not yet read. It wraps at 2^16, not at the ring size.
        pub consumer: u16 = bits(0, 15, 0),
        /// If clear, the doorbell only updates the consumer index and does not arm the EQ.
        pub arm: bool = bit(0, 31),
    }
}

impl CompletionDoorbell {
    /// Returns the initial value of a new CQ's doorbell record. Its counters are one less than
    /// those of the first real doorbell, so that a card which reads the record recognises that
    /// doorbell as new.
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

/// Returns one [`WorkDoorbell`] value for each WQE after the doorbell `last`, up to the doorbell
/// `next`.
///
/// A base RQ needs a doorbell for every WQE, because a card may count them.
#[inline]
pub fn one_per_wqe(last: u64, next: u64) -> impl Iterator<Item = u64> {
    const PRODUCER: u64 = u16::MAX as u64;
    let count = next.wrapping_sub(last) & PRODUCER;
    (0..count).map(move |step| (next & !PRODUCER) | (last.wrapping_add(step + 1) & PRODUCER))
}

/// Returns the byte offset of a QP's SQ doorbell in the doorbell page.
pub const fn send_offset(qpn: Qpn) -> usize {
    qpn.0 as usize % 32 * 128
}

/// Returns the byte offset of a QP's RQ doorbell in the doorbell page.
pub const fn receive_offset(qpn: Qpn) -> usize {
    qpn.0 as usize % 128 * 32
}

/// Returns the byte offset of a CQ's doorbell in the doorbell page.
pub const fn completion_offset(cqn: Cqn) -> usize {
    cqn.0 as usize % 512 * 8
}
