// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP on the local link and on the wire link.
//!
//! Every TCP frame to or from a device's guest passes through here, so that the device can track a
//! connection's handshake and later offload it. If both ends of a connection are handed over to
//! devices of this engine, the [`local`] link joins the two QPs and TCP carries no data. Otherwise
//! the [`wire`] link runs MPA over the TCP stream. [`routes`] chooses between the two.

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

use crate::link::{LinkProtocol, QpRef, Quantum, Round};
use routes::{ConnectionKey, Route};
use wire::MpaStream;

/// The maximum payload of a DDP segment that a device sends.
const MAX_PAYLOAD: u32 = 4096;
/// The bytes of the adapter's memory that the TCP streams of one device share.
const TCP_MEMORY: usize = 96 << 20;

/// A device's TCP offload state. It survives a reset of the device, so that the device's
/// connections can be aborted.
struct TcpState {
    offload: Offload,
    /// The route of each connected QP.
    routes: BTreeMap<Qpn, Route>,
    /// The QP that uses each offloaded stream.
    qpns: HashMap<StreamId, Qpn>,
    /// The QPs whose routes are [undecided](Route::Undecided).
    undecided: HashMap<ConnectionKey, Qpn>,
}

/// How an iWARP QP's segments reach its peer during one quantum.
pub(crate) enum Path {
    /// The QP has no connection, and so can only flush its WQEs.
    Unconnected,
    /// The segments go to this QP on the local link.
    Local(QpRef),
    /// The segments go into this TCP stream, each with at most this many bytes of payload.
    Wire(MpaStream, u32),
}

/// The link's state in iWARP mode.
pub(crate) struct Iwarp {
    /// The TCP state of each device.
    tcp: Vec<TcpState>,
}

impl LinkProtocol for Iwarp {
    type Path = Path;

    fn sync(&mut self, round: &mut Round<'_>) {
        self.handle_connection_events(round);
    }

    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Path> {
        match self.resolve_route(round, qp) {
            None => Some(Path::Unconnected),
            Some(Route::Undecided { .. }) => None,
            Some(Route::Local(peer)) => {
                for QpRef { dev, qpn } in [qp, peer] {
                    round.devices[dev].expire(qpn, &round.memories[dev]);
                }
                Some(Path::Local(peer))
            }
            Some(Route::Wire(wire)) => {
                self.receive_fpdus(round, qp, wire);
                let stream = self.tcp[qp.dev].offload.stream(wire.stream)?;
                let limit = mpa::max_payload(stream.segment_size()).min(MAX_PAYLOAD);
                Some(Path::Wire(wire, limit))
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
                let step = round.devices[qp.dev].transmit(qp.qpn, &round.memories[qp.dev], 1);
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

    /// Places the data that has arrived, and only then lets TCP transmit. A peer whose request
    /// fails therefore receives the Terminate message no later than the TCP acknowledgement.
    fn poll(&mut self, round: &mut Round<'_>) {
        self.handle_connection_events(round);
        let (switch, now) = (round.switch, round.now);
        for dev in 0..self.tcp.len() {
            while let Some(stream) = self.tcp[dev].offload.next_ready() {
                let Some(&qpn) = self.tcp[dev].qpns.get(&stream) else {
                    continue;
                };
                let qp = QpRef { dev, qpn };
                if let Some(Route::Wire(wire)) = self.resolve_route(round, qp) {
                    self.receive_fpdus(round, qp, wire);
                    round.devices[dev].wake(qpn);
                }
                self.handle_connection_events(round);
            }
            let (device, offload) = (&mut round.devices[dev], &mut self.tcp[dev].offload);
            if offload.deadline().is_some_and(|due| due <= now) {
                let mac = device.mac();
                offload.poll(now, |toward, frame| match toward {
                    Toward::Kernel => switch.send_to_guest(mac, frame),
                    Toward::Network => switch.send_tcp(mac, frame, true, now),
                });
                device.count_recovery(offload.take_retransmit_stats());
            }
        }
    }

    fn deadline(&self) -> Option<Duration> {
        self.tcp
            .iter()
            .filter_map(|tcp| tcp.offload.deadline())
            .min()
    }
}

impl Iwarp {
    pub(crate) fn new(devices: usize) -> Self {
        let state = |_| TcpState {
            offload: Offload::new(TCP_MEMORY),
            routes: BTreeMap::new(),
            qpns: HashMap::new(),
            undecided: HashMap::new(),
        };
        let tcp = (0..devices).map(state).collect();
        Self { tcp }
    }

    /// Shows a TCP frame from the switch to its device's offload, and forwards the frame unless the
    /// offload consumes it.
    fn steer(&mut self, round: &mut Round<'_>, source: TcpSource, frame: &mut [u8]) {
        let (switch, now) = (round.switch, round.now);
        let Some([to, _]) = Mac::of_frame(frame) else {
            return;
        };
        let guest = match source {
            TcpSource::FromGuest(mac) => mac,
            TcpSource::FromPort(_) | TcpSource::ToGuest => to,
        };
        let Some(dev) = (round.devices.iter()).position(|device| device.mac() == guest) else {
            return;
        };
        let offload = &mut self.tcp[dev].offload;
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
