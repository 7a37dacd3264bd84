// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sending half of a connection (sections 9.7 and 9.8.2).
//!
//! Packets are numbered here by 64-bit serials that never wrap, and whose low
//! 24 bits are their PSNs. Recovery is go-back-N. On an unreliable connection a
//! packet counts as acknowledged once the link has taken it.

mod pending;
mod probe;
mod recovery;
mod replay;
mod responses;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

use crate::budget::Share;
use crate::{
    AckTimeout, Body, Budget, Fence, Header, Mtu, Packet, Psn, Qpn, Request, RnrRetry, SendError,
    SendQueue, Service,
};
use pending::{Pending, Stage};
use recovery::{Expiry, Recovery};
use replay::Replay;
use window::Window;

/// A requester's attributes.
#[derive(Clone, Copy, Debug)]
pub struct RequesterConfig {
    /// The service. An unreliable one has no use for the timeout, the retries or `max_reads`.
    pub service: Service,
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
    /// How many reads, atomics, atomic writes and flushes may be outstanding.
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

/// Turns work requests into packets, and responses into completions.
///
/// `E` is the owner's record of one send queue entry.
#[derive(Debug)]
pub struct Requester<E> {
    config: RequesterConfig,
    pending: VecDeque<Pending<E>>,
    share: Share,
    /// No entry of `pending` before this index has anything to send.
    cursor: usize,
    /// The oldest serial that is not acknowledged.
    acked: u64,
    /// The serial to send next, from `acked` to `sent`.
    next: u64,
    /// The lowest serial that was never sent.
    sent: u64,
    /// Requests that count against `max_reads`, and have started and not completed.
    reads: u8,
    recovery: Recovery,
    replay: Replay,
    window: Window,
    tally: Tally,
    draining: bool,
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
            share: Share::unlimited(),
            cursor: 0,
            acked: serial,
            next: serial,
            sent: serial,
            reads: 0,
            recovery: Recovery::new(&config),
            replay: Replay::default(),
            window: Window::new(window),
            tally: Tally::default(),
            draining: false,
            failed: false,
        }
    }

    /// Makes it keep only a few entries in flight while `budget` is spent.
    pub fn within(self, budget: &Budget) -> Self {
        let share = budget.share();
        Self { share, ..self }
    }

    /// Takes the timeout, the retry counts and `max_reads` of `config`. The rest cannot change.
    pub fn reconfigure(&mut self, config: RequesterConfig) {
        self.config.max_reads = config.max_reads;
        self.recovery.reconfigure(&config);
    }

    /// While it is draining, it finishes the entries that have started and starts no other.
    pub fn set_draining(&mut self, draining: bool) {
        self.draining = draining;
    }

    /// Returns the first PSN that has not been used.
    pub fn psn(&self) -> Psn {
        psn_of(self.sent)
    }

    /// Returns whether every entry that has started has completed.
    pub fn is_drained(&self) -> bool {
        (self.pending.front()).is_none_or(|head| matches!(head.stage, Stage::Waiting))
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

    /// Stops, and completes every unfinished entry as flushed.
    pub fn flush(&mut self, queue: &mut impl SendQueue<E>) {
        self.release(queue);
        self.failed = true;
        self.recovery.stop();
        for pending in self.pending.drain(..) {
            queue.complete(pending.entry, Err(SendError::Flushed));
        }
        self.share.cover(&mut self.pending);
    }

    /// Does a bounded amount of work. Call it until it is [`Progress::Idle`].
    ///
    /// The link must be done with the last packet, because this may complete its entry.
    pub fn transmit<Q: SendQueue<E>>(
        &mut self,
        now: Duration,
        queue: &mut Q,
    ) -> Progress<Q::Payload> {
        self.transmit_bundle(now, 1, queue)
    }

    /// Does the same, but may join up to `most` packets of a reliable message into a *bundle*.
    ///
    /// That has the first one's PSN and all of their bytes. It is for a link that needs no frames,
    /// to a peer with the same MTU that is told to take it.
    #[inline]
    pub fn transmit_bundle<Q: SendQueue<E>>(
        &mut self,
        now: Duration,
        most: u32,
        queue: &mut Q,
    ) -> Progress<Q::Payload> {
        if self.release(queue) {
            return Progress::Local;
        }
        let cheap = || {
            (self.pending.iter())
                .filter(|pending| {
                    pending.work.operation.needs_answer() && pending.first < self.sent
                })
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
        if self.failed || self.recovery.is_paused() || !self.seek(queue) {
            return Progress::Idle;
        }
        if !self.start() {
            self.retire(queue);
            return Progress::Idle;
        }
        let (serial, again) = (self.next, self.next < self.sent);
        match self.step(most, queue) {
            Ok(Some(packet)) if !self.is_reliable() => return Progress::Packet(packet),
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

    fn is_reliable(&self) -> bool {
        self.config.service == Service::Reliable
    }

    /// Stands in for the ACK that an unreliable packet lacks. Returns whether an entry completed.
    fn release(&mut self, queue: &mut impl SendQueue<E>) -> bool {
        if self.is_reliable() || self.acked == self.sent {
            return false;
        }
        let before = self.pending.len();
        self.acked = self.sent;
        self.retire(queue);
        self.pending.len() < before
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
        let room = self.share.admits(&mut self.pending);
        if self.draining || !room || self.pending.len() >= self.config.window.into() {
            return false;
        }
        let Some((entry, work)) = queue.fetch() else {
            return false;
        };
        (self.pending).push_back(Pending::new(entry, work, self.sent, &self.config));
        self.share.cover(&mut self.pending);
        true
    }

    /// Returns whether the entry at the cursor may go ahead, and starts it if it has not.
    fn start(&mut self) -> bool {
        let pending = &mut self.pending[self.cursor];
        match pending.stage {
            Stage::Started => return true,
            Stage::Doomed(_) => return false,
            Stage::Waiting if self.draining => return false,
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
        if pending.work.operation.needs_answer() {
            if self.config.max_reads == 0 {
                pending.stage = Stage::Doomed(SendError::LocalOperation);
                return false;
            }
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
        most: u32,
        queue: &mut Q,
    ) -> Result<Option<Packet<Q::Payload>>, SendError> {
        let pending = &self.pending[self.cursor];
        let (serial, work) = (self.next, pending.work);
        let most = if self.is_reliable() { most.into() } else { 1 };
        let room = self.window.size().saturating_sub(serial - self.acked);
        let after = serial + (pending.end - serial).min(most).min(room).max(1);
        let (offset, length) = pending.span(serial..after, self.config.mtu);
        let Some(request) = pending.request(serial..after, offset) else {
            return queue.execute(&pending.entry).map(|()| None);
        };
        let (payload, next) = if work.operation.needs_answer() {
            (Q::Payload::default(), pending.end)
        } else {
            (queue.gather(&pending.entry, offset, length)?, after)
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
            || next > serial + 1
            || (next - pending.first) % self.window.size().div_ceil(4) == 0
            || next - self.acked >= self.window.size();
        let header = Header {
            destination: self.config.peer,
            psn: psn_of(serial),
            solicited: work.solicited && consumes_receive,
            ack_request: ack_request && self.is_reliable(),
            body: match self.config.service {
                Service::Reliable => Body::Request(request),
                Service::Unreliable => Body::Unreliable(request),
            },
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
            self.reads -= u8::from(head.work.operation.needs_answer());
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
