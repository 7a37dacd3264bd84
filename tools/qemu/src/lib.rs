// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The QEMU arguments that attach a guest to a port of the adapter.
//!
//! The lab starts its guests with them and `ferrule-adapter --qemu-args` prints them, so users get
//! the configuration that the tests run on. They have to merge with any command line. That rules
//! out `-accel`, which QEMU rejects beside `-enable-kvm`, and `-smp`, whose `maxcpus` must agree
//! with the user's own CPU count and topology.

mod monitor;

pub use monitor::Monitor;

/// The id of the guest's netdev, by which the monitor's `set_link` pulls the cable.
pub const NETDEV_ID: &str = "rdma";

/// How long QEMU waits for a vfio-user reply, in milliseconds: almost 25 days.
///
/// A reply that comes after the timeout ends the connection for good, and the adapter may be
/// stopped for any length of time. The property is unsigned, but QEMU passes it on as an `int`.
const REPLY_TIMEOUT_MS: i32 = i32::MAX;

/// The speed that the guest's Ethernet device reports, from which the RDMA core derives the port's.
///
/// It limits nothing. Without it the core assumes its slowest rate, 2.5 Gb/s.
const LINK_SPEED_MBPS: u32 = 100_000;

/// One of QEMU's options, and its value.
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

    /// The QEMU that has it.
    pub const fn program(self) -> &'static str {
        match self {
            Self::Q35 => "qemu-system-x86_64",
            Self::Virt => "qemu-system-aarch64",
        }
    }

    /// The arguments for this machine with RAM that the adapter can map.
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
    /// The path of the vfio-user socket, if the port has an RDMA function.
    pub pci_socket: Option<String>,
}

impl Port {
    /// Returns the arguments for a guest whose RAM has `memory_size`, in QEMU's notation.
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
        // QEMU reads two commas as one that is part of a value.
        let path = self.net_socket.replace(',', ",,");
        let netdev = format!("stream,id={NETDEV_ID},server=off,addr.type=unix,addr.path={path}");
        let device = format!(
            "virtio-net-pci,netdev={NETDEV_ID},mac={},speed={LINK_SPEED_MBPS},duplex=full",
            self.mac
        );
        [("-netdev", netdev), ("-device", device)]
    }
}

/// The vfio-user device.
///
/// Unplugging one aborts QEMU. The root bus of either machine has no hotplug, so neither `device_del` nor the
/// guest's ACPI eject register can reach a device that is on it.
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

/// Makes QEMU refuse to migrate the guest or to take a snapshot of it.
///
/// QEMU's vfio-user client saves no device state and does not track the pages that DMA dirties, yet
/// it lets both go ahead. An ivshmem device in its default peer mode blocks them. As a spare
/// function of the chipset's slot it cannot be unplugged, and changes no other device's address.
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
