// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The switch's faults, and connections that suffer them.

use std::time::Duration;

use ferrule_hw::cqe::Status;
use ferrule_hw::sqe::{Atomic, Operation};

use ferrule_fabric::{FaultRates, Percent};
use ferrule_testing::base::{Mode, Qp, connect, read, remote, write};
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::{Setup, guests_on};

fn faulty(rates: FaultRates) -> [Guest; 2] {
    guests_on(Setup {
        rates: Some(rates),
        ..Setup::WIRE
    })
}

fn finish(qp: &Qp<'_>, operations: &[Operation]) {
    operations.iter().for_each(|operation| qp.post(*operation));
    qp.guest.run_for(Duration::from_secs(5));
    assert_eq!(qp.statuses(), vec![Status::Success; operations.len()]);
}

#[test]
fn data_and_atomics_survive_every_fault() {
    let some = Some(Percent(5.0));
    let [a, b] = faulty(FaultRates {
        loss: some,
        reorder: some,
        duplicate: some,
        corrupt: some,
        mark: some,
    });
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    let (length, word) = (500_000, b.buffer(8));
    let (there, back) = (b.buffer(length), a.buffer(length));
    finish(&ours, &[write(a.message(length), there), read(there, back)]);
    assert!(a.contents(back) == pattern(length));

    let add = Operation::Atomic {
        atomic: Atomic::FetchAdd(1),
        target: remote(word),
        into: a.buffer(8),
    };
    (0..10).for_each(|_| finish(&ours, &[add; 100]));
    assert_eq!(b.contents(word), 1000u64.to_le_bytes());

    let (here, there) = (a.counters(), b.counters());
    let signs = [
        here.retransmissions,
        here.timeouts,
        here.seq_naks_received,
        here.cnps_received,
        here.crc_errors,
        there.seq_naks_sent,
        there.duplicate_requests,
        there.ecn_marks_received,
        there.crc_errors,
    ];
    assert!(!signs.contains(&0), "{signs:?}");
    assert_eq!(here.malformed_frames + there.malformed_frames, 0);
    assert!(a.adapter_has_no_timer());
}

#[test]
fn a_frame_that_nothing_overtakes_is_released_in_time() {
    let [a, b] = faulty(FaultRates {
        reorder: Some(Percent(100.0)),
        ..FaultRates::default()
    });
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    ours.post(write(a.message(8), b.buffer(8)));
    assert_eq!(ours.statuses(), []);
    a.run_for(Duration::from_millis(1));
    assert_eq!(
        (ours.statuses(), a.counters().timeouts),
        (vec![Status::Success], 0)
    );
}

#[test]
fn total_loss_ends_in_an_error_even_within_one_guest() {
    let [a, b] = faulty(FaultRates {
        loss: Some(Percent(100.0)),
        ..FaultRates::default()
    });
    for peer in [&a, &b] {
        let [ours, _theirs] = connect(&a, peer, Mode::User);
        ours.post(write(a.message(8), peer.buffer(8)));
        a.run_for(Duration::from_secs(5));
        assert_eq!(ours.statuses(), [Status::RetryExceeded]);
    }
    assert_eq!(
        (a.counters().timeouts, a.counters().retransmissions),
        (16, 14)
    );
}
