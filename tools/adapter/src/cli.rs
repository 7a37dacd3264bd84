// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::collections::HashSet;
use std::path::PathBuf;
use std::str::FromStr;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};
use ferrule_hw::extended::{Announcement, FEATURE_CORE};

use crate::mac::Mac;

/// An emulated RDMA adapter and Ethernet switch for QEMU guests.
///
/// Listens on every socket, prints "ready", and runs until SIGINT or SIGTERM.
#[derive(Debug, Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The RDMA transport
    #[arg(long, default_value = "roce")]
    mode: Mode,

    /// The interface that guests see
    #[arg(long, default_value = "extended")]
    pub(crate) profile: Profile,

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

    /// Also log refused commands and failed queue pairs
    #[arg(short, long)]
    pub(crate) verbose: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    /// RoCEv2
    Roce,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Profile {
    /// ERDMA and every extension
    Extended,
    /// Only what ERDMA hardware has
    Erdma,
}

impl Profile {
    /// Returns the extensions that a function announces, if it announces any.
    pub(crate) fn announcement(self) -> Option<Announcement> {
        match self {
            Self::Extended => Some(Announcement {
                features: FEATURE_CORE,
            }),
            Self::Erdma => None,
        }
    }
}

/// One `--port`.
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
            let place = match name {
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
            if place.replace(value).is_some() {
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

    fn conflict(&self) -> Option<String> {
        let (mut macs, mut paths) = (HashSet::new(), HashSet::new());
        if let Some(port) = self.ports.iter().find(|port| !macs.insert(port.mac)) {
            return Some(format!("two ports have the address {}", port.mac));
        }
        let mut sockets = self
            .ports
            .iter()
            .flat_map(|port| port.pci.iter().chain([&port.net]));
        let path = sockets.find(|path| !paths.insert(*path))?;
        Some(format!("the socket {} is named twice", path.display()))
    }
}
