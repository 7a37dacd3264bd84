// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The labs that are up, which are the active runs that have a name.
//!
//! A run's name is a file in its staging directory, and a run is active while it holds its lock.
//! However a lab ends, no entry is therefore left that would have to be removed.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{FlockOperation, flock},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::directory::{LOCK, RunDir, STAGING};
use crate::{build::Cache, protocol::LAB_SOCKET};

/// The file in the staging directory that holds the name. tools/ferrule-lab looks for it too.
const NAME: &str = "name";

/// A lab that is up, or is on its way up.
#[derive(Clone)]
pub(crate) struct Lab {
    pub(crate) name: String,
    /// The process with which all others of the lab end.
    pub(crate) process: Pid,
    /// The run's directory.
    pub(crate) dir: PathBuf,
}

impl Lab {
    fn at(dir: PathBuf) -> Option<Self> {
        let name = fs::read_to_string(dir.join(STAGING).join(NAME)).ok()?;
        let lock = File::open(dir.join(LOCK)).ok()?;
        flock(&lock, FlockOperation::NonBlockingLockShared).err()?;
        let (_, process) = dir.file_name()?.to_str()?.split_once('-')?;
        let process = Pid::from_raw(process.parse().ok()?)?;
        Some(Self { name, process, dir })
    }

    /// Returns the path of the lab's own copy of this program.
    pub(crate) fn program(&self) -> PathBuf {
        self.dir.join(STAGING).join("ferrule-lab")
    }

    /// Connects to the lab's supervisor.
    pub(crate) fn connect(&self) -> io::Result<UnixStream> {
        // The full path may be too long for a socket's address.
        let staging = File::open(self.dir.join(STAGING))?;
        let short = format!("/proc/self/fd/{}", staging.as_raw_fd());
        UnixStream::connect(Path::new(&short).join(LAB_SOCKET))
    }

    /// Calls `end`, and then waits until the lab's process has exited.
    pub(crate) fn end<T>(&self, end: impl FnOnce() -> Result<T>) -> Result<T> {
        let process = pidfd_open(self.process, PidfdFlags::empty())?;
        let outcome = end()?;
        retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], None))?;
        Ok(outcome)
    }
}

/// Returns the labs of this cache, oldest first.
pub(crate) fn labs(cache: &Cache) -> Vec<Lab> {
    let runs = fs::read_dir(cache.dir.join("runs")).into_iter().flatten();
    let mut labs = Vec::from_iter(runs.flatten().filter_map(|run| Lab::at(run.path())));
    labs.sort_by(|a, b| a.dir.cmp(&b.dir));
    labs
}

/// Gives a run a name, unless another active run has it.
pub(super) fn register(cache: &Cache, run: &RunDir, name: &str) -> Result<()> {
    let registering = File::open(cache.dir.join("runs"))?;
    flock(&registering, FlockOperation::LockExclusive)?;
    ensure!(
        labs(cache).iter().all(|lab| lab.name != name),
        "a lab called {name} is up already; end it with `down`, or give another --name"
    );
    Ok(fs::write(run.staging().join(NAME), name)?)
}
