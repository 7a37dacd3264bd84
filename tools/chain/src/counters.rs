// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The counters at the start of each connection's data segment, which supply the counts of its
//! WAITs and ENABLEs.
//!
//! The client QP's send queue has one WQE and two users: the program, which sends replies, and the
//! host process, which sends keepalives. They take turns by sequence number. A user atomically
//! takes the next number from [`SEND_WAIT`], WAITs until the send CQ has had that many completions,
//! writes the WQE, and ENABLEs it. The completion of that WQE releases the user with the next
//! number.

use crate::place::Word;

/// The destination for the results of atomics whose original value is not needed.
pub(crate) const DISCARD: Word = Word(0);
/// The count of the next WAIT on the receive CQ.
pub(crate) const RECEIVE_WAIT: Word = Word(8);
/// The count of the next ENABLE of the receive queue.
pub(crate) const RECEIVE_ENABLE: Word = Word(16);
/// The next sequence number for the send WQE, which is the count of a WAIT on the send CQ.
pub const SEND_WAIT: Word = Word(24);
/// The count of the next ENABLE of the send queue. Only the current user of the send WQE changes
/// it.
pub const SEND_ENABLE: Word = Word(32);
/// The value that [`SEND_WAIT`] had when the host last tried to take a sequence number.
pub const KEEPALIVE_SEND_WAIT: Word = Word(40);
/// The send CQ's count after the last keepalive that the client's adapter has acknowledged.
pub const KEEPALIVE_ACKNOWLEDGED: Word = Word(48);
/// The offset of the buffer for the client's request, which follows the counters.
pub(crate) const REQUEST_OFFSET: u32 = 56;

/// The initial values of the counters that do not start at zero. [`RECEIVE_ENABLE`] starts at 2
/// because the host enables the first receive.
pub(crate) const INITIAL: [(Word, u64); 3] =
    [(RECEIVE_WAIT, 1), (RECEIVE_ENABLE, 2), (SEND_ENABLE, 1)];
