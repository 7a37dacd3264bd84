// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting, stopping and restarting the adapter, and the effects on its files.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::bad_client::{READ, WRITE, call, connect, message};
use crate::ethernet::{mac, stations};
use crate::pci::Guest;
use crate::{Adapter, PROGRAM};

/// Returns the names and inode numbers of the files in the adapter's directory.
fn files(adapter: &Adapter) -> Vec<(String, u64)> {
    let entries = adapter.folder.as_path().read_dir().unwrap();
    let mut files: Vec<_> = (entries.map(Result::unwrap))
        .map(|entry| (entry.file_name(), entry.metadata().unwrap().ino()))
        .map(|(name, inode)| (name.into_string().unwrap(), inode))
        .collect();
    files.sort();
    files
}

fn has_captured(adapter: &Adapter, body: &[u8]) -> bool {
    let capture = fs::read(adapter.socket("capture")).unwrap();
    capture.windows(body.len()).any(|bytes| bytes == body)
}

#[test]
fn a_signal_removes_the_sockets_and_completes_the_capture() {
    let usual = ["TERM", "INT", "HUP"].map(|signal| (signal, 0));
    let others = ["QUIT", "USR2", "ALRM", "XCPU"].map(|signal| (signal, 1));
    for (signal, status) in usual.into_iter().chain(others) {
        let mut adapter = Adapter::with(&["--pcap", "capture"]);
        let _connected = stations(&adapter);
        assert_eq!(files(&adapter).len(), 5);
        // A terminal or a service manager signals the broker too.
        crate::signal(adapter.broker(), signal);
        adapter.signal(signal);
        assert_eq!(adapter.child.wait().unwrap().code(), Some(status));
        assert_eq!(files(&adapter).len(), 1, "{signal}");
        assert!(has_captured(&adapter, b"here"), "{signal}");
    }
}

/// Without a reply, QEMU and its guest would keep waiting, even though the socket has closed.
#[test]
fn a_command_that_a_killed_adapter_has_left_unanswered_fails() {
    let mut adapter = Adapter::start();
    let mut stream = connect(&adapter);
    let access = [&[0; 12][..], &4_u32.to_ne_bytes()].concat();
    assert_eq!(call(&stream, READ, &access), 0);
    crate::signal(adapter.broker(), "STOP");
    adapter.signal("STOP");
    let pid = Pid::from_child(&adapter.child);
    waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();

    stream.write_all(&message(READ, 32, &access)).unwrap();
    adapter.child.kill().unwrap();
    let mut reply = [[0; 4]; 4];
    stream.read_exact(reply.as_flattened_mut()).unwrap();
    assert_eq!(reply[0], message(READ, 32, &[])[..4]);
    assert_eq!(i32::from_ne_bytes(reply[3]), libc::ESHUTDOWN);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

/// In this case the adapter itself must reply, under its seccomp filter, instead of the broker.
#[test]
fn the_order_to_hang_up_fails_before_the_socket_closes() {
    const CONFIGURATION_SPACE: u32 = 7;
    const HANG_UP: u32 = 9;
    let adapter = Adapter::with(&["--sabotage"]);
    let mut stream = connect(&adapter);
    let fields = [CONFIGURATION_SPACE, 4, HANG_UP].map(u32::to_le_bytes);
    let order = [&0xfc_u64.to_le_bytes(), fields.as_flattened()].concat();
    assert_eq!(call(&stream, WRITE, &order), libc::ESHUTDOWN);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn sighup_is_ignored_under_nohup() {
    let mut adapter = Adapter::with_prelude("trap '' HUP", &[]);
    let status = adapter.proc("status");
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    assert_eq!(
        u64::from_str_radix(ignored.unwrap().trim(), 16).unwrap() & 1,
        1
    );
    adapter.signal("HUP");
    Guest::boot(&adapter, "pci0").assert_works();
    adapter.stop("TERM");
}

#[test]
fn an_unwritable_log_does_not_end_the_adapter() {
    // With faults, the adapter logs their seed as it starts.
    let mut adapter = Adapter::with_prelude("exec 2>/dev/full", &["--loss", "1"]);
    Guest::boot(&adapter, "pci0").assert_works();
    adapter.stop("TERM");
}

#[test]
fn a_capture_that_exceeds_the_file_size_limit_does_not_end_the_adapter() {
    let mut adapter = Adapter::with_prelude("ulimit -f 8", &["--pcap", "capture"]);
    let [a, b, _] = stations(&adapter);
    for _ in 0..100 {
        a.send(mac(1), mac(0), &[7; 4096]);
        assert_eq!(b.body(), [7; 4096]);
    }
    adapter.signal("TERM");
    assert_eq!(adapter.child.wait().unwrap().code(), Some(1));
    assert!(adapter.log().contains("cannot write the capture"));
}

#[test]
fn the_stale_sockets_of_a_killed_adapter_are_replaced() {
    let arguments = ["--uplink", "listen=uplink", "--pcap", "capture"];
    let mut adapter = Adapter::with(&arguments);
    adapter.child.kill().unwrap();
    adapter.child.wait().unwrap();
    assert_eq!(files(&adapter).len(), 6);
    adapter.restart(&arguments);
    Guest::boot(&adapter, "pci0").assert_works();
    adapter.stop("TERM");
    assert_eq!(files(&adapter).len(), 1);
}

#[test]
fn a_refused_start_changes_nothing_of_the_running_adapter() {
    let mut adapter = Adapter::with(&["--pcap", "capture"]);
    let [a, b, _] = stations(&adapter);
    a.send(mac(1), mac(0), b"before");
    assert_eq!(b.body(), b"before");
    while !has_captured(&adapter, b"before") {
        std::thread::yield_now();
    }
    fs::write(adapter.socket("older"), "an older capture").unwrap();
    let before = files(&adapter);
    for (sockets, capture, message) in [
        ("net=net0", "capture", "net0: a running program"),
        ("net=new,pci=pci0", "older", "pci0: a running program"),
        ("net=new,pci=pci0", "newer", "pci0: a running program"),
        ("net=new", "capture", "capture: another adapter"),
    ] {
        let output = Command::new("timeout")
            .current_dir(adapter.folder.as_path())
            .args(["60", PROGRAM, "--pcap", capture])
            .arg(format!("--port=mac=02:00:00:00:00:09,{sockets}"))
            .output()
            .unwrap();
        assert!(has_captured(&adapter, b"before"));
        assert_eq!(files(&adapter), before);
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && error.contains(message),
            "{error}"
        );
    }
    assert_eq!(
        fs::read(adapter.socket("older")).unwrap(),
        b"an older capture"
    );
    a.send(mac(1), mac(0), b"after");
    assert_eq!(b.body(), b"after");
    adapter.stop("TERM");
    assert!(has_captured(&adapter, b"before") && has_captured(&adapter, b"after"));
}

#[test]
fn a_file_that_has_replaced_a_socket_is_not_removed() {
    let mut adapter = Adapter::start();
    fs::remove_file(adapter.socket("net1")).unwrap();
    fs::write(adapter.socket("net1"), "kept").unwrap();
    adapter.stop("TERM");
    assert_eq!(fs::read(adapter.socket("net1")).unwrap(), b"kept");
    assert_eq!(files(&adapter).len(), 1);
}
