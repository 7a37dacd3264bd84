// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One guest's PCI function: its registers and every object that its driver has made.

mod addresses;
mod commands;
mod contexts;
mod counters;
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
mod traffic;

use std::time::Duration;

use ferrule_hw::Cqn;
use ferrule_hw::cmd::{Stats, WireStats};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::extended::Announcement;
use ferrule_transport::Mtu;

use crate::dma::AddressSpace;
use crate::mac::Mac;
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
pub(crate) use traffic::Step;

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
}
