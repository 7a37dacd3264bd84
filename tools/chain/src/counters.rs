// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The words at the start of each connection's data segment, which drive its WAITs and ENABLEs.
//!
//! The connection's send queue has one WQE, and two users: the program sends its replies there, and
//! the host its keepalives. A ticket lock keeps them apart. A user takes the next number from
//! [`SEND_TICKET`], WAITs until the send CQ has had that many completions, writes the WQE, and
//! ENABLEs it. That WQE's completion admits the holder of the next ticket.

use crate::place::Word;

/// Receives the old values of atomics that nothing needs.
pub(crate) const SINK: Word = Word(0);
/// The count of the next WAIT on the receive CQ.
pub(crate) const RECEIVE_WAIT: Word = Word(8);
/// The count of the next ENABLE of the receive queue.
pub(crate) const RECEIVE_ENABLE: Word = Word(16);
/// The next ticket, which is the count of its holder's WAIT on the send CQ.
pub const SEND_TICKET: Word = Word(24);
/// The count of the next ENABLE of the send queue. Only the lock's holder changes it.
pub const SEND_ENABLE: Word = Word(32);
/// What [`SEND_TICKET`] held when the host last tried to take a ticket.
pub const KEEPALIVE_TICKET: Word = Word(40);
/// The send CQ's count after the last keepalive that the client's adapter has acknowledged.
pub const KEEPALIVE_ACKNOWLEDGED: Word = Word(48);
/// The offset of the request, which follows these words.
pub(crate) const REQUEST: u32 = 56;

/// The words that do not start as zero. The host enables the first receive.
pub(crate) const INITIAL: [(Word, u64); 3] =
    [(RECEIVE_WAIT, 1), (RECEIVE_ENABLE, 2), (SEND_ENABLE, 1)];
