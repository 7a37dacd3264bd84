// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Acts as the peer towards the kernel's socket, whose sequence numbers were frozen at the
//! handover.

use std::time::Duration;

use super::frame::{Control, Segment, bare};
use super::sequence::{Position, Sequence, span};
use super::watch::Handover;

/// The interval at which a FIN or a RST is repeated, because the kernel's receive queue can drop
/// frames.
const REPEAT_INTERVAL: Duration = Duration::from_millis(200);
/// How many RSTs to send. A RST is never acknowledged, and an idle socket sends nothing that would
/// trigger another.
const RESET_COUNT: u8 = 3;

/// The state of the FIN that tells the kernel that the peer has closed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PeerFin {
    Unsent,
    Sent,
    Acknowledged,
}

pub(super) struct KernelSocket {
    send_next: Sequence,
    receive_next: Sequence,
    /// The position up to which the kernel's stream has been acknowledged. The kernel's FIN is at
    /// position zero.
    acked: Position,
    ack_due: bool,
    /// Whether the kernel has sent a FIN.
    closed: bool,
    peer_fin: PeerFin,
    resets: u8,
    timer: Duration,
}

impl KernelSocket {
    pub(super) fn new(handover: &Handover) -> Self {
        Self {
            send_next: handover.send_next,
            receive_next: handover.receive_next,
            acked: -handover.reply,
            ack_due: false,
            closed: false,
            peer_fin: PeerFin::Unsent,
            resets: 0,
            timer: Duration::ZERO,
        }
    }

    pub(super) fn has_closed(&self) -> bool {
        self.closed
    }

    /// Returns true if the FINs to and from the kernel have both been acknowledged.
    pub(super) fn is_finished(&self) -> bool {
        self.acked > 0 && self.peer_fin == PeerFin::Acknowledged
    }

    /// Handles a segment from the kernel, and returns its position. Returns `None` if the kernel's
    /// stream does not end at the sequence number that the driver gave.
    pub(super) fn take(&mut self, segment: &Segment<'_>) -> Option<Position> {
        let start = Sequence::from(segment.seq_number) - self.send_next;
        let end = start + span(segment.payload.len());
        let fin = segment.control == Control::Fin;
        if (fin && end != 0) || (!segment.payload.is_empty() && end > 0) {
            return None;
        }
        self.closed |= fin;
        // A retransmission or a keep-alive probe needs another ACK.
        self.ack_due |= start < self.acked && segment.ack_number.is_some();
        if self.peer_fin == PeerFin::Sent && segment.ack_number == Some(self.next().into()) {
            self.peer_fin = PeerFin::Acknowledged;
        }
        Some(start)
    }

    fn next(&self) -> Sequence {
        self.receive_next + i64::from(self.peer_fin != PeerFin::Unsent)
    }

    /// Returns the ACK or FIN that is due to the kernel, if any. `acked` is how far the peer has
    /// acknowledged the kernel's stream, and `ended` is true once the peer has closed.
    pub(super) fn relay(
        &mut self,
        acked: Position,
        ended: bool,
        now: Duration,
    ) -> Option<Segment<'static>> {
        if ended && self.peer_fin == PeerFin::Unsent {
            self.peer_fin = PeerFin::Sent;
        }
        let segment = if self.peer_fin == PeerFin::Sent && now >= self.timer {
            self.timer = now + REPEAT_INTERVAL;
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

    /// Stops relaying. If `socket_exists`, the kernel's socket still exists and is sent RSTs.
    pub(super) fn abandon(&mut self, socket_exists: bool) {
        (self.resets, self.timer) = (if socket_exists { RESET_COUNT } else { 0 }, Duration::ZERO);
        if self.peer_fin == PeerFin::Sent {
            self.peer_fin = PeerFin::Acknowledged;
        }
    }

    /// Returns a RST for the kernel if one is due.
    pub(super) fn reset(&mut self, now: Duration) -> Option<Segment<'static>> {
        (self.resets > 0 && now >= self.timer).then(|| {
            (self.resets, self.timer) = (self.resets - 1, now + REPEAT_INTERVAL);
            bare(Control::Rst, self.next())
        })
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        (self.peer_fin == PeerFin::Sent || self.resets > 0).then_some(self.timer)
    }
}
