// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command-line options that `ferrule-adapter` and `ferrule-run` have in common.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use ferrule_control::Faults;
use ferrule_device::Policy;
use ferrule_fabric::{Clock, Uplink};
use tracing::Level;

use crate::engine::Config;
use crate::link::LinkKind;

/// The options for an engine and its switch.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct FabricOptions {
    /// A port to another adapter, a TAP device or a VXLAN tunnel; repeatable
    ///
    /// One adapter listens on a socket and the other connects to it, in either order. With
    /// listen-shm= and connect-shm= in place of those, the frames pass through shared memory. A TAP
    /// device is created unless it exists. A tunnel is `vxlan=ADDRESS[:PORT],peer=ADDRESS[:PORT][,vni=N]`,
    /// with any number of peers.
    #[arg(
        long = "uplink",
        value_name = "listen=SOCKET|connect=SOCKET|tap=NAME|vxlan=TUNNEL"
    )]
    pub uplinks: Vec<Uplink>,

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
    pub classes: Policy,

    /// Capture every frame, after the faults; implies --link wire
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,

    /// Fix the pattern of faults [default: a new one, which is logged]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// Also explain each failed work request and refused command
    #[arg(short, long)]
    pub verbose: bool,

    /// The faults with which each link starts.
    #[command(
        flatten,
        next_help_heading = "Faults of the frames that enter the switch; each implies --link wire"
    )]
    pub faults: Faults,
}

impl FabricOptions {
    /// Returns whether an option implies `--link wire`.
    fn needs_wire(&self) -> bool {
        !self.faults.is_empty() || self.pcap.is_some()
    }

    /// Returns a message if the options contradict each other.
    pub fn check(&self) -> Result<(), String> {
        match self.needs_wire() && self.link == Some(LinkKind::Local) {
            true => Err("faults and --pcap need frames, so they rule out --link local".into()),
            false => Ok(()),
        }
    }

    /// Returns the level of the log, which is `quiet` without `--verbose`.
    pub fn log_level(&self, quiet: Level) -> Level {
        if self.verbose { Level::DEBUG } else { quiet }
    }

    /// Returns the configuration of an engine whose devices, but for their classes, are `device`.
    pub fn config(&self, device: ferrule_device::Config) -> Config {
        Config {
            device: ferrule_device::Config {
                policy: self.classes,
                ..device
            },
            link: self.link.unwrap_or(match self.needs_wire() {
                true => LinkKind::Wire,
                false => LinkKind::Local,
            }),
            faults: self.faults,
            // A JSON number holds 53 bits in most languages, so a seed that is chosen here has fewer.
            seed: (self.seed).unwrap_or_else(|| RandomState::new().hash_one(()) >> 32),
            clock: Clock::monotonic(),
        }
    }
}
