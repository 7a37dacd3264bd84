// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A model of a kernel's socket: a small TCP that checks sequence numbers and timestamps as
//! strictly as Linux.

use std::time::Duration;

use crate::wire::{ACK, FIN, RST, SYN, Segment, is_before, plus};

const TIMEOUT: Duration = Duration::from_millis(200);

/// The TCP options that a SYN offers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) mss: u16,
    pub(crate) scale: Option<u8>,
    pub(crate) selective: bool,
    pub(crate) stamps: bool,
}

impl Options {
    pub(crate) const LINUX: Self = Self {
        mss: 1460,
        scale: Some(7),
        selective: true,
        stamps: true,
    };
    pub(crate) const NONE: Self = Self {
        mss: 1460,
        scale: None,
        selective: false,
        stamps: false,
    };
}

pub(crate) struct Kernel {
    options: Options,
    /// The value of the timestamp clock at time zero.
    epoch: u32,
    recent: u32,
    pub(crate) send_next: u32,
    pub(crate) receive_next: Option<u32>,
    unacknowledged: Vec<Segment>,
    timer: Duration,
    pub(crate) received: Vec<u8>,
    pub(crate) is_established: bool,
    pub(crate) has_closed: bool,
    pub(crate) peer_closed: bool,
    pub(crate) is_reset: bool,
    /// Whether this end closed second, and so does not enter TIME_WAIT.
    closed_last: bool,
    /// The number of segments dropped because their timestamps were too old.
    pub(crate) too_old: u32,
    pub(crate) output: Vec<Segment>,
}

impl Kernel {
    pub(crate) fn new(options: Options, initial: u32, epoch: u32) -> Self {
        Self {
            options,
            epoch,
            recent: 0,
            send_next: initial,
            receive_next: None,
            unacknowledged: Vec::new(),
            timer: Duration::ZERO,
            received: Vec::new(),
            is_established: false,
            has_closed: false,
            peer_closed: false,
            is_reset: false,
            closed_last: false,
            too_old: 0,
            output: Vec::new(),
        }
    }

    pub(crate) fn clock(&self, now: Duration) -> u32 {
        plus(self.epoch, now.as_millis().try_into().unwrap())
    }

    /// Returns true if the socket has closed gracefully.
    pub(crate) fn is_done(&self) -> bool {
        self.has_closed && self.peer_closed && self.unacknowledged.is_empty() && !self.is_reset
    }

    fn emit(&mut self, mut segment: Segment, now: Duration) {
        if let Some(next) = self.receive_next {
            (segment.flags, segment.ack) = (segment.flags | ACK, next);
        }
        segment.window = 64240
            >> self
                .options
                .scale
                .filter(|_| !segment.has(SYN))
                .unwrap_or(0);
        segment.stamp = self.options.stamps.then(|| (self.clock(now), self.recent));
        self.output.push(segment);
    }

    fn bare(&self, flags: u8) -> Segment {
        Segment {
            flags,
            seq: self.send_next,
            ..Segment::default()
        }
    }

    pub(crate) fn send(&mut self, flags: u8, data: &[u8], now: Duration) {
        let mut segment = self.bare(flags);
        segment.data = data.to_vec();
        if flags == SYN {
            (segment.mss, segment.scale) = (Some(self.options.mss), self.options.scale);
            segment.selective = self.options.selective;
        }
        (self.send_next, self.timer) = (segment.end(), now + TIMEOUT);
        self.unacknowledged.push(segment.clone());
        self.emit(segment, now);
    }

    pub(crate) fn close(&mut self, now: Duration) {
        if !self.has_closed && !self.is_reset {
            (self.has_closed, self.closed_last) = (true, self.peer_closed);
            self.send(FIN, &[], now);
        }
    }

    pub(crate) fn abort(&mut self, now: Duration) {
        self.emit(self.bare(RST), now);
        self.is_reset = true;
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        (!self.unacknowledged.is_empty() && !self.is_reset).then_some(self.timer)
    }

    pub(crate) fn expire(&mut self, now: Duration) {
        if self.deadline().is_some_and(|time| time <= now) {
            self.timer = now + TIMEOUT;
            self.emit(self.unacknowledged[0].clone(), now);
        }
    }

    pub(crate) fn receive(&mut self, segment: &Segment, now: Duration) {
        if self.is_reset || (self.is_done() && self.closed_last) {
            if !segment.has(RST) {
                let mut reset = self.bare(RST);
                reset.seq = segment.ack;
                self.output.push(reset);
            }
            return;
        }
        let Some(next) = self.receive_next else {
            return self.open(segment, now);
        };
        let stamp = segment.stamp.map(|(value, _)| value);
        if segment.has(RST) {
            self.is_reset = segment.seq == next && !self.is_done();
            if is_before(next, segment.seq) {
                self.emit(self.bare(0), now);
            }
            return;
        }
        if stamp.is_some_and(|value| is_before(value, self.recent)) {
            self.too_old += 1;
            return self.emit(self.bare(0), now);
        }
        if segment.has(ACK) {
            assert!(!is_before(self.send_next, segment.ack), "{segment:?}");
            (self.unacknowledged).retain(|sent| is_before(segment.ack, sent.end()));
            self.is_established = true;
        }
        if segment.seq == next {
            self.recent = stamp.unwrap_or(0);
            self.received.extend(&segment.data);
            self.peer_closed |= segment.has(FIN);
            self.receive_next = Some(segment.end());
        }
        if segment.end() != segment.seq || is_before(segment.seq, next) {
            self.emit(self.bare(0), now);
        }
    }

    fn open(&mut self, segment: &Segment, now: Duration) {
        if !segment.has(SYN) {
            return;
        }
        self.receive_next = Some(segment.end());
        self.options.scale = segment.scale.and(self.options.scale);
        self.options.selective &= segment.selective;
        self.options.stamps &= segment.stamp.is_some();
        self.recent = segment.stamp.unwrap_or_default().0;
        if segment.has(ACK) {
            self.unacknowledged.clear();
            self.is_established = true;
            self.emit(self.bare(0), now);
        } else {
            self.send(SYN, &[], now);
        }
    }
}
