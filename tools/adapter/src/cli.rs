// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::collections::HashSet;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};
use ferrule_device::{Policy, Profile, Variation};
use ferrule_engine::LinkKind;
use ferrule_fabric::FaultRates;
use ferrule_hw::regs::Protocol;
use ferrule_transport::Mac;

const EXAMPLE: &str = "\
Example, for two guests:
  ferrule-adapter --port mac=52:54:00:00:00:01,net=net1.sock,pci=pci1.sock \\
                  --port mac=52:54:00:00:00:02,net=net2.sock,pci=pci2.sock

Run the same with --qemu-args to see what each guest needs. If QEMU says that 'vfio-user-pci' is
not a valid device model name, install a QEMU that has it, such as 11.1.";

/// An emulated RDMA adapter and Ethernet switch for QEMU guests.
///
/// Listens on every socket, prints "ready", and runs until SIGINT, SIGTERM or SIGHUP. SIGUSR1 makes
/// it print its ports, QPs and counters.
#[derive(Debug, Parser)]
#[command(version, after_long_help = EXAMPLE)]
pub(crate) struct Options {
    /// The RDMA transport
    #[arg(long, default_value = "roce")]
    pub(crate) mode: Mode,

    /// The interface that guests see [default: extended]
    #[arg(long)]
    profile: Option<Profile>,

    /// A way in which the card differs from the usual one; repeatable; implies --profile erdma
    #[arg(long = "variation", value_name = "NAME", value_delimiter = ',')]
    pub(crate) variations: Vec<Variation>,

    /// Record each register access, command, doorbell and WQE; implies --profile erdma
    #[arg(long, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,

    /// A guest's port; repeatable
    ///
    /// MAC is the address of the guest's virtio-net device, and net= the socket for its
    /// "-netdev stream". pci= is the socket for its vfio-user-pci device; without one the port is
    /// plain Ethernet.
    #[arg(
        long = "port",
        required = true,
        value_name = "mac=MAC,net=SOCKET[,pci=SOCKET]"
    )]
    pub(crate) ports: Vec<Port>,

    /// Print QEMU's arguments, a line for each port, and exit
    #[arg(long)]
    pub(crate) qemu_args: bool,

    /// A port to another adapter or to a TAP device; repeatable
    ///
    /// One adapter listens on a socket and the other connects to it, in either order. A TAP device
    /// is created unless it exists.
    #[arg(long = "uplink", value_name = "listen=SOCKET|connect=SOCKET|tap=NAME")]
    pub(crate) uplinks: Vec<Uplink>,

    /// How this adapter's devices reach each other [default: local]
    #[arg(long)]
    link: Option<LinkKind>,

    /// How service levels 0 to 7 share a device: the highest first, with a small share kept for
    /// each of the others, or by weights from 1 to 255
    #[arg(
        long,
        default_value = "priority",
        value_name = "priority|weights=W0,...,W7"
    )]
    pub(crate) classes: Policy,

    /// Capture every frame, after the faults; implies --link wire
    #[arg(long, value_name = "FILE")]
    pub(crate) pcap: Option<PathBuf>,

    /// Fix the pattern of faults [default: a new one, which is logged]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,

    /// Let each guest order its own device to misbehave, to test a driver
    #[arg(long)]
    pub(crate) sabotage: bool,

    /// Also log refused commands and failed QPs
    #[arg(short, long)]
    pub(crate) verbose: bool,

    #[command(flatten)]
    pub(crate) rates: FaultRates,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Mode {
    /// RoCEv2: RDMA over UDP
    Roce,
    /// iWARP: RDMA over TCP
    Iwarp,
}

impl From<Mode> for Protocol {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Roce => Self::RoceV2,
            Mode::Iwarp => Self::Iwarp,
        }
    }
}

/// The value of a `--port` option.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub(crate) mac: Mac,
    pub(crate) net: PathBuf,
    pub(crate) pci: Option<PathBuf>,
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut mac, mut net, mut pci) = (None, None, None);
        for field in text.split(',') {
            let (name, value) = field.split_once('=').unwrap_or((field, ""));
            let slot = match name {
                "mac" => &mut mac,
                "net" => &mut net,
                "pci" => &mut pci,
                _ => {
                    return Err(format!(
                        "unknown field '{name}'; a port has mac, net and pci"
                    ));
                }
            };
            if value.is_empty() {
                return Err(format!("{name}= needs a value"));
            }
            if slot.replace(value).is_some() {
                return Err(format!("{name}= is given twice"));
            }
        }
        let mac: Mac = mac.ok_or("mac= is missing")?.parse()?;
        if !mac.is_unicast() {
            return Err(format!("{mac} is not a unicast address"));
        }
        Ok(Self {
            mac,
            net: net.ok_or("net= is missing")?.into(),
            pci: pci.map(Into::into),
        })
    }
}

/// The value of an `--uplink` option.
#[derive(Clone, Debug)]
pub(crate) enum Uplink {
    Listen(PathBuf),
    Connect(PathBuf),
    Tap(String),
}

impl FromStr for Uplink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_NAME_LENGTH: usize = 15;
        match text.split_once('=') {
            Some((kind @ ("listen" | "connect" | "tap"), "")) => {
                Err(format!("{kind}= needs a value"))
            }
            Some(("listen", path)) => Ok(Self::Listen(path.into())),
            Some(("connect", path)) => SocketAddr::from_pathname(path)
                .map(|_| Self::Connect(path.into()))
                .map_err(|error| error.to_string()),
            Some(("tap", name)) if name.len() <= MAX_NAME_LENGTH => Ok(Self::Tap(name.into())),
            Some(("tap", _)) => Err(format!(
                "an interface's name has at most {MAX_NAME_LENGTH} bytes"
            )),
            _ => Err("expected listen=SOCKET, connect=SOCKET or tap=NAME".into()),
        }
    }
}

impl Options {
    /// Parses the command line, or exits with a message.
    pub(crate) fn from_command_line() -> Self {
        let options = Self::parse();
        if let Some(message) = options.conflict() {
            Self::command()
                .error(ErrorKind::ArgumentConflict, message)
                .exit();
        }
        options
    }

    /// Returns whether an option implies `--link wire`.
    fn needs_wire(&self) -> bool {
        self.rates.any() || self.pcap.is_some()
    }

    pub(crate) fn link(&self) -> LinkKind {
        self.link.unwrap_or(match self.needs_wire() {
            true => LinkKind::Wire,
            false => LinkKind::Local,
        })
    }

    /// Returns whether an option implies `--profile erdma`.
    fn needs_card(&self) -> bool {
        !self.variations.is_empty() || self.trace.is_some()
    }

    pub(crate) fn profile(&self) -> Profile {
        self.profile.unwrap_or(match self.needs_card() {
            true => Profile::Erdma,
            false => Profile::Extended,
        })
    }

    /// Returns an error message if the options contradict each other.
    fn conflict(&self) -> Option<String> {
        if self.needs_card() && matches!(self.profile(), Profile::Extended) {
            return Some("--variation and --trace rule out --profile extended".into());
        }
        if self.needs_wire() && self.link() == LinkKind::Local {
            return Some("faults and --pcap need frames, so they rule out --link local".into());
        }
        let (mut macs, mut paths) = (HashSet::new(), HashSet::new());
        if let Some(port) = self.ports.iter().find(|port| !macs.insert(port.mac)) {
            return Some(format!("two ports have the address {}", port.mac));
        }
        let mut sockets = self
            .ports
            .iter()
            .flat_map(|port| port.pci.iter().chain([&port.net]))
            .chain(self.uplinks.iter().filter_map(|uplink| match uplink {
                Uplink::Listen(path) | Uplink::Connect(path) => Some(path),
                Uplink::Tap(_) => None,
            }));
        let path = sockets.find(|path| !paths.insert(*path))?;
        Some(format!("the socket {} is named twice", path.display()))
    }
}
