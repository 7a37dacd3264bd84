// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cables, partitions and the faults of a link.

use std::time::Duration;

use ferrule_control::Scenario;
use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::Status;
use ferrule_testing::extended;
use ferrule_testing::guest::pattern;
use ferrule_testing::setup::{Setup, guests, guests_on};
use ferrule_testing::wr::{rdma_read, rdma_write, send, sub_sge};

use super::{LONG, in_both_modes, is_local, timed, write};
use crate::roce_peer::with_uplink;

const MS: Duration = Duration::from_millis(1);

#[test]
fn a_request_waits_while_the_path_is_cut() {
    for (cut, mend) in [
        ("link b down", "link b up"),
        ("link a:1 down", "heal"),
        ("link b --direction rx --loss 100", "link b --loss 0"),
        ("link a --direction tx --corrupt 100", "link a clear"),
        ("partition a b", "partition a,b"),
        ("partition a", "heal"),
    ] {
        in_both_modes(|ours, theirs| {
            let (a, b) = (ours.guest, theirs.guest);
            let there = b.alloc_mr(9000);
            a.order(cut);
            ours.post_send(rdma_write(a.pattern_mr(9000), there));
            a.run_for(20 * MS);
            assert!(ours.poll().is_empty() && b.is_zero(there), "{cut}");
            a.order(mend);
            a.run_for(LONG);
            assert_eq!(ours.poll_statuses(), [Status::Success], "{cut}");
            assert!(b.contents(there) == pattern(9000), "{cut}");
            assert!(is_local(a) && is_local(b), "{cut}");
        });
    }
}

#[test]
fn a_cable_that_stays_out_fails_the_request() {
    in_both_modes(|ours, theirs| {
        ours.guest.order("link b down");
        let (status, _) = timed(ours, write(ours, theirs, 8));
        assert_ne!(status, Status::Success);
        let port = &ours.guest.status().ports[1];
        assert!(!port.up && port.rx.dropped > 0, "{port:?}");
    });
}

#[test]
fn a_fault_applies_in_its_direction_only() {
    let [a, b] = guests();
    let [ours, theirs] = extended::connect(&a, &b, Service::Unreliable);
    a.order("link a --direction tx --loss 100");
    for (from, to, arrivals) in [(&ours, &theirs, 0), (&theirs, &ours, 1)] {
        to.post_recv(&[to.guest.alloc_mr(8)]);
        from.post_send(send(from.guest.pattern_mr(8)));
        assert_eq!(from.poll_one().status, Status::Success);
        assert_eq!(to.poll().len(), arrivals);
    }
}

#[test]
fn a_delay_adds_to_the_round_trip_in_each_direction() {
    in_both_modes(|ours, theirs| {
        let read = rdma_read(theirs.guest.pattern_mr(8), ours.guest.alloc_mr(8));
        for (order, round_trip) in [
            ("link b --delay 5ms", 10 * MS),
            ("link a --direction tx --delay 2ms", 12 * MS),
            ("link b clear", 2 * MS),
            ("link a --delay 0", Duration::ZERO),
        ] {
            ours.guest.order(order);
            let (status, time) = timed(ours, read);
            assert_eq!(status, Status::Success);
            let allowed = round_trip..=round_trip.mul_f64(1.02);
            assert!(allowed.contains(&time), "{order}: {time:?}");
            ours.guest.run_for(LONG);
        }
        assert!(is_local(ours.guest) && is_local(theirs.guest));
    });
}

#[test]
fn jitter_varies_the_delay_and_keeps_the_order() {
    let [a, b] = guests();
    let [ours, theirs] = super::connect(&a, &b, Setup::LOCAL.protocol);
    a.order("link a --direction tx --delay 5ms --jitter 2ms");
    let short = write(&ours, &theirs, 8);
    let mut times = Vec::from_iter((0..50).map(|_| timed(&ours, short).1));
    times.sort();
    assert!((3 * MS..4 * MS).contains(&times[0]), "{times:?}");
    assert!((6 * MS..7 * MS + MS / 10).contains(&times[49]), "{times:?}");
    assert_eq!(
        timed(&ours, write(&ours, &theirs, 200_000)).0,
        Status::Success
    );
    assert_eq!(b.wire_stats().seq_naks_sent, 0);
}

#[test]
fn a_rate_limits_the_link_without_dropping_frames() {
    const LENGTH: u32 = 4_000_000;
    for (order, ideal) in [
        ("link a --rate 1gbit", 32 * MS),
        ("link b --rate 100mbit", 320 * MS),
    ] {
        in_both_modes(|ours, theirs| {
            ours.guest.order(order);
            let (status, time) = timed(ours, write(ours, theirs, LENGTH));
            assert_eq!(status, Status::Success);
            assert!((ideal..ideal.mul_f64(1.1)).contains(&time), "{time:?}");
            let ports = ours.guest.status().ports;
            assert_eq!(ports[0].tx.dropped + ports[1].rx.dropped, 0);
        });
    }
}

#[test]
fn data_survives_changes_of_path_in_mid_message() {
    const LENGTH: u32 = 6_000_000;
    let orders = [
        "link a --loss 5",
        "link b --delay 100us",
        "link b --reorder 10 --duplicate 10",
        "link a down",
        "drop b",
        "heal",
        "heal",
        "heal",
    ];
    for seed in 0..8 {
        in_both_modes(|ours, theirs| {
            let (a, b, mut random) = (ours.guest, theirs.guest, fastrand::Rng::with_seed(seed));
            let (there, back) = (b.alloc_mr(LENGTH), a.alloc_mr(LENGTH));
            let inbox = b.alloc_mr(LENGTH);
            let message = a.pattern_mr(LENGTH);
            theirs.post_recv(inbox);
            [
                rdma_write(message, there),
                rdma_read(there, back),
                send(message),
            ]
            .into_iter()
            .for_each(|operation| ours.post_send(operation));
            for _ in 0..60 {
                a.order(random.choice(orders).unwrap());
                (0..random.u8(1..4)).for_each(|_| a.run_round());
            }
            a.order("heal");
            a.run_for(LONG);
            assert_eq!(ours.poll_statuses(), [Status::Success; 3], "seed {seed}");
            let expected = pattern(LENGTH);
            assert!(a.contents(back) == expected && b.contents(inbox) == expected);
        });
    }
}

/// Plays a scenario while 400 numbered UC messages are sent, and returns the numbers that arrive.
fn survivors(scenario: &str, between: Duration) -> Vec<u8> {
    let [a, b] = with_uplink(guests_on(Setup::LOCAL));
    let [ours, theirs] = extended::connect(&a, &b, Service::Unreliable);
    let (messages, slots) = (a.pattern_mr(400), b.alloc_mr(400));
    a.play(&Scenario::parse("scenario".into(), scenario.as_bytes()).unwrap());
    for index in 0..400 {
        let [from, to] = [messages, slots].map(|all| sub_sge(all, index, 1));
        assert_eq!(ours.execute(rdma_write(from, to)), Status::Success);
        a.run_for(between);
    }
    drop(theirs);
    b.contents(slots)
}

#[test]
fn the_same_scenario_and_seed_strike_the_same_packets_at_any_pace() {
    let scenario = "0 link a --loss 10\n1s link b --corrupt 10\n2s drop a --nth 7 --count 3";
    let first = survivors(scenario, Duration::ZERO);
    let lost = first.iter().filter(|byte| **byte == 0).count();
    assert!(
        (50..110).contains(&lost) && first[6..9] == [0; 3],
        "{first:?}"
    );
    assert_eq!(survivors(scenario, 3 * MS), first);
}
