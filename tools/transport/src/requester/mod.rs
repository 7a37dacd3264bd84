// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending half of a reliable connection (section 9.7).
//!
//! Packets are numbered here by 64-bit serials that never wrap, and whose low
//! 24 bits are their PSNs. Recovery is go-back-N.

mod probe;
mod recovery;
mod replay;
mod responses;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

use crate::{
    AckTimeout, Atomic, Body, Extent, Fence, Header, MAX_MESSAGE, Mtu, Operation, Packet, Psn, Qpn,
    Request, RnrRetry, SendError, SendQueue, Work,
};
use recovery::{Expiry, Recovery};
use replay::Replay;
use window::Window;

/// A requester's attributes.
#[derive(Clone, Copy, Debug)]
pub struct RequesterConfig {
    /// The queue pair at the other end.
    pub peer: Qpn,
    /// The path MTU, which must be the peer's.
    pub mtu: Mtu,
    /// How long to wait for a response.
    pub timeout: AckTimeout,
    /// How often to send again, without progress, after a timeout or a loss.
    pub retries: u8,
    /// How often to send again after an RNR NAK.
    pub rnr_retries: RnrRetry,
    /// How many reads and atomics may be outstanding.
    pub max_reads: u8,
    /// How many packets may be unacknowledged when nothing is congested. Zero counts as one.
    pub window: u16,
}

/// What a requester has done to recover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Packets that it sent again.
    pub retransmissions: u32,
    /// Times that it waited for a response in vain.
    pub timeouts: u32,
}

/// What one call to [`Requester::transmit`] did.
#[derive(Debug)]
pub enum Progress<P> {
    /// Nothing, until an entry is posted, a response comes or the deadline passes.
    Idle,
    /// It handled an entry without sending anything.
    Local,
    /// It made a packet to send.
    Packet(Packet<P>),
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// Not begun: a fence or the limit on reads may still hold it back.
    Waiting,
    Started,
    /// It fails once everything before it has completed.
    Doomed(SendError),
}

/// An entry between fetch and completion.
#[derive(Debug)]
struct Pending<E> {
    entry: E,
    work: Work,
    stage: Stage,
    /// The serial of its first packet.
    first: u64,
    /// The serial after its last packet.
    end: u64,
}

impl<E> Pending<E> {
    /// Returns the offset and the length of the bytes that go with `serial`.
    fn span(&self, serial: u64, mtu: Mtu) -> (u32, u32) {
        let offset = (serial - self.first) * u64::from(mtu.bytes());
        let offset = u32::try_from(offset).unwrap_or(u32::MAX);
        (
            offset,
            self.work.length.saturating_sub(offset).min(mtu.bytes()),
        )
    }
}

/// Turns work requests into packets, and responses into completions.
///
/// `E` is the owner's record of one send queue entry.
#[derive(Debug)]
pub struct Requester<E> {
    config: RequesterConfig,
    pending: VecDeque<Pending<E>>,
    /// No entry of `pending` before this index has anything to send.
    cursor: usize,
    /// The oldest serial that is not acknowledged.
    acked: u64,
    /// The serial to send next, from `acked` to `sent`.
    next: u64,
    /// The lowest serial that was never sent.
    sent: u64,
    /// Reads and atomics that have started and not completed.
    reads: u8,
    recovery: Recovery,
    replay: Replay,
    window: Window,
    tally: Tally,
    failed: bool,
}

fn psn_of(serial: u64) -> Psn {
    Psn::new((serial & 0xff_ffff) as u32)
}

impl<E> Requester<E> {
    /// Makes a requester whose first packet has the number `psn`.
    pub fn new(config: RequesterConfig, psn: Psn) -> Self {
        let serial = psn.get().into();
        let window = config.window.max(1);
        Self {
            config: RequesterConfig { window, ..config },
            pending: VecDeque::new(),
            cursor: 0,
            acked: serial,
            next: serial,
            sent: serial,
            reads: 0,
            recovery: Recovery::new(&config),
            replay: Replay::default(),
            window: Window::new(window),
            tally: Tally::default(),
            failed: false,
        }
    }

    /// Returns the first PSN that has not been used.
    pub fn psn(&self) -> Psn {
        psn_of(self.sent)
    }

    /// Returns whether every entry that was fetched has completed.
    pub fn is_drained(&self) -> bool {
        self.pending.is_empty()
    }

    /// Returns whether it has stopped for good, with every entry completed.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// Returns when [`transmit`](Self::transmit) must be called even if nothing happens.
    pub fn deadline(&self) -> Option<Duration> {
        self.recovery.deadline()
    }

    /// Returns what it has done to recover since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    /// Stops, and completes every entry that it holds as flushed.
    pub fn flush(&mut self, queue: &mut impl SendQueue<E>) {
        self.failed = true;
        self.recovery.stop();
        for pending in self.pending.drain(..) {
            queue.complete(pending.entry, Err(SendError::Flushed));
        }
    }

    /// Does a bounded amount of work. Call it until it is [`Progress::Idle`].
    pub fn transmit<Q: SendQueue<E>>(
        &mut self,
        now: Duration,
        queue: &mut Q,
    ) -> Progress<Q::Payload> {
        let cheap = || {
            (self.pending.iter())
                .filter(|pending| pending.work.operation.fetches() && pending.first < self.sent)
                .all(|read| self.replay.is_cheap(read.end - read.first.max(self.acked)))
        };
        if let Some(expiry) = self.recovery.expire(now, cheap) {
            if expiry != Expiry::Pause {
                self.tally.timeouts = self.tally.timeouts.saturating_add(1);
                self.window.shrink();
            }
            match expiry {
                Expiry::Pause | Expiry::Silence => self.rewind(),
                Expiry::Exhausted => self.fail(SendError::RetryExceeded, queue),
            }
        }
        if self.failed || self.recovery.is_paused() || !self.seek(queue) || !self.start() {
            return Progress::Idle;
        }
        let (serial, again) = (self.next, self.next < self.sent);
        match self.step(queue) {
            Ok(Some(packet)) => {
                self.tally.retransmissions =
                    self.tally.retransmissions.saturating_add(again.into());
                if packet.header.ack_request {
                    self.recovery.probe.sent(now, serial, again);
                }
                self.recovery.sent(now);
                return Progress::Packet(packet);
            }
            Ok(None) => {}
            Err(error) => self.pending[self.cursor].stage = Stage::Doomed(error),
        }
        self.retire(queue);
        Progress::Local
    }

    /// Moves the cursor to an entry with something to do, if the window allows one.
    fn seek(&mut self, queue: &mut impl SendQueue<E>) -> bool {
        if self.next - self.acked >= self.window.size() {
            return false;
        }
        while let Some(pending) = self.pending.get(self.cursor) {
            if !matches!(pending.stage, Stage::Started) || self.next < pending.end {
                return true;
            }
            self.cursor += 1;
        }
        if self.pending.len() >= self.config.window.into() {
            return false;
        }
        let Some((entry, work)) = queue.fetch() else {
            return false;
        };
        let (work, stage) = match work.and_then(|work| self.admit(work)) {
            Ok(work) => (work, Stage::Waiting),
            Err(error) => (Self::NO_WORK, Stage::Doomed(error)),
        };
        let packets = match work.operation {
            Operation::Local => 0,
            _ => self.config.mtu.packets(work.length),
        };
        let (first, end) = (self.sent, self.sent + u64::from(packets));
        self.pending.push_back(Pending {
            entry,
            work,
            stage,
            first,
            end,
        });
        self.retire(queue);
        !self.failed
    }

    const NO_WORK: Work = Work {
        operation: Operation::Local,
        length: 0,
        solicited: false,
        fence: Fence::None,
    };

    fn admit(&self, work: Work) -> Result<Work, SendError> {
        match work.operation {
            Operation::Atomic(..) if work.length != Atomic::SIZE => Err(SendError::LocalLength),
            _ if work.length > MAX_MESSAGE => Err(SendError::LocalLength),
            operation if operation.fetches() && self.config.max_reads == 0 => {
                Err(SendError::LocalOperation)
            }
            _ => Ok(work),
        }
    }

    /// Returns whether the entry at the cursor may go ahead, and starts it if it has not.
    fn start(&mut self) -> bool {
        let pending = &mut self.pending[self.cursor];
        match pending.stage {
            Stage::Started => return true,
            Stage::Doomed(_) => return false,
            Stage::Waiting => {}
        }
        let fenced = match pending.work.fence {
            Fence::None => false,
            Fence::Reads => self.reads > 0,
            Fence::All => self.cursor > 0,
        };
        if fenced {
            return false;
        }
        if pending.work.operation.fetches() {
            // A read claims all of its PSNs at once, and they must stay unambiguous.
            if self.reads >= self.config.max_reads || pending.end - self.acked > Psn::HALF.into() {
                return false;
            }
            self.reads += 1;
        }
        pending.stage = Stage::Started;
        true
    }

    /// Makes the next packet of the entry at the cursor, or executes it if it is local.
    fn step<Q: SendQueue<E>>(
        &mut self,
        queue: &mut Q,
    ) -> Result<Option<Packet<Q::Payload>>, SendError> {
        let pending = &self.pending[self.cursor];
        let (serial, work) = (self.next, pending.work);
        let (offset, length) = pending.span(serial, self.config.mtu);
        let (first, last) = (serial == pending.first, serial + 1 == pending.end);
        let whole = |start| Extent {
            start,
            length: work.length,
        };

        let request = match work.operation {
            Operation::Local => return queue.execute(&pending.entry).map(|()| None),
            Operation::Send(trailer) => Request::Send {
                first,
                last: last.then_some(trailer),
            },
            Operation::Write(start, immediate) => Request::Write {
                first: first.then(|| whole(start)),
                last: last.then_some(immediate),
            },
            // After a loss, this asks only for what has not arrived.
            Operation::Read(start) => Request::Read(whole(start).after(offset)),
            Operation::Atomic(word, atomic) => Request::Atomic(word, atomic),
        };
        let (payload, next) = if work.operation.fetches() {
            (Q::Payload::default(), pending.end)
        } else {
            (queue.gather(&pending.entry, offset, length)?, serial + 1)
        };
        let consumes_receive = matches!(
            request,
            Request::Send { last: Some(_), .. }
                | Request::Write {
                    last: Some(Some(_)),
                    ..
                }
        );
        // The window may have changed size, so the packet that fills it asks too.
        let ack_request = next == pending.end
            || (next - pending.first) % self.window.size().div_ceil(4) == 0
            || next - self.acked >= self.window.size();
        let header = Header {
            destination: self.config.peer,
            psn: psn_of(serial),
            solicited: work.solicited && consumes_receive,
            ack_request,
            body: Body::Request(request),
        };
        self.next = next;
        self.sent = self.sent.max(next);
        Ok(Some(Packet { header, payload }))
    }

    /// Goes back to the oldest packet that is not acknowledged.
    fn rewind(&mut self) {
        self.next = self.acked;
        self.cursor = 0;
    }

    /// Completes the entries at the head of the queue that have finished.
    fn retire(&mut self, queue: &mut impl SendQueue<E>) {
        while let Some(head) = self.pending.front() {
            match head.stage {
                Stage::Doomed(error) => return self.fail(error, queue),
                Stage::Started if head.end <= self.acked => {}
                Stage::Started | Stage::Waiting => return,
            }
            self.reads -= u8::from(head.work.operation.fetches());
            self.cursor = self.cursor.saturating_sub(1);
            if let Some(head) = self.pending.pop_front() {
                queue.complete(head.entry, Ok(()));
            }
        }
    }

    /// Blames the oldest entry, and flushes the rest.
    fn fail(&mut self, error: SendError, queue: &mut impl SendQueue<E>) {
        if let Some(head) = self.pending.pop_front() {
            queue.complete(head.entry, Err(error));
        }
        self.flush(queue);
    }
}
