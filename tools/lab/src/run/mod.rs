// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A run: the sandbox that holds it, and the supervision of the adapter and guests inside.

mod adapter;
mod clock;
mod folder;
mod guest;
mod initramfs;
mod launch;
mod logs;
mod output;
mod qemu;
mod supervisor;
mod tsc;
mod verdict;

pub(crate) use launch::{launch, shell_task};
pub(crate) use supervisor::supervise;

use crate::protocol::GuestId;

/// Where things are in the sandbox.
mod paths {
    /// The run's folder, which outlasts it.
    pub(super) const LOGS: &str = "/run/logs";
    /// The kernel's image folder.
    pub(super) const KERNEL: &str = "/run/kernel";
    /// What the guests see as their root.
    pub(super) const GUEST_ROOT: &str = "/run/guest";
    /// Holds the shared folders, by their 9p tags.
    pub(super) const SHARES: &str = "/run/shares";
    /// The file that `--pcap` names.
    pub(super) const CAPTURE: &str = "/run/capture";
    /// The file that `--trace` names.
    pub(super) const TRACE: &str = "/run/trace";
    /// Holds the lab and the plan.
    pub(super) const STAGE: &str = "/run/stage";
}

/// One of a guest's sockets or temporary files. They live in the sandbox's tmpfs and go with it.
pub(crate) fn scratch(guest: GuestId, name: &str) -> String {
    format!("/run/{guest}.{name}")
}
