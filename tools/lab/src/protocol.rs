// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages between the supervisor and the agent in each guest.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{guest_id::GuestId, options::Options};

/// The name of the virtio-serial port that carries [`Request`]s and [`Report`]s.
pub(crate) const CONTROL_PORT: &str = "ferrule-lab";
/// The 9p mount tag of the guests' root file system.
pub(crate) const ROOT_TAG: &str = "root";
/// The 9p mount tag of the directory with the kernel and the initramfs, which kexec needs.
pub(crate) const BOOT_TAG: &str = "boot";
/// The file in the initramfs that holds the guest's [`GuestConfig`].
pub(crate) const CONFIG_FILE: &str = "config";
/// The directory in the initramfs whose modules init loads, in the order of their names.
pub(crate) const EARLY_MODULES: &str = "modules";
/// The agent's last line in the kernel log. When the host sees it, the log is complete.
pub(crate) const END_OF_LOG: &str = "ferrule-lab: the run is over";
/// The prefix of a kernel log line that reports a fatal error of init or the agent.
pub(crate) const GUEST_ERROR: &str = "ferrule-lab: error: ";

const MAX_MESSAGE: u32 = 16 << 20;

/// The configuration of a run, which the supervisor and every agent receive.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) options: Options,
    pub(crate) task: Task,
    pub(crate) working_directory: PathBuf,
    /// The host directories that are mounted in the guests, with parents before their children.
    pub(crate) shares: Vec<PathBuf>,
    /// The host path of the run's log directory, for use in messages.
    pub(crate) logs: PathBuf,
}

/// What the guests are to do.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Task {
    Run(Vec<OsString>),
    Shell {
        rows: u16,
        columns: u16,
        term: OsString,
    },
}

/// The configuration of one guest.
#[derive(Serialize, Deserialize)]
pub(crate) struct GuestConfig {
    pub(crate) guest: GuestId,
    pub(crate) plan: Plan,
}

/// Returns the 9p mount tag of an entry in [`Plan::shares`].
pub(crate) fn share_tag(index: usize) -> String {
    format!("share{index}")
}

/// A message from the supervisor to an agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Start the task. Every guest is ready, and this one has rebooted `reboots` times.
    Start { reboots: u8 },
    /// Kill what the task left running, and make the final checks. The task has ended in every
    /// guest.
    Finish,
}

/// A message from an agent to the supervisor.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// The RDMA port is active.
    Ready,
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The task ended with this exit status, or with 128 plus the number of a signal.
    Exited(u8),
    /// The agent has sent all output and made the final checks.
    Finished,
}

/// Writes `message`, prefixed with its length.
pub(crate) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_le_bytes()[..], &body].concat())
}

/// Reads one message that [`send`] wrote.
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
