// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the supervisor and a guest's agent tell each other.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    net::{Ipv4Addr, Ipv6Addr},
    path::PathBuf,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::options::Options;

/// The name of the virtio port that carries [`Order`]s and [`Report`]s.
pub(crate) const CONTROL_PORT: &str = "ferrule-lab";
/// The 9p tag of the guests' root file system.
pub(crate) const ROOT_TAG: &str = "root";
/// The 9p tag of the kernel and the initramfs, for a guest that may reboot.
pub(crate) const BOOT_TAG: &str = "boot";
/// The file in the initramfs that holds the guest's [`Setup`].
pub(crate) const SETUP_FILE: &str = "setup";
/// The folder in the initramfs whose modules init loads, in the order of their names.
pub(crate) const EARLY_MODULES: &str = "modules";
/// The agent's last line in the kernel log. Once it is on the host, so is all before it.
pub(crate) const END_OF_LOG: &str = "ferrule-lab: the run is over";
/// Starts the line in the kernel log that says why a guest cannot go on.
pub(crate) const GUEST_ERROR: &str = "ferrule-lab: error: ";

const MAX_MESSAGE: u32 = 16 << 20;

/// A whole run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) options: Options,
    pub(crate) task: Task,
    pub(crate) working_directory: PathBuf,
    /// The host folders that guests see, each before those beneath it.
    pub(crate) shares: Vec<PathBuf>,
    /// The run's folder on the host, for messages.
    pub(crate) logs: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Task {
    Run(Vec<OsString>),
    Shell {
        rows: u16,
        columns: u16,
        term: OsString,
    },
}

/// One guest's part in a run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) guest: GuestId,
    pub(crate) plan: Plan,
}

/// A guest's number, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GuestId(pub(crate) u8);

impl GuestId {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (1..u8::MAX).map(Self)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0) - 1
    }

    pub(crate) fn mac(self) -> String {
        format!("02:fe:00:00:00:{:02x}", self.0)
    }

    /// In a /24 that RFC 5737 keeps off real networks.
    pub(crate) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.0)
    }

    /// In a /64 that RFC 3849 keeps off real networks.
    pub(crate) fn ipv6_address(self) -> Ipv6Addr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.0.into())
    }
}

impl std::fmt::Display for GuestId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "guest{}", self.0)
    }
}

/// The 9p tag of an entry in [`Plan::shares`].
pub(crate) fn share_tag(index: usize) -> String {
    format!("share{index}")
}

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Every guest is ready.
    Start { reboots: u8 },
    /// Every guest's task has ended, or has been given up.
    Finish,
}

/// From an agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// The RDMA port is active.
    Ready,
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The task ended with this status, as a shell would give it.
    Exited(u8),
    /// All output is sent and the last checks are made.
    Finished,
}

pub(crate) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_le_bytes()[..], &body].concat())
}

pub(crate) fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    if length > MAX_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length as usize];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
