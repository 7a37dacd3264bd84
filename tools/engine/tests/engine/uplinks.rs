// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Transfers between two engines, through each kind of uplink that an engine polls.

use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ferrule_engine::{Config, Engine, Nic};
use ferrule_fabric::{Connector, Sockets, Uplink};
use ferrule_hw::cmd::{ConfigureMtu, Service};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::sqe::{Operation, SendExtra};
use ferrule_testing::extended::{Qp, connect};
use ferrule_testing::guest::{Guest, RAM_SIZE, mac};
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, sub_sge};
use vmm_sys_util::tempdir::TempDir;

/// The index of each engine's uplink in its switch.
const UPLINK: usize = 1;
/// Lengths on both sides of one packet, of one coalesced frame, and of a QP's window.
const LENGTHS: [u32; 8] = [
    0,
    1,
    4096,
    4097,
    60 << 10,
    (60 << 10) + 1,
    300_001,
    1_500_000,
];

pub(super) fn folder() -> TempDir {
    TempDir::new_with_prefix(std::env::temp_dir().join("ferrule")).unwrap()
}

/// Calls `is_done` until it returns true, and panics if that never happens.
#[track_caller]
pub(super) fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(120), "it hangs");
        thread::yield_now();
    }
}

/// Returns a guest on each of two engines, which have these `--uplink` options.
fn linked(options: [String; 2], sockets: &mut Sockets) -> [Guest; 2] {
    let guests = [0, 1].map(|number| {
        let mut engine = Engine::new(Config::default(), || {});
        (engine.add_guest("guest", &[Nic::Rdma(vec![mac(number)])])).unwrap();
        let (port, switch) = (engine.add_uplink(), Arc::clone(engine.switch()));
        let uplink = options[usize::from(number)].parse::<Uplink>().unwrap();
        let uplink = uplink.open(sockets).unwrap();
        thread::spawn(move || uplink.serve(&switch, port, Connector::connect));
        let [guest] = Guest::attach_from(engine, number, RAM_SIZE);
        guest
    });
    wait_until(|| (guests.iter()).all(|it| it.switch.link_state(UPLINK).connected));
    guests
}

/// Runs both engines until `qp` has a CQE. Now and then they stop polling, as before a sleep.
fn complete(qp: &Qp<'_>, other: &Guest) -> Completion {
    let (mut cqes, mut turns) = (Vec::new(), 0);
    wait_until(|| {
        // Time passes for the pauses between read responses, but never for an ACK timeout.
        for guest in [qp.guest, other] {
            let soon = guest.deadline().map(|due| due.saturating_sub(guest.now()));
            guest.run_for(soon.filter(|it| it.as_millis() == 0).unwrap_or_default());
        }
        other.run_until_idle();
        cqes = qp.poll();
        turns += 1;
        if turns % 3 == 0 {
            [qp.guest, other].into_iter().for_each(Guest::stop_polling);
        }
        !cqes.is_empty()
    });
    assert_eq!((cqes.len(), cqes[0].status), (1, Status::Success));
    cqes[0]
}

/// Moves messages of every length with every operation, and checks the data and the CQEs.
fn transfer([a, b]: &[Guest; 2], mtu: u32) {
    for guest in [a, b] {
        guest.exec(ConfigureMtu { mtu });
    }
    let [ours, theirs] = connect(a, b, Service::Reliable);
    let source = a.pattern_mr(LENGTHS[7] + 1);
    for length in LENGTHS {
        let from = sub_sge(source, 1, length);
        let (payload, expected) = (gather(&[from]), a.contents(from));
        let targets = [(); 3].map(|()| sub_sge(b.alloc_mr(length + 3), 3, length));
        ours.post_send(rdma_write(from, targets[0]));
        complete(&ours, b);
        let (immediate, to) = (Some(7), remote(targets[1]));
        let write = Operation::Write {
            payload,
            immediate,
            to,
        };
        let extra = SendExtra::Immediate(7);
        for operation in [write, Operation::Send { payload, extra }] {
            theirs.post_recv(&targets[2..]);
            ours.post_send(operation);
            complete(&ours, b);
            let received = complete(&theirs, a);
            assert_eq!((received.length, received.value), (length, 7));
        }
        assert!(
            targets.iter().all(|it| b.contents(*it) == expected),
            "{length}"
        );
        theirs.post_send(rdma_read(from, targets[0]));
        b.write(targets[0].address, &vec![0; length as usize]);
        complete(&theirs, a);
        assert!(b.contents(targets[0]) == expected, "{length}");
    }
}

/// Checks transfers that cut through the switches, and then ones that either switch must look at.
fn check_uplink(options: [String; 2]) {
    let mut sockets = Sockets::private();
    let guests = linked(options, &mut sockets);
    transfer(&guests, 4200);
    transfer(&guests, 1500);
    for (own, other) in [(0, 1), (1, 0)].map(|(own, other)| (&guests[own], &guests[other])) {
        let (sent, received) = (own.stats(), other.stats());
        assert_eq!(
            (sent.tx_bytes, sent.tx_packets),
            (received.rx_bytes, received.rx_packets)
        );
        assert_eq!(own.switch.link_state(UPLINK).rx.packets, sent.tx_packets);
        assert_eq!(other.switch.link_state(UPLINK).tx.packets, sent.tx_packets);
        assert_eq!(own.wire_stats().retransmissions, 0);
    }
    guests[1].order("link guest --duplicate 5");
    transfer(&guests, 4200);
    assert!(guests[1].wire_stats().duplicate_requests > 0);
}

fn check_socket(suffix: &str) {
    let folder = folder();
    let path = folder.as_path().join("uplink");
    check_uplink(["listen", "connect"].map(|side| format!("{side}{suffix}={}", path.display())));
}

#[test]
fn a_socket_carries_every_operation() {
    check_socket("");
}

#[test]
fn shared_memory_carries_every_operation() {
    check_socket("-shm");
}

/// The test runs itself again in a network namespace, whose MTU either allows segmentation offload or
/// makes the kernel refuse it.
#[test]
fn a_tunnel_carries_every_operation() {
    const ISOLATED: &str = "FERRULE_TEST_ISOLATED";
    if std::env::var_os(ISOLATED).is_some() {
        let tunnel = |(own, peer)| format!("vxlan=127.0.0.{own},peer=127.0.0.{peer}");
        return check_uplink([(2, 3), (3, 2)].map(tunnel));
    }
    for mtu in ["9000", "1400"] {
        let output = Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c"])
            .args([r#"ip link set lo up mtu "$0" && exec "$@""#, mtu])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .env(ISOLATED, "1")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains(" 1 passed;"), "MTU {mtu}: {output:?}");
    }
}
