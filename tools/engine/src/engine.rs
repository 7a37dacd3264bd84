// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The [`Engine`], which owns the devices and does all of their DMA.

mod event_loop;

use std::sync::Arc;
use std::time::Duration;

use ferrule_device::{Backoff, Device};
use ferrule_fabric::{Clock, FaultRates, Faults, Station, Switch};
use ferrule_hw::regs::Protocol;
use ferrule_transport::Mac;

use crate::address_space::AddressSpace;
use crate::interrupts::Vectors;
use crate::iwarp::Iwarp;
use crate::link::{Link, LinkKind, Round};
use crate::request::Request;
use crate::roce::Roce;

pub use event_loop::{Handle, Inbox, channel};

/// The configuration of an engine.
pub struct Config {
    /// What is attached to each switch port. The devices are numbered from zero, in this order.
    pub stations: Vec<Station>,
    /// The configuration of every device.
    pub device: ferrule_device::Config,
    /// How the devices reach each other.
    pub link: LinkKind,
    /// The faults that the switch injects.
    pub faults: Faults,
    /// The clock for [`Engine::step`] and for the threads that serve the switch's ports.
    pub clock: Clock,
}

impl Config {
    /// Returns the configuration for RoCEv2 devices with every extension, on the local link.
    pub fn new(stations: impl Into<Vec<Station>>) -> Self {
        Self {
            stations: stations.into(),
            device: ferrule_device::Config::DEFAULT,
            link: LinkKind::Local,
            faults: Faults::new(FaultRates::default(), 0),
            clock: Clock::monotonic(),
        }
    }
}

enum AnyLink {
    Roce(Link<Roce>),
    Iwarp(Link<Iwarp>),
}

/// A set of devices, with their DMA mappings, their interrupts and the switch that connects them.
///
/// The engine holds no reference into guest memory between two calls, so a request that unmaps
/// memory or resets a device takes effect immediately.
pub struct Engine {
    devices: Vec<Device>,
    /// The address space of each device. These are separate from `devices`, because a packet
    /// borrows the sender's memory while both the sender and the receiver are modified.
    memories: Vec<AddressSpace>,
    vectors: Vec<Vectors>,
    kind: LinkKind,
    link: AnyLink,
    switch: Arc<Switch>,
    /// Reduces the polling of doorbell records when polling keeps finding no work.
    backoff: Backoff<256>,
}

impl Engine {
    /// Creates the devices and the switch. The switch calls `wake`, which must not block, when the
    /// thread of a switch port has queued work for the engine.
    pub fn new(config: Config, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let macs = config.stations.iter().filter_map(|station| match station {
            Station::Device(mac) => Some(*mac),
            Station::Plain(_) | Station::Uplink => None,
        });
        let devices = Vec::from_iter(macs.clone().map(|mac| Device::new(mac, config.device)));
        let (link, protocol) = match config.device.protocol {
            Protocol::RoceV2 => (
                AnyLink::Roce(Link::new(Roce::new())),
                ferrule_fabric::Protocol::RoceV2,
            ),
            Protocol::Iwarp => (
                AnyLink::Iwarp(Link::new(Iwarp::new(devices.len()))),
                ferrule_fabric::Protocol::Iwarp,
            ),
        };
        let (faults, clock) = (config.faults, config.clock);
        let switch = Switch::new(&config.stations, protocol, faults, clock, wake);
        Self {
            memories: macs.map(AddressSpace::new).collect(),
            vectors: devices.iter().map(|_| Vectors::default()).collect(),
            devices,
            kind: config.link,
            link,
            switch: Arc::new(switch),
            backoff: Backoff::default(),
        }
    }

    /// Returns the switch, to whose ports sockets and TAP devices can be attached.
    pub fn switch(&self) -> &Arc<Switch> {
        &self.switch
    }

    /// Makes every device with the `erdma` profile pass a trace of its driver's actions to `sink`,
    /// one line at a time.
    pub fn trace_to(&mut self, sink: impl Fn(&str) + Clone + Send + 'static) {
        (self.devices.iter_mut()).for_each(|device| device.trace_to(sink.clone()));
    }

    /// Executes a request on the device with the given `index` at the time `now`, and returns its
    /// result.
    ///
    /// # Panics
    ///
    /// Panics if there is no device with the given `index`.
    pub fn handle(&mut self, index: usize, request: Request, now: Duration) -> u64 {
        let (device, memory) = (&mut self.devices[index], &mut self.memories[index]);
        device.set_time(now, self.switch.clock.paused());
        match request {
            Request::Sabotage(order) => return device.sabotage(order, memory).into(),
            Request::Read(offset) => return device.mmio_read(offset),
            Request::Write32(offset, value) => device.mmio_write32(offset, value),
            Request::Write64(offset, value) => device.mmio_write64(offset, value, memory),
            Request::Map(address, mapping) => memory.map(address, mapping),
            Request::Unmap(address, length) => memory.unmap(address, length),
            Request::SetEventfd(vector, eventfd) => {
                if let Some(slot) = self.vectors[index].eventfds.get_mut(vector) {
                    *slot = eventfd;
                }
            }
            Request::BusMaster(enabled) => {
                device.set_bus_master(enabled);
                self.vectors[index].pending = 0;
            }
            Request::Disconnect => {
                device.set_bus_master(false);
                memory.clear();
                self.vectors[index] = Vectors::default();
            }
        }
        0
    }

    /// Returns when [`Self::run_round`] should next be called, or zero if there is work now.
    pub fn deadline(&self) -> Option<Duration> {
        let link = match &self.link {
            AnyLink::Roce(link) => link.deadline(),
            AnyLink::Iwarp(link) => link.deadline(),
        };
        let events = self.switch.has_events().then_some(Duration::ZERO);
        let devices = self.devices.iter().filter_map(Device::deadline);
        devices.chain(link).chain(events).min()
    }

    /// Runs one round, in which each device executes a few commands and gives one QP a scheduling
    /// quantum. Then raises the devices' interrupts.
    pub fn run_round(&mut self, now: Duration) {
        let paused = self.switch.clock.paused();
        (self.devices.iter_mut()).for_each(|device| device.set_time(now, paused));
        let round = &mut Round {
            kind: self.kind,
            devices: &mut self.devices,
            memories: &self.memories,
            switch: &self.switch,
            now,
        };
        match &mut self.link {
            AnyLink::Roce(link) => link.run(round),
            AnyLink::Iwarp(link) => link.run(round),
        }
        for (device, vectors) in self.devices.iter_mut().zip(&mut self.vectors) {
            vectors.raise(device.take_interrupts());
        }
    }

    /// Ends doorbell suppression for all send queues. Call this before waiting for the next
    /// request. It may find new WQEs, so check [`Self::deadline`] again afterwards.
    pub fn stop_polling(&mut self) {
        let devices = self.devices.iter_mut().zip(&self.memories);
        devices.for_each(|(device, memory)| device.stop_polling(memory));
    }

    /// Describes every switch port, with its device's counters and QPs, as lines of text.
    pub fn report(&self) -> String {
        let describe = |(mac, connected): (Option<Mac>, bool)| {
            let name = mac.map_or("uplink".into(), |mac| format!("port {mac}"));
            let state = if connected { "connected" } else { "waiting" };
            let mut devices = self.devices.iter().zip(&self.memories);
            let device = devices.find(|(device, _)| Some(device.mac()) == mac);
            match device.map(|(device, memory)| (device, memory.faults.get())) {
                None => format!("{name}: {state}\n"),
                Some((device, 0)) => format!("{name}: {state}\n{device}"),
                Some((device, faults)) => {
                    format!("{name}: {state}\n{device}  dma_faults: {faults}\n")
                }
            }
        };
        self.switch.ports().into_iter().map(describe).collect()
    }
}
