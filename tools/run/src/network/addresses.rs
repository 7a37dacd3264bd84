// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Choosing the adapters' addresses.
//!
//! As in a guest, GID 0 is link-local and GID 1 is the adapter's main IPv4 address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ferrule_transport::Mac;

use crate::cli::default_address;
use crate::driver::Address;

/// The most addresses of the host that the first adapter starts with. It adds others on demand.
const MAX_COPIED: usize = 16;

/// Returns the host's addresses: IPv4 first, and within each version the loopback ones last.
fn all_of_host() -> Vec<Address> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let mut addresses = Vec::from_iter(interfaces.into_iter().map(|it| Address {
        ip: it.ip(),
        interface: (it.name, it.index.unwrap_or(0)),
    }));
    addresses.sort_by_key(|it| (it.ip.is_ipv6(), it.ip.is_loopback()));
    addresses
}

fn on_loopback(ip: impl Into<IpAddr>) -> Address {
    let (ip, interface) = (ip.into(), ("lo".into(), 1));
    Address { ip, interface }
}

/// Returns `ip` with its interface, if it is one of the host's addresses.
pub(super) fn of_host(ip: IpAddr) -> Option<Address> {
    match ip.is_loopback() {
        true => Some(on_loopback(ip)),
        false => all_of_host().into_iter().find(|it| it.ip == ip),
    }
}

/// Returns a locally administered address. An adapter that has an IP address of its `own` keeps its
/// MAC address from one run to the next, so that its peers' ARP caches stay right.
pub(super) fn mac(own: Option<Ipv4Addr>) -> Mac {
    let [a, b, c, d] = own
        .map_or_else(|| fastrand::u32(..), Ipv4Addr::to_bits)
        .to_be_bytes();
    Mac([0x02, 0xfe + u8::from(own.is_none()), a, b, c, d])
}

/// Returns the GID table of the adapter with the given `index`. `taken` has every adapter's own
/// address.
pub(super) fn of_adapter(
    index: u8,
    mac: Mac,
    own: Option<Ipv4Addr>,
    taken: &[Ipv4Addr],
) -> Vec<Address> {
    let mut host = if index == 0 {
        all_of_host()
    } else {
        Vec::new()
    };
    host.retain(|it| taken.iter().all(|address| it.ip != *address));
    let main = match (own, host.first().filter(|it| it.ip.is_ipv4())) {
        (None, Some(first)) => first.clone(),
        (Some(own), _) => of_host(own.into()).unwrap_or_else(|| on_loopback(own)),
        (None, None) => on_loopback(default_address(index)),
    };
    let beside_main = |prefix: u128| {
        let [a, b, c, d, e, f] = mac.0;
        let id = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        let ip = Ipv6Addr::from_bits((prefix << 112) | u128::from(id)).into();
        Address { ip, ..main.clone() }
    };
    // GID 2 is a unique local IPv6 address, which the adapter has even if the host has no IPv6.
    let mut all = vec![beside_main(0xfe80), main.clone(), beside_main(0xfdfe)];
    all.extend(host.into_iter().take(MAX_COPIED));
    all
}
