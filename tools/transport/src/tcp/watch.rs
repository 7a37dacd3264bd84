// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Watches a kernel's connection from its SYN to the handover, to learn the TCP state that the
//! driver does not pass on.

use std::time::Duration;

use super::frame::{Control, Frame, Path, Segment};
use super::sequence::{Position, Sequence, count, span};
use super::{BUFFER_SIZE, HandoverError, Toward};
use crate::budget::Share;

/// The time limit for the TCP handshake and the MPA request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The time limit for the application to accept the connection.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// The time limit for the initiator's driver to hand the connection over, once the MPA reply has
/// arrived.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// The maximum size, in bytes, of the frames that are held back. The peer must retransmit any
/// others.
const HOLD_LIMIT: usize = 64 << 10;

// The format of the MPA request and reply (RFC 5044, section 7.1).
const REQUEST_KEY: &[u8; 16] = b"MPA ID Req Frame";
const REPLY_KEY: &[u8; 16] = b"MPA ID Rep Frame";
const HEADER: usize = 20;
const REJECTED: u8 = 0x20;
const MAX_PRIVATE_DATA: i64 = 512;
/// ERDMA's MPA revision, whose header has extra bytes that the length field does not count.
const ERDMA_REVISION: u8 = 129;
const ERDMA_EXTRA: i64 = 8;

/// The TCP options and MPA header that one end of the connection has sent.
#[derive(Clone, Copy)]
pub(super) struct Side {
    /// The sequence number of this end's first data byte.
    pub(super) first: Sequence,
    pub(super) segment_size: Option<u16>,
    pub(super) scale: Option<u8>,
    pub(super) sack: bool,
    /// This end's latest timestamp, and the time when it was seen.
    pub(super) timestamp: Option<(Sequence, Duration)>,
    /// The window in this end's SYN, which is not scaled.
    pub(super) window: u16,
    /// The end of the data that this end has sent.
    highest: Position,
    header: [Option<u8>; HEADER],
}

impl Side {
    fn new(syn: &Segment<'_>, now: Duration) -> Self {
        Self {
            first: Sequence::from(syn.seq_number) + 1,
            segment_size: syn.max_seg_size,
            scale: syn.window_scale,
            sack: syn.sack_permitted,
            timestamp: syn.timestamp.map(|stamp| (Sequence(stamp.tsval), now)),
            window: syn.window_len,
            highest: 0,
            header: [None; HEADER],
        }
    }

    fn is_answered_by(&self, segment: &Segment<'_>) -> bool {
        segment.ack_number == Some(self.first.into())
    }

    fn note_time(&mut self, segment: &Segment<'_>, now: Duration) {
        if let (Some((latest, _)), Some(stamp)) = (self.timestamp, segment.timestamp) {
            if Sequence(stamp.tsval) - latest > 0 {
                self.timestamp = Some((Sequence(stamp.tsval), now));
            }
        }
    }

    /// Records the data at position `start`, and returns true if the stream can still be an MPA
    /// frame that starts with `key`.
    fn read(&mut self, start: Position, payload: &[u8], key: &[u8; 16]) -> bool {
        for (place, byte) in self.header.iter_mut().skip(count(start)).zip(payload) {
            place.get_or_insert(*byte);
        }
        self.highest = self.highest.max(start + span(payload.len()));
        (self.header.iter().zip(key)).all(|(seen, due)| seen.is_none_or(|seen| seen == *due))
    }

    /// Returns the length of this end's MPA frame, once its whole header has been seen.
    fn length(&self) -> Option<Position> {
        let [.., Some(revision), Some(high), Some(low)] = self.header else {
            return None;
        };
        let extra = i64::from(revision == ERDMA_REVISION) * ERDMA_EXTRA;
        (self.header.iter().all(Option::is_some))
            .then(|| span(HEADER) + extra + i64::from(u16::from_be_bytes([high, low])))
    }

    fn rejects(&self) -> bool {
        self.header[REPLY_KEY.len()].is_some_and(|flags| flags & REJECTED != 0)
    }
}

/// What the offload must do with a frame that a [`Watch`] has seen.
pub(super) enum Action {
    Pass,
    /// Forward the frame and end the watch, because there will be no handover.
    Forget,
    Take,
    /// Pass this frame to the kernel instead.
    Replace(Vec<u8>),
}

/// The state of a connection at the handover.
pub(super) struct Handover {
    pub(super) path: Path,
    pub(super) kernel: Side,
    pub(super) peer: Side,
    pub(super) send_next: Sequence,
    pub(super) receive_next: Sequence,
    /// The length of the MPA reply if the kernel has yet to send it, and otherwise zero.
    pub(super) reply: Position,
}

/// A kernel's TCP connection that may turn out to carry iWARP.
pub(super) struct Watch {
    /// The addressing of the frames that the kernel sends.
    path: Path,
    /// Whether the kernel opened the connection.
    active: bool,
    kernel: Option<Side>,
    peer: Option<Side>,
    /// The latest SYN from the network. It takes effect once the kernel answers it.
    offer: Option<Side>,
    /// Frames that follow the MPA reply, which the kernel must not see if it is going to hand the
    /// connection over.
    pub(super) held: Vec<Vec<u8>>,
    share: Share,
    pub(super) expiry: Duration,
}

impl Watch {
    pub(super) fn new(path: Path, share: Share, now: Duration) -> Self {
        Self {
            path,
            active: false,
            kernel: None,
            peer: None,
            offer: None,
            held: Vec::new(),
            share,
            expiry: now + REQUEST_TIMEOUT,
        }
    }

    /// Returns true if an MPA request has been seen.
    pub(super) fn is_mpa(&self) -> bool {
        let initiator = if self.active {
            &self.kernel
        } else {
            &self.peer
        };
        initiator.is_some_and(|side| side.length().is_some())
    }

    pub(super) fn observe(&mut self, frame: &Frame<'_>, toward: Toward, now: Duration) -> Action {
        let Some(segment) = frame.segment(toward) else {
            return Action::Pass;
        };
        let was_mpa = self.is_mpa();
        let action = match toward {
            Toward::Network => self.kernel_sent(frame.path, &segment, now),
            Toward::Kernel if self.path.shares_vlan(&frame.path) => {
                self.network_sent(frame, segment, now)
            }
            Toward::Kernel => Action::Pass,
        };
        if !was_mpa && self.is_mpa() {
            self.expiry = now + REPLY_TIMEOUT;
        }
        action
    }

    fn kernel_sent(&mut self, path: Path, segment: &Segment<'_>, now: Duration) -> Action {
        if segment.control == Control::Syn {
            let side = Side::new(segment, now);
            let offer = self.offer.filter(|offer| offer.is_answered_by(segment));
            let is_new = self.kernel.is_none_or(|known| known.first != side.first);
            if is_new && (offer.is_some() || segment.ack_number.is_none()) {
                *self = Self {
                    active: offer.is_none(),
                    kernel: Some(side),
                    peer: offer,
                    ..Self::new(path, self.share.sibling(), now)
                };
            }
        }
        let Some(kernel) = &mut self.kernel else {
            return match segment.control {
                Control::Rst => Action::Forget,
                _ => Action::Pass,
            };
        };
        let start = Sequence::from(segment.seq_number) - kernel.first;
        if !(-1..=kernel.highest + span(BUFFER_SIZE)).contains(&start) {
            return Action::Pass;
        }
        self.path = path;
        kernel.note_time(segment, now);
        let keep_watching = match segment.control {
            Control::Fin => false,
            // A RST with any other sequence number answers a stray segment of an earlier
            // connection.
            Control::Rst => start != kernel.highest,
            _ if start < 0 || segment.payload.is_empty() => true,
            // A kernel that sends an MPA reply without a handover, or that sends FPDUs, is running
            // iWARP in software.
            _ => {
                (self.active && kernel.read(start, segment.payload, REQUEST_KEY))
                    && kernel.length().is_none_or(|end| kernel.highest <= end)
            }
        };
        if keep_watching {
            Action::Pass
        } else {
            Action::Forget
        }
    }

    fn network_sent(&mut self, frame: &Frame<'_>, segment: Segment<'_>, now: Duration) -> Action {
        if frame.is_syn() {
            self.offer = Some(Side::new(&segment, now));
            return Action::Pass;
        }
        let holds = self.active && self.is_mpa();
        let Some(peer) = &mut self.peer else {
            let answers = self
                .kernel
                .is_some_and(|side| side.is_answered_by(&segment));
            match segment.control {
                Control::Syn if answers => self.peer = Some(Side::new(&segment, now)),
                Control::Rst if answers => return Action::Forget,
                _ => {}
            }
            return Action::Pass;
        };
        let start = Sequence::from(segment.seq_number) - peer.first;
        if !(0..span(BUFFER_SIZE)).contains(&start) || segment.control == Control::Syn {
            return Action::Pass;
        }
        if segment.control == Control::Rst {
            return match peer.length() {
                Some(length) if holds && start >= length => self.hold(frame),
                _ if start == peer.highest => Action::Forget,
                _ => Action::Pass,
            };
        }
        let key = if self.active { REPLY_KEY } else { REQUEST_KEY };
        let is_mpa = segment.payload.is_empty() || peer.read(start, segment.payload, key);
        let (end, fin) = (
            start + span(segment.payload.len()),
            segment.control == Control::Fin,
        );
        let length = peer.length();
        let limit = length.unwrap_or(span(HEADER));
        let overruns = length.is_some_and(|length| peer.highest > length);
        let is_over = match holds {
            true => peer.rejects() || (fin && end < limit),
            false => fin || overruns,
        };
        if !is_mpa || is_over {
            return Action::Forget;
        }
        if holds && length.is_some() {
            self.expiry = self.expiry.min(now + HANDOVER_TIMEOUT);
        }
        if !holds || (end <= limit && !fin) {
            peer.note_time(&segment, now);
            return Action::Pass;
        }
        if start >= limit {
            return self.hold(frame);
        }
        peer.note_time(&segment, now);
        self.hold(frame);
        let front = Segment {
            control: Control::Psh,
            payload: &segment.payload[..count(limit - start)],
            ..segment
        };
        let mut bytes = Vec::new();
        frame.path.write(front, &mut bytes);
        Action::Replace(bytes)
    }

    fn hold(&mut self, frame: &Frame<'_>) -> Action {
        let held = self.held.iter().map(Vec::len).sum::<usize>() + frame.bytes.len();
        if held <= HOLD_LIMIT && !self.share.is_exhausted() {
            self.held.push(frame.bytes.to_vec());
            (self.share).set(held + self.held.capacity() * size_of::<Vec<u8>>());
        }
        Action::Take
    }

    /// Checks the driver's sequence numbers against those that were seen, and returns the
    /// connection's state.
    pub(super) fn hand_over(
        &self,
        send_next: Sequence,
        receive_next: Sequence,
    ) -> Result<Handover, HandoverError> {
        let sides = self.kernel.zip(self.peer).filter(|_| self.is_mpa());
        let (kernel, peer) = sides.ok_or(HandoverError::Unknown)?;
        let sent = send_next - kernel.first;
        let fits = match self.active {
            true => kernel.length() == Some(sent),
            false => (0..=ERDMA_EXTRA + MAX_PRIVATE_DATA).contains(&(sent - span(HEADER))),
        };
        if !fits || peer.length() != Some(receive_next - peer.first) {
            return Err(HandoverError::Sequence);
        }
        Ok(Handover {
            path: self.path,
            kernel,
            peer,
            send_next,
            receive_next,
            reply: if self.active { 0 } else { sent },
        })
    }
}
