// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fabric's devices as a host's network stack sees them: their addresses, their neighbours and
//! their GSI QPs.
//!
//! The first adapter has all of the host's addresses, so a program finds it wherever it would find
//! a TCP socket. No packet passes through the host's own interfaces.

mod addresses;
mod arp;

use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use ferrule_cm::{ConnectionManager, Host, MAD_SIZE, Neighbour, Source};
use ferrule_engine::Nic;
use ferrule_hw::{cmd, limits, regs};
use ferrule_transport::Mac;
use tracing::{error, warn};

use crate::cli::Options;
use crate::device::Device;
use crate::driver::{Address, Bus, Gsi, address_vector, to_gid};
use crate::sysfs::Sysfs;
use arp::Arp;

/// The name by which orders refer to the adapters' ports.
const NAME: &str = "host";
/// The hop limit of unicast packets, which is Linux's default.
pub(crate) const HOP_LIMIT: u8 = 64;

/// One adapter on the switch.
struct Station {
    device: Rc<Device>,
    gsi: Gsi,
    switch_port: usize,
    /// `None` unless the adapter has an address of its own.
    arp: Option<Arp>,
}

pub(crate) struct Network {
    bus: Rc<Bus>,
    stations: Vec<Station>,
    sysfs: Sysfs,
    mtu: u32,
    has_uplink: bool,
}

/// Starts the driver of a device, and gives its port `addresses`.
fn start(
    bus: &Rc<Bus>,
    (index, mac, mtu): (usize, Mac, u32),
    addresses: Vec<Address>,
) -> io::Result<(Rc<Device>, Gsi)> {
    let device = Device::start(bus, index, mac, mtu)?;
    addresses.into_iter().for_each(|it| _ = device.port.add(it));
    device.set_up(true);
    let gsi = Gsi::new(&device.adapter)?;
    Ok((Rc::new(device), gsi))
}

/// Logs a failure to update sysfs, which leaves the devices working.
fn log(result: io::Result<()>) {
    let _ = result.inspect_err(|error| error!("cannot update sysfs: {error}"));
}

/// Returns the Ethernet address of an IP multicast group (RFC 1112 and RFC 2464).
fn group_mac(group: IpAddr) -> Mac {
    let [.., a, b, c, d] = to_gid(group);
    Mac(match group {
        IpAddr::V4(_) => [0x01, 0x00, 0x5e, b & 0x7f, c, d],
        IpAddr::V6(_) => [0x33, 0x33, a, b, c, d],
    })
}

impl Network {
    pub(crate) fn new(bus: &Rc<Bus>, options: &Options, mut sysfs: Sysfs) -> io::Result<Self> {
        let own = |index: u8| options.addresses.get(usize::from(index)).copied();
        let macs = Vec::from_iter((0..options.adapters).map(|index| addresses::mac(own(index))));
        let nics = Vec::from_iter(macs.iter().map(|mac| Nic::Rdma(vec![*mac])));
        let attached =
            (bus.engine.borrow_mut().add_guest(NAME, &nics)).map_err(io::Error::other)?;
        let mut stations = Vec::new();
        for ((index, mac), switch_port) in (0..).zip(macs).zip(attached.ports) {
            let addresses = addresses::of_adapter(index, mac, own(index), &options.addresses);
            let (device, gsi) = start(bus, (index.into(), mac, options.mtu), addresses)?;
            sysfs.add(&device)?;
            let arp = Arp::start(&bus.switch, switch_port, mac, own(index))?;
            stations.push(Station {
                device,
                gsi,
                switch_port,
                arp,
            });
        }
        Ok(Self {
            bus: Rc::clone(bus),
            stations,
            sysfs,
            mtu: options.mtu,
            has_uplink: !options.fabric.uplinks.is_empty(),
        })
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &Rc<Device>> {
        self.stations.iter().map(|station| &station.device)
    }

    pub(crate) fn update_counters(&mut self) {
        (self.stations.iter()).for_each(|it| log(self.sysfs.update_counters(&it.device)));
    }

    /// Follows what an order may have done: moved a cable, killed an adapter or healed one.
    pub(crate) fn follow_order(&mut self, cm: &mut ConnectionManager) {
        for index in 0..self.stations.len() {
            let old = Rc::clone(&self.stations[index].device);
            let is_dead = old.adapter.read(regs::STATUS) == u64::MAX;
            if is_dead && !old.adapter.is_stopped() {
                old.fail();
            } else if !is_dead && old.adapter.is_stopped() {
                cm.remove_device(index.try_into().unwrap_or(0), self);
                let (station, addresses) =
                    (&mut self.stations[index], old.port.addresses().clone());
                match start(&self.bus, (index, old.port.mac, self.mtu), addresses) {
                    Ok(new) => (station.device, station.gsi) = new,
                    Err(error) => error!("cannot restart {}: {error}", old.name()),
                }
            }
            let Station {
                device,
                switch_port,
                ..
            } = &self.stations[index];
            device.set_up(self.bus.switch.link_state(*switch_port).up && !is_dead);
            log(self.sysfs.update_port(device));
        }
    }

    /// Delivers the adapters' events, and moves MADs. Returns whether any MAD has yet to leave.
    pub(crate) fn poll(&mut self, cm: &mut ConnectionManager) -> bool {
        for index in 0..self.stations.len() {
            self.stations[index].device.dispatch_events();
            while let Some(([peer, own], mad)) = self.stations[index].gsi.poll() {
                if let Some(source) = self.source(index, own) {
                    cm.receive_mad(&source, peer, &mad, self);
                }
            }
        }
        let working = self
            .stations
            .iter_mut()
            .filter(|it| !it.device.adapter.is_stopped());
        working.fold(false, |is_busy, station| {
            while station.gsi.transmit().is_some() {}
            is_busy | station.gsi.is_busy()
        })
    }

    /// Describes the GID `address` of the adapter with the given `index`, if it has that.
    fn source(&self, index: usize, address: IpAddr) -> Option<Source> {
        let device = &self.stations.get(index)?.device;
        Some(Source {
            gid_index: device.port.gid_index(address)?,
            device: index.try_into().ok()?,
            node_guid: u64::from_be_bytes(device.guid()),
            port: 1,
            address,
            mtu: device.port.mtu,
            max_rd_atomic: limits::MAX_READS,
        })
    }

    fn owner(&self, address: IpAddr) -> Option<Source> {
        (0..self.stations.len()).find_map(|index| self.source(index, address))
    }

    /// Returns the MAC address to which the adapter `index` sends a packet, or why there is none yet.
    pub(crate) fn mac_of(
        &mut self,
        index: usize,
        from: IpAddr,
        to: IpAddr,
    ) -> Result<Mac, Neighbour> {
        if from.is_ipv4() != to.is_ipv4() {
            return Err(Neighbour::Unreachable);
        }
        if to.is_multicast() {
            return Ok(group_mac(to));
        }
        if let Some(owner) = self.owner(to) {
            return Ok(self.stations[owner.device as usize].device.port.mac);
        }
        match (to, self.stations.get(index).and_then(|it| it.arp.as_ref())) {
            (IpAddr::V4(to), Some(arp)) if self.has_uplink && from == arp.address => {
                arp.resolve(to)
            }
            _ => Err(Neighbour::Unreachable),
        }
    }
}

impl Host for Network {
    fn now(&self) -> Duration {
        self.bus.now()
    }

    fn local(&mut self, address: IpAddr) -> Option<Source> {
        self.owner(address).or_else(|| {
            // The host has all of 127.0.0.0/8, and may have gained other addresses.
            let first = &self.stations.first()?.device;
            if first.port.add(addresses::of_host(address)?).is_none() {
                warn!(
                    "{} cannot have {address}, because its GID table is full",
                    first.name()
                );
            }
            log(self.sysfs.update_port(first));
            self.owner(address)
        })
    }

    fn route(&mut self, destination: IpAddr) -> Option<Source> {
        if destination.is_multicast() {
            let first = self.stations.first()?.device.port.addresses();
            let mut addresses = first.iter().skip(1).map(|it| it.ip);
            return self.owner(addresses.find(|it| it.is_ipv4() == destination.is_ipv4())?);
        }
        self.local(destination).or_else(|| {
            // There is no routing table, so the nearest address is taken to be in the same subnet.
            let IpAddr::V4(to) = destination else {
                return None;
            };
            let own = self
                .stations
                .iter()
                .filter_map(|it| Some(it.arp.as_ref()?.address));
            let nearest = own.min_by_key(|address| address.to_bits() ^ to.to_bits());
            self.owner(nearest.filter(|_| self.has_uplink)?.into())
        })
    }

    fn neighbour(&mut self, source: &Source, destination: IpAddr) -> Neighbour {
        let mac = self.mac_of(source.device as usize, source.address, destination);
        mac.err().unwrap_or(Neighbour::Reachable)
    }

    fn send_mad(&mut self, source: &Source, to: IpAddr, traffic_class: u8, mad: &[u8; MAD_SIZE]) {
        let index = source.device as usize;
        if let Ok(mac) = self.mac_of(index, source.address, to) {
            let path = cmd::AddressVector {
                traffic_class,
                hop_limit: HOP_LIMIT,
                ..address_vector(source.gid_index, (to_gid(to), mac), 0, [1, 1])
            };
            self.stations[index].gsi.send(path, mad);
        }
    }
}
