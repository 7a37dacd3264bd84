// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two links in iWARP mode.
//!
//! Every TCP frame to or from a function's guest comes through here, so that a port can watch a
//! connection being made and then take it over. If the other end is handed over on this adapter
//! too, the [`local`] link joins the two queue pairs and TCP carries no data. Otherwise the
//! [`wire`] link runs MPA on the stream. [`routes`] decides which.

mod local;
mod routes;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::time::Duration;

use ferrule_device::Step;
use ferrule_fabric::{FrameQueue, TcpSource};
use ferrule_hw::Qpn;
use ferrule_transport::Mac;
use ferrule_transport::iwarp::mpa;
use ferrule_transport::tcp::{Offload, StreamId, Toward, Verdict};

use crate::link::{Protocol, QpRef, Quantum, Round};
use routes::{ConnectionKey, Route};
use wire::Wire;

/// The most payload in a segment that a function sends.
const MAX_PAYLOAD: u32 = 4096;

/// A function's share of TCP. It outlasts a reset, so that its connections can be ended.
#[derive(Default)]
struct TcpPort {
    offload: Offload,
    /// One for each connected queue pair.
    routes: BTreeMap<Qpn, Route>,
    /// The queue pair whose route has each stream.
    qpns: HashMap<StreamId, Qpn>,
    /// The queue pairs whose routes are undecided.
    undecided: HashMap<ConnectionKey, Qpn>,
}

/// How a QP's segments travel.
pub(crate) enum Path {
    /// The QP has no connection, and so can only flush its WQEs.
    Unconnected,
    /// To this QP, on the local link.
    Local(QpRef),
    /// In this stream, with at most this many bytes of payload in each.
    Wire(Wire, u32),
}

/// The TCP state of each device.
pub(crate) struct Iwarp {
    ports: Vec<TcpPort>,
}

impl Protocol for Iwarp {
    type Path = Path;

    fn sync(&mut self, round: &mut Round<'_>) {
        self.handle_connection_events(round);
    }

    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Path> {
        match self.resolve_route(round, qp) {
            None => Some(Path::Unconnected),
            Some(Route::Undecided { .. }) => None,
            Some(Route::Local(peer)) => {
                for QpRef { port, qpn } in [qp, peer] {
                    round.devices[port].expire(qpn, &round.memories[port]);
                }
                Some(Path::Local(peer))
            }
            Some(Route::Wire(wire)) => {
                self.receive_fpdus(round, qp, wire);
                let stream = self.ports[qp.port].offload.stream(wire.stream)?;
                Some(Path::Wire(
                    wire,
                    mpa::max_payload(stream.segment_size()).min(MAX_PAYLOAD),
                ))
            }
        }
    }

    fn step(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        path: &mut Path,
        quantum: &mut Quantum,
    ) -> ControlFlow<()> {
        let length = match *path {
            Path::Local(peer) => return local::exchange(round, qp, peer, quantum),
            Path::Wire(wire, limit) => self.send_fpdu(round, qp, wire, limit),
            Path::Unconnected => {
                let step = round.devices[qp.port].transmit(qp.qpn, &round.memories[qp.port], 1);
                matches!(step, Step::Worked).then_some(0)
            }
        };
        length.map_or(ControlFlow::Break(()), |length| {
            quantum.spend(1, length);
            ControlFlow::Continue(())
        })
    }

    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, sources: Vec<TcpSource>) {
        for (source, frame) in sources.into_iter().zip(frames.frames()) {
            self.steer(round, source, frame);
        }
        self.poll(round);
    }

    /// Places the data that has arrived, and only then lets TCP send. So a peer whose request is refused
    /// receives the Terminate message no later than the acknowledgement.
    fn poll(&mut self, round: &mut Round<'_>) {
        self.handle_connection_events(round);
        let (switch, now) = (round.switch, round.now);
        for port in 0..self.ports.len() {
            while let Some(stream) = self.ports[port].offload.next_ready() {
                let Some(&qpn) = self.ports[port].qpns.get(&stream) else {
                    continue;
                };
                let qp = QpRef { port, qpn };
                if let Some(Route::Wire(wire)) = self.resolve_route(round, qp) {
                    self.receive_fpdus(round, qp, wire);
                    round.devices[port].wake(qpn);
                }
                self.handle_connection_events(round);
            }
            let (device, offload) = (&mut round.devices[port], &mut self.ports[port].offload);
            if offload.deadline().is_some_and(|due| due <= now) {
                let mac = device.mac();
                offload.poll(now, |toward, frame| match toward {
                    Toward::Kernel => switch.send_to_guest(mac, frame),
                    Toward::Network => switch.send_tcp(mac, frame, true, now),
                });
                device.count_recovery(offload.take_tally());
            }
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.ports
            .iter()
            .filter_map(|port| port.offload.deadline())
            .min()
    }
}

impl Iwarp {
    pub(crate) fn new(devices: usize) -> Self {
        let ports = (0..devices).map(|_| TcpPort::default()).collect();
        Self { ports }
    }

    /// Takes a TCP frame from the switch.
    fn steer(&mut self, round: &mut Round<'_>, source: TcpSource, frame: &mut [u8]) {
        let (switch, now) = (round.switch, round.now);
        let Some([to, _]) = Mac::of_frame(frame) else {
            return;
        };
        let guest = match source {
            TcpSource::FromGuest(mac) => mac,
            TcpSource::FromPort(_) | TcpSource::ToGuest => to,
        };
        let Some(port) = (round.devices.iter()).position(|device| device.mac() == guest) else {
            return;
        };
        let offload = &mut self.ports[port].offload;
        match source {
            TcpSource::FromGuest(_) if offload.kernel_sent(frame, now) == Verdict::Pass => {
                switch.send_tcp(guest, frame, false, now);
            }
            TcpSource::FromPort(from) => switch.admit_tcp(from, frame, offload.owns(frame), now),
            TcpSource::ToGuest if offload.network_sent(frame, now) == Verdict::Pass => {
                switch.send_to_guest(guest, frame);
            }
            TcpSource::FromGuest(_) | TcpSource::ToGuest => {}
        }
    }
}
