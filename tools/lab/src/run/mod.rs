// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A run: creating its sandbox, and supervising the adapter and the guests inside it.

mod adapter;
mod barrier;
mod clock;
mod directory;
mod fabric;
mod failure;
mod guest;
mod initramfs;
mod junit;
mod launch;
mod logs;
mod outcome;
mod output;
mod qemu;
pub(crate) mod registry;
mod services;
mod shares;
mod supervisor;
mod task;
mod tsc;
mod verdict;

pub(crate) use launch::launch;
pub(crate) use supervisor::supervise;

use crate::guest_id::GuestId;

/// Paths inside a run's sandbox.
mod paths {
    use crate::options::Arch;

    /// The run's log directory, which is kept after the run.
    pub(super) const LOGS: &str = "/run/logs";
    /// The parent of the shared directories, each of which is named after its mount tag.
    pub(super) const SHARES: &str = "/run/shares";
    /// The file that `--pcap` names.
    pub(super) const CAPTURE: &str = "/run/capture";
    /// The file that `--junit` names.
    pub(super) const JUNIT: &str = "/run/junit";
    /// The root file system that `--root` or `--image` gives.
    pub(super) const OWN_ROOT: &str = "/run/own";
    /// The file that `--trace` names.
    pub(super) const TRACE: &str = "/run/trace";
    /// The staging directory: the lab, the adapter, the plan, and a directory for each
    /// architecture.
    pub(super) const STAGING: &str = "/run/stage";

    /// Returns the image directory of an architecture's kernel.
    pub(super) fn kernel(arch: Arch) -> String {
        format!("/run/kernel-{arch}")
    }

    /// Returns the directory that is exported as the root file system of an architecture's guests.
    pub(super) fn guest_root(arch: Arch) -> String {
        format!("/run/guest-{arch}")
    }
}

/// Returns the path of one of a guest's sockets or temporary files, in the sandbox's tmpfs.
pub(crate) fn scratch(guest: GuestId, name: &str) -> String {
    format!("/run/{guest}.{name}")
}
