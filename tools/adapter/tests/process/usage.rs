// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the program tells someone who runs it without the lab.

use std::fs;
use std::io::BufRead;
use std::os::fd::AsRawFd;
use std::process::Command;

use crate::ethernet::{BROADCAST, mac, stations};
use crate::pci::{Guest, RAM};
use crate::{Adapter, PROGRAM, folder};

#[test]
fn qemus_arguments_are_printed_for_each_port_and_nothing_is_started() {
    let folder = folder();
    let output = Command::new(PROGRAM)
        .current_dir(folder.as_path())
        .args(["--qemu-args", "--port=mac=02:00:00:00:00:01,net=/a b,pci=c"])
        .arg("--port=mac=02:00:00:00:00:02,net=/d")
        .output()
        .unwrap();
    assert!(output.status.success());
    let words = |line: Result<String, _>| shlex::split(&line.unwrap()).unwrap();
    let lines: Vec<_> = output.stdout.lines().map(words).collect();
    let socket = folder.as_path().canonicalize().unwrap().join("c");
    assert!(lines[0][1].ends_with(",addr.path=/a b"));
    assert!(lines[0][5].contains(&format!(r#""path":"{}""#, socket.display())));
    assert!(lines[0][9].ends_with("share=on"));
    assert_eq!(
        lines[1][2..],
        [
            "-device",
            "virtio-net-pci,netdev=rdma,mac=02:00:00:00:00:02"
        ]
    );
    assert_eq!(folder.as_path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_qemu_without_vfio_user_is_named() {
    let folder = folder();
    let qemus = [
        ("\x7fELF vfio-user-pci", false),
        ("\x7fELF vfio-pci", true),
        ("#!/bin/sh", false),
    ];
    for (qemu, warns) in qemus {
        fs::write(folder.as_path().join("qemu-system-x86_64"), qemu).unwrap();
        let output = Command::new(PROGRAM)
            .env("PATH", folder.as_path())
            .args(["--qemu-args", "--port=mac=02:00:00:00:00:01,net=a,pci=b"])
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(message.contains("install QEMU"), warns, "{message}");
        assert!(output.status.success() && !output.stdout.is_empty());
    }
}

#[test]
fn a_signal_shows_the_ports() {
    let mut adapter = Adapter::with(&["--uplink", "listen=uplink"]);
    let _connected = (stations(&adapter), Guest::boot(&adapter, "pci0"));
    adapter.signal("USR1");
    let lines = (&mut adapter.output).lines().map(Result::unwrap);
    assert_eq!(
        lines
            .take_while(|line| !line.is_empty())
            .collect::<Vec<_>>(),
        [
            "port 02:00:00:00:00:00: connected",
            "  driver: running",
            "port 02:00:00:00:00:01: connected",
            "port 02:00:00:00:00:02: connected",
            "uplink: waiting",
        ]
    );
    adapter.stop("TERM");
}

#[test]
fn a_guest_with_another_mac_is_told_the_right_one() {
    for (source, warnings) in [(mac(0), 0), (mac(7), 1)] {
        let adapter = Adapter::start();
        let [a, b, _] = stations(&adapter);
        for _ in 0..2 {
            a.send(BROADCAST, source, b"hello");
            assert_eq!(b.body(), b"hello");
        }
        let advice = "give its virtio-net-pci device mac=02:00:00:00:00:00";
        assert_eq!(adapter.log().matches(advice).count(), warnings);
    }
}

#[test]
fn memory_that_is_not_shared_is_named() {
    let adapter = Adapter::start();
    let mut guest = Guest::boot(&adapter, "pci0");
    // This client always sends a descriptor, so it sends one that holds no memory.
    let useless = guest.interrupt.as_raw_fd();
    guest.client.dma_map(0, RAM.into(), 4096, useless).unwrap();
    guest.ring();
    guest.settle();
    assert!(adapter.log().contains("memory-backend-memfd with share=on"));
}
