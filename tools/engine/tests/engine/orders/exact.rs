// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The faults that strike one packet, verb, QP, CQ or adapter.

use ferrule_hw::cmd::{Command, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::regs::{self, Protocol};
use ferrule_testing::base::{Privilege, Qp};
use ferrule_testing::extended;
use ferrule_testing::guest::{ACCESS_ALL, pattern};
use ferrule_testing::setup::{guests, guests_on};
use ferrule_testing::wr::{rdma_read, rdma_write, send, sub_sge};

use super::{LONG, connect, in_both_modes, is_local, timed, write};

#[test]
fn only_the_nth_packets_of_the_named_qp_are_struck() {
    for (order, crc_errors) in [("drop", 0), ("corrupt", 2)] {
        let [a, b] = guests();
        let pairs = [(); 2].map(|()| extended::connect(&a, &b, Service::Unreliable));
        a.order(&format!(
            "{order} a --qp {} --nth 3 --count 2",
            pairs[1][0].qpn.0
        ));
        let (messages, slots) = (a.pattern_mr(6), [b.alloc_mr(6), b.alloc_mr(6)]);
        for index in 0..6 {
            for ([ours, _], slots) in pairs.iter().zip(slots) {
                let [from, to] = [messages, slots].map(|all| sub_sge(all, index, 1));
                assert_eq!(ours.execute(rdma_write(from, to)), Status::Success);
            }
        }
        let mut expected = pattern(6);
        assert_eq!(b.contents(slots[0]), expected);
        expected[2..4].fill(0);
        assert_eq!(b.contents(slots[1]), expected, "{order}");
        assert_eq!(b.wire_stats().crc_errors, crc_errors);
        assert!(is_local(&a));
    }
}

#[test]
fn a_reliable_connection_recovers_from_a_struck_packet() {
    for order in ["drop a --nth 2", "corrupt a --nth 3", "drop b --count 3"] {
        in_both_modes(|ours, theirs| {
            let (a, there) = (ours.guest, theirs.guest.alloc_mr(20_000));
            let back = a.alloc_mr(20_000);
            a.order(order);
            ours.post_send(rdma_write(a.pattern_mr(20_000), there));
            ours.post_send(rdma_read(there, back));
            a.run_for(LONG);
            assert_eq!(ours.poll_statuses(), [Status::Success; 2], "{order}");
            let retransmissions = |guest: &super::Guest| guest.wire_stats().retransmissions;
            assert!(
                retransmissions(a) + retransmissions(theirs.guest) > 0,
                "{order}"
            );
            assert!(a.contents(back) == pattern(20_000), "{order}");
            assert!(is_local(a) && is_local(theirs.guest), "{order}");
        });
    }
}

#[test]
fn the_nth_work_request_of_a_kind_fails_with_the_chosen_status() {
    in_both_modes(|ours, theirs| {
        let (a, b) = (ours.guest, theirs.guest);
        a.order("fail-verb a write --nth 2 --status retry-exc-err");
        let read = rdma_read(b.pattern_mr(8), a.alloc_mr(8));
        for operation in [read, write(ours, theirs, 8), read] {
            assert_eq!(ours.execute(operation), Status::Success);
        }
        let there = b.alloc_mr(8);
        ours.post_send(rdma_write(a.pattern_mr(8), there));
        ours.post_send(read);
        assert_eq!(
            ours.poll_statuses(),
            [Status::RetryExceeded, Status::Flushed]
        );
        assert!(b.is_zero(there));
    });
}

#[test]
fn the_nth_command_of_a_kind_is_refused() {
    let [a, b] = guests();
    a.order("fail-verb a reg-mr --nth 2");
    let register = |guest: &super::Guest| {
        let command = Command::from(guest.mr_command(8, ACCESS_ALL));
        guest.try_exec(command).is_ok()
    };
    assert_eq!(
        [&a, &b, &b, &a, &a].map(register),
        [true, true, true, false, true]
    );
}

#[test]
fn a_failed_qp_reports_the_chosen_status_and_spares_the_others() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Protocol::RoceV2);
    let [other, peer] = connect(&a, &b, Protocol::RoceV2);
    // The peer has no receive, so the SENDs wait.
    (0..2).for_each(|_| ours.post_send(send(a.pattern_mr(8))));
    a.order(&format!(
        "fail-qp a --qp {} --status rem-access-err",
        ours.qpn.0
    ));
    assert_eq!(ours.poll_statuses(), [Status::RemoteKey, Status::Flushed]);
    assert_eq!(a.async_events(), [(EventKind::QpFatal, ours.qpn.0)]);
    assert_eq!(other.execute(write(&other, &peer, 8)), Status::Success);
}

#[test]
fn a_failed_cq_raises_its_event_and_fails_its_qps() {
    in_both_modes(|ours, _| {
        ours.guest.order("fail-cq a");
        let events = ours.guest.async_events();
        for event in [
            (EventKind::CqError, ours.cq.cqn.0),
            (EventKind::QpFatal, ours.qpn.0),
        ] {
            assert!(events.contains(&event), "{events:?}");
        }
    });
}

#[test]
fn a_killed_adapter_is_silent_until_it_is_healed_and_started() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Protocol::RoceV2);
    let operation = write(&ours, &theirs, 8);
    a.order("kill b");
    assert_eq!(b.read_register(regs::STATUS), u32::MAX);
    assert_eq!(a.status().ports[1].device.as_ref().unwrap().driver, "dead");
    assert_eq!(timed(&ours, operation).0, Status::RetryExceeded);

    a.order("heal");
    b.probe();
    let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable, Privilege::User));
    ours.connect_to(&theirs);
    theirs.connect_to(&ours);
    assert_eq!(ours.execute(write(&ours, &theirs, 8)), Status::Success);
}

#[test]
fn an_iwarp_peer_learns_of_a_kill_only_by_its_timeout() {
    let [a, b] = guests_on(crate::iwarp::LOCAL);
    let [ours, theirs] = connect(&a, &b, Protocol::Iwarp);
    let operation = write(&ours, &theirs, 8);
    a.order("kill b");
    let (status, time) = timed(&ours, operation);
    assert!(
        status == Status::RetryExceeded && time > LONG,
        "{status:?} {time:?}"
    );
}
