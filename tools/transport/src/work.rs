// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the state machines need from the owner of the queues and the memory.

use crate::{
    Atomic, Extent, Flush, Payload, ReceiveError, Remote, Rkey, SendError, Trailer, Violation,
};

/// The length of the longest message.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// What a work request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A send.
    Send(Trailer),
    /// An RDMA write, perhaps with immediate data.
    Write(Remote, Option<u32>),
    /// An RDMA read.
    Read(Remote),
    /// An atomic.
    Atomic(Remote, Atomic),
    /// A write of one aligned word, whose bytes are the value's, least significant first.
    AtomicWrite(Remote, u64),
    /// A flush.
    Flush(Flush),
    /// Something that sends no packet but keeps its place in the queue, such as binding a window.
    Local,
}

impl Operation {
    /// Returns whether only a response of its own can complete it, and no ACK.
    pub(crate) fn needs_answer(&self) -> bool {
        !matches!(self, Self::Send(_) | Self::Write(..) | Self::Local)
    }

    /// Returns whether only a reliable connection has it.
    pub(crate) fn needs_reliability(&self) -> bool {
        self.needs_answer() || matches!(self, Self::Send(Trailer::Invalidate(_)))
    }
}

/// What must have completed before a work request starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// Nothing.
    None,
    /// Every earlier read, atomic, atomic write and flush.
    Reads,
    /// Every earlier request.
    All,
}

/// A work request on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    /// What it does.
    pub operation: Operation,
    /// The length of its local buffers. An atomic write and a flush ignore it.
    pub length: u32,
    /// Whether it asks for a solicited event.
    pub solicited: bool,
    /// What it waits for.
    pub fence: Fence,
}

/// A requester's send queue and local memory.
///
/// `E` is the owner's record of one entry. The requester holds it from
/// [`fetch`](Self::fetch) to [`complete`](Self::complete), in order.
pub trait SendQueue<E> {
    /// A reference to one packet's bytes.
    type Payload: Payload;

    /// Takes the next entry, with the work that it describes or why it is refused.
    fn fetch(&mut self) -> Option<(E, Result<Work, SendError>)>;

    /// Refers to `length` bytes of the entry's message, from `offset` on.
    fn gather(&mut self, entry: &E, offset: u32, length: u32) -> Result<Self::Payload, SendError>;

    /// Stores part of a read's response at `offset`. `last` marks the final part.
    fn scatter(
        &mut self,
        entry: &E,
        offset: u32,
        payload: &Self::Payload,
        last: bool,
    ) -> Result<(), SendError>;

    /// Stores what an atomic found.
    fn store(&mut self, entry: &E, original: u64) -> Result<(), SendError>;

    /// Carries out an [`Operation::Local`].
    fn execute(&mut self, entry: &E) -> Result<(), SendError>;

    /// Finishes an entry.
    fn complete(&mut self, entry: E, result: Result<(), SendError>);
}

/// A kind of remote access to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// An RDMA read.
    Read,
    /// An RDMA write.
    Write,
}

/// A message that consumed a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A send, whose data is in the receive's buffer.
    Send(Trailer),
    /// An RDMA write with this immediate data.
    Write(u32),
}

/// A responder's receive queue and memory.
///
/// Memory is never consulted for an empty range, whose key is not checked.
pub trait Target {
    /// A reference to one packet's bytes.
    type Payload: Payload;

    /// Takes the next receive for the message that is arriving, if there is one.
    ///
    /// It stays claimed until it is delivered or rejected. On an unreliable connection that may
    /// take several messages, each of which fills it from the start.
    fn claim(&mut self) -> bool;

    /// Stores part of a send in the claimed receive. `last` marks the final part.
    fn fill(
        &mut self,
        offset: u32,
        payload: &Self::Payload,
        last: bool,
    ) -> Result<(), ReceiveError>;

    /// Finishes the claimed receive with a message of `length` bytes.
    fn deliver(&mut self, arrival: Arrival, length: u32, solicited: bool);

    /// Finishes the claimed receive with an error.
    fn reject(&mut self, error: ReceiveError);

    /// Checks a whole transfer before its first byte moves.
    fn check(&mut self, extent: Extent, right: Right) -> Result<(), Violation>;

    /// Stores part of an RDMA write. `last` marks the final part.
    fn write(&mut self, to: Remote, payload: &Self::Payload, last: bool) -> Result<(), Violation>;

    /// Refers to part of the response to an RDMA read.
    fn read(&mut self, from: Extent) -> Result<Self::Payload, Violation>;

    /// Applies an atomic to an aligned word, and returns what the word held.
    fn atomic(&mut self, word: Remote, atomic: Atomic) -> Result<u64, Violation>;

    /// Stores an aligned word at once, after everything that was written before it.
    fn atomic_write(&mut self, word: Remote, value: u64) -> Result<(), Violation>;

    /// Finishes placing what has been written to some memory.
    fn flush(&mut self, flush: Flush) -> Result<(), Violation>;

    /// Invalidates a key at the peer's request.
    fn invalidate(&mut self, key: Rkey) -> Result<(), Violation>;
}
