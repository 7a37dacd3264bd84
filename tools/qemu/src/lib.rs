// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The QEMU arguments that attach a guest to a port of the adapter.
//!
//! The lab starts its guests with these arguments and `ferrule-adapter --qemu-args` prints them, so
//! users get the configuration that is tested. The arguments must combine with any command line.
//! That rules out `-accel`, which QEMU rejects together with `-enable-kvm`, and `-smp`, whose
//! `maxcpus` must agree with the user's CPU count and topology.

mod monitor;

pub use monitor::Monitor;

/// The ID of the guest's netdev, which the monitor's `set_link` command takes.
pub const NETDEV_ID: &str = "rdma";

/// How long QEMU waits for a vfio-user reply, in milliseconds: almost 25 days.
///
/// A reply that arrives after the timeout closes the connection permanently, and the adapter may be
/// stopped for any length of time. The property is unsigned, but QEMU passes it on as an `int`.
const REPLY_TIMEOUT_MS: i32 = i32::MAX;

/// The speed that the guest's Ethernet device reports, from which the RDMA core derives the port
/// rate.
///
/// The speed does not limit traffic. Without it the core assumes its slowest rate, 2.5 Gb/s.
const LINK_SPEED_MBPS: u32 = 100_000;

/// A QEMU option and its value.
pub type Argument = (&'static str, String);

/// The kind of machine that QEMU emulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// An x86-64 PC.
    Q35,
    /// QEMU's generic arm64 machine.
    Virt,
}

impl Machine {
    /// The machine whose guests run natively on this host.
    pub const NATIVE: Self = match cfg!(target_arch = "aarch64") {
        true => Self::Virt,
        false => Self::Q35,
    };

    /// Returns the name of the QEMU program that emulates this machine.
    pub const fn program(self) -> &'static str {
        match self {
            Self::Q35 => "qemu-system-x86_64",
            Self::Virt => "qemu-system-aarch64",
        }
    }

    /// Returns the arguments for this machine, with shared RAM that the adapter can map.
    fn arguments(self, memory_size: &str) -> [Argument; 2] {
        let name = match self {
            Self::Q35 => "q35",
            Self::Virt => "virt",
        };
        let memory = format!("memory-backend-memfd,id=mem,size={memory_size},share=on");
        [
            ("-machine", format!("{name},memory-backend=mem")),
            ("-object", memory),
        ]
    }
}

/// A guest's port on the adapter.
pub struct Port {
    /// The MAC address of the guest's Ethernet device.
    pub mac: String,
    /// The path of the socket for Ethernet frames.
    pub net_socket: String,
    /// The path of the vfio-user socket, if the port has an RDMA PCI function.
    pub pci_socket: Option<String>,
}

impl Port {
    /// Returns the arguments for a guest whose RAM size is `memory_size`, in QEMU's notation.
    pub fn arguments(&self, machine: Machine, memory_size: &str) -> Vec<Argument> {
        let mut arguments = Vec::from(self.ethernet_device());
        if let Some(socket) = &self.pci_socket {
            arguments.push(rdma_function(socket));
            arguments.extend(machine.arguments(memory_size));
            arguments.extend(migration_blocker());
        }
        arguments
    }

    fn ethernet_device(&self) -> [Argument; 2] {
        // In an option's value, QEMU needs a comma to be doubled.
        let path = self.net_socket.replace(',', ",,");
        let netdev = format!("stream,id={NETDEV_ID},server=off,addr.type=unix,addr.path={path}");
        let device = format!(
            "virtio-net-pci,netdev={NETDEV_ID},mac={},speed={LINK_SPEED_MBPS},duplex=full",
            self.mac
        );
        [("-netdev", netdev), ("-device", device)]
    }
}

/// Returns the argument for the vfio-user device.
///
/// Unplugging a vfio-user device aborts QEMU. The device is therefore on the root bus, which has no
/// hotplug on either machine, so that neither `device_del` nor an ACPI eject can remove it.
fn rdma_function(socket: &str) -> Argument {
    // Only the JSON form of -device can give a socket's address.
    let socket = format!(r#"{{"type":"unix","path":"{}"}}"#, escape_json(socket));
    let properties =
        format!(r#""bus":"pcie.0","x-msg-timeout":{REPLY_TIMEOUT_MS},"socket":{socket}"#);
    (
        "-device",
        format!(r#"{{"driver":"vfio-user-pci",{properties}}}"#),
    )
}

fn escape_json(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' | '\0'..' ' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    text.chars().map(escape).collect()
}

/// Returns arguments that make QEMU refuse to migrate the guest or to take a snapshot of it.
///
/// QEMU's vfio-user client saves no device state and does not track the pages that DMA dirties, yet
/// it allows migration and snapshots. An ivshmem device in its default peer mode blocks both. It is
/// an unused function of the chipset's slot, so it cannot be unplugged and moves no other device.
fn migration_blocker() -> [Argument; 2] {
    let memory = "memory-backend-ram,id=no-migration,size=4K";
    let device = "ivshmem-plain,memdev=no-migration,bus=pcie.0,addr=1f.7";
    [("-object", memory.into()), ("-device", device.into())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_escaped_for_the_syntax_of_each_option() {
        let path = "/a,b \"c\"\u{1}";
        let port = Port {
            mac: "02:00:00:00:00:01".into(),
            net_socket: path.into(),
            pci_socket: Some(path.into()),
        };
        let arguments = port.arguments(Machine::Q35, "1G");
        assert!(arguments[0].1.ends_with("addr.path=/a,,b \"c\"\u{1}"));
        assert!(arguments[2].1.contains(r#""/a,b \u0022c\u0022\u0001""#));
    }
}
