// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One offload, whose kernel and peer send the segments that a test specifies.

use std::time::Duration;

use ferrule_transport::tcp::{HandoverError, Offload, Stream, StreamId, Toward, Verdict};

use crate::wire::{ACK, Ends, SYN, Segment, mpa, plus};

/// The sequence number of each end's first byte, which is also its first timestamp.
pub(crate) const KERNEL: u32 = 1000;
pub(crate) const PEER: u32 = 7_000_000;
/// The length of an MPA frame of revision 2.
pub(crate) const MPA: usize = 25;

pub(crate) struct Script {
    pub(crate) offload: Offload,
    pub(crate) ends: Ends,
    pub(crate) now: Duration,
    pub(crate) id: Option<StreamId>,
}

fn segment(origins: [u32; 2], flags: u8, [at, acked]: [usize; 2], data: &[u8]) -> Segment {
    Segment {
        flags: flags | ACK,
        seq: plus(origins[0], at),
        ack: plus(origins[1], acked),
        window: 1000,
        stamp: Some((origins[0], origins[1])),
        data: data.to_vec(),
        ..Segment::default()
    }
}

/// Builds a segment from the kernel. `offsets` are its position in the kernel's stream and the
/// position that it acknowledges in the peer's.
pub(crate) fn kernel(flags: u8, offsets: [usize; 2], data: &[u8]) -> Segment {
    segment([KERNEL, PEER], flags, offsets, data)
}

/// Builds a segment from the peer. `offsets` are its position in the peer's stream and the position
/// that it acknowledges in the kernel's.
pub(crate) fn peer(flags: u8, offsets: [usize; 2], data: &[u8]) -> Segment {
    segment([PEER, KERNEL], flags, offsets, data)
}

pub(crate) fn syn(mut segment: Segment, flags: u8) -> Segment {
    (segment.flags, segment.seq, segment.window) = (SYN | flags, segment.seq - 1, 64240);
    (segment.mss, segment.scale, segment.selective) = (Some(1460), Some(7), true);
    segment
}

impl Script {
    pub(crate) fn new() -> Self {
        Self {
            offload: Offload::new(usize::MAX),
            ends: Ends::v4(40000),
            now: Duration::ZERO,
            id: None,
        }
    }

    pub(crate) fn kernel(&mut self, segment: &Segment) -> Verdict {
        (self.offload).kernel_sent(&segment.encode(self.ends), self.now)
    }

    pub(crate) fn peer(&mut self, segment: &Segment) -> Verdict {
        (self.offload).network_sent(&segment.encode(self.ends.reverse()), self.now)
    }

    /// Makes the kernel connect and send `data`.
    pub(crate) fn connect(&mut self, data: &[u8]) {
        assert_eq!(self.kernel(&syn(kernel(0, [0, 0], &[]), 0)), Verdict::Pass);
        assert_eq!(self.peer(&syn(peer(0, [0, 0], &[]), ACK)), Verdict::Pass);
        assert_eq!(self.kernel(&kernel(0, [0, 0], data)), Verdict::Pass);
    }

    /// Makes the peer connect and send `data`.
    pub(crate) fn accept(&mut self, data: &[u8]) {
        assert_eq!(self.peer(&syn(peer(0, [0, 0], &[]), 0)), Verdict::Pass);
        assert_eq!(
            self.kernel(&syn(kernel(0, [0, 0], &[]), ACK)),
            Verdict::Pass
        );
        assert_eq!(self.peer(&peer(0, [0, 0], data)), Verdict::Pass);
    }

    pub(crate) fn requested() -> Self {
        let mut script = Self::new();
        script.connect(&mpa(true, 2));
        script
    }

    pub(crate) fn establish(&mut self) -> Result<StreamId, HandoverError> {
        self.connect(&mpa(true, 2));
        assert_eq!(self.peer(&peer(0, [0, MPA], &mpa(false, 2))), Verdict::Pass);
        self.hand_over()
    }

    /// Returns an initiator that has handed its connection over, and has nothing left to send.
    pub(crate) fn established() -> Self {
        let mut script = Self::new();
        script.establish().unwrap();
        script.poll(0);
        script
    }

    pub(crate) fn hand_over(&mut self) -> Result<StreamId, HandoverError> {
        let (tuple, now) = (self.ends.tuple(), self.now);
        let id = (self.offload).hand_over(tuple, plus(KERNEL, MPA), plus(PEER, MPA), now);
        self.id = id.ok();
        id
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.offload.watches(self.ends.tuple())
    }

    pub(crate) fn stream(&mut self) -> &mut Stream {
        self.offload.stream(self.id.unwrap()).unwrap()
    }

    pub(crate) fn write(&mut self, length: usize) {
        assert!(self.stream().send(length, |bytes| bytes.fill(7)));
    }

    /// Advances the clock, and returns the segments sent to the kernel and those sent to the peer.
    pub(crate) fn poll(&mut self, milliseconds: u64) -> (Vec<Segment>, Vec<Segment>) {
        self.now += Duration::from_millis(milliseconds);
        let (mut to_kernel, mut to_peer) = (Vec::new(), Vec::new());
        self.offload.poll(self.now, |toward, frame| match toward {
            Toward::Kernel => to_kernel.push(Segment::decode(frame, self.ends.reverse())),
            Toward::Network => to_peer.push(Segment::decode(frame, self.ends)),
        });
        (to_kernel, to_peer)
    }

    /// Passes the offload a segment from the peer, and returns the segments sent back to the peer.
    pub(crate) fn answer(&mut self, segment: &Segment) -> Vec<Segment> {
        assert_eq!(self.peer(segment), Verdict::Taken);
        self.poll(0).1
    }
}
