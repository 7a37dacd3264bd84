// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The wire link: a queue pair's segments as FPDUs in an offloaded TCP stream (RFC 5044).

use std::time::Duration;

use ferrule_transport::Payload as _;
use ferrule_transport::iwarp::{Output, Receipt, Segment, mpa};
use ferrule_transport::tcp::{Offload, Status, Stream, StreamId};

use super::{End, Links, MAX_PAYLOAD};
use crate::link::OVERHEAD;
use crate::payload::{Payload, Pieces};

/// The room that a stream must have for another segment: the longest FPDU, and a Terminate after it.
const RESERVE: usize = MAX_PAYLOAD as usize + 512;

#[derive(Clone, Copy)]
pub(super) struct Wire {
    pub(super) stream: StreamId,
    pub(super) crc: bool,
}

impl Wire {
    /// Copies a segment into the stream. The CRC is the copy's, since the guest may change the
    /// original.
    fn send(self, stream: &mut Stream, segment: &Segment<Payload<'_>>) -> bool {
        let Segment { header, payload } = segment;
        let length = payload.length();
        stream.send(mpa::size(header, length), |record| {
            mpa::frame(header, length, self.crc, record, |place| {
                payload.copy_to(&Pieces::of(place), false);
            });
        })
    }

    /// Ends the stream in good order, after a Terminate if there is one.
    pub(super) fn close(
        self,
        offload: &mut Offload,
        terminate: Option<Segment<Payload<'_>>>,
        now: Duration,
    ) {
        if let Some((stream, segment)) = offload.stream(self.stream).zip(terminate) {
            self.send(stream, &segment);
        }
        offload.close(self.stream, now);
    }
}

impl Links<'_> {
    /// Gives a queue pair the FPDUs that have come, which its stream's buffer bounds. Then it learns
    /// what the peer has acknowledged, and whether the stream has ended.
    pub(super) fn drain(&mut self, End { port, qpn }: End, wire: Wire) {
        let (function, memory) = (&mut self.functions[port], &self.memories[port]);
        let Some(stream) = self.ports[port].offload.stream(wire.stream) else {
            return function.hang_up(qpn, false, memory);
        };
        function.expire(qpn, memory);
        let waiting = loop {
            let bytes = stream.received();
            let fpdu = match mpa::deframe([bytes, &[]], wire.crc) {
                Ok(Some(fpdu)) => fpdu,
                Ok(None) => break false,
                Err(terminate) => return function.refuse_stream(qpn, terminate, memory),
            };
            let (header, length) = (fpdu.segment.header, fpdu.segment.payload.length());
            let (start, size) = (fpdu.payload_at, fpdu.size);
            let payload =
                Payload::Guest(Pieces::of(&mut bytes[start..][..length as usize]), length);
            let receipt = function.receive_segment(qpn, &Segment { header, payload }, memory);
            match receipt {
                Receipt::Taken => stream.consume(size),
                Receipt::Wait => break true,
                Receipt::Refused => return,
            }
        };
        function.acknowledge(qpn, stream.acknowledged(), memory);
        match stream.status() {
            Status::Open => {}
            Status::PeerClosed if waiting => {}
            Status::PeerClosed => function.hang_up(qpn, stream.received().is_empty(), memory),
            Status::Closing => function.hang_up(qpn, true, memory),
            Status::Reset | Status::TimedOut => function.hang_up(qpn, false, memory),
        }
    }

    /// Moves a queue pair's segments into its stream, and returns their bytes.
    pub(super) fn fill(&mut self, End { port, qpn }: End, wire: Wire, budget: u32) -> u32 {
        let (function, memory) = (&mut self.functions[port], &self.memories[port]);
        let Some(stream) = self.ports[port].offload.stream(wire.stream) else {
            return 0;
        };
        let limit = mpa::max_payload(stream.segment_size()).min(MAX_PAYLOAD);
        let mut bytes = 0;
        for _ in 0..budget {
            // Without room it is woken by the next acknowledgement.
            let output = match stream.room() >= RESERVE {
                true => function.next_segment(qpn, limit, memory),
                false => Output::Idle,
            };
            match output {
                Output::Local => bytes += OVERHEAD,
                Output::Segment(segment) if wire.send(stream, &segment) => {
                    let length = segment.payload.length();
                    function.segment_sent(qpn, length, Some(stream.written()), memory);
                    bytes += length + OVERHEAD;
                }
                Output::Segment(_) | Output::Idle => {
                    function.doze(qpn, false);
                    return bytes;
                }
            }
        }
        function.wake(qpn);
        bytes
    }
}
