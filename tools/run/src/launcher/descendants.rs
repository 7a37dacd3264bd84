// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ending whatever the command has left behind.

use std::fs;
use std::path::Path;

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

/// What `/proc` says of a process.
struct Identity {
    parent: i32,
    /// The process's ID in each PID namespace, from that of `/proc` down to its own.
    pids: Vec<i32>,
}

impl Identity {
    fn read(directory: &Path) -> Option<Self> {
        let status = fs::read(directory.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            Some(Vec::from_iter(line.split_whitespace().flat_map(str::parse)))
        };
        Some(Self {
            parent: *field("PPid:")?.first()?,
            pids: field("NSpid:").or_else(|| field("Pid:"))?,
        })
    }
}

/// Returns the children of this process, even if `/proc` belongs to an outer PID namespace.
fn children() -> Option<Vec<Pid>> {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    // This fails if there is no child, which spares most runs the search.
    process::waitid(WaitId::All, look).ok()?;
    let own = Identity::read(Path::new("/proc/self"))?.pids;
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let all = entries.filter_map(|entry| Identity::read(&entry.path()));
    let children = all.filter(|it| own.first() == Some(&it.parent));
    let pids = children.filter_map(|it| Pid::from_raw(*it.pids.get(own.len() - 1)?));
    Some(pids.collect())
}

/// Kills every descendant of this process but `spared`. This process is a subreaper, so an orphan
/// becomes its child.
pub(super) fn kill_all_but(spared: Option<Pid>) {
    while let Some(mut killed) = children() {
        killed.retain(|pid| {
            Some(*pid) != spared && process::kill_process(*pid, Signal::KILL).is_ok()
        });
        if killed.is_empty() {
            return;
        }
        // The order is free, because the first process of a PID namespace ends only after the
        // others.
        while !killed.is_empty() {
            match process::wait(WaitOptions::empty()) {
                Ok(Some((reaped, _))) => killed.retain(|pid| *pid != reaped),
                _ => break,
            }
        }
    }
}
