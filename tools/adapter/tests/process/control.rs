// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The control sockets, through `ferrule-ctl`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::{fs, thread};

use ferrule_control::{Client, Orders};
use serde_json::{Value, json};

use crate::Adapter;
use crate::ethernet::{Station, mac, stations};
use crate::network::wait_for_path;

fn start(arguments: &[&str]) -> Adapter {
    Adapter::with(&[&["--control", "control"], arguments].concat())
}

impl Adapter {
    /// Runs `ferrule-ctl`, and returns its output or its error message.
    fn try_ctl(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule-ctl"));
        command.current_dir(self.folder.as_path());
        let output = command
            .env("FERRULE_CONTROL", "control")
            .args(line.split(' '))
            .output();
        let output = output.unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    }

    #[track_caller]
    fn ctl(&self, line: &str) -> String {
        self.try_ctl(line).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let error = self.try_ctl(line).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }

    /// Returns one field of each port's status.
    fn ports(&self, pointer: &str) -> Value {
        let status: Value = serde_json::from_str(&self.ctl("status --json")).unwrap();
        let ports = status["ports"].as_array().unwrap().iter();
        ports
            .map(|port| port.pointer(pointer).cloned().unwrap_or_default())
            .collect()
    }

    fn files(&self) -> usize {
        self.folder.as_path().read_dir().unwrap().count()
    }
}

#[test]
fn the_socket_is_private_and_is_removed_at_the_exit() {
    let mut adapter = start(&[]);
    let mode = adapter
        .socket("control")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    adapter.ctl("add-ports mac=02:00:00:00:00:09,net=net9,pci=pci9,control=control9");
    adapter.stop("TERM");
    assert_eq!(adapter.files(), 0);
    adapter.refuses("status", "cannot reach an adapter at control");
}

#[test]
fn a_pulled_cable_passes_no_frame_and_shows_in_the_status() {
    let adapter = start(&[]);
    let [a, b, c] = stations(&adapter);
    adapter.ctl("link guest3 down");
    b.send(mac(2), mac(1), b"lost");
    b.send(mac(0), mac(1), b"passed");
    assert_eq!(a.body(), b"passed");
    assert_eq!(adapter.ports("/up"), json!([true, true, false]));
    assert!(
        adapter
            .ctl("status")
            .contains("guest3:1  down, 02:00:00:00:00:02\n")
    );
    adapter.ctl("link guest3 up --direction rx --delay 1ms");
    b.send(mac(2), mac(1), b"late");
    assert_eq!(c.body(), b"late");
    assert_eq!(
        adapter.ports("/rx/faults/delay"),
        json!([null, null, "1ms"])
    );
}

#[test]
fn qemus_monitor_is_told_about_a_cable() {
    let adapter = start(&[
        "--port",
        "mac=02:00:00:00:00:03,net=net3,guest=vm,monitor=monitor",
    ]);
    let listener = UnixListener::bind(adapter.socket("monitor")).unwrap();
    let monitor = thread::spawn(move || {
        [(); 2].map(|()| {
            let (mut stream, mut line) = (listener.accept().unwrap().0, String::new());
            stream.write_all(b"QEMU\r\n(qemu) ").unwrap();
            BufReader::new(&stream).read_line(&mut line).unwrap();
            stream.write_all(b"echo\r\n(qemu) ").unwrap();
            line
        })
    });
    let stations = [1, 3].map(|port| Station::connect(&adapter, port));
    wait_for_path(&stations[0], &stations[1]);
    adapter.ctl("link vm down");
    adapter.ctl("heal");
    assert_eq!(
        monitor.join().unwrap(),
        ["set_link rdma off\n", "set_link rdma on\n"]
    );
}

#[test]
fn ports_come_and_go_and_leave_nothing() {
    let adapter = start(&[]);
    let (files, descriptors, old) = (
        adapter.files(),
        adapter.descriptors(),
        Station::connect(&adapter, 1),
    );
    for _ in 0..10 {
        adapter.ctl("add-ports guest=vm,mac=02:00:00:00:00:09,net=net9,pci=pci9");
        assert_eq!(adapter.ports("/name")[3], "vm:1");
        let new = Station::connect(&adapter, 9);
        wait_for_path(&old, &new);
        wait_for_path(&new, &old);
        adapter.ctl("remove-ports vm");
        assert_eq!(adapter.files(), files);
    }
    assert!(adapter.descriptors() <= descriptors + 2);
    adapter.refuses("remove-ports vm", "there is no guest called vm");
}

#[test]
fn ports_that_cannot_all_be_added_change_nothing() {
    let adapter = start(&[]);
    fs::write(adapter.socket("taken"), "kept").unwrap();
    let (files, names) = (adapter.files(), adapter.ports("/name"));
    for (second, cause) in [
        ("mac=02:00:00:00:00:01,net=b", "two ports have the address"),
        ("mac=02:00:00:00:00:08,net=taken", "is not a socket"),
        ("mac=02:00:00:00:00:08,net=net1", "net1"),
        ("mac=02:00:00:00:00:08,net=b,guest=guest1", "guest1"),
        ("mac=02:00,net=b", "not a MAC address"),
    ] {
        adapter.refuses(
            &format!("add-ports mac=02:00:00:00:00:09,net=a,pci=p {second}"),
            cause,
        );
        assert_eq!(
            (adapter.files(), adapter.ports("/name")),
            (files, names.clone()),
            "{second}"
        );
    }
    let [a, b, _] = stations(&adapter);
    wait_for_path(&a, &b);
}

#[test]
fn a_capture_has_the_frames_between_its_start_and_its_stop() {
    let adapter = start(&[]);
    let [a, b, _] = stations(&adapter);
    adapter.refuses("stop-capture", "no capture is running");
    adapter.refuses("start-capture no/file", "cannot write the capture");
    let made = Command::new("mkfifo").arg(adapter.socket("pipe")).status();
    assert!(made.unwrap().success());
    adapter.refuses("start-capture pipe", "nothing is reading it");
    for (body, next) in [
        ("before", "start-capture file"),
        ("during", "stop-capture"),
        ("beyond", "status"),
    ] {
        a.send(mac(1), mac(0), body.as_bytes());
        assert_eq!(b.body(), body.as_bytes());
        if body == "during" {
            adapter.refuses("start-capture other", "is running");
        }
        adapter.ctl(next);
    }
    let file = fs::read(adapter.socket("file")).unwrap();
    assert!(file.len() == 24 + 16 + 14 + 6 && file.ends_with(b"during"));
    assert!(!adapter.socket("other").exists());
}

#[test]
fn a_scenario_with_a_bad_line_changes_nothing() {
    let adapter = start(&[]);
    fs::write(
        adapter.socket("bad"),
        "0 link guest1 down\n1ms link guest9 down\n",
    )
    .unwrap();
    adapter.refuses("scenario bad", "bad:2: there is no guest9");
    assert_eq!(adapter.ports("/up"), json!([true, true, true]));
    fs::write(
        adapter.socket("good"),
        "2ms link guest1 up\n0 link guest1 down\n1ms link guest2 down",
    )
    .unwrap();
    adapter.ctl("scenario good");
    assert_eq!(adapter.ports("/up"), json!([true, false, true]));
}

#[test]
fn a_guest_may_inject_faults_but_not_touch_the_hosts_files() {
    let adapter = start(&["--port", "mac=02:00:00:00:00:03,net=net3,control=own"]);
    adapter.ctl("--control own link guest1 down");
    assert_eq!(adapter.ports("/up")[0], false);
    let files = adapter.files();
    for order in [
        "start-capture file",
        "add-ports mac=02:00:00:00:00:09,net=a",
        "remove-ports guest1",
    ] {
        adapter.refuses(&format!("--control own {order}"), "only the host may");
    }
    assert_eq!(adapter.files(), files);

    let mut guest = Client::new(UnixStream::connect(adapter.socket("own")).unwrap());
    guest.status().unwrap();
    adapter.ctl("remove-ports guest4");
    assert_eq!(guest.status().unwrap_err(), "this guest has been removed");
}
