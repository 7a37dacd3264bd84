// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One guest's PCI function: its registers and every object that its driver has made.

mod addresses;
mod commands;
mod contexts;
mod cq;
mod doorbells;
mod eq;
mod limits;
mod mr;
mod pages;
mod qp;
mod refusal;
mod registers;
mod schedule;
mod table;

use std::time::Duration;

use ferrule_hw::cmd::{AddressVector, Stats, WireStats};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::extended::Announcement;
use ferrule_hw::{Cqn, Qpn};
use ferrule_transport::{Mtu, Packet, Payload as _};

use crate::dma::AddressSpace;
use crate::frame::Frame;
use crate::mac::Mac;
use crate::payload::Payload;
use addresses::Addresses;
use commands::CommandQueue;
use contexts::Contexts;
use cq::Cq;
use eq::Events;
use limits::CAPABILITIES;
use mr::Regions;
use qp::Qp;
use registers::Registers;
use schedule::Schedule;
use table::Table;

pub(crate) use contexts::REGISTER_BAR_SIZE;
#[cfg(test)]
pub(crate) use refusal::Refusal;

/// What one step of a queue pair did.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for each packet"
)]
pub(crate) enum Step<'m> {
    /// Nothing, and it has nothing to do.
    Idle,
    /// Something that sends no packet.
    Worked,
    Frame(Frame<'m>),
}

/// What queue pairs use and share.
struct Shared {
    mac: Mac,
    regions: Regions,
    cqs: Table<Cq>,
    events: Events,
    addresses: Addresses,
    mtu: Mtu,
    stats: Stats,
    counters: WireStats,
}

impl Shared {
    fn complete(
        &mut self,
        memory: &AddressSpace,
        cqn: Cqn,
        completion: &Completion,
        solicited: bool,
    ) {
        if let Some(cq) = self.cqs.get_mut(cqn.0) {
            let solicited = solicited || completion.status != Status::Success;
            let format = cq.format;
            cq.push(memory, &mut self.events, solicited, |owner| {
                format.encode_completion(completion, owner)
            });
        }
    }

    fn frame<'m>(&self, path: AddressVector, packet: Packet<Payload<'m>>) -> Step<'m> {
        Step::Frame(Frame {
            source: self.addresses.source(&path),
            path,
            packet,
        })
    }
}

fn count(counter: &mut u64, amount: u32) {
    *counter = counter.wrapping_add(amount.into());
}

/// A PCI function.
///
/// # Invariants
///
/// Without bus mastering it has no objects and no command queue, so it does no DMA.
pub(crate) struct Function {
    bus_master: bool,
    announcement: Option<Announcement>,
    /// The extensions that the driver has turned on.
    features: u32,
    registers: Registers,
    commands: Option<CommandQueue>,
    contexts: Contexts,
    qps: Table<Qp>,
    schedule: Schedule,
    shared: Shared,
}

impl Function {
    pub(crate) fn new(mac: Mac, announcement: Option<Announcement>) -> Self {
        Self {
            bus_master: false,
            announcement,
            features: 0,
            registers: Registers::default(),
            commands: None,
            contexts: Contexts::new(),
            qps: Table::new(CAPABILITIES.queue_pairs()),
            schedule: Schedule::default(),
            shared: Shared {
                mac,
                regions: Regions::new(),
                cqs: Table::new(CAPABILITIES.completion_queues()),
                events: Events::new(),
                addresses: Addresses::new(),
                mtu: limits::path_mtu(limits::DEFAULT_MTU),
                stats: Stats::default(),
                counters: WireStats::default(),
            },
        }
    }

    pub(crate) fn mac(&self) -> Mac {
        self.shared.mac
    }

    /// Forgets every object, ring and register.
    fn reset(&mut self) {
        *self = Self {
            bus_master: self.bus_master,
            ..Self::new(self.mac(), self.announcement)
        };
    }

    /// Turning bus mastering off resets the function. A driver may then free any memory, and the
    /// next one must not bring the old queues back to life by turning it on.
    pub(crate) fn set_bus_master(&mut self, enabled: bool) {
        self.bus_master = enabled;
        if !enabled {
            self.reset();
        }
    }

    /// Returns the MSI-X vectors to raise, one bit each.
    pub(crate) fn take_interrupts(&mut self) -> u32 {
        self.shared.events.take_interrupts()
    }

    /// Returns when it next needs a turn; zero if it has work now.
    pub(crate) fn next_turn(&self) -> Option<Duration> {
        match self.commands.as_ref().is_some_and(CommandQueue::has_work) {
            true => Some(Duration::ZERO),
            false => self.schedule.next_due(),
        }
    }

    /// Picks the queue pair whose turn it is. The turn ends in [`Self::rest`] or [`Self::wake`].
    pub(crate) fn next_ready(&mut self, now: Duration) -> Option<Qpn> {
        self.schedule.pop(now)
    }

    /// Gives a queue pair another turn.
    pub(crate) fn wake(&mut self, qpn: Qpn) {
        if self.qps.get(qpn.0).is_some() {
            self.schedule.wake(qpn);
        }
    }

    /// Lets an idle queue pair sleep until its timer expires.
    pub(crate) fn rest(&mut self, qpn: Qpn) {
        self.schedule
            .set_alarm(qpn, self.qps.get(qpn.0).and_then(Qp::deadline));
    }

    /// Lets a queue pair take one step.
    pub(crate) fn transmit<'m>(
        &mut self,
        qpn: Qpn,
        memory: &'m AddressSpace,
        now: Duration,
    ) -> Step<'m> {
        match self.qps.get_mut(qpn.0) {
            Some(qp) => qp.transmit(&mut self.shared, memory, now),
            None => Step::Idle,
        }
    }

    /// Takes a queue pair's next response, if it has one.
    pub(crate) fn respond<'m>(&mut self, qpn: Qpn, memory: &'m AddressSpace) -> Option<Frame<'m>> {
        match self.qps.get_mut(qpn.0)?.respond(&mut self.shared, memory) {
            Step::Frame(frame) => Some(frame),
            Step::Idle | Step::Worked => None,
        }
    }

    /// Tells a queue pair that the link has delivered its frame, or had no port for it.
    pub(crate) fn sent(
        &mut self,
        qpn: Qpn,
        frame: &Frame<'_>,
        routed: bool,
        memory: &AddressSpace,
    ) {
        let stats = &mut self.shared.stats;
        if routed {
            count(&mut stats.tx_packets, 1);
            count(&mut stats.tx_bytes, frame.packet.payload.length());
        } else {
            count(&mut stats.tx_drops, 1);
        }
        if let Some(qp) = self.qps.get_mut(qpn.0) {
            qp.settle(&mut self.shared, memory);
        }
    }

    /// Handles a frame from the link.
    pub(crate) fn receive<'m>(
        &mut self,
        frame: &Frame<'m>,
        memory: &'m AddressSpace,
        now: Duration,
    ) {
        let qpn = Qpn(frame.packet.header.destination.0);
        let qp = self
            .qps
            .get_mut(qpn.0)
            .filter(|_| self.shared.addresses.is_local(&frame.path.gid));
        let taken = qp.is_some_and(|qp| qp.receive(frame, &mut self.shared, memory, now));
        let stats = &mut self.shared.stats;
        if taken {
            count(&mut stats.rx_packets, 1);
            count(&mut stats.rx_bytes, frame.packet.payload.length());
            self.schedule.wake(qpn);
        } else {
            count(&mut stats.rx_drops, 1);
        }
    }
}
