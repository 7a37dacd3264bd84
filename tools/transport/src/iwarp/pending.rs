// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A send queue entry between fetch and completion, and the segments that it becomes.

use super::layout::{READ_SIZE, REQUEST_QUEUE, SEND_QUEUE, TAGGED_SIZE, WRITE};
use super::terminate::Quote;
use super::{Header, Segment, Start};
use crate::{
    Atomic, Extent, Fence, MAX_MESSAGE, Operation, Remote, Rkey, SendError, SendQueue, Work,
};

/// The STag of every read's sink. It names no region: only a read's response may use it.
const SINK: Rkey = Rkey(0xffff_ff00);

/// What a ready-to-receive message names. No peer checks it, but some treat STag 0 as special.
const NOWHERE: Remote = Remote {
    key: Rkey(1),
    address: 0,
};

/// Returns where the response to the read with this MSN goes.
pub(super) fn sink(msn: u32) -> Remote {
    Remote {
        key: SINK,
        address: u64::from(msn) << 32,
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// Not begun: a fence, the limit on reads or the peer's silence may still hold it back.
    Waiting,
    /// This many of its bytes have been sent.
    Sending(u32),
    /// A write's data has been sent, and its immediate data is next.
    Notifying,
    /// It is finished once the link has delivered this much of the stream.
    Sent(u64),
    /// This many bytes of its response have come.
    Asked(u32),
    /// It fails once everything before it has completed.
    Doomed(SendError),
}

#[derive(Debug)]
pub(super) struct Pending<E> {
    /// The ready-to-receive message has none.
    pub(super) entry: Option<E>,
    pub(super) work: Work,
    pub(super) stage: Stage,
    /// The number of its untagged message, once it has started.
    pub(super) msn: u32,
}

impl<E> Pending<E> {
    pub(super) fn new(entry: E, work: Result<Work, SendError>, max_reads: u16) -> Self {
        let mut pending = Self::empty(Operation::Local);
        pending.entry = Some(entry);
        match work.and_then(|work| admit(work, max_reads)) {
            Ok(work) => pending.work = work,
            Err(error) => pending.stage = Stage::Doomed(error),
        }
        pending
    }

    /// Returns the ready-to-receive message that `start` calls for (RFC 6581).
    pub(super) fn greeting(start: Start) -> Option<Self> {
        match start {
            Start::Write => Some(Self::empty(Operation::Write(NOWHERE, None))),
            Start::Read => Some(Self::empty(Operation::Read(NOWHERE))),
            Start::Open | Start::Wait => None,
        }
    }

    fn empty(operation: Operation) -> Self {
        Self {
            entry: None,
            work: Work {
                operation,
                length: 0,
                solicited: false,
                fence: Fence::None,
            },
            stage: Stage::Waiting,
            msn: 0,
        }
    }

    pub(super) fn consumes_receive(&self) -> bool {
        matches!(
            self.work.operation,
            Operation::Send(_) | Operation::Write(_, Some(_))
        )
    }

    /// Makes its next segment, with at most `limit` bytes, or executes it if it is local.
    pub(super) fn step<Q: SendQueue<E>>(
        &self,
        limit: u32,
        queue: &mut Q,
    ) -> Result<Option<Segment<Q::Payload>>, SendError> {
        let (msn, solicited, total) = (self.msn, self.work.solicited, self.work.length);
        let offset = match self.stage {
            Stage::Sending(offset) => offset,
            _ => total,
        };
        let length = limit.min(total - offset);
        let last = offset + length == total;
        let header = match (self.work.operation, self.stage) {
            (Operation::Write(_, Some(data)), Stage::Notifying) => Header::Immediate {
                msn,
                solicited,
                data: u64::from(data) << 32,
            },
            (Operation::Write(start, _), _) => Header::Write {
                to: start.after(offset),
                last,
            },
            (Operation::Send(trailer), _) => Header::Send {
                msn,
                offset,
                last,
                solicited,
                trailer,
            },
            (Operation::Read(start), _) => Header::ReadRequest {
                msn,
                sink: sink(msn),
                source: Extent {
                    start,
                    length: total,
                },
            },
            (Operation::Atomic(word, atomic), _) => Header::AtomicRequest {
                msn,
                id: msn,
                word,
                atomic: atomic.into(),
            },
            _ => {
                let executed = self.entry.as_ref().map(|entry| queue.execute(entry));
                return executed.transpose().map(|_| None);
            }
        };
        Ok(Some(match &self.entry {
            Some(entry) if length > 0 && !self.work.operation.needs_answer() => {
                let payload = queue.gather(entry, offset, length)?;
                Segment { header, payload }
            }
            _ => header.into(),
        }))
    }

    /// Moves past a segment with `length` bytes, and returns whether that was its last.
    pub(super) fn advance(&mut self, length: u32, end: u64) -> bool {
        self.stage = match (self.work.operation, self.stage) {
            (Operation::Read(_) | Operation::Atomic(..), _) => Stage::Asked(0),
            (Operation::Send(_) | Operation::Write(..), Stage::Sending(offset))
                if length < self.work.length - offset =>
            {
                Stage::Sending(offset + length)
            }
            (Operation::Write(_, Some(_)), Stage::Sending(_)) => Stage::Notifying,
            _ => Stage::Sent(end),
        };
        matches!(self.stage, Stage::Asked(_) | Stage::Sent(_))
    }

    /// Returns whether the segment that a Terminate quotes may be one of its own.
    pub(super) fn is_quoted(&self, Quote { head, length }: &Quote) -> bool {
        match self.work.operation {
            _ if matches!(self.stage, Stage::Waiting) => false,
            Operation::Write(start, _) if head.is_tagged() => {
                let (to, total) = (head.place(), u64::from(self.work.length));
                let rest = total.checked_sub(to.address.wrapping_sub(start.address));
                let length = length.and_then(|all| u64::from(all).checked_sub(TAGGED_SIZE as u64));
                let fits = |rest: u64| match length {
                    Some(length) if head.is_last() => length == rest,
                    Some(length) => length < rest,
                    None => rest > 0,
                };
                head.opcode() == WRITE && to.key == start.key && rest.is_some_and(fits)
            }
            _ if head.is_tagged() => false,
            // siw quotes the right sink, but not always the right MSN.
            Operation::Read(_) if head.as_slice().len() == READ_SIZE => {
                head.sink() == sink(self.msn)
            }
            _ if head.as_slice().len() == READ_SIZE || head.msn() != self.msn => false,
            Operation::Read(_) | Operation::Atomic(..) => head.queue() == REQUEST_QUEUE,
            _ => self.consumes_receive() && head.queue() == SEND_QUEUE,
        }
    }
}

fn admit(work: Work, max_reads: u16) -> Result<Work, SendError> {
    match work.operation {
        Operation::AtomicWrite(..) | Operation::Flush(_) => Err(SendError::LocalOperation),
        Operation::Read(_) | Operation::Atomic(..) if max_reads == 0 => {
            Err(SendError::LocalOperation)
        }
        Operation::Atomic(..) if work.length != Atomic::SIZE => Err(SendError::LocalLength),
        _ if work.length > MAX_MESSAGE => Err(SendError::LocalLength),
        _ => Ok(work),
    }
}
