// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The port numbers of the RDMA CM's port spaces: who has bound each, and who listens on it.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use fastrand::Rng;
use rustix::io::Errno;

use crate::handle::Handle;

/// Linux's default `ip_local_port_range`, rounded down to whole words of a bitmap.
const EPHEMERAL: Range<u16> = 32768..60992;

/// A port number in a port space.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ServicePort {
    /// An `enum rdma_ucm_port_space`.
    pub(crate) space: u16,
    pub(crate) number: u16,
}

impl ServicePort {
    /// Returns the port that a service ID stands for (IBTA annex A11), if it stands for one.
    pub(crate) fn from_service_id(service_id: u64) -> Option<Self> {
        Some(Self {
            space: u16::try_from(service_id >> 16).ok()?,
            number: u16::try_from(service_id & 0xffff).ok()?,
        })
    }

    pub(crate) fn service_id(self) -> u64 {
        (u64::from(self.space) << 16) | u64::from(self.number)
    }
}

/// The properties of an ID that decide whether another may bind to the same port.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub(crate) address: IpAddr,
    pub(crate) afonly: bool,
    pub(crate) reuseaddr: bool,
}

impl Claim {
    fn conflict(self, other: Self) -> Option<Errno> {
        let separate_families =
            self.afonly && other.afonly && self.address.is_ipv4() != other.address.is_ipv4();
        if separate_families || (self.reuseaddr && other.reuseaddr) {
            None
        } else if self.address.is_unspecified() || other.address.is_unspecified() {
            Some(Errno::ADDRNOTAVAIL)
        } else {
            (self.address == other.address).then_some(Errno::ADDRINUSE)
        }
    }

    /// Returns whether a listener with this claim takes requests for `address`.
    pub(crate) fn covers(self, address: IpAddr) -> bool {
        let same_family = self.address.is_ipv4() == address.is_ipv4();
        self.address == address || (self.address.is_unspecified() && (same_family || !self.afonly))
    }
}

/// An ID's hold on a port.
#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub(crate) port: ServicePort,
    pub(crate) claim: Claim,
    /// Set if the port is ephemeral and IDs with other destinations may be given it too.
    pub(crate) destination: Option<SocketAddr>,
}

#[derive(Default)]
struct Owners {
    /// Equal claims are counted, so that a check costs the same however many IDs share the port.
    claims: HashMap<Claim, usize>,
    destinations: HashSet<SocketAddr>,
    /// The number of bindings that have no destination.
    exclusive: usize,
    listeners: Vec<Handle>,
}

#[derive(Default)]
pub(crate) struct Ports {
    owners: HashMap<ServicePort, Owners>,
    /// A bit for each port that has an owner, by port space and port number divided by 64.
    bitmap: HashMap<(u16, u16), u64>,
}

impl Ports {
    /// Checks that `claim` is compatible with every binding of `port`.
    pub(crate) fn check(&self, port: ServicePort, claim: Claim) -> Result<(), Errno> {
        let owners = self.owners.get(&port).into_iter();
        let others = owners.flat_map(|owners| owners.claims.keys());
        let conflicts = others.filter_map(|&other| claim.conflict(other));
        // The result must not depend on the order of a hash table.
        let conflict = conflicts.min_by_key(|errno| errno.raw_os_error());
        conflict.map_or(Ok(()), Err)
    }

    /// Chooses a free port or, failing that, one whose owners all have other destinations.
    pub(crate) fn ephemeral(
        &self,
        space: u16,
        destination: Option<SocketAddr>,
        random: &mut Rng,
    ) -> Option<ServicePort> {
        let start = random.u16(EPHEMERAL);
        let port = |number| ServicePort { space, number };
        let mut words = (start / 64..EPHEMERAL.end / 64).chain(EPHEMERAL.start / 64..start / 64);
        let free = words.find_map(|word| {
            let used = self.bitmap.get(&(space, word)).copied().unwrap_or(0);
            let mut bits = (0..64).map(|bit| (start + bit) % 64);
            let bit = (used != u64::MAX).then(|| bits.find(|bit| used & (1 << bit) == 0))??;
            Some(port(word * 64 + bit))
        });
        free.or_else(|| {
            let destination = destination?;
            let numbers = (start..EPHEMERAL.end).chain(EPHEMERAL.start..start);
            numbers.map(port).find(|port| {
                self.owners.get(port).is_some_and(|owners| {
                    owners.exclusive == 0 && !owners.destinations.contains(&destination)
                })
            })
        })
    }

    pub(crate) fn insert(&mut self, binding: Binding) {
        let ServicePort { space, number } = binding.port;
        *self.bitmap.entry((space, number / 64)).or_default() |= 1 << (number % 64);
        let owners = self.owners.entry(binding.port).or_default();
        *owners.claims.entry(binding.claim).or_default() += 1;
        match binding.destination {
            Some(destination) => _ = owners.destinations.insert(destination),
            None => owners.exclusive += 1,
        }
    }

    /// Gives up the binding of `handle`, which also stops listening.
    pub(crate) fn remove(&mut self, handle: Handle, binding: Binding) {
        let Some(owners) = self.owners.get_mut(&binding.port) else {
            return;
        };
        owners.listeners.retain(|&listener| listener != handle);
        match binding.destination {
            Some(destination) => _ = owners.destinations.remove(&destination),
            None => owners.exclusive -= 1,
        }
        match owners.claims.get_mut(&binding.claim) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = owners.claims.remove(&binding.claim),
        }
        if owners.claims.is_empty() {
            let ServicePort { space, number } = binding.port;
            *self.bitmap.entry((space, number / 64)).or_default() &= !(1 << (number % 64));
            self.owners.remove(&binding.port);
        }
    }

    /// Records that `handle`, which is bound to `port`, listens on it.
    pub(crate) fn listen(&mut self, port: ServicePort, handle: Handle) {
        if let Some(owners) = self.owners.get_mut(&port) {
            owners.listeners.push(handle);
        }
    }

    pub(crate) fn listeners(&self, port: ServicePort) -> &[Handle] {
        let owners = self.owners.get(&port);
        owners.map_or(&[], |owners| &owners.listeners)
    }
}
