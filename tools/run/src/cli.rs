// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, value_parser};
use ferrule_engine::FabricOptions;

use crate::FAILURE;

const EXAMPLES: &str = "\
Examples:
  ferrule-run -- ibv_devinfo
  ferrule-run --loss 1 -- make check
  ferrule-run --name demo -- rping -s     and, in another terminal,
  ferrule-run --name demo -- rping -c -a 127.0.0.1 -C 3 -v

COMMAND gets FERRULE_DEV, FERRULE_DEVS and FERRULE_GID, and can run ferrule-ctl to see the status
or to inject faults. The ports are host:1 to host:4. The exit status is COMMAND's, or 125 if
ferrule-run itself fails.";

/// Runs a command, and its children, with an emulated RDMA device.
///
/// It needs no VM, kernel module or root. The device is RoCEv2, at the host's own addresses.
#[derive(Debug, Parser)]
#[command(name = "ferrule-run", version, after_long_help = EXAMPLES)]
pub(crate) struct Options {
    /// Share the fabric with this user's other runs of the same name
    #[arg(long, value_parser = parse_name)]
    pub(crate) name: Option<String>,

    /// The number of RDMA devices [range: 1 to 4]
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=4))]
    pub(crate) adapters: u8,

    /// The ports' Ethernet MTU [range: 576 to 9000]
    #[arg(long, value_name = "BYTES", default_value_t = 4200, value_parser = value_parser!(u32).range(576..=9000))]
    pub(crate) mtu: u32,

    /// An adapter's own IPv4 address, at which an uplink reaches it; one for each adapter, in order
    #[arg(long = "address", value_name = "IP")]
    pub(crate) addresses: Vec<Ipv4Addr>,

    /// Also take orders on this socket, from outside the command
    #[arg(long, value_name = "SOCKET")]
    pub(crate) control: Option<PathBuf>,

    /// Play a file of timed faults, from the start of the command
    #[arg(long, value_name = "FILE")]
    pub(crate) scenario: Option<PathBuf>,

    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,

    #[command(flatten)]
    pub(crate) fabric: FabricOptions,

    /// The options that were given, of those that describe the fabric.
    #[arg(skip)]
    pub(crate) settings: String,
}

/// Returns the address of an adapter that has been given none, and has none of the host's.
pub(crate) fn default_address(adapter: u8) -> Ipv4Addr {
    Ipv4Addr::new(127, adapter, 0, 1)
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    match name.len() {
        1..=64 => Ok(name.into()),
        _ => Err("a name has from 1 to 64 bytes"),
    }
}

/// Prints an error, the help or the version, and exits. A command could return clap's own status.
fn exit(error: &clap::Error) -> ! {
    let _ = error.print();
    std::process::exit(if error.use_stderr() {
        FAILURE.into()
    } else {
        0
    })
}

impl Options {
    /// Parses the command line, and exits if it is wrong.
    pub(crate) fn from_command_line() -> Self {
        let mut command = Self::command();
        let matches = command.try_get_matches_from_mut(std::env::args_os());
        let matches = matches.unwrap_or_else(|error| exit(&error));
        let mut options = Self::from_arg_matches(&matches).unwrap_or_else(|error| exit(&error));
        if let Err(message) = options.check() {
            exit(&command.error(ErrorKind::ArgumentConflict, message));
        }
        for id in command.get_arguments().map(|it| it.get_id().as_str()) {
            let is_own = ["name", "scenario", "command", "help", "version"].contains(&id);
            if !is_own && matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = Vec::from_iter(matches.get_raw(id).into_iter().flatten());
                options.settings += &format!("{id}={values:?}");
            }
        }
        options
    }

    fn check(&self) -> Result<(), String> {
        let addresses = &self.addresses;
        for (index, address) in addresses.iter().enumerate() {
            if address.is_multicast() || address.is_unspecified() || address.is_broadcast() {
                return Err(format!("{address} is not a unicast address"));
            }
            let mut others = (0..self.adapters).skip(addresses.len());
            let is_default = others.any(|adapter| *address == default_address(adapter));
            if is_default || addresses[..index].contains(address) {
                return Err(format!("two adapters have the address {address}"));
            }
        }
        if addresses.len() > self.adapters.into() {
            return Err("there are more addresses than --adapters".into());
        }
        // Answering ARP for one of the host's addresses would take its other traffic away.
        if addresses.is_empty() && !self.fabric.uplinks.is_empty() {
            return Err(
                "--uplink needs --address, with an address that is free on that network".into(),
            );
        }
        self.fabric.check()
    }
}
