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
    use crate::options::Arch;

    /// The run's folder, which outlasts it.
    pub(super) const LOGS: &str = "/run/logs";
    /// Holds the shared folders, by their 9p tags.
    pub(super) const SHARES: &str = "/run/shares";
    /// The file that `--pcap` names.
    pub(super) const CAPTURE: &str = "/run/capture";
    /// The file that `--trace` names.
    pub(super) const TRACE: &str = "/run/trace";
    /// Holds the lab, the adapter and the plan, and a folder for each architecture.
    pub(super) const STAGE: &str = "/run/stage";

    /// The image folder of an architecture's kernel.
    pub(super) fn kernel(arch: Arch) -> String {
        format!("/run/kernel-{arch}")
    }

    /// What an architecture's guests see as their root.
    pub(super) fn guest_root(arch: Arch) -> String {
        format!("/run/guest-{arch}")
    }
}

/// One of a guest's sockets or temporary files. They live in the sandbox's tmpfs and go with it.
pub(crate) fn scratch(guest: GuestId, name: &str) -> String {
    format!("/run/{guest}.{name}")
}
