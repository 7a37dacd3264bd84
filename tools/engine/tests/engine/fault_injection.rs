// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RC connections under the switch's fault injection.

use std::time::Duration;

use ferrule_control::{Faults, Percent};
use ferrule_hw::cqe::Status;
use ferrule_hw::sqe::{Atomic, Operation};
use ferrule_testing::base::{Privilege, Qp, connect};
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::{Setup, guests_on};
use ferrule_testing::wr::{rdma_read, rdma_write, remote};

fn guests_with_faults(rates: Faults) -> [Guest; 2] {
    guests_on(Setup {
        rates: Some(rates),
        ..Setup::WIRE
    })
}

fn execute_all(qp: &Qp<'_>, operations: &[Operation]) {
    operations
        .iter()
        .for_each(|operation| qp.post_send(*operation));
    qp.guest.run_for(Duration::from_secs(5));
    assert_eq!(qp.poll_statuses(), vec![Status::Success; operations.len()]);
}

#[test]
fn data_and_atomics_survive_every_fault() {
    let some = Some(Percent(5.0));
    let [a, b] = guests_with_faults(Faults {
        loss: some,
        reorder: some,
        duplicate: some,
        corrupt: some,
        mark: some,
        ..Faults::default()
    });
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    let (length, word) = (500_000, b.alloc_mr(8));
    let (there, back) = (b.alloc_mr(length), a.alloc_mr(length));
    execute_all(
        &ours,
        &[
            rdma_write(a.pattern_mr(length), there),
            rdma_read(there, back),
        ],
    );
    assert!(a.contents(back) == pattern(length));

    let add = Operation::Atomic {
        atomic: Atomic::FetchAdd(1),
        target: remote(word),
        into: a.alloc_mr(8),
    };
    (0..10).for_each(|_| execute_all(&ours, &[add; 100]));
    assert_eq!(b.contents(word), 1000u64.to_le_bytes());

    let (here, there) = (a.wire_stats(), b.wire_stats());
    let counters = [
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
    assert!(!counters.contains(&0), "{counters:?}");
    assert_eq!(here.malformed_frames + there.malformed_frames, 0);
    assert!(a.engine_is_idle());
}

#[test]
fn a_delayed_frame_is_released_before_the_ack_timeout() {
    let [a, b] = guests_with_faults(Faults {
        reorder: Some(Percent(100.0)),
        ..Faults::default()
    });
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    ours.post_send(rdma_write(a.pattern_mr(8), b.alloc_mr(8)));
    assert_eq!(ours.poll_statuses(), []);
    a.run_for(Duration::from_millis(1));
    assert_eq!(
        (ours.poll_statuses(), a.wire_stats().timeouts),
        (vec![Status::Success], 0)
    );
}

#[test]
fn total_loss_ends_in_an_error_even_within_one_guest() {
    let [a, b] = guests_with_faults(Faults {
        loss: Some(Percent(100.0)),
        ..Faults::default()
    });
    for peer in [&a, &b] {
        let [ours, _theirs] = connect(&a, peer, Privilege::User);
        ours.post_send(rdma_write(a.pattern_mr(8), peer.alloc_mr(8)));
        a.run_for(Duration::from_secs(5));
        assert_eq!(ours.poll_statuses(), [Status::RetryExceeded]);
    }
    assert_eq!(
        (a.wire_stats().timeouts, a.wire_stats().retransmissions),
        (16, 14)
    );
}
