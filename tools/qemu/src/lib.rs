// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The QEMU arguments that attach a guest to a port of the adapter.
//!
//! The lab starts its guests with these arguments and `ferrule-adapter --qemu-args` prints them, so
//! users get the configuration that is tested. The arguments must combine with any command line.
//! That rules out `-accel`, which QEMU rejects together with `-enable-kvm`, and `-smp`, whose
//! `maxcpus` must agree with the user's CPU count and topology.

mod monitor;

pub use monitor::Monitor;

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
    pub fn arguments(self, memory_size: &str) -> [Argument; 2] {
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

/// An Ethernet port of a guest.
pub struct Port {
    /// The MAC address of the guest's Ethernet device.
    pub mac: String,
    /// The path of the socket for Ethernet frames.
    pub net_socket: String,
}

/// A guest's attachments to the adapter.
#[derive(Default)]
pub struct Guest {
    /// The Ethernet ports, in order.
    pub ports: Vec<Port>,
    /// The path of the vfio-user socket of each RDMA PCI function.
    pub pci_sockets: Vec<String>,
    /// The path of the monitor through which the adapter tells the guest about its cables.
    pub monitor_socket: Option<String>,
    /// The path of the socket on which the guest may give orders to the adapter.
    pub control_socket: Option<String>,
}

/// Returns the ID of the netdev of a guest's port, which the monitor's `set_link` command takes.
/// Ports are numbered from 1.
pub fn netdev_id(port: usize) -> String {
    match port {
        1 => "rdma".into(),
        _ => format!("rdma{port}"),
    }
}

/// Escapes a path for the value of an option, in which QEMU needs a comma to be doubled.
fn escape_commas(path: &str) -> String {
    path.replace(',', ",,")
}

impl Guest {
    /// Returns the arguments for a guest whose RAM size is `memory_size`, in QEMU's notation.
    pub fn arguments(&self, machine: Machine, memory_size: &str) -> Vec<Argument> {
        let ports = (1..).zip(&self.ports);
        let mut arguments = Vec::from_iter(ports.flat_map(|(number, port)| port.arguments(number)));
        arguments.extend(self.pci_sockets.iter().map(|socket| rdma_function(socket)));
        if !self.pci_sockets.is_empty() {
            arguments.extend(machine.arguments(memory_size));
            arguments.extend(migration_blocker());
        }
        if let Some(path) = self.monitor_socket.as_deref().map(escape_commas) {
            arguments.push(("-monitor", format!("unix:{path},server=on,wait=off")));
        }
        if let Some(path) = self.control_socket.as_deref().map(escape_commas) {
            let port = "virtserialport,bus=ferrule-serial.0,chardev=ferrule,name=ferrule.control";
            arguments.extend([
                ("-chardev", format!("socket,id=ferrule,path={path}")),
                ("-device", "virtio-serial-pci,id=ferrule-serial".into()),
                ("-device", port.into()),
            ]);
        }
        arguments
    }
}

impl Port {
    fn arguments(&self, number: usize) -> [Argument; 2] {
        let (id, path) = (netdev_id(number), escape_commas(&self.net_socket));
        let netdev = format!("stream,id={id},server=off,addr.type=unix,addr.path={path}");
        let device = format!(
            "virtio-net-pci,netdev={id},mac={},speed={LINK_SPEED_MBPS},duplex=full",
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
        };
        let guest = Guest {
            ports: vec![port],
            pci_sockets: vec![path.into()],
            ..Guest::default()
        };
        let arguments = guest.arguments(Machine::Q35, "1G");
        assert!(arguments[0].1.ends_with("addr.path=/a,,b \"c\"\u{1}"));
        assert!(arguments[2].1.contains(r#""/a,b \u0022c\u0022\u0001""#));
    }
}
