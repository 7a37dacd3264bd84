// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One guest's PCI function: its registers and every object that its driver has made.

mod addresses;
mod card;
mod chains;
mod commands;
mod contexts;
mod counters;
mod cq;
mod doorbells;
mod eq;
mod execute;
mod groups;
mod limits;
mod mr;
mod objects;
mod pages;
mod peers;
mod qp;
mod refusal;
mod registers;
mod report;
mod ring;
mod sabotage;
mod schedule;
mod sessions;
mod srq;
mod table;
mod traffic;
mod watch;

use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{Stats, WireStats};
use ferrule_hw::extended::{Announcement, CLOCK_KHZ, FEATURE_CORE};
use ferrule_hw::regs::Protocol;
use ferrule_transport::{Budget, Mtu};

use crate::clock::nanoseconds;
use crate::dma::AddressSpace;
use crate::mac::Mac;
use addresses::Addresses;
use card::Card;
use chains::Chains;
use commands::CommandQueue;
use contexts::Contexts;
use cq::Cq;
use eq::Events;
use groups::Groups;
use limits::{CAPABILITIES, LIMITS};
use mr::Regions;
use qp::Qp;
use registers::Registers;
use sabotage::Sabotage;
use schedule::Schedule;
use srq::Srq;
use table::Table;
use watch::Watchlist;

pub(crate) use card::{TraceFile, Variation, Variations};
pub(crate) use contexts::REGISTER_BAR_SIZE;
#[cfg(test)]
pub(crate) use limits::REQUEST_MEMORY;
#[cfg(test)]
pub(crate) use refusal::Refusal;
pub(crate) use sabotage::{HUNG_UP, SABOTAGE_REGISTER};
pub(crate) use sessions::Notice;
pub(crate) use traffic::Step;

/// What queue pairs use and share.
struct Shared {
    mac: Mac,
    variations: Variations,
    /// When the present turn or register access began.
    now: Duration,
    /// The nanoseconds that `now` leaves out, because the adapter did not run.
    paused: u64,
    regions: Regions,
    cqs: Table<Cq>,
    srqs: Table<Srq>,
    /// Queue pairs that must fail before the next step, because a queue that they need has.
    doomed: Vec<Qpn>,
    chains: Chains,
    watchlist: Watchlist,
    /// What the links of iWARP mode have yet to be told.
    notices: Vec<Notice>,
    events: Events,
    addresses: Addresses,
    mtu: Mtu,
    /// For the requests in flight.
    budget: Budget,
    stats: Stats,
    counters: WireStats,
}

/// Returns the device clock, which guests read. Unlike the timers, it counts the adapter's pauses.
fn ticks(now: Duration, paused: u64) -> u64 {
    const { assert!(CLOCK_KHZ == 1_000_000) };
    nanoseconds(now).saturating_add(paused)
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
    protocol: Protocol,
    announcement: Option<Announcement>,
    /// The extensions that the driver has turned on.
    features: u32,
    registers: Registers,
    commands: Option<CommandQueue>,
    contexts: Contexts,
    qps: Table<Qp>,
    /// How many it has ever had.
    qps_made: u64,
    groups: Groups,
    /// Whether the GID table has changed since [`Self::take_gid_change`].
    gids_changed: bool,
    schedule: Schedule,
    /// Present if it has no extensions, and so stands for a physical card.
    card: Option<Box<Card>>,
    /// Whether it still claims to run for an earlier kernel, and ignores INIT until it is reset.
    is_stale: bool,
    /// Present if the guest may order it.
    sabotage: Option<Sabotage>,
    shared: Shared,
}

impl Function {
    pub(crate) fn new(mac: Mac, protocol: Protocol, announcement: Option<Announcement>) -> Self {
        Self {
            bus_master: false,
            protocol,
            announcement,
            features: 0,
            registers: Registers::default(),
            commands: None,
            contexts: Contexts::new(),
            qps: Table::new(CAPABILITIES.queue_pairs()),
            qps_made: 0,
            groups: Groups::default(),
            gids_changed: true,
            schedule: Schedule::default(),
            card: announcement.is_none().then(Box::default),
            is_stale: false,
            sabotage: None,
            shared: Shared {
                mac,
                variations: Variations::default(),
                now: Duration::ZERO,
                paused: 0,
                regions: Regions::new(),
                cqs: Table::new(CAPABILITIES.completion_queues()),
                srqs: Table::new(LIMITS.shared_queues),
                doomed: Vec::new(),
                chains: Chains::default(),
                watchlist: Watchlist::default(),
                notices: Vec::new(),
                events: Events::new(),
                addresses: Addresses::new(),
                mtu: limits::path_mtu(limits::DEFAULT_MTU),
                budget: Budget::new(limits::REQUEST_MEMORY),
                stats: Stats::default(),
                counters: WireStats::default(),
            },
        }
    }

    pub(crate) fn mac(&self) -> Mac {
        self.shared.mac
    }

    /// Returns the MAC addresses that its GIDs have besides its own.
    pub(crate) fn secondary_macs(&self) -> impl Iterator<Item = Mac> {
        self.shared.addresses.macs()
    }

    /// Returns whether [`Self::secondary_macs`] may have changed since the last call.
    pub(crate) fn take_gid_change(&mut self) -> bool {
        std::mem::take(&mut self.gids_changed)
    }

    fn is_extended(&self) -> bool {
        self.features & FEATURE_CORE != 0
    }

    pub(crate) fn set_time(&mut self, now: Duration, paused: u64) {
        (self.shared.now, self.shared.paused) = (now, paused);
    }

    /// Starts a turn: raises the events that are due, and takes a few commands and records.
    pub(crate) fn begin_turn(&mut self, memory: &AddressSpace) {
        self.follow_up(memory);
        self.shared.raise_due_events(memory);
        self.look(memory);
        self.run_commands(memory);
    }

    /// Forgets every object, ring and register.
    fn reset(&mut self) {
        let variations = self.shared.variations;
        *self = Self {
            bus_master: self.bus_master,
            card: self.card.take().map(|card| Box::new(card.after_reset())),
            is_stale: self.is_stale,
            sabotage: self.sabotage.map(Sabotage::after_reset),
            ..Self::new(self.mac(), self.protocol, self.announcement)
        };
        self.shared.variations = variations;
        if self.protocol == Protocol::Iwarp {
            self.shared.notices.push(Notice::Reset);
        }
    }

    /// Turning bus mastering off resets the function. A driver may then free any memory, and the
    /// next one must not bring the old queues back to life by turning it on.
    pub(crate) fn set_bus_master(&mut self, enabled: bool) {
        self.bus_master = enabled;
        if !enabled {
            self.is_stale |=
                self.is_running() && self.shared.variations.has(Variation::StaleStatus);
            self.reset();
        }
    }

    /// Returns the MSI-X vectors to raise, one bit each.
    pub(crate) fn take_interrupts(&mut self) -> u32 {
        self.shared.events.take_interrupts()
    }

    /// Returns when it next needs a turn; zero if it has work now.
    pub(crate) fn next_turn(&self) -> Option<Duration> {
        let commands = self.commands.as_ref().is_some_and(CommandQueue::has_work);
        let leftovers = !self.shared.doomed.is_empty() || self.shared.chains.has_signals();
        match commands || leftovers || self.has_notices() {
            true => Some(Duration::ZERO),
            false => {
                let event = self.shared.events.timers.first().map(|(due, _)| *due);
                self.schedule.next_due().into_iter().chain(event).min()
            }
        }
    }
}
