// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP on the wire link. A QP's DDP segments travel as FPDUs in an offloaded TCP stream (RFC
//! 5044).

use std::time::Duration;

use ferrule_device::Payload;
use ferrule_transport::Payload as _;
use ferrule_transport::iwarp::{Output, ReceiveOutcome, Segment, mpa};
use ferrule_transport::tcp::{Offload, Status, Stream, StreamId};

use super::{Iwarp, MAX_PAYLOAD};
use crate::link::{QpRef, Round};

/// The free space that a stream needs before another segment is sent: enough for the longest FPDU
/// and a Terminate message after it.
const MIN_SEND_SPACE: usize = MAX_PAYLOAD as usize + 512;

/// An offloaded TCP stream that carries FPDUs.
#[derive(Clone, Copy)]
pub(crate) struct MpaStream {
    pub(super) stream: StreamId,
    /// Whether the FPDUs have CRCs.
    pub(super) crc: bool,
}

impl MpaStream {
    /// Copies a segment into the stream as an FPDU, and returns whether it fitted. The CRC is
    /// computed over the copy, because the guest may change the original at any time.
    fn send(self, stream: &mut Stream, segment: &Segment<Payload<'_>>) -> bool {
        let Segment { header, payload } = segment;
        let length = payload.length();
        stream.send(mpa::size(header, length), |record| {
            mpa::frame(header, length, self.crc, record, |place| {
                payload.read(0, place)
            });
        })
    }

    /// Closes the stream gracefully, after sending the Terminate message if there is one.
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
    /// Passes the FPDUs that have arrived to a QP. The size of the stream's buffer bounds that
    /// work. Then tells the QP what the peer has acknowledged, and disconnects it if the stream has
    /// ended.
    pub(super) fn receive_fpdus(
        &mut self,
        round: &mut Round<'_>,
        QpRef { dev, qpn }: QpRef,
        wire: MpaStream,
    ) {
        let (device, memory) = (&mut round.devices[dev], &round.memories[dev]);
        let Some(stream) = self.tcp[dev].offload.stream(wire.stream) else {
            return device.disconnect(qpn, false, memory);
        };
        device.expire(qpn, memory);
        let waiting = loop {
            let bytes = stream.received();
            let fpdu = match mpa::deframe(bytes, wire.crc) {
                Ok(Some(fpdu)) => fpdu,
                Ok(None) => break false,
                Err(terminate) => return device.refuse_stream(qpn, terminate, memory),
            };
            let (header, size) = (fpdu.header, fpdu.size);
            let payload = Payload::of(&mut bytes[fpdu.payload]);
            let receipt = device.receive_segment(qpn, &Segment { header, payload }, 1, memory);
            match receipt {
                ReceiveOutcome::Taken => stream.consume(size),
                ReceiveOutcome::Wait => break true,
                ReceiveOutcome::Refused => return,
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

    /// Lets a QP send one FPDU with at most `limit` bytes of payload, or execute one local WQE.
    /// Returns the length of the payload, or `None` if the QP cannot progress.
    pub(super) fn send_fpdu(
        &mut self,
        round: &mut Round<'_>,
        QpRef { dev, qpn }: QpRef,
        wire: MpaStream,
        limit: u32,
    ) -> Option<u32> {
        let (device, memory) = (&mut round.devices[dev], &round.memories[dev]);
        // If the stream has no room, the next acknowledgement wakes the QP.
        let stream = (self.tcp[dev].offload.stream(wire.stream))
            .filter(|stream| stream.room() >= MIN_SEND_SPACE)?;
        match device.next_segment(qpn, limit, memory) {
            Output::Local => Some(0),
            Output::Segment(segment) if wire.send(stream, &segment) => {
                let length = segment.payload.length();
                device.segment_sent(qpn, (length, 1), Some(stream.written()), memory);
                Some(length)
            }
            Output::Segment(_) | Output::Idle => None,
        }
    }
}
