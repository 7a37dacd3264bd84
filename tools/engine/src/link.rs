// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that runs QPs and moves their packets, for any [`Protocol`].

use std::ops::ControlFlow;
use std::time::Duration;

use ferrule_device::{CLASSES, Device, OVERHEAD, Sleep};
use ferrule_fabric::{FrameQueue, Switch, TcpSource};
use ferrule_hw::Qpn;

use crate::address_space::AddressSpace;

/// The packets and WQEs that a QP may process in one quantum. That is at most 256 KiB of copying.
const QUANTUM: u32 = 64;
/// The quantum while a more urgent traffic class is active, whose WQEs must wait for it to end.
pub(crate) const SHORT_QUANTUM: u32 = 8;
/// How long a traffic class counts as active after its last packet.
const CLASS_ACTIVE_TIME: Duration = Duration::from_millis(100);

/// How the devices of one engine reach each other. Any other peer is reached through the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum LinkKind {
    /// Copy once, from guest to guest
    Local,
    /// Send frames through the switch
    Wire,
}

/// A QP of one of the engine's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QpRef {
    /// The index of the device.
    pub(crate) port: usize,
    pub(crate) qpn: Qpn,
}

/// What the engine lends to the link for one round. A device and its memory have the same index.
pub(crate) struct Round<'a> {
    pub(crate) kind: LinkKind,
    pub(crate) devices: &'a mut [Device],
    pub(crate) memories: &'a [AddressSpace],
    pub(crate) switch: &'a Switch,
    pub(crate) now: Duration,
}

/// The work that one QP may do before the next QP runs.
pub(crate) struct Quantum {
    /// The packets and WQEs that it may still process.
    pub(crate) left: u32,
    /// The bytes that its traffic class will be charged.
    bytes: u32,
}

impl Quantum {
    /// Accounts for some `packets` with `payload` bytes in all. A WQE that sends nothing counts as one
    /// empty packet.
    pub(crate) fn spend(&mut self, packets: u32, payload: u32) {
        self.left = self.left.saturating_sub(packets);
        self.bytes += payload + packets * OVERHEAD;
    }
}

/// What differs between RoCEv2 and iWARP in moving packets.
pub(crate) trait Protocol {
    /// How one QP's packets travel, during one quantum.
    type Path;

    /// Acts on what commands or failures have changed in the devices.
    fn sync(&mut self, round: &mut Round<'_>);

    /// Returns the path for a QP's quantum. If there is none, the QP has been put to sleep.
    fn path(&mut self, round: &mut Round<'_>, qp: QpRef) -> Option<Self::Path>;

    /// Moves a QP's next packet, and the peer's response if that comes at once. It breaks if the QP has
    /// nothing more to do.
    fn step(
        &mut self,
        round: &mut Round<'_>,
        qp: QpRef,
        path: &mut Self::Path,
        quantum: &mut Quantum,
    ) -> ControlFlow<()>;

    /// Takes the frames that the switch has diverted to the engine.
    fn receive(&mut self, round: &mut Round<'_>, frames: &mut FrameQueue, sources: Vec<TcpSource>);

    /// Does the work that belongs to no QP's quantum.
    fn poll(&mut self, _round: &mut Round<'_>) {}

    /// Returns when [`Self::poll`] next has work to do.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    /// Returns the length of a QP's quantum while a more urgent traffic class is active.
    fn short_quantum(&self, _round: &Round<'_>, _qp: QpRef) -> u32 {
        SHORT_QUANTUM
    }
}

/// The link between the engine's devices and the switch.
pub(crate) struct Link<P> {
    protocol: P,
    /// When the switch's next timer expires.
    switch_deadline: Option<Duration>,
    arrivals: FrameQueue,
    /// The device that runs first. It rotates, so that all get a share of a congested switch port.
    first: usize,
    /// Until when each traffic class is active.
    active_until: [Duration; CLASSES],
}

impl<P: Protocol> Link<P> {
    pub(crate) fn new(protocol: P) -> Self {
        Self {
            protocol,
            switch_deadline: None,
            arrivals: FrameQueue::default(),
            first: 0,
            active_until: [Duration::ZERO; CLASSES],
        }
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        (self
            .switch_deadline
            .into_iter()
            .chain(self.protocol.deadline()))
        .min()
    }

    /// Lets each device run a few commands, and gives one of its QPs a quantum.
    pub(crate) fn run(&mut self, round: &mut Round<'_>) {
        self.protocol.sync(round);
        // Responses that have arrived come before the timers that wait for them.
        self.collect(round);
        round.switch.flush();
        for port in (self.first..round.devices.len()).chain(0..self.first) {
            round.devices[port].poll(&round.memories[port]);
            self.protocol.sync(round);
            if let Some((qpn, class)) = round.devices[port].next_ready() {
                self.run_qp(round, QpRef { port, qpn }, class);
            }
            self.protocol.poll(round);
            // What was just sent arrives before any command runs, as it does on the local link.
            self.collect(round);
            round.switch.flush();
        }
    }

    fn run_qp(&mut self, round: &mut Round<'_>, qp: QpRef, class: usize) {
        let left = match self.active_until[class + 1..]
            .iter()
            .any(|until| round.now < *until)
        {
            true => self.protocol.short_quantum(round, qp),
            false => QUANTUM,
        };
        let mut quantum = Quantum { left, bytes: 0 };
        if let Some(mut path) = self.protocol.path(round, qp) {
            while self
                .protocol
                .step(round, qp, &mut path, &mut quantum)
                .is_continue()
                && quantum.left > 0
            {}
            match quantum.left {
                0 => round.devices[qp.port].wake(qp.qpn),
                _ => round.devices[qp.port].sleep(qp.qpn, Sleep::Idle),
            }
        }
        round.devices[qp.port].charge(class, quantum.bytes);
        if quantum.bytes > 0 {
            self.active_until[class] = round.now + CLASS_ACTIVE_TIME;
        }
    }

    /// Takes the frames and the events that the switch has for the devices.
    fn collect(&mut self, round: &mut Round<'_>) {
        if !round.switch.has_events() && self.switch_deadline.is_none_or(|time| round.now < time) {
            return;
        }
        let events = round.switch.collect(&mut self.arrivals, round.now);
        self.switch_deadline = events.deadline;
        if events.room {
            round.devices.iter_mut().for_each(Device::unblock);
            self.first = (self.first + 1) % round.devices.len().max(1);
        }
        self.protocol
            .receive(round, &mut self.arrivals, events.tcp_sources);
    }
}
