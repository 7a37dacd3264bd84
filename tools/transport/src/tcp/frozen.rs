// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Plays the peer to the kernel's socket, whose numbers stopped at the handover.

use std::time::Duration;

use super::frame::{Control, Segment, bare};
use super::sequence::{Position, Sequence, span};
use super::watch::Handover;

/// How often a FIN or a RST is repeated. The kernel's queue can overflow like any other.
const REPEAT_TIME: Duration = Duration::from_millis(200);
/// Nothing acknowledges a RST, and an idle socket sends nothing that would earn it another.
const RESETS: u8 = 3;

/// What the kernel has been told of the end of the peer's stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Untold,
    Told,
    Acknowledged,
}

pub(super) struct Frozen {
    send_next: Sequence,
    receive_next: Sequence,
    /// The end of what has been acknowledged to it. Its FIN is at zero.
    acked: Position,
    ack_due: bool,
    /// Whether it has sent a FIN.
    closed: bool,
    ending: Ending,
    resets: u8,
    timer: Duration,
}

impl Frozen {
    pub(super) fn new(handover: &Handover) -> Self {
        Self {
            send_next: handover.send_next,
            receive_next: handover.receive_next,
            acked: -handover.reply,
            ack_due: false,
            closed: false,
            ending: Ending::Untold,
            resets: 0,
            timer: Duration::ZERO,
        }
    }

    pub(super) fn has_closed(&self) -> bool {
        self.closed
    }

    /// Returns whether each FIN has been acknowledged.
    pub(super) fn is_finished(&self) -> bool {
        self.acked > 0 && self.ending == Ending::Acknowledged
    }

    /// Takes a segment, and returns its position. It fails if the kernel's stream does not end
    /// where the driver said.
    pub(super) fn take(&mut self, segment: &Segment<'_>) -> Option<Position> {
        let start = Sequence::from(segment.seq_number) - self.send_next;
        let end = start + span(segment.payload.len());
        let fin = segment.control == Control::Fin;
        if (fin && end != 0) || (!segment.payload.is_empty() && end > 0) {
            return None;
        }
        self.closed |= fin;
        // A repetition, or a keep-alive probe.
        self.ack_due |= start < self.acked && segment.ack_number.is_some();
        if self.ending == Ending::Told && segment.ack_number == Some(self.next().into()) {
            self.ending = Ending::Acknowledged;
        }
        Some(start)
    }

    fn next(&self) -> Sequence {
        self.receive_next + i64::from(self.ending != Ending::Untold)
    }

    /// Returns what the kernel should hear now, given how much of its stream the peer has
    /// acknowledged, and whether the peer's has ended.
    pub(super) fn relay(
        &mut self,
        acked: Position,
        ended: bool,
        now: Duration,
    ) -> Option<Segment<'static>> {
        if ended && self.ending == Ending::Untold {
            self.ending = Ending::Told;
        }
        let segment = if self.ending == Ending::Told && now >= self.timer {
            self.timer = now + REPEAT_TIME;
            bare(Control::Fin, self.receive_next)
        } else if self.ack_due || acked > self.acked {
            bare(Control::None, self.next())
        } else {
            return None;
        };
        (self.acked, self.ack_due) = (acked, false);
        Some(Segment {
            ack_number: Some((self.send_next + acked).into()),
            window_len: u16::MAX,
            ..segment
        })
    }

    /// Stops relaying, and resets the socket if it is still there.
    pub(super) fn abandon(&mut self, is_there: bool) {
        (self.resets, self.timer) = (if is_there { RESETS } else { 0 }, Duration::ZERO);
        if self.ending == Ending::Told {
            self.ending = Ending::Acknowledged;
        }
    }

    /// Returns a RST if one is due.
    pub(super) fn reset(&mut self, now: Duration) -> Option<Segment<'static>> {
        (self.resets > 0 && now >= self.timer).then(|| {
            (self.resets, self.timer) = (self.resets - 1, now + REPEAT_TIME);
            bare(Control::Rst, self.next())
        })
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        (self.ending == Ending::Told || self.resets > 0).then_some(self.timer)
    }
}
