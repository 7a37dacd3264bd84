// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Several adapters, faults, the control socket, captures and uplinks.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::*;

/// Runs the helper's `traffic` with `arguments` on the fabric called `name`.
#[track_caller]
fn traffic(name: &str, arguments: &str) {
    run(&mut case(name, &format!("traffic {arguments}"))).assert_success();
}

fn count(port: &Value, direction: &str, what: &str) -> u64 {
    port[direction][what].as_u64().unwrap()
}

fn dropped(fabric: &Fabric) -> u64 {
    let of_port = |port| count(port, "tx", "dropped") + count(port, "rx", "dropped");
    fabric.ports().iter().map(of_port).sum()
}

/// Returns how many frames in a capture go to the UDP port of RoCEv2.
fn roce_frames(path: &Path) -> usize {
    let bytes = fs::read(path).unwrap();
    let (mut rest, mut count) = (&bytes[24..], 0);
    while !rest.is_empty() {
        let length = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
        count += usize::from(rest[16..][36..38] == 4791u16.to_be_bytes());
        rest = &rest[16 + length..];
    }
    count
}

#[test]
fn traffic_passes_between_adapters() {
    let name = unique_name();
    let (_first, fabric) = Run::hold(&format!("{name} --adapters 4"));
    traffic(&name, "1 3 5");
    let is_used = |port: &Value| count(port, "tx", "bytes") > 0 && count(port, "rx", "bytes") > 0;
    assert_eq!(
        Vec::from_iter(fabric.ports().iter().map(is_used)),
        [false, true, false, true]
    );
}

#[test]
fn the_status_has_two_processes_of_one_adapter() {
    let name = unique_name();
    let (_first, fabric) = Run::hold(&name);
    let mut pair = Run::start(&mut case(&name, "traffic 0 0 1"));
    let (line, qps, text) = (pair.line(), fabric.qps(), fabric.order("status"));
    let (a, b) = line.split_once(' ').unwrap();
    for (own, peer) in [(a, b), (b, a)] {
        let qp = qps
            .iter()
            .find(|qp| qp["qpn"].as_u64() == own.parse().ok())
            .unwrap();
        assert_eq!((&qp["type"], &qp["state"]), (&"RC".into(), &"RTS".into()));
        assert_eq!(qp["peer"]["qpn"].as_u64(), peer.parse().ok());
        assert_eq!(qp["peer"]["port"], "host:1");
        assert!(text.contains(own), "{text}");
    }
    pair.finish().assert_success();
    assert!(fabric.qps().is_empty());
}

#[test]
fn loss_from_an_option_or_an_order_drops_frames() {
    for devices in ["0 0", "0 1"] {
        for (option, order) in [("--loss 4", "status"), ("", "link host loss")] {
            let name = unique_name();
            let (_first, fabric) = Run::hold(&format!("{name} --adapters 2 --seed 1 {option}"));
            fabric.order(&order.replace("loss", "--direction tx --loss 4"));
            traffic(&name, &format!("{devices} 10"));
            assert_ne!(dropped(&fabric), 0, "{devices} {option}");
        }
    }
}

#[test]
fn delay_from_an_option_or_an_order_holds_frames_back() {
    for (option, order) in [("--delay 10s", "status"), ("", "link host --delay 10s")] {
        let name = unique_name();
        let (_first, fabric) = Run::hold(&format!("{name} {option}"));
        fabric.order(order);
        // The requester gives up before its first frame has arrived.
        run(&mut case(&name, "unanswered")).assert_success();
        assert_eq!(dropped(&fabric), 0);
    }
}

#[test]
fn a_pulled_cable_raises_port_events() {
    run(&mut case("--adapters 2", "link_down")).assert_success();
}

#[test]
fn a_killed_adapter_flushes_and_can_be_healed() {
    run(&mut case("--adapters 2", "adapter_death")).assert_success();
}

#[test]
fn a_failed_qp_leaves_the_others_working() {
    run(&mut case("--adapters 2", "failed_qp")).assert_success();
}

#[test]
fn a_scenario_starts_before_the_command_and_ends_with_it() {
    let directory = tempfile::tempdir().unwrap();
    let play = |text, mut command: std::process::Command| {
        fs::write(directory.path().join("file"), text).unwrap();
        run(command.current_dir(&directory)).assert_success()
    };
    let options = "--adapters 2 --scenario file";
    let state = command(
        options,
        &["cat", "/sys/class/infiniband/ferrule1/ports/1/state"],
    );
    assert_eq!(play("0s link host:2 down\n1000s heal", state), "1: DOWN\n");
    play(
        "0s link host:2 down\n100ms heal",
        case(options, "link_comes_up"),
    );
}

#[test]
fn frames_are_captured_from_the_start_or_on_order() {
    let (directory, name) = (tempfile::tempdir().unwrap(), unique_name());
    let mut whole = case("--pcap whole", "traffic 0 0 1");
    run(whole.current_dir(&directory)).assert_success();
    // Each of the four WRs has a request and a response.
    assert!(roce_frames(&directory.path().join("whole")) >= 8);

    let _first = Run::hold(&name);
    let script = "ferrule-ctl start-capture part; \"$0\" traffic 0 0 1; ferrule-ctl stop-capture";
    run(shell(&name, script).arg(helper()).current_dir(&directory)).assert_success();
    assert!(roce_frames(&directory.path().join("part")) >= 8);
}

#[test]
fn the_control_socket_takes_orders_from_outside() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let (first, fabric) = Run::hold(&format!("--control {}", socket.display()));
    ctl(&socket, "link host down").assert_success();
    assert_eq!(fabric.ports()[0]["up"], false);
    ctl(&socket, "link host:2 down").assert(1, "host");
    first.finish().assert_success();
    assert!(!socket.exists());
}

/// Returns whether a line of `/proc/PID/syscall` is that of `sem_wait`. A mutex uses no clock.
fn is_in_semaphore(line: &str) -> bool {
    let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME;
    let words = Vec::from_iter(line.split(' '));
    words[0] == libc::SYS_futex.to_string() && words[2] == format!("{operation:#x}")
}

#[test]
fn an_uplink_joins_two_fabrics() {
    let directory = tempfile::tempdir().unwrap();
    let [(server, _first, near), (client, _second, far)] =
        [("listen", 1), ("connect", 2)].map(|(role, host)| {
            let (name, socket) = (unique_name(), directory.path().join("socket"));
            let uplink = format!("--uplink {role}={}", socket.display());
            let (run, fabric) = Run::hold(&format!("{name} {uplink} --address 198.51.100.{host}"));
            (name, run, fabric)
        });
    let is_connected =
        |fabric: &Fabric| fabric.ports().iter().all(|port| port["connected"] == true);
    wait_until(|| is_connected(&near) && is_connected(&far));

    let rping = "rping -a 198.51.100.1 -C 3 -v -V";
    let mut server = Run::start(&mut shell(&server, &format!("echo $$; exec {rping} -s")));
    // The main thread first waits on a semaphore when it is listening.
    let syscall = format!("/proc/{}/syscall", server.line());
    wait_until(|| is_in_semaphore(&fs::read_to_string(&syscall).unwrap()));
    let output = run(&mut shell(&client, &format!("{rping} -c"))).assert_success();
    assert_eq!(output.matches("ping data: rdma-ping-").count(), 3);
    assert!(count(&near.ports()[0], "rx", "bytes") > 0);
}
