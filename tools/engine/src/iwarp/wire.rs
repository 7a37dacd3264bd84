// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The wire link: a queue pair's segments as FPDUs in an offloaded TCP stream (RFC 5044).

use std::time::Duration;

use ferrule_device::Payload;
use ferrule_transport::Payload as _;
use ferrule_transport::iwarp::{Output, Receipt, Segment, mpa};
use ferrule_transport::tcp::{Offload, Status, Stream, StreamId};

use super::Iwarp;
use super::MAX_PAYLOAD;
use crate::link::{QpRef, Round};

/// The room that a stream must have for another segment: the longest FPDU, and a Terminate after it.
const RESERVE: usize = MAX_PAYLOAD as usize + 512;

#[derive(Clone, Copy)]
pub(crate) struct Wire {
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
                payload.read(place)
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

impl Iwarp {
    /// Gives a queue pair the FPDUs that have come, which its stream's buffer bounds. Then it learns
    /// what the peer has acknowledged, and whether the stream has ended.
    pub(super) fn receive_fpdus(
        &mut self,
        round: &mut Round<'_>,
        QpRef { port, qpn }: QpRef,
        wire: Wire,
    ) {
        let (device, memory) = (&mut round.devices[port], &round.memories[port]);
        let Some(stream) = self.ports[port].offload.stream(wire.stream) else {
            return device.disconnect(qpn, false, memory);
        };
        device.expire(qpn, memory);
        let waiting = loop {
            let bytes = stream.received();
            let fpdu = match mpa::deframe([bytes, &[]], wire.crc) {
                Ok(Some(fpdu)) => fpdu,
                Ok(None) => break false,
                Err(terminate) => return device.refuse_stream(qpn, terminate, memory),
            };
            let (header, length) = (fpdu.segment.header, fpdu.segment.payload.length());
            let (start, size) = (fpdu.payload_at, fpdu.size);
            let payload = Payload::of(&mut bytes[start..][..length as usize]);
            let receipt = device.receive_segment(qpn, &Segment { header, payload }, memory);
            match receipt {
                Receipt::Taken => stream.consume(size),
                Receipt::Wait => break true,
                Receipt::Refused => return,
            }
        };
        device.acknowledge(qpn, stream.acknowledged(), memory);
        match stream.status() {
            Status::Open => {}
            Status::PeerClosed if waiting => {}
            Status::PeerClosed => device.disconnect(qpn, stream.received().is_empty(), memory),
            Status::Closing => device.disconnect(qpn, true, memory),
            Status::Reset | Status::TimedOut => device.disconnect(qpn, false, memory),
        }
    }

    /// Lets a QP take one step, whose segment has at most `limit` bytes of payload and goes into its
    /// stream. Returns the length of that payload, or `None` if the QP cannot go on.
    pub(super) fn send_fpdu(
        &mut self,
        round: &mut Round<'_>,
        QpRef { port, qpn }: QpRef,
        wire: Wire,
        limit: u32,
    ) -> Option<u32> {
        let (device, memory) = (&mut round.devices[port], &round.memories[port]);
        // If the stream has no room, the next acknowledgement wakes the QP.
        let stream = (self.ports[port].offload.stream(wire.stream))
            .filter(|stream| stream.room() >= RESERVE)?;
        match device.next_segment(qpn, limit, memory) {
            Output::Local => Some(0),
            Output::Segment(segment) if wire.send(stream, &segment) => {
                let length = segment.payload.length();
                device.segment_sent(qpn, length, Some(stream.written()), memory);
                Some(length)
            }
            Output::Segment(_) | Output::Idle => None,
        }
    }
}
