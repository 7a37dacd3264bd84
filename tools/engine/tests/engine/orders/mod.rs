// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The orders by which an operator injects faults, on simulated time.

mod exact;
mod explanations;
mod links;

use std::time::Duration;

use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::Status;
use ferrule_hw::regs::Protocol;
use ferrule_hw::sqe::Operation;
use ferrule_testing::base::{self, Privilege, Qp};
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests_on};
use ferrule_testing::wr::rdma_write;

use super::{guests, iwarp, tcp_socket};

/// Longer than all the retries of an RC QP.
const LONG: Duration = Duration::from_secs(5);

fn connect<'g>(a: &'g Guest, b: &'g Guest, protocol: Protocol) -> [Qp<'g>; 2] {
    if protocol == Protocol::RoceV2 {
        return base::connect(a, b, Privilege::User);
    }
    let pair = [a, b].map(|guest| Qp::new(guest, Service::Reliable, Privilege::User));
    tcp_socket::link([(a, pair[0].qpn), (b, pair[1].qpn)]);
    pair
}

/// Calls `test` with a QP of `a` and its peer in `b`, which start on the local link.
fn in_both_modes(test: impl Fn(&Qp<'_>, &Qp<'_>)) {
    for setup in [Setup::LOCAL, iwarp::LOCAL] {
        println!("in the mode {:?}", setup.protocol);
        let [a, b] = guests_on(setup);
        let [ours, theirs] = connect(&a, &b, setup.protocol);
        test(&ours, &theirs);
    }
}

fn write(ours: &Qp<'_>, theirs: &Qp<'_>, length: u32) -> Operation {
    rdma_write(ours.guest.pattern_mr(length), theirs.guest.alloc_mr(length))
}

/// Executes a WR, and returns its status and the simulated time that it took.
fn timed(qp: &Qp<'_>, operation: Operation) -> (Status, Duration) {
    let start = qp.guest.now();
    qp.post_send(operation);
    loop {
        let time = qp.guest.now() - start;
        if let [status] = qp.poll_statuses()[..] {
            return (status, time);
        }
        assert!(time < 100 * LONG);
        qp.guest.run_for(Duration::from_micros(10).max(time / 200));
    }
}

fn is_local(guest: &Guest) -> bool {
    guest.status().ports[usize::from(guest.port)].local
}

/// Returns all that an order can change.
fn snapshot(guest: &Guest) -> String {
    format!("{:?}", guest.status())
}

#[test]
fn a_bad_order_names_its_cause_and_changes_nothing() {
    let [a, b] = guests();
    let _pair = connect(&a, &b, Protocol::RoceV2);
    a.order("link a --loss 3");
    let before = snapshot(&a);
    for (order, cause) in [
        (
            "link c down",
            "there is no c; the switch has: a, b, uplink1, plain",
        ),
        ("link a:2 down", "there is no a:2; a has one port"),
        ("link a", "say down, up or clear"),
        ("link a down --direction tx", "a cable has no direction"),
        ("link a down --loss 101", "a percentage from 0 to 100"),
        ("link a --delay 2min", "the limit is 60s"),
        ("partition a,b b", "b is in two groups"),
        ("partition a b,c", "there is no c"),
        ("drop plain", "plain is plain Ethernet"),
        ("drop a --qp 999", "a has no working QP 999"),
        ("corrupt a --nth 0", "--nth"),
        ("fail-qp a --qp 0x3e7", "a has no working QP 999"),
        ("fail-cq b --cq 999", "b has no working CQ 999"),
        (
            "fail-verb a reg-mr --status rem-op-err",
            "takes no --status",
        ),
        ("kill uplink1", "no RDMA device"),
        ("classes weights=1,2", "8 weights"),
    ] {
        let error = a.try_order(order).unwrap_err();
        assert!(error.contains(cause), "{order}: {error}");
        assert_eq!(snapshot(&a), before, "{order}");
    }
}

#[test]
fn the_pending_faults_are_limited() {
    let [a, _b] = guests();
    (0..256).for_each(|_| a.order("drop a"));
    assert!(a.try_order("drop a").unwrap_err().contains("256 faults"));
    a.order("heal");
    assert!(is_local(&a));
}

#[test]
fn the_status_shows_each_qp_with_its_peer_and_the_traffic() {
    in_both_modes(|ours, theirs| {
        assert_eq!(ours.execute(write(ours, theirs, 5000)), Status::Success);
        let status = ours.guest.status();
        let names = Vec::from_iter(status.ports.iter().map(|port| port.name.to_string()));
        assert_eq!(names, ["a:1", "b:1", "uplink1", "plain:1"]);
        let (here, there) = (&status.ports[0], &status.ports[1]);
        assert_eq!((here.tx.bytes, there.rx.bytes), (5000, 5000));
        let [qp] = &here.device.as_ref().unwrap().qps[..] else {
            panic!("{here:?}");
        };
        assert_eq!((qp.qpn, &*qp.kind, &*qp.state), (ours.qpn.0, "RC", "RTS"));
        let peer = qp.peer.as_ref().unwrap();
        assert_eq!(peer.port.as_ref(), Some(&there.name));
        assert_eq!(peer.qpn, Some(theirs.qpn.0));
        assert!(peer.address.starts_with("192.0.2.2"), "{peer:?}");
    });
}
