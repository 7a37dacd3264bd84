// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Using the adapter without the lab: `--qemu-args`, the report and the advice in the log.

use std::fs;
use std::io::BufRead;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};

use ferrule_qemu::Monitor;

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
            "virtio-net-pci,netdev=rdma,mac=02:00:00:00:00:02,speed=100000,duplex=full"
        ]
    );
    assert_eq!(folder.as_path().read_dir().unwrap().count(), 0);
}

/// A QEMU that is attached to an adapter by the arguments of `--qemu-args`.
struct Qemu {
    monitor: Monitor,
    child: Child,
    adapter: Adapter,
}

impl Qemu {
    /// Starts a QEMU whose CPUs are stopped, with the user's `own` arguments before the printed
    /// ones.
    fn start(own: &str) -> Self {
        let adapter = Adapter::start();
        let folder = adapter.folder.as_path();
        let printed = Command::new(PROGRAM)
            .current_dir(folder)
            .args([
                "--qemu-args",
                "--port=mac=02:00:00:00:00:00,net=net0,pci=pci0",
            ])
            .output()
            .unwrap();
        let listener = UnixListener::bind(adapter.socket("monitor")).unwrap();
        let child = Command::new("qemu-system-x86_64")
            .current_dir(folder)
            .args("-S -nodefaults -display none -monitor unix:monitor".split(' '))
            .args(own.split_whitespace())
            .args(shlex::split(&String::from_utf8(printed.stdout).unwrap()).unwrap())
            .stdin(Stdio::null())
            .spawn();
        let mut child = child.expect("these tests need QEMU 11.1: use `ferrule-lab exec`");
        listener.set_nonblocking(true).unwrap();
        let socket = loop {
            if let Ok((socket, _)) = listener.accept() {
                break socket;
            }
            assert_eq!(child.try_wait().unwrap(), None, "QEMU refused `{own}`");
            std::thread::sleep(std::time::Duration::from_millis(10));
        };
        Self {
            monitor: Monitor::new(socket).expect(own),
            child,
            adapter,
        }
    }

    fn execute(&mut self, command: &str) -> String {
        self.monitor.execute(command).unwrap()
    }

    /// Returns the QOM path of the RDMA device.
    fn device_path(&mut self) -> String {
        let parent = "/machine/peripheral-anon";
        let children = self.execute(&format!("qom-list {parent}"));
        let mut children = children.lines();
        let name = children.find_map(|line| line.strip_suffix(" (child<vfio-user-pci>)"));
        format!("{parent}/{}", name.unwrap())
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn qemu_refuses_migration_and_snapshots() {
    let mut qemu = Qemu::start("");
    for command in ["migrate file:state", "savevm snapshot"] {
        let refusal = qemu.execute(command);
        assert!(
            refusal.contains("Migration is disabled"),
            "{command}: {refusal}"
        );
    }
    assert!(!qemu.adapter.socket("state").exists());
}

#[test]
fn the_device_cannot_be_unplugged() {
    let mut qemu = Qemu::start("-device pcie-root-port,chassis=1");
    let devices = qemu.execute("info pci");
    assert!(devices.contains("1ded:107f"), "{devices}");
    let path = qemu.device_path();
    let refusal = qemu.execute(&format!("device_del {path}"));
    assert!(refusal.contains("does not support hotplug"), "{refusal}");
    // These are the port writes by which a guest's ACPI code selects a bus and ejects a slot.
    for bus in 0..2 {
        for slot in 0..32 {
            assert_eq!(qemu.execute(&format!("o /w 0xcd0 {bus}")), "");
            assert_eq!(qemu.execute(&format!("o /w 0xcc8 {}", 1u32 << slot)), "");
        }
    }
    assert_eq!(qemu.execute("info pci"), devices);
}

#[test]
fn qemu_waits_more_than_a_week_for_a_paused_adapter() {
    let mut qemu = Qemu::start("");
    let path = qemu.device_path();
    let timeout = qemu.execute(&format!("qom-get {path} x-msg-timeout"));
    // QEMU would take a larger number of milliseconds for a negative one.
    let usable = 7 * 86_400_000..=i64::from(i32::MAX);
    assert!(usable.contains(&timeout.parse().unwrap()), "{timeout}");
}

#[test]
fn the_arguments_leave_the_processors_and_the_accelerator_to_the_user() {
    for (own, cpus) in [
        ("-smp 1,maxcpus=2 -accel tcg,thread=multi -m 1G", 1),
        ("-smp 3 -machine q35,accel=tcg", 3),
        ("-smp sockets=1,cores=2,threads=2", 4),
    ] {
        let list = Qemu::start(own).execute("info cpus");
        assert_eq!(list.lines().count(), cpus, "{own}: {list}");
    }
}

#[test]
fn a_qemu_without_vfio_user_causes_a_warning() {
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
fn sigusr1_prints_the_ports() {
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
fn unshared_guest_memory_is_explained_in_the_log() {
    let adapter = Adapter::start();
    let mut guest = Guest::boot(&adapter, "pci0");
    // This client always sends a file descriptor, so give it one that cannot be mapped.
    let useless = guest.interrupt.as_raw_fd();
    guest.client.dma_map(0, RAM.into(), 4096, useless).unwrap();
    guest.ring_doorbells();
    guest.wait_for_round();
    assert!(adapter.log().contains("memory-backend-memfd with share=on"));
}
