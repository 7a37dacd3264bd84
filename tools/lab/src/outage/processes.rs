// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the processes of a run among the descendants of its lab.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use rustix::process::Pid;

use crate::guest_id::GuestId;

pub(super) struct Processes {
    pub(super) supervisor: Pid,
    pub(super) adapter: Pid,
    /// The QEMUs of guest 1 and guest 2.
    pub(super) qemus: [Pid; 2],
}

impl Processes {
    /// Finds the processes of a run whose guests have booted.
    pub(super) fn of(lab: Pid) -> Result<Self> {
        let family = descendants(lab);
        let find = |what: &str, matches: &dyn Fn(&[&str]) -> bool| {
            let found = family.iter().copied().find(|&process| {
                let line = read(process, "cmdline");
                matches(&Vec::from_iter(line.split_terminator('\0')))
            });
            found.with_context(|| format!("the run has no {what}"))
        };
        let qemu = |guest: GuestId| {
            let name = guest.to_string();
            find("QEMU", &|words| {
                words.windows(2).any(|pair| pair == ["-name", &name])
            })
        };
        Ok(Self {
            supervisor: find("supervisor", &|words| matches!(words, [_, "supervise"]))?,
            adapter: find("adapter", &|words| {
                (words.first()).is_some_and(|program| program.ends_with("/ferrule-adapter"))
            })?,
            qemus: [qemu(GuestId(1))?, qemu(GuestId(2))?],
        })
    }
}

/// Returns the path of a file in a process's folder in /proc.
pub(super) fn path(process: Pid, file: &str) -> PathBuf {
    format!("/proc/{}/{file}", process.as_raw_nonzero()).into()
}

/// Reads a file in a process's folder in /proc. Returns an empty string if the process has exited.
fn read(process: Pid, file: &str) -> String {
    fs::read_to_string(path(process, file)).unwrap_or_default()
}

fn descendants(ancestor: Pid) -> Vec<Pid> {
    let pid = |text: &str| Pid::from_raw(text.trim().parse().ok()?);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let parents = Vec::from_iter(entries.filter_map(|entry| {
        let process = pid(entry.file_name().to_str()?)?;
        let status = read(process, "status");
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Some((process, pid(parent)?))
    }));
    let (mut found, mut unvisited) = (Vec::new(), vec![ancestor]);
    while let Some(next) = unvisited.pop() {
        for &(child, _) in parents.iter().filter(|(_, parent)| *parent == next) {
            found.push(child);
            unvisited.push(child);
        }
    }
    found
}
