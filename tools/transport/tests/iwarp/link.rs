// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Test endpoints, and the two kinds of link between them: direct, and framed with MPA.

use std::time::Duration;

use ferrule_transport::iwarp::{
    Config, Endpoint, Header, Output, ReceiveOutcome, Segment, Start, mpa,
};
use ferrule_transport::{Payload, Permissions, SendError, WorkRequest};

use crate::host::{Bytes, Host};
use crate::machine::Machine;

pub(crate) const CONFIG: Config = Config {
    ird: 4,
    ord: 4,
    permissions: Permissions::ALL,
    start: Start::Open,
};
/// The payload limit of a segment, unless a test chooses another.
pub(crate) const LIMIT: u32 = 100;

pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits = text.chars().filter(|digit| !digit.is_whitespace());
    let digits: Vec<u32> = digits.map(|digit| digit.to_digit(16).unwrap()).collect();
    (digits.chunks(2).map(|pair| pair[0] * 16 + pair[1]))
        .map(|byte| byte.try_into().unwrap())
        .collect()
}

pub(crate) fn frame(Segment { header, payload }: &Segment<Bytes>, crc: bool) -> Vec<u8> {
    let mut buffer = vec![0xee; mpa::size(header, payload.length())];
    let fill = |data: &mut [u8]| data.copy_from_slice(&payload.0);
    let size = mpa::frame(header, payload.length(), crc, &mut buffer, fill);
    assert_eq!(size, Some(buffer.len()));
    buffer
}

/// Frames arbitrary bytes as an FPDU without a CRC.
pub(crate) fn raw(segment: &[u8]) -> Vec<u8> {
    let length = u16::try_from(segment.len()).unwrap();
    let mut fpdu = [&length.to_be_bytes(), segment].concat();
    fpdu.resize(fpdu.len().next_multiple_of(4) + 4, 0);
    fpdu
}

pub(crate) struct End {
    pub(crate) endpoint: Endpoint<usize>,
    pub(crate) machine: Machine,
    pub(crate) now: Duration,
    pub(crate) limit: u32,
    /// The headers that this end has sent.
    pub(crate) log: Vec<Header>,
    /// The byte stream that this end has sent.
    pub(crate) stream: Vec<u8>,
    /// How many bytes of the peer's stream this end has consumed.
    pub(crate) consumed: usize,
}

impl End {
    pub(crate) fn new(config: Config, requests: &[WorkRequest]) -> Self {
        let mut host = Host::new();
        host.requests = requests.into();
        Self {
            endpoint: Endpoint::new(config),
            machine: Machine {
                host,
                access_error: None,
                contention: 0,
            },
            now: Duration::ZERO,
            limit: LIMIT,
            log: Vec::new(),
            stream: Vec::new(),
            consumed: 0,
        }
    }

    pub(crate) fn host(&mut self) -> &mut Host {
        &mut self.machine.host
    }

    /// Returns the results of the completed work requests.
    pub(crate) fn results(&self) -> Vec<Result<(), SendError>> {
        let completions = self.machine.host.completions.iter().cloned();
        completions.map(|result| result.map(drop)).collect()
    }

    pub(crate) fn offer(&mut self) -> Option<Segment<Bytes>> {
        loop {
            match self.endpoint.transmit(self.limit, &mut self.machine) {
                Output::Idle => return None,
                Output::Local => {}
                Output::Segment(segment) => return Some(segment),
            }
        }
    }

    pub(crate) fn receive(&mut self, segment: &Segment<Bytes>) -> ReceiveOutcome {
        self.endpoint.receive(self.now, segment, &mut self.machine)
    }

    /// Passes one segment directly to `peer`, and returns true if that made progress.
    pub(crate) fn deliver_to(&mut self, peer: &mut Self) -> bool {
        let Some(segment) = self.offer() else {
            return false;
        };
        let failed = peer.endpoint.failure().is_some();
        match peer.receive(&segment) {
            ReceiveOutcome::Taken => self.endpoint.delivered(&mut self.machine),
            ReceiveOutcome::Wait => return false,
            ReceiveOutcome::Refused => return !failed,
        }
        self.log.push(segment.header);
        true
    }

    /// Appends one FPDU to this end's stream. Returns false if there was nothing to send.
    pub(crate) fn write(&mut self, crc: bool) -> bool {
        let Some(segment) = self.offer() else {
            return false;
        };
        self.stream.extend(frame(&segment, crc));
        self.endpoint.sent(self.stream.len() as u64);
        self.log.push(segment.header);
        true
    }

    pub(crate) fn write_all(&mut self, crc: bool) {
        while self.write(crc) {}
    }

    /// Consumes as much of the peer's `stream` as possible.
    pub(crate) fn read(&mut self, stream: &[u8], crc: bool) {
        while self.endpoint.failure().is_none() {
            let rest = &stream[self.consumed..];
            let fpdu = match mpa::deframe(rest, crc) {
                Ok(Some(fpdu)) => fpdu,
                Ok(None) => return,
                Err(terminate) => return self.endpoint.refuse(terminate, &mut self.machine),
            };
            let (header, payload) = (fpdu.header, Bytes(rest[fpdu.payload].to_vec()));
            if self.receive(&Segment { header, payload }) != ReceiveOutcome::Taken {
                return;
            }
            self.consumed += fpdu.size;
        }
    }

    /// Consumes the next bytes from a peer that uses no CRCs.
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.consumed = 0;
        self.read(bytes, false);
    }

    pub(crate) fn acknowledge(&mut self, position: usize) {
        (self.endpoint).acknowledge(position as u64, &mut self.machine);
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Link {
    Local,
    Wire { crc: bool },
}

pub(crate) const LINKS: [Link; 3] = [
    Link::Local,
    Link::Wire { crc: false },
    Link::Wire { crc: true },
];

impl Link {
    /// Runs until neither end makes progress. With MPA framing, the link's acknowledgement arrives
    /// after any response.
    pub(crate) fn settle(self, a: &mut End, b: &mut End) {
        let Self::Wire { crc } = self else {
            while a.deliver_to(b) | b.deliver_to(a) {}
            return;
        };
        loop {
            let before = (a.consumed, b.consumed, a.stream.len(), b.stream.len());
            a.write_all(crc);
            b.read(&a.stream, crc);
            b.write_all(crc);
            a.read(&b.stream, crc);
            a.acknowledge(b.consumed);
            b.acknowledge(a.consumed);
            let after = (a.consumed, b.consumed, a.stream.len(), b.stream.len());
            if after == before && !a.endpoint.has_output() {
                return;
            }
        }
    }
}
