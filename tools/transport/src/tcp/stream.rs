// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A connection after the handover, in TCP's established and closing states (RFC 9293).

use std::time::Duration;

use super::frame::{Control, Path, Segment, bare};
use super::kernel::KernelSocket;
use super::receiver::Receiver;
use super::sender::Sender;
use super::sequence::{Position, Sequence, span};
use super::timestamps::Timestamps;
use super::watch::Handover;
use super::{BUFFER_SIZE, MIN_BUFFER_SIZE, Toward};
use crate::RetransmitStats;
use crate::budget::Share;

/// The connection times out if the peer sends nothing, or acknowledges nothing, for this long.
const USER_TIMEOUT: Duration = Duration::from_secs(30);
/// The idle time before the first keep-alive probe, and the interval between probes.
const KEEP_ALIVE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(1));
/// The idle time before the first zero-window probe, and the interval between probes.
const PERSIST: (Duration, Duration) = (Duration::from_millis(200), Duration::from_millis(500));
/// The time limit for closing, and also how long a closed stream keeps answering late segments.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
/// The minimum interval between challenge ACKs for segments without data, which prevents ACK loops.
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(100);
/// The MSS of an end that sent no MSS option. An explicit MSS is clamped to `MSS_BOUNDS`.
const DEFAULT_MSS: u16 = 536;
const MSS_BOUNDS: (u16, u16) = (88, 9176);
const TIMESTAMP_OPTION: usize = 12;

/// The state of a [`Stream`], as its QP sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Neither end has closed.
    Open,
    /// The kernel has closed its socket. Nothing more can be sent.
    Closing,
    /// The peer has closed, and all of its data has arrived.
    PeerClosed,
    /// The peer or the kernel has reset the connection. Data that arrived earlier can still be
    /// read.
    Reset,
    /// The peer stopped responding, or closing took too long.
    TimedOut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Live,
    /// All four FINs have been acknowledged: two on the wire, and two exchanged with the kernel.
    Closed,
    Failed(Status),
}

/// An offloaded TCP connection.
pub struct Stream {
    /// The addressing of the frames that the kernel sends.
    pub(super) path: Path,
    /// Whether a QP is using the stream.
    pub(super) attached: bool,
    /// Whether a silent peer is probed.
    pub(super) keeps_alive: bool,
    phase: Phase,
    sender: Sender,
    receiver: Receiver,
    share: Share,
    kernel: KernelSocket,
    timestamps: Option<Timestamps>,
    /// The sequence number of the peer's SYN.
    peer_syn: Sequence,
    last_received: Duration,
    next_probe: Duration,
    next_challenge: Duration,
    /// The deadline for closing or, once the stream has ended, the time at which it may be freed.
    expiry: Option<Duration>,
    /// The sequence number of a RST that is due to the peer.
    peer_reset: Option<Sequence>,
    /// The sequence number of a RST that is due to the kernel.
    kernel_reset: Option<Sequence>,
}

impl Stream {
    pub(super) fn new(handover: &Handover, share: Share, now: Duration) -> Self {
        let Handover { kernel, peer, .. } = handover;
        let timestamps = Timestamps::new(handover);
        let (own_scale, peer_scale) = kernel.scale.zip(peer.scale).unwrap_or_default();
        let sack = kernel.sack && peer.sack;
        let [own, theirs] = [kernel, peer].map(|it| it.segment_size.unwrap_or(DEFAULT_MSS));
        let size = usize::from(own.min(theirs).clamp(MSS_BOUNDS.0, MSS_BOUNDS.1))
            - timestamps.map_or(0, |_| TIMESTAMP_OPTION);
        Self {
            path: handover.path,
            attached: true,
            keeps_alive: true,
            phase: Phase::Live,
            sender: Sender::new(handover, peer_scale, size, sack, now),
            receiver: Receiver::new(handover.receive_next, own_scale, sack),
            share,
            kernel: KernelSocket::new(handover),
            timestamps,
            peer_syn: peer.first + -1,
            last_received: now,
            next_probe: now,
            next_challenge: now,
            expiry: None,
            peer_reset: None,
            kernel_reset: None,
        }
    }

    /// Returns the state of the connection.
    pub fn status(&self) -> Status {
        match self.phase {
            Phase::Failed(status) => status,
            _ if self.receiver.is_finished() => Status::PeerClosed,
            _ if self.kernel.has_closed() => Status::Closing,
            _ => Status::Open,
        }
    }

    /// Returns the maximum payload of one segment.
    pub fn segment_size(&self) -> usize {
        self.sender.segment_size
    }

    /// Returns how many bytes may be passed to [`Self::send`]. While the memory budget is exhausted
    /// this allows one record at a time, although `send` still accepts a final record.
    pub fn room(&self) -> usize {
        match self.share.is_exhausted() {
            false => self.sender.room(),
            true if self.sender.is_empty() => self.sender.room().min(MIN_BUFFER_SIZE),
            true => 0,
        }
    }

    /// Charges the stream's memory to the budget, after freeing what it can if memory is scarce.
    pub(super) fn account(&mut self) {
        if self.share.is_scarce() {
            self.sender.shrink();
            if self.receiver.is_empty() || self.share.is_exhausted() {
                self.receiver.shrink();
            }
        }
        (self.share).set(self.sender.memory() + self.receiver.memory());
    }

    /// Appends a record of `length` bytes, which `fill` writes. Returns false if there is no room.
    /// Where possible, segments end on record boundaries, which keeps FPDUs aligned.
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let fits = length <= self.sender.room();
        if fits {
            fill(self.sender.append(length));
            self.account();
        }
        fits
    }

    /// Returns the total number of bytes that [`Self::send`] has accepted.
    pub fn written(&self) -> u64 {
        self.sender.written().unsigned_abs()
    }

    /// Returns how many of the written bytes the peer has acknowledged.
    pub fn acknowledged(&self) -> u64 {
        (self.sender.acked().clamp(0, self.sender.written())).unsigned_abs()
    }

    /// Returns the in-order data that has not been consumed.
    pub fn received(&mut self) -> &mut [u8] {
        self.receiver.bytes()
    }

    /// Discards the first `count` bytes of [`Self::received`], which opens the receive window.
    pub fn consume(&mut self, count: usize) {
        self.receiver.consume(count);
    }

    /// Returns a value that changes whenever the QP has something new to handle.
    pub(super) fn snapshot(&self) -> (Position, u64, Status) {
        (self.receiver.next(), self.acknowledged(), self.status())
    }

    pub(super) fn take_retransmit_stats(&mut self) -> RetransmitStats {
        self.sender.take_retransmit_stats()
    }

    pub(super) fn is_over(&self) -> bool {
        self.phase != Phase::Live
    }

    pub(super) fn is_expired(&self, now: Duration) -> bool {
        !self.attached && self.is_over() && self.expiry.is_some_and(|time| time <= now)
    }

    /// Returns true if the peer has acknowledged every byte that has been written.
    pub fn has_sent_all(&self) -> bool {
        self.sender.is_empty()
    }

    /// Returns true if every byte that has arrived in order has been consumed.
    pub fn has_consumed_all(&self) -> bool {
        self.receiver.is_empty()
    }

    /// Returns the IP traffic class that the kernel has given to the connection.
    pub fn traffic_class(&self) -> u8 {
        self.path.traffic_class
    }

    pub(super) fn set_keep_alive(&mut self, enabled: bool, now: Duration) {
        (self.keeps_alive, self.last_received) = (enabled, now);
    }

    /// Returns true if the peer is probed when it is silent, and is given up if it stays so.
    fn expects_peer(&self) -> bool {
        self.keeps_alive && !self.is_finished()
    }

    /// Returns true if a SYN from the network starts a new connection that reuses this stream's
    /// ports.
    pub(super) fn is_replaced_by(&self, syn: &Segment<'_>) -> bool {
        (self.is_over() || self.is_finished()) && Sequence::from(syn.seq_number) != self.peer_syn
    }

    /// Returns true if both FINs on the wire have been acknowledged.
    fn is_finished(&self) -> bool {
        self.sender.is_finished() && self.receiver.is_finished()
    }

    pub(super) fn detach(&mut self, now: Duration) {
        self.attached = false;
        self.receiver.clear();
        self.sender.close();
        self.expiry.get_or_insert(now + CLOSE_TIMEOUT);
    }

    fn end(&mut self, phase: Phase, now: Duration) {
        self.phase = phase;
        self.expiry = Some(now + CLOSE_TIMEOUT);
        self.sender.abandon();
        self.kernel.abandon(false);
    }

    /// Ends the stream with `status`, and sends a RST in each direction in `notify`.
    pub(super) fn fail(&mut self, status: Status, notify: &[Toward], now: Duration) {
        if !self.is_over() {
            self.end(Phase::Failed(status), now);
            self.kernel.abandon(notify.contains(&Toward::Kernel));
            self.peer_reset = (notify.contains(&Toward::Network)).then(|| self.sender.next());
        }
    }

    /// Ends the stream without sending anything, because a new connection has taken its ports.
    pub(super) fn supersede(&mut self, now: Duration) {
        self.fail(Status::Reset, &[], now);
        self.kernel.abandon(false);
        (self.peer_reset, self.kernel_reset, self.expiry) = (None, None, Some(now));
    }

    pub(super) fn kernel_sent(&mut self, path: Path, segment: &Segment<'_>, now: Duration) {
        self.path = path;
        if let Some((timestamps, stamp)) = self.timestamps.as_mut().zip(segment.timestamp) {
            timestamps.kernel_sent(stamp, now);
        }
        match (self.phase, segment.control) {
            (Phase::Live, Control::Rst) if self.is_finished() => self.end(Phase::Closed, now),
            (_, Control::Rst) => self.fail(Status::Reset, &[Toward::Network], now),
            (Phase::Failed(_), _) => self.kernel_reset = segment.ack_number.map(Into::into),
            (_, Control::Syn) => {}
            _ => match self.kernel.take(segment) {
                Some(start) if !self.is_over() => self.sender.supply(start, segment.payload),
                Some(_) => {}
                None => self.fail(Status::Reset, Toward::BOTH, now),
            },
        }
        if self.kernel.has_closed() {
            self.sender.close();
            self.expiry.get_or_insert(now + CLOSE_TIMEOUT);
        }
    }

    pub(super) fn network_sent(&mut self, segment: &Segment<'_>, now: Duration) {
        let start = self.receiver.position(segment.seq_number.into());
        let ahead = start - self.receiver.next();
        // Accept old segments too. With loss in both directions, they may carry the only ACKs that
        // arrive.
        let is_near = ahead.abs() <= 2 * span(BUFFER_SIZE);
        let stamp = self.timestamps.zip(segment.timestamp);
        let is_old = stamp.is_some_and(|(timestamps, stamp)| timestamps.is_old(stamp));
        match (self.phase, segment.control) {
            (Phase::Closed | Phase::Failed(_), Control::Rst) => {}
            (Phase::Failed(_), _) => self.peer_reset = segment.ack_number.map(Into::into),
            // Ignore a RST once the connection has closed on the wire (RFC 1337). Only the kernel's
            // side remains.
            (_, Control::Rst) if self.is_finished() => {}
            // A RST must have exactly the expected sequence number (RFC 5961, section 3.2), but
            // some stacks do not count their own FIN.
            (_, Control::Rst) if ahead == 0 || (ahead == -1 && self.receiver.is_finished()) => {
                self.fail(Status::Reset, &[Toward::Kernel], now);
            }
            (_, Control::Rst) if !is_near || ahead < 0 => {}
            (_, Control::Rst | Control::Syn) => self.challenge(segment, now),
            _ if !is_near || is_old => self.challenge(segment, now),
            _ if !self.sender.acknowledge(segment, start, now) => self.challenge(segment, now),
            _ => self.accept(segment, start, now),
        }
    }

    fn accept(&mut self, segment: &Segment<'_>, start: Position, now: Duration) {
        self.last_received = now;
        if let Some((timestamps, stamp)) = self.timestamps.as_mut().zip(segment.timestamp) {
            if start <= self.receiver.last_acknowledged() {
                timestamps.peer_sent(stamp);
            }
        }
        if !segment.is_empty() {
            let (fin, low_memory) = (segment.control == Control::Fin, self.share.is_exhausted());
            self.receiver.take(start, segment.payload, fin, low_memory);
        } else if start < self.receiver.next() {
            self.challenge(segment, now);
        }
        if !self.attached {
            self.receiver.clear();
        }
        if self.receiver.is_finished() {
            self.expiry.get_or_insert(now + CLOSE_TIMEOUT);
        }
    }

    /// Schedules a challenge ACK, which tells the peer the current sequence numbers.
    fn challenge(&mut self, segment: &Segment<'_>, now: Duration) {
        if !segment.payload.is_empty() || now >= self.next_challenge {
            self.next_challenge = now + CHALLENGE_INTERVAL;
            self.receiver.acknowledge();
        }
    }

    fn failure_time(&self) -> Option<Duration> {
        let quiet = self.expects_peer().then_some(self.last_received);
        let since = quiet.into_iter().chain(self.sender.stalled_since());
        since
            .map(|time| time + USER_TIMEOUT)
            .chain(self.expiry)
            .min()
    }

    /// Returns the time of the next keep-alive or zero-window probe, and the interval to the one
    /// after it.
    fn probe_time(&self) -> Option<(Duration, Duration)> {
        let (quiet, interval) = match self.sender.is_blocked() {
            true => PERSIST,
            false => KEEP_ALIVE,
        };
        self.expects_peer()
            .then(|| (self.next_probe.max(self.last_received + quiet), interval))
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let own = match self.phase {
            Phase::Live => [
                self.sender.deadline(),
                self.failure_time(),
                self.probe_time().map(|(time, _)| time),
            ],
            _ => [self.expiry.filter(|_| !self.attached), None, None],
        };
        own.into_iter()
            .chain([self.kernel.deadline()])
            .flatten()
            .min()
    }

    /// Runs the timers, and passes the segments that are due to `send`.
    pub(super) fn poll(&mut self, now: Duration, mut send: impl FnMut(Toward, Segment<'_>)) {
        if self.failure_time().is_some_and(|time| time <= now) {
            self.fail(Status::TimedOut, Toward::BOTH, now);
        }
        if let Phase::Failed(_) = self.phase {
            let answer = |number| bare(Control::Rst, number);
            if let Some(segment) = self.peer_reset.take().map(answer) {
                send(Toward::Network, segment);
            }
            if let Some(segment) = (self.kernel_reset.take().map(answer)).or(self.kernel.reset(now))
            {
                send(Toward::Kernel, segment);
            }
            return;
        }
        self.transmit(now, |segment| send(Toward::Network, segment));
        let acked = match self.kernel.has_closed() && self.sender.is_finished() {
            true => 1,
            false => self.sender.acked().min(0),
        };
        // The driver must not see the peer's FIN before the last message has been placed.
        let ended = self.receiver.is_finished() && self.receiver.is_empty();
        if let Some(mut segment) = self.kernel.relay(acked, ended, now) {
            segment.timestamp = self.timestamps.map(|it| it.for_kernel());
            send(Toward::Kernel, segment);
        }
        if self.phase == Phase::Live && self.kernel.is_finished() {
            self.end(Phase::Closed, now);
        }
    }

    fn transmit(&mut self, now: Duration, mut send: impl FnMut(Segment<'_>)) {
        let timestamp = self.timestamps.map(|it| it.for_peer(now));
        let mut send = |receiver: &mut Receiver, mut segment: Segment<'_>| {
            receiver.report(&mut segment);
            segment.timestamp = timestamp;
            send(segment);
        };
        if self.phase == Phase::Live {
            (self.sender).transmit(now, |segment| send(&mut self.receiver, segment));
        }
        while self.receiver.owes_ack() {
            send(&mut self.receiver, bare(Control::None, self.sender.next()));
        }
        if let Some((_, interval)) = self.probe_time().filter(|(time, _)| *time <= now) {
            self.next_probe = now + interval;
            send(
                &mut self.receiver,
                bare(Control::None, self.sender.probe_sequence()),
            );
        }
    }
}
