// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds how much more memory this process can use.
//!
//! Linux grants a mapping of almost any size, and the OOM killer then ends a process that pins or
//! touches too much of it. A program that takes a size from its user should check that size first.

use std::path::Path;
use std::{fs, io};

const MIB: u64 = 1 << 20;
/// The memory that is set aside for the rest of the program.
const RESERVED_BYTES: u64 = 16 * MIB;

/// The names of the files in which one version of the cgroup memory controller reports its figures.
struct Controller {
    /// The second field of the controller's line in `/proc/self/cgroup`.
    name: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count the page cache, which the kernel can reclaim.
    page_cache: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        page_cache: ["active_file", "inactive_file"],
    },
    Controller {
        name: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        page_cache: ["total_active_file", "total_inactive_file"],
    },
];

/// Returns the number that follows `name` on a line of `text`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

impl Controller {
    /// Returns the bytes that the cgroup in `folder` has left, if it has a limit.
    fn room(&self, folder: &Path) -> Option<u64> {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        let number = |name| read(name).trim().parse::<u64>().ok();
        let (limit, statistics) = (number(self.limit)?, read("memory.stat"));
        let cached = self
            .page_cache
            .iter()
            .filter_map(|name| field(&statistics, name));
        Some(limit.saturating_sub(number(self.usage)?.saturating_sub(cached.sum())))
    }
}

/// Returns the free memory in bytes: the minimum over the machine and every enclosing cgroup.
fn available(root: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
    let machine = field(&read("proc/meminfo"), "MemAvailable:");
    let mut rooms = Vec::from_iter(machine.map(|kib| kib.saturating_mul(1024)));
    for line in read("proc/self/cgroup").lines() {
        let [_, name, path] = Vec::from_iter(line.splitn(3, ':'))[..] else {
            continue;
        };
        for controller in CONTROLLERS.iter().filter(|known| known.name == name) {
            let (mount, own) = (root.join(controller.mount), path.trim_start_matches('/'));
            let groups = Path::new(own).ancestors();
            rooms.extend(groups.filter_map(|group| controller.room(&mount.join(group))));
        }
    }
    rooms.into_iter().min()
}

/// Fails with [`io::ErrorKind::OutOfMemory`] unless the machine, and this process's cgroups, have
/// room for `bytes` more.
pub fn require_memory(bytes: u64) -> io::Result<()> {
    // Page tables and the driver's list of pinned pages take less than 1% of the memory.
    let usable = |room: u64| room.saturating_sub(RESERVED_BYTES + room / 100);
    match available(Path::new("/")).map(usable) {
        Some(room) if bytes > room => {
            let (needed, room) = (bytes.div_ceil(MIB), room / MIB);
            let message = format!("{needed} MiB are needed, but only {room} MiB are available");
            Err(io::Error::new(io::ErrorKind::OutOfMemory, message))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_machine_and_the_cgroups_decides() {
        let root = std::env::temp_dir().join(format!("ferrule-memory-{}", std::process::id()));
        let after = |files: &[(&str, &str)]| {
            for (name, text) in files {
                fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
                fs::write(root.join(name), text).unwrap();
            }
            available(&root)
        };
        assert_eq!(after(&[]), None);
        let machine = [("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:   10 kB\n")];
        assert_eq!(after(&machine), Some(10_240));
        let version_2 = [
            ("proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n"),
            ("sys/fs/cgroup/outer/memory.max", "9000\n"),
            ("sys/fs/cgroup/outer/memory.current", "5000\n"),
            (
                "sys/fs/cgroup/outer/memory.stat",
                "anon 7\nactive_file 300\ninactive_file 20\n",
            ),
        ];
        assert_eq!(after(&version_2), Some(4320));
        let version_1 = [
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "400\n"),
        ];
        assert_eq!(after(&version_1), Some(600));
        fs::remove_dir_all(root).unwrap();
    }
}
