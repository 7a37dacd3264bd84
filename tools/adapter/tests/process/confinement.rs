// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The isolation of the adapter from the host, and of other users from the adapter.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::Adapter;
use crate::ethernet::stations;

/// Returns a numeric field of a task's `status` file in `/proc`.
fn field(status: &str, name: &str) -> u32 {
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    line.unwrap().trim().parse().unwrap()
}

#[test]
fn every_thread_is_under_seccomp_in_every_mode() {
    // The tests themselves may run under a container's filter.
    let own = fs::read_to_string("/proc/thread-self/status").unwrap();
    let inherited = field(&own, "Seccomp_filters:");
    for arguments in [
        "",
        "--mode iwarp",
        "--pcap capture --loss 1",
        "--uplink listen=near --uplink connect=far",
    ] {
        let adapter = Adapter::with(&arguments.split_whitespace().collect::<Vec<_>>());
        // A connection starts a thread of its own.
        let _connected = stations(&adapter);
        let tasks = fs::read_dir(format!("/proc/{}/task", adapter.child.id())).unwrap();
        // The thread for orders may end meanwhile, because there is no control socket.
        let filters: Vec<_> = tasks
            .filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok())
            .map(|status| field(&status, "Seccomp_filters:"))
            .collect();
        assert!(filters.len() >= 9, "{arguments}: {filters:?}");
        assert_eq!(filters, vec![inherited + 1; filters.len()], "{arguments}");
    }
}

#[test]
fn sockets_and_captures_are_private_whatever_the_umask() {
    let adapter = Adapter::with(&["--uplink", "listen=uplink", "--pcap", "capture"]);
    for name in ["net0", "pci0", "net1", "uplink", "capture"] {
        let mode = adapter.socket(name).metadata().unwrap().mode();
        assert_eq!(mode & 0o7777, 0o600, "{name}");
    }
}
