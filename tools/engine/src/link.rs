// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that runs QPs and moves their packets. InfiniBand, RoCEv2 and iWARP each supply a [`LinkProtocol`].

use std::ops::ControlFlow;
use std::time::Duration;

use ferrule_device::{CLASSES, Device, Dma as _, MAX_PAYLOAD_PAGES, OVERHEAD, Sleep};
use ferrule_fabric::{Diverted, FrameQueue, PolledUplinks, Switch};
use ferrule_hw::Qpn;

use crate::address_space::AddressSpace;
use crate::load::Load;
use crate::topology::{DevicePort, Topology};

/// The number of packets and WQEs that a QP may process in one scheduling quantum. This limits a
/// quantum to 256 KiB of copying.
const QUANTUM: u32 = 64;
/// The length of a quantum whose packets are coalesced on the local link, or are copied by system
/// calls. The work that does not depend on the length would be a large part of a shorter one.
const LONG_QUANTUM: u32 = MAX_PAYLOAD_PAGES;
/// The length of a quantum while a traffic class of higher priority is active. A shorter quantum
/// lowers that class's latency.
const SHORT_QUANTUM: u32 = 8;
/// How long a traffic class counts as active after its last packet.
const CLASS_ACTIVE_TIME: Duration = Duration::from_millis(100);

/// The most times that the switch's inbox is emptied before traffic returns to the local link. A
/// frame can cause a response, and that response an acknowledgement.
const SETTLING_PASSES: usize = 3;

/// How the devices of one engine reach each other. Any other peer is reached through the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum LinkKind {
    /// Copy once, from guest to guest, while their links have no faults
    Local,
    /// Send frames through the switch
    Wire,
}

/// Identifies a QP among all of the engine's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QpRef {
    /// The index of the QP's device.
    pub(crate) dev: usize,
    pub(crate) qpn: Qpn,
}

/// The parts of the engine that the link borrows for one round. A device and its memory have the
/// same index.
pub(crate) struct Round<'a> {
    pub(crate) kind: LinkKind,
    pub(crate) devices: &'a mut [Device],
    pub(crate) memories: &'a [AddressSpace],
    pub(crate) topology: &'a mut Topology,
    pub(crate) switch: &'a Switch,
    pub(crate) now: Duration,
}

impl Round<'_> {
    /// Returns whether the traffic between two ports may take the local link at present.
    #[inline]
    pub(crate) fn is_local(&self, a: DevicePort, b: DevicePort) -> bool {
        self.kind == LinkKind::Local
            && self.topology.is_transparent(a, b)
            && !(self.devices[a.dev].awaits_packet() || self.devices[b.dev].awaits_packet())
    }
}

/// A scheduling quantum: the work that one QP may do before the next QP runs.
pub(crate) struct Quantum {
    /// The number of packets and WQEs that the QP may still process.
    pub(crate) left: u32,
    /// The bytes to charge to the QP's traffic class.
    bytes: u32,
}

impl Quantum {
    /// Accounts for `packets` packets that carry `payload` bytes in total. A WQE that sends nothing
    /// counts as one empty packet.
    pub(crate) fn spend(&mut self, packets: u32, payload: u32) {
        self.left = self.left.saturating_sub(packets);
        self.bytes += payload + packets * OVERHEAD;
    }
}

/// The steps of the link loop that differ between the protocols.
pub(crate) trait LinkProtocol {
    /// How a QP's packets reach its peer during one quantum.
    type Path;

    /// Updates the link's state after the changes that commands, resets or errors have made to the
    /// devices.
    fn sync(&mut self, round: &mut Round<'_>);

    /// Returns the path for a QP's quantum, or `None` if the QP cannot run now. In that case the
    /// protocol has already arranged when the QP runs again.
    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Self::Path>;

    /// Moves a QP's next packet, and any immediate response from its peer. Returns `Break` if the
    /// QP has nothing more to do.
    fn step(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        path: &mut Self::Path,
        quantum: &mut Quantum,
    ) -> ControlFlow<()>;

    /// Processes the frames that the switch has diverted to the engine. `diverted` has an entry for
    /// each frame.
    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, diverted: &[Diverted]);

    /// Finishes what the steps of a quantum have put off.
    fn end_quantum(&mut self, _round: &mut Round<'_>) {}

    /// Reacts to a change in the ports between which [`Round::is_local`] holds.
    fn links_changed(&mut self, _round: &mut Round<'_>) {}

    /// Does the work that belongs to no QP's quantum.
    fn poll(&mut self, _round: &mut Round<'_>) {}

    /// Returns when [`Self::poll`] next has work to do.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Reads the uplinks that the engine is polling, and processes their frames for its devices.
    fn receive_uplinks(&mut self, round: &mut Round<'_>, uplinks: &mut PolledUplinks) {
        // Only RoCEv2 frames are delivered without passing through the switch's inbox.
        uplinks.poll(round.switch, round.now, |_, _| {});
    }

    /// Returns the index of the peer's device, if a quantum on `path` needs nothing but that device and
    /// the QP's own.
    fn peer_on(_path: &Self::Path) -> Option<usize> {
        None
    }
}

/// The link between the engine's devices and the switch.
pub(crate) struct Link<P> {
    pub(crate) protocol: P,
    pub(crate) uplinks: PolledUplinks,
    /// The recent work of the devices. It is recorded only if the engine may use several threads.
    pub(crate) load: Option<Load>,
    /// When the switch's next timer expires.
    switch_deadline: Option<Duration>,
    arrivals: FrameQueue,
    diverted: Vec<Diverted>,
    /// The index of the device that runs first in a round. It rotates, so that every device gets a
    /// share of a congested switch port.
    first_dev: usize,
    /// For each traffic class, the time until which it counts as active.
    active_until: [Duration; CLASSES],
}

impl<P: LinkProtocol> Link<P> {
    pub(crate) fn new(protocol: P) -> Self {
        Self {
            protocol,
            uplinks: PolledUplinks::default(),
            load: None,
            switch_deadline: None,
            arrivals: FrameQueue::default(),
            diverted: Vec::new(),
            first_dev: 0,
            active_until: [Duration::ZERO; CLASSES],
        }
    }

    /// Returns when the next timer of the switch or the protocol expires, or zero if an uplink is
    /// busy.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let uplinks = self.uplinks.is_busy().then_some(Duration::ZERO);
        let deadlines = [self.switch_deadline, self.protocol.deadline(), uplinks];
        deadlines.into_iter().flatten().min()
    }

    /// Runs one round, in which each device executes a few commands and gives one QP a quantum.
    pub(crate) fn run(&mut self, round: &mut Round<'_>) {
        self.protocol.sync(round);
        // Process the responses that have arrived before any retransmission timer can expire.
        self.receive(round);
        for dev in (self.first_dev..round.devices.len()).chain(0..self.first_dev) {
            round.devices[dev].poll(&round.memories[dev]);
            self.protocol.sync(round);
            if let Some((qpn, class)) = round.devices[dev].next_ready() {
                self.run_qp(round, QpRef { dev, qpn }, class);
            }
            self.protocol.poll(round);
            // Deliver the frames just sent before another command runs, as the local link does.
            self.collect(round);
            round.switch.flush();
        }
    }

    /// Processes the frames that have arrived, and transmits those that are queued.
    pub(crate) fn receive(&mut self, round: &mut Round<'_>) {
        self.collect(round);
        if !self.uplinks.is_empty() {
            self.protocol.receive_uplinks(round, &mut self.uplinks);
            self.collect(round);
        }
        round.switch.flush();
    }

    /// Gives a QP of the traffic class `class` one quantum, and then requeues it or puts it to
    /// sleep.
    pub(crate) fn run_qp(&mut self, round: &mut Round<'_>, qp: QpRef, class: usize) {
        let mut quantum = Quantum { left: 0, bytes: 0 };
        let path = self.protocol.path(round, qp);
        let peer = path.as_ref().and_then(P::peer_on);
        if let Some(mut path) = path {
            let higher = &self.active_until[class + 1..];
            quantum.left = match higher.iter().any(|until| round.now < *until) {
                true => SHORT_QUANTUM,
                false if peer.is_some() || round.memories[qp.dev].has_foreign() => LONG_QUANTUM,
                false => QUANTUM,
            };
            let mut step = |quantum: &mut _| self.protocol.step(round, qp, &mut path, quantum);
            while step(&mut quantum).is_continue() && quantum.left > 0 {}
            self.protocol.end_quantum(round);
            match quantum.left {
                0 => round.devices[qp.dev].wake(qp.qpn),
                _ => round.devices[qp.dev].sleep(qp.qpn, Sleep::Idle),
            }
        }
        round.devices[qp.dev].charge(class, quantum.bytes);
        if let Some(load) = &mut self.load {
            load.record(qp.dev, peer, quantum.left == 0);
        }
        if quantum.bytes > 0 {
            self.active_until[class] = round.now + CLASS_ACTIVE_TIME;
        }
    }

    /// Collects the switch's events, and follows any change to its links.
    fn collect(&mut self, round: &mut Round<'_>) {
        if self.collect_once(round) {
            // A packet on the local link must not overtake one that is still in the inbox.
            (0..SETTLING_PASSES).for_each(|_| _ = self.collect_once(round));
            round.topology.transparent = round.switch.transparent_ports();
            round.topology.locate(round.switch.configured_macs());
            self.protocol.links_changed(round);
        }
    }

    /// Passes the diverted frames to the protocol. Returns whether the links have changed.
    fn collect_once(&mut self, round: &mut Round<'_>) -> bool {
        if !round.switch.has_events() && self.switch_deadline.is_none_or(|time| round.now < time) {
            return false;
        }
        let events = (round.switch).collect(&mut self.arrivals, &mut self.diverted, round.now);
        self.switch_deadline = events.deadline;
        if events.uplink_ready {
            self.uplinks.adopt(round.switch, round.now);
        }
        if events.unblocked {
            round.devices.iter_mut().for_each(Device::unblock);
        }
        if events.unblocked && !events.links_changed {
            self.first_dev = (self.first_dev + 1) % round.devices.len().max(1);
        }
        self.protocol
            .receive(round, &mut self.arrivals, &self.diverted);
        events.links_changed
    }
}
