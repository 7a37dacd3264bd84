// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One manager on a mock host, whose MADs all come back to it.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use ferrule_cm::{ConnectionManager, FileId, Host, Neighbour, Source};

pub(crate) const CLIENT: FileId = FileId(1);
pub(crate) const SERVER: FileId = FileId(2);

pub(crate) const REQ: u8 = 0x10;
pub(crate) const MRA: u8 = 0x11;
pub(crate) const REJ: u8 = 0x12;
pub(crate) const REP: u8 = 0x13;
pub(crate) const RTU: u8 = 0x14;
pub(crate) const DREQ: u8 = 0x15;
pub(crate) const DREP: u8 = 0x16;
pub(crate) const SIDR_REQ: u8 = 0x17;
pub(crate) const SIDR_REP: u8 = 0x18;

/// The local addresses, each with its device. The first of each version is the default source.
const ADDRESSES: [(&str, u8); 5] = [
    ("10.0.0.1", 1),
    ("10.0.0.2", 2),
    ("fd00::1", 1),
    ("fd00::2", 2),
    ("127.0.0.1", 1),
];

fn sources() -> impl Iterator<Item = Source> {
    ADDRESSES
        .into_iter()
        .zip(0..)
        .map(|((address, device), gid_index)| Source {
            device: device.into(),
            node_guid: 0x0102_0304_0506_0700 | u64::from(device),
            port: 1,
            gid_index,
            address: address.parse().unwrap(),
            mtu: 3,
            max_rd_atomic: 16,
        })
}

#[derive(Clone)]
pub(crate) struct Packet {
    pub(crate) from: IpAddr,
    pub(crate) to: IpAddr,
    pub(crate) traffic_class: u8,
    pub(crate) mad: [u8; 256],
}

impl Packet {
    pub(crate) fn kind(&self) -> u8 {
        self.mad[17]
    }
}

pub(crate) struct MockHost {
    pub(crate) now: Duration,
    pub(crate) neighbour: Neighbour,
    pub(crate) in_flight: VecDeque<Packet>,
    sources: Vec<Source>,
}

impl Host for MockHost {
    fn now(&self) -> Duration {
        self.now
    }

    fn local(&mut self, address: IpAddr) -> Option<Source> {
        self.sources
            .iter()
            .copied()
            .find(|source| source.address == address)
    }

    fn route(&mut self, destination: IpAddr) -> Option<Source> {
        if destination.is_loopback() {
            return self.local(destination);
        }
        let mut sources = self.sources.iter().copied();
        sources.find(|source| source.address.is_ipv4() == destination.is_ipv4())
    }

    fn neighbour(&mut self, _: &Source, _: IpAddr) -> Neighbour {
        self.neighbour
    }

    fn send_mad(&mut self, source: &Source, to: IpAddr, traffic_class: u8, mad: &[u8; 256]) {
        let (from, mad) = (source.address, *mad);
        self.in_flight.push_back(Packet {
            from,
            to,
            traffic_class,
            mad,
        });
    }
}

pub(crate) struct Network {
    pub(crate) manager: ConnectionManager,
    pub(crate) host: MockHost,
    /// The MADs that have left the host, whether or not they were lost.
    pub(crate) log: Vec<Packet>,
    /// Each entry loses one MAD of its kind.
    pub(crate) losses: Vec<u8>,
    readable: BTreeSet<FileId>,
}

impl Network {
    pub(crate) fn new() -> Self {
        let mut manager = ConnectionManager::new(7);
        manager.open(CLIENT);
        manager.open(SERVER);
        let host = MockHost {
            now: Duration::ZERO,
            neighbour: Neighbour::Reachable,
            in_flight: VecDeque::new(),
            sources: sources().collect(),
        };
        Self {
            manager,
            host,
            log: Vec::new(),
            losses: Vec::new(),
            readable: BTreeSet::new(),
        }
    }

    pub(crate) fn receive(&mut self, packet: &Packet) {
        if let Some(local) = self.host.local(packet.to) {
            self.manager
                .receive_mad(&local, packet.from, &packet.mad, &mut self.host);
        }
    }

    /// Delivers MADs until there are none in flight.
    pub(crate) fn deliver(&mut self) {
        while let Some(packet) = self.host.in_flight.pop_front() {
            match self.losses.iter().position(|&kind| kind == packet.kind()) {
                Some(index) => _ = self.losses.swap_remove(index),
                None => self.receive(&packet),
            }
            self.log.push(packet);
        }
    }

    /// Lets time pass, delivering MADs and running timers.
    pub(crate) fn wait(&mut self, seconds: u64) {
        let end = self.host.now + Duration::from_secs(seconds);
        self.deliver();
        while let Some(deadline) = self.manager.deadline().filter(|&deadline| deadline <= end) {
            self.host.now = self.host.now.max(deadline);
            self.manager.run_timers(&mut self.host);
            self.deliver();
        }
        self.host.now = end;
    }

    pub(crate) fn close(&mut self, file: FileId) {
        self.manager.close(file, &mut self.host);
        self.readable.remove(&file);
    }

    /// Returns what `poll` would say of `file`.
    pub(crate) fn is_readable(&mut self, file: FileId) -> bool {
        while let Some((file, readable)) = self.manager.take_readiness_change() {
            assert!(if readable {
                self.readable.insert(file)
            } else {
                self.readable.remove(&file)
            });
        }
        self.readable.contains(&file)
    }

    pub(crate) fn kinds(&self) -> Vec<u8> {
        self.log.iter().map(Packet::kind).collect()
    }

    /// Returns the latest MAD of a kind.
    pub(crate) fn last(&self, kind: u8) -> Packet {
        self.log
            .iter()
            .rfind(|packet| packet.kind() == kind)
            .unwrap()
            .clone()
    }

    /// Closes both files, and checks that nothing is left.
    pub(crate) fn finish(mut self) {
        self.close(CLIENT);
        self.close(SERVER);
        self.deliver();
        assert_eq!(self.manager.id_count(), 0);
        assert_eq!(self.manager.deadline(), None);
        assert_eq!(self.manager.take_readiness_change(), None);
    }
}
