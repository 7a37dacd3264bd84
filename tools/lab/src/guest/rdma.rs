// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Brings up a guest's network and its RDMA device.

use std::{fs, net::Ipv6Addr, path::Path};

use anyhow::{Context, Result};

use super::{attribute, system, wait_for, write};
use crate::{
    guest_id::GuestId,
    options::{Driver, Mode},
};

pub(super) const NETDEV: &str = "eth0";

/// Linux disables IPv6 on an interface with a smaller MTU.
const IPV6_MIN_MTU: u16 = 1280;

/// An active RDMA port.
pub(super) struct Port {
    pub(super) device: String,
    pub(super) mode: Mode,
    /// The index of the GID for the guest's IPv4 address.
    pub(super) gid: u32,
    /// The index of the GID for the guest's IPv6 address, if it has one.
    pub(super) gid6: Option<u32>,
}

pub(super) fn bring_up(guest: GuestId, driver: Driver, mode: Mode, mtu: u16) -> Result<Port> {
    // Upstream's erdma driver needs its netdev to exist when it probes.
    system("modprobe -a virtio_net ib_uverbs rdma_ucm")?;
    write(&format!("/proc/sys/net/ipv6/conf/{NETDEV}/accept_dad"), "0")?;
    system("ip link set lo up")?;
    system(&format!(
        "ip address add {}/24 dev {NETDEV}",
        guest.address()
    ))?;

    // Upstream's erdma driver passes the MTU to the adapter only when it changes after the probe.
    let link_up = format!("ip link set {NETDEV} mtu {mtu} up");
    if driver.is_pci() {
        system(&format!("modprobe {driver}"))?;
        system(&link_up)?;
    } else {
        system(&link_up)?;
        system(&format!(
            "rdma link add {driver}0 type {driver} netdev {NETDEV}"
        ))?;
    }

    let has_ipv6 = mtu >= IPV6_MIN_MTU;
    if has_ipv6 {
        write(
            &format!("/proc/sys/net/ipv6/conf/{NETDEV}/keep_addr_on_down"),
            "1",
        )?;
        let address = guest.ipv6_address();
        system(&format!("ip address add {address}/64 dev {NETDEV}"))?;
    }

    // A driver probes while its module loads, so the device exists by now.
    let device = fs::read_dir("/sys/class/infiniband")?.next();
    let device = device.with_context(|| format!("{driver} registered no RDMA device"))??;
    let port = device.path().join("ports/1");
    wait_for("an active RDMA port", || {
        attribute(port.join("state")).filter(|state| state.ends_with(" ACTIVE"))
    })?;
    let gid_of = |address: Ipv6Addr| match mode {
        // An iWARP port has one GID, which is derived from its MAC address.
        Mode::Iwarp => Ok(0),
        Mode::Roce => wait_for(&format!("the GID {address}"), || find_gid(&port, address)),
    };
    let gid = gid_of(guest.address().to_ipv6_mapped())?;
    let gid6 = has_ipv6.then(|| gid_of(guest.ipv6_address())).transpose()?;
    let device = device.file_name().to_string_lossy().into();
    Ok(Port {
        device,
        mode,
        gid,
        gid6,
    })
}

/// Returns the index of the RoCEv2 GID for `address`.
fn find_gid(port: &Path, address: Ipv6Addr) -> Option<u32> {
    let gids =
        (0..).map_while(|index| Some((index, attribute(port.join(format!("gids/{index}")))?)));
    let mut matches = gids
        .filter(|(_, gid)| gid.parse() == Ok(address))
        .map(|(index, _)| index);
    matches.find(|index| {
        attribute(port.join(format!("gid_attrs/types/{index}"))).as_deref() == Some("RoCE v2")
    })
}
