// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages between the lab's clients, its supervisor, and the agent in each guest.

pub(crate) mod mux;
pub(crate) mod session;

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    path::PathBuf,
};

use ferrule_control::Scenario;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{guest_id::GuestId, options::Options, user::User};
use session::Terminal;

/// The name of the virtio-serial port that carries a guest's [`mux`].
pub(crate) const CONTROL_PORT: &str = "ferrule-lab";
/// The 9p mount tag of the guests' root file system.
pub(crate) const ROOT_TAG: &str = "root";
/// The 9p mount tag of the directory with the kernel and the initramfs, which kexec needs.
pub(crate) const BOOT_TAG: &str = "boot";
/// The 9p mount tag of the root file system that `--root` or `--image` gives.
pub(crate) const OWN_ROOT_TAG: &str = "own";
/// The supervisor's socket, in a run's staging directory.
pub(crate) const LAB_SOCKET: &str = "sockets/lab";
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
    /// Whether those are shared through virtiofs. Otherwise a guest's kernel lacks it, and they are
    /// shared through 9p.
    pub(crate) has_virtiofs: bool,
    /// Whether the lab runs as the host's root, and so can give a shared file to any user.
    pub(crate) is_privileged: bool,
    /// The account that `--user` names.
    pub(crate) user: Option<User>,
    /// The environment variables that the container image sets.
    pub(crate) image_env: Vec<(String, String)>,
    pub(crate) scenario: Option<Scenario>,
    /// The host path of the run's log directory, for use in messages.
    pub(crate) logs: PathBuf,
}

/// What the guests are to do.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Task {
    Run(Vec<OsString>),
    Shell(Terminal),
    /// Stay up, and run what `on` sends, until `down`.
    Stay,
}

/// The configuration of one guest.
#[derive(Serialize, Deserialize)]
pub(crate) struct GuestConfig {
    pub(crate) guest: GuestId,
    pub(crate) plan: Plan,
}

/// Returns the mount tag of an entry in [`Plan::shares`].
pub(crate) fn share_tag(index: usize) -> String {
    format!("share{index}")
}

/// The first message on a connection to a lab's [`LAB_SOCKET`] from the host. It follows one byte,
/// which may carry the descriptor of a capture file.
#[derive(Serialize, Deserialize)]
pub(crate) enum HostRequest {
    /// The connection goes on as one to an adapter's control socket.
    Orders,
    /// The answer is a `Result<(), String>`, after which a [`session`] with this guest begins.
    Session(String),
    /// Ends the lab. The answer is its exit status, and the text that lists its failures.
    Down,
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
