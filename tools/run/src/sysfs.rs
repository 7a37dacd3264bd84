// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that stand in for sysfs and `/dev/infiniband`.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io;
use std::net::Ipv6Addr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ferrule_hw::abi::{self, USER_DRIVER_MODALIAS};
use ferrule_hw::{cmd, regs};
use ferrule_preload_abi::Node;

use crate::device::Device;
use crate::driver::to_gid;

/// The directory of the devices, to which those in `/sys/class/infiniband` link.
const DEVICES: &str = "devices/platform";

/// Returns the logical and the physical state of a port, each with its name.
pub(crate) fn port_states(is_up: bool) -> [(u8, &'static str); 2] {
    match is_up {
        true => [(4, "ACTIVE"), (5, "LinkUp")],
        false => [(1, "DOWN"), (3, "Disabled")],
    }
}

/// Formats a GUID or a GID as sysfs does.
fn colons(bytes: &[u8]) -> String {
    let group = |pair: &[u8]| String::from_iter(pair.iter().map(|byte| format!("{byte:02x}")));
    Vec::from_iter(bytes.chunks(2).map(group)).join(":")
}

pub(crate) struct Sysfs {
    root: PathBuf,
    /// What each file holds.
    contents: HashMap<PathBuf, String>,
}

impl Sysfs {
    /// Creates the files that belong to no device, under the fabric's directory `root`.
    pub(crate) fn new(root: &Path) -> io::Result<Self> {
        const UVERBS_ABI_VERSION: u32 = 6;
        let (root, contents) = (root.into(), HashMap::new());
        let mut sysfs = Self { root, contents };
        sysfs.set("sys/class/infiniband_verbs/abi_version", UVERBS_ABI_VERSION)?;
        sysfs.set(
            "sys/class/misc/rdma_cm/abi_version",
            ferrule_cm::ABI_VERSION,
        )?;
        sysfs.add_node("rdma_cm", Node::RdmaCm, "misc")?;
        fs::create_dir(sysfs.root.join("sys/class/infiniband"))?;
        Ok(sysfs)
    }

    /// Makes a file hold one line. A reader sees either the old one or the new one.
    fn set(&mut self, path: impl AsRef<Path>, value: impl Display) -> io::Result<()> {
        let (path, line) = (self.root.join(path), format!("{value}\n"));
        match self.contents.get(&path) {
            Some(old) if *old == line => return Ok(()),
            Some(_) => {
                let new = self.root.join("new");
                fs::write(&new, &line).and_then(|()| fs::rename(new, &path))?;
            }
            None => {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(&path, &line)?;
            }
        }
        self.contents.insert(path, line);
        Ok(())
    }

    fn add_node(&mut self, name: &str, node: Node, class: &str) -> io::Result<()> {
        let (path, (major, minor)) = (format!("dev/infiniband/{name}"), node.numbers());
        self.set(
            format!("sys/class/{class}/{name}/dev"),
            format!("{major}:{minor}"),
        )?;
        self.set(&path, "")?;
        fs::set_permissions(self.root.join(path), Permissions::from_mode(node.mode()))
    }

    /// Returns the directories of a device's parent and of the device, relative to `/sys`.
    fn directories(device: &Device) -> [String; 2] {
        let parent = format!("{DEVICES}/ferrule-run.{}", device.adapter.index());
        let own = format!("{parent}/infiniband/{}", device.name());
        [parent, own]
    }

    /// Creates the files of a device that never change.
    pub(crate) fn add(&mut self, device: &Device) -> io::Result<()> {
        let (index, name) = (device.adapter.index(), device.name());
        let ([parent, own], uverbs) = (Self::directories(device), format!("uverbs{index}"));
        let node = Node::Uverbs(index.try_into().map_err(io::Error::other)?);
        self.add_node(&uverbs, node, "infiniband_verbs")?;
        let (uverbs, guid) = (
            format!("class/infiniband_verbs/{uverbs}"),
            colons(&device.guid()),
        );
        let firmware = device.firmware_version();
        let files: [(&str, &str, &dyn Display); 20] = [
            (&uverbs, "ibdev", &name),
            (&uverbs, "abi_version", &abi::VERSION),
            (&parent, "modalias", &USER_DRIVER_MODALIAS.to_string_lossy()),
            (&parent, "vendor", &format!("{:#06x}", regs::VENDOR_ID)),
            (&parent, "device", &format!("{:#06x}", regs::DEVICE_ID)),
            (&parent, "numa_node", &-1),
            (&own, "node_type", &"1: CA"),
            (&own, "node_guid", &guid),
            (&own, "sys_image_guid", &guid),
            (&own, "node_desc", &"Ferrule on an emulated adapter"),
            (&own, "fw_ver", &firmware),
            (&own, "ports/1/link_layer", &"Ethernet"),
            (&own, "ports/1/rate", &"100 Gb/sec (4X EDR)"),
            (&own, "ports/1/cap_mask", &"0x04010000"),
            (&own, "ports/1/lid", &"0x0"),
            (&own, "ports/1/lid_mask_count", &0),
            (&own, "ports/1/sm_lid", &"0x0"),
            (&own, "ports/1/sm_sl", &0),
            (&own, "ports/1/pkeys/0", &"0xffff"),
            (&own, "ports/1/hw_counters/lifespan", &0),
        ];
        for (directory, file, value) in files {
            self.set(format!("sys/{directory}/{file}"), value)?;
        }
        let sys = self.root.join("sys");
        symlink(
            format!("../../{own}"),
            sys.join("class/infiniband").join(name),
        )?;
        // Older programs find a device's network interface beside it, as they would on a card.
        if let Some((interface, _)) = device.port.addresses().first().map(|it| &it.interface) {
            let net = sys.join(&parent).join("net");
            fs::create_dir(&net)?;
            symlink(
                Path::new("/sys/class/net").join(interface),
                net.join(interface),
            )?;
        }
        symlink("../..", sys.join(own).join("device"))?;
        symlink(
            format!("../../../{parent}"),
            sys.join(uverbs).join("device"),
        )?;
        self.update_port(device)?;
        self.update_counters(device)
    }

    /// Writes the port's state and its GID table.
    pub(crate) fn update_port(&mut self, device: &Device) -> io::Result<()> {
        let port = format!("sys/{}/ports/1", Self::directories(device)[1]);
        let states = port_states(device.port.is_up());
        for (file, (code, name)) in ["state", "phys_state"].into_iter().zip(states) {
            self.set(format!("{port}/{file}"), format!("{code}: {name}"))?;
        }
        let addresses = device.port.addresses();
        for (index, address) in addresses.iter().enumerate() {
            self.set(format!("{port}/gid_attrs/types/{index}"), "RoCE v2")?;
            self.set(
                format!("{port}/gid_attrs/ndevs/{index}"),
                &address.interface.0,
            )?;
        }
        (0..device.adapter.capabilities.gid_table_len().into()).try_for_each(|index: usize| {
            let ip = addresses
                .get(index)
                .map_or(Ipv6Addr::UNSPECIFIED.into(), |it| it.ip);
            self.set(format!("{port}/gids/{index}"), colons(&to_gid(ip)))
        })
    }

    /// Writes the port's counters, unless the adapter has died.
    pub(crate) fn update_counters(&mut self, device: &Device) -> io::Result<()> {
        let Ok((stats, wire)) = device.adapter.counters() else {
            return Ok(());
        };
        let port = format!("sys/{}/ports/1", Self::directories(device)[1]);
        let names = cmd::Stats::NAMES.iter().chain(cmd::WireStats::NAMES);
        for (name, value) in names.zip(stats.values().into_iter().chain(wire.values())) {
            self.set(
                format!("{port}/hw_counters/{}", name.to_string_lossy()),
                value,
            )?;
        }
        // The standard counters of data are in units of four bytes.
        [
            ("port_xmit_data", stats.tx_bytes / 4),
            ("port_rcv_data", stats.rx_bytes / 4),
            ("port_xmit_packets", stats.tx_packets),
            ("port_rcv_packets", stats.rx_packets),
            ("port_xmit_discards", stats.tx_drops),
            ("port_rcv_errors", wire.crc_errors + wire.malformed_frames),
            ("link_downed", device.port.times_down().into()),
            (
                "unicast_xmit_packets",
                stats.tx_packets.saturating_sub(wire.multicast_sent),
            ),
            (
                "unicast_rcv_packets",
                stats.rx_packets.saturating_sub(wire.multicast_received),
            ),
            ("multicast_xmit_packets", wire.multicast_sent),
            ("multicast_rcv_packets", wire.multicast_received),
        ]
        .into_iter()
        .try_for_each(|(name, value)| self.set(format!("{port}/counters/{name}"), value))
    }
}
