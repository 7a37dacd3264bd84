// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The half of an endpoint that turns work requests into segments, and completes them in order.

use std::collections::VecDeque;

use super::pending::{Pending, Stage, sink};
use super::terminate::Quote;
use super::{Cause, Failure, Fault, Output, Segment, Start};
use crate::budget::Share;
use crate::{Fence, Operation, Payload, Remote, SendError, SendQueue, Violation};

/// How many entries may be between fetch and completion.
const MAX_PENDING: usize = 1024;

#[derive(Debug)]
pub(super) struct Requester<E> {
    pending: VecDeque<Pending<E>>,
    pub(super) share: Share,
    /// The first entry of `pending` that has something to send. No entry after it is fetched.
    cursor: usize,
    /// How far the link has delivered.
    acked: u64,
    /// Reads and atomics that have started and not completed.
    reads: u16,
    max_reads: u16,
    /// The MSNs last given to a message that consumes a receive, and to a read or an atomic.
    send_msn: u32,
    request_msn: u32,
    /// The MSN of the last atomic response.
    atomic_msn: u32,
    /// Whether it must send nothing, because the peer has to be first.
    pub(super) muted: bool,
}

impl<E> Requester<E> {
    pub(super) fn new(max_reads: u16, start: Start) -> Self {
        let mut requester = Self {
            pending: VecDeque::new(),
            share: Share::unlimited(),
            cursor: 0,
            acked: 0,
            reads: 0,
            max_reads,
            send_msn: 0,
            request_msn: 0,
            atomic_msn: 0,
            muted: start == Start::Wait,
        };
        requester.greet(start);
        requester
    }

    /// Makes the message that `start` calls for the next to go.
    fn greet(&mut self, start: Start) {
        if let Some(greeting) = Pending::greeting(start) {
            self.pending.insert(self.cursor, greeting);
            self.start();
        }
    }

    /// Sends another empty write, unless the rest of a request is about to go anyway.
    pub(super) fn greet_again(&mut self) {
        if !self.is_midway() {
            self.greet(Start::Write);
        }
    }

    /// Returns whether the link has delivered its first greeting, if it had one.
    pub(super) fn has_delivered(&self) -> bool {
        (self.pending.front()).is_none_or(|head| head.entry.is_some())
    }

    pub(super) fn is_drained(&self) -> bool {
        self.pending.is_empty()
    }

    /// Returns whether it has sent part of a request, and will send the rest.
    pub(super) fn is_midway(&self) -> bool {
        (self.pending.get(self.cursor))
            .is_some_and(|pending| matches!(pending.stage, Stage::Sending(1..) | Stage::Notifying))
    }

    /// Makes the next segment, which counts only once it is [`sent`](Self::sent).
    pub(super) fn offer<Q: SendQueue<E>>(
        &mut self,
        limit: u32,
        queue: &mut Q,
    ) -> Result<Output<Q::Payload>, Fault> {
        if self.cursor == self.pending.len() {
            let room = self.share.admits(&mut self.pending) && self.pending.len() < MAX_PENDING;
            let Some((entry, work)) = room.then(|| queue.fetch()).flatten() else {
                return Ok(Output::Idle);
            };
            (self.pending).push_back(Pending::new(entry, work, self.max_reads));
            self.share.cover(&mut self.pending);
        }
        match self.pending[self.cursor].stage {
            Stage::Doomed(_) => return self.retire(queue).map(|()| Output::Idle),
            Stage::Waiting if !self.may_start() => return Ok(Output::Idle),
            Stage::Waiting => self.start(),
            _ => {}
        }
        let pending = &mut self.pending[self.cursor];
        match pending.step(limit, queue) {
            Ok(Some(segment)) => return Ok(Output::Segment(segment)),
            Ok(None) => self.sent(0, 0),
            Err(error) => pending.stage = Stage::Doomed(error),
        }
        self.retire(queue).map(|()| Output::Local)
    }

    fn may_start(&self) -> bool {
        let work = &self.pending[self.cursor].work;
        let fenced = match work.fence {
            Fence::None => false,
            Fence::Reads => self.reads > 0,
            Fence::All => self.cursor > 0,
        };
        let held = match work.operation {
            Operation::Local => false,
            other => self.muted || (other.needs_answer() && self.reads >= self.max_reads),
        };
        !fenced && !held
    }

    fn start(&mut self) {
        let pending = &mut self.pending[self.cursor];
        pending.stage = Stage::Sending(0);
        if pending.work.operation.needs_answer() {
            self.reads += 1;
            self.request_msn = self.request_msn.wrapping_add(1);
            pending.msn = self.request_msn;
        } else if pending.consumes_receive() {
            self.send_msn = self.send_msn.wrapping_add(1);
            pending.msn = self.send_msn;
        }
    }

    /// Moves past the segment on offer, which had `length` bytes and ends at `end` in the stream.
    pub(super) fn sent(&mut self, length: u32, end: u64) {
        if let Some(pending) = self.pending.get_mut(self.cursor) {
            self.cursor += usize::from(pending.advance(length, end));
        }
    }

    pub(super) fn acknowledge(
        &mut self,
        position: u64,
        queue: &mut impl SendQueue<E>,
    ) -> Result<(), Fault> {
        self.acked = self.acked.max(position);
        self.retire(queue)
    }

    /// Takes part of a read's response.
    pub(super) fn read_response<Q: SendQueue<E>>(
        &mut self,
        to: Remote,
        last: bool,
        segment: &Segment<Q::Payload>,
        queue: &mut Q,
    ) -> Result<(), Fault> {
        let [bad_key, bad_bounds] = [Violation::Key, Violation::Bounds].map(Cause::of_placement);
        let offset = self.answered(queue).ok_or(Fault::invalid(bad_key))?;
        let (head, length) = (&mut self.pending[0], segment.payload.length());
        let (expected, rest) = (sink(head.msn).after(offset), head.work.length - offset);
        // An empty segment's STag and offset mean nothing.
        if !matches!(head.work.operation, Operation::Read(_))
            || (length > 0 && to.key != expected.key)
        {
            return Err(self.fail(SendError::BadResponse, bad_key, queue));
        }
        if (length > 0 && to != expected) || length > rest || (last && length < rest) {
            return Err(self.fail(SendError::BadResponse, bad_bounds, queue));
        }
        head.stage = Stage::Asked(offset + length);
        let ends = length == rest && (length > 0 || (last && offset == 0));
        let stored = match &head.entry {
            Some(entry) if length > 0 || ends => {
                queue.scatter(entry, offset, &segment.payload, ends)
            }
            _ => Ok(()),
        };
        self.stored(stored, last, queue)
    }

    /// Takes an atomic's response.
    pub(super) fn atomic_response(
        &mut self,
        (msn, id): (u32, u32),
        original: u64,
        queue: &mut impl SendQueue<E>,
    ) -> Result<(), Fault> {
        (self.answered(queue)).ok_or(Fault::invalid(Cause::NO_BUFFER))?;
        self.atomic_msn = self.atomic_msn.wrapping_add(1);
        let head = &self.pending[0];
        match (&head.entry, head.work.operation) {
            _ if msn != self.atomic_msn => {
                Err(self.fail(SendError::BadResponse, Cause::MSN, queue))
            }
            (Some(entry), Operation::Atomic(..)) if id == head.msn => {
                let stored = queue.store(entry, original);
                self.stored(stored, true, queue)
            }
            _ => Err(self.fail(SendError::BadResponse, Cause::BROKEN_STREAM, queue)),
        }
    }

    /// Makes the request that a response must be for the oldest, and returns how many bytes of it
    /// have come. What was sent before that request has arrived, whatever the link says so far.
    fn answered(&mut self, queue: &mut impl SendQueue<E>) -> Option<u32> {
        let mut stages = self.pending.iter().map(|pending| pending.stage).enumerate();
        let (index, offset) = stages.find_map(|(index, stage)| match stage {
            Stage::Asked(offset) => Some((index, offset)),
            _ => None,
        })?;
        (0..index).for_each(|_| self.complete(Ok(()), queue));
        Some(offset)
    }

    fn stored(
        &mut self,
        stored: Result<(), SendError>,
        last: bool,
        queue: &mut impl SendQueue<E>,
    ) -> Result<(), Fault> {
        stored.map_err(|error| self.fail(error, Cause::LOCAL, queue))?;
        if last {
            self.reads -= 1;
            self.complete(Ok(()), queue);
        }
        self.retire(queue)
    }

    /// Fails the request that a Terminate quotes, if that has not completed.
    ///
    /// The peer took what came before it, but will not answer any of that now.
    pub(super) fn blame(&mut self, quote: &Quote, error: SendError, queue: &mut impl SendQueue<E>) {
        let Some(index) = (self.pending.iter()).position(|pending| pending.is_quoted(quote)) else {
            return;
        };
        let mut result = Ok(());
        for _ in 0..index {
            if matches!(self.pending[0].stage, Stage::Asked(_)) {
                result = Err(SendError::Flushed);
            }
            self.complete(result, queue);
        }
        self.complete(Err(error), queue);
    }

    /// Completes every entry: the oldest with `error`, and the rest as flushed.
    pub(super) fn flush(&mut self, mut error: SendError, queue: &mut impl SendQueue<E>) {
        self.cursor = 0;
        for entry in self.pending.drain(..).filter_map(|pending| pending.entry) {
            queue.complete(entry, Err(error));
            error = SendError::Flushed;
        }
    }

    /// Completes the entries at the head of the queue that have finished.
    fn retire(&mut self, queue: &mut impl SendQueue<E>) -> Result<(), Fault> {
        loop {
            match self.pending.front().map(|head| head.stage) {
                Some(Stage::Sent(end)) if end <= self.acked => self.complete(Ok(()), queue),
                Some(Stage::Doomed(error)) => return Err(self.fail(error, Cause::LOCAL, queue)),
                _ => return Ok(()),
            }
        }
    }

    /// Blames the oldest entry.
    fn fail(&mut self, error: SendError, cause: Cause, queue: &mut impl SendQueue<E>) -> Fault {
        self.complete(Err(error), queue);
        let failure = Failure::Request(error);
        Fault { cause, failure }
    }

    fn complete(&mut self, result: Result<(), SendError>, queue: &mut impl SendQueue<E>) {
        self.cursor = self.cursor.saturating_sub(1);
        if let Some(entry) = self.pending.pop_front().and_then(|head| head.entry) {
            queue.complete(entry, result);
        }
    }
}
