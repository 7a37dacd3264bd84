// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbell suppression, by which software skips a doorbell while the device polls its record.

use std::time::Duration;

use fastrand::Rng;
use ferrule_hw::cmd::{DestroyQp, QpState, Service};
use ferrule_hw::cqe::{Source, Status};
use ferrule_hw::doorbell::EventDoorbell;
use ferrule_hw::extended::{Enable, FEATURE_EQ_DB_SUPPRESSION};
use ferrule_hw::regs;
use ferrule_testing::extended::{Cq, Qp, connect};
use ferrule_testing::guest::{CEQ, Guest};
use ferrule_testing::setup::{guests, guests_on};
use ferrule_testing::wr::{rdma_write, send};

use super::chains::machine::{SETUPS, connect_pair};

fn suppressing_qp(guest: &Guest) -> Qp<'_> {
    Qp::with(&Cq::new(guest, 64), Service::Reliable, |qp| {
        qp.db_suppression = true
    })
}

fn suppressed(qp: &Qp<'_>) -> [bool; 2] {
    [qp.created.base.send, qp.created.base.receive].map(|ring| qp.is_suppressed(ring.record))
}

#[test]
fn suppression_lasts_from_a_doorbell_until_the_device_stops_polling() {
    let [a, b] = guests();
    let (ours, theirs, message, target) = (
        suppressing_qp(&a),
        suppressing_qp(&b),
        a.pattern_mr(8),
        b.alloc_mr(8),
    );
    connect_pair([&ours, &theirs]);
    let ring = || {
        ours.post_recv(&[]);
        assert_eq!(ours.execute(rdma_write(message, target)), Status::Success);
        assert_eq!(suppressed(&ours), [true; 2]);
    };
    ring();
    ring();
    // The final poll of the record finds a WQE that was posted just before it.
    ours.post_send(rdma_write(message, target));
    a.stop_polling();
    assert_eq!((suppressed(&ours), ours.poll().len()), ([false, true], 1));

    ring();
    a.run_for(Duration::from_secs(1));
    a.run_round();
    assert_eq!(suppressed(&ours), [false, true]);

    ring();
    ours.post_recv(&[]);
    ours.modify_to(QpState::Error);
    ours.post_recv(&[]);
    assert_eq!(
        (suppressed(&ours), ours.poll_statuses()),
        ([false; 2], vec![Status::Flushed; 6])
    );

    theirs.post_recv(&[]);
    assert_eq!(suppressed(&theirs), [false, true]);
    b.exec(DestroyQp { qpn: theirs.qpn });
    assert_eq!(suppressed(&theirs), [false; 2]);
}

#[test]
fn doorbells_are_not_suppressed_unless_the_qp_asks() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Service::Reliable);
    ours.post_recv(&[]);
    assert_eq!(
        ours.execute(rdma_write(a.pattern_mr(8), b.alloc_mr(8))),
        Status::Success
    );
    assert_eq!(suppressed(&ours), [false; 2]);
}

#[test]
fn no_interleaving_of_posts_rounds_and_sleeps_loses_a_wqe() {
    for (seed, setup) in (0..).zip(SETUPS) {
        let ([a, b], mut rng) = (guests_on(setup), Rng::with_seed(seed));
        let (ours, theirs, message, buffer) = (
            suppressing_qp(&a),
            suppressing_qp(&b),
            a.pattern_mr(8),
            b.alloc_mr(8),
        );
        let _sockets = connect_pair([&ours, &theirs]);
        let (mut skipped, mut received) = (0, 0);
        for _ in 0..300 {
            let mut steps = [0, 1, 2, 2, 3, 3];
            rng.shuffle(&mut steps);
            for step in steps {
                match step {
                    0 => {
                        skipped += usize::from(suppressed(&ours)[0]);
                        ours.post_send(send(message));
                    }
                    1 => theirs.post_recv(&[buffer]),
                    2 => a.run_round(),
                    _ if rng.u8(..3) == 0 => a.stop_polling(),
                    _ => {}
                }
            }
            // While a doorbell is suppressed, the engine either polls the record or ends the
            // suppression before it sleeps.
            match rng.bool() {
                true => a.run_round(),
                false => a.stop_polling(),
            }
            a.run_for(Duration::from_millis(50));
            assert_eq!(ours.poll_statuses(), [Status::Success]);
            received += theirs
                .poll()
                .iter()
                .filter(|cqe| cqe.source == Source::Receive)
                .count();
        }
        assert!(received == 300 && skipped > 30);
    }
}

#[test]
fn no_interrupt_is_lost_when_eq_doorbells_are_suppressed() {
    let [a, b] = guests();
    let (ours, theirs, message, target) = (
        suppressing_qp(&a),
        suppressing_qp(&b),
        a.pattern_mr(8),
        b.alloc_mr(8),
    );
    connect_pair([&ours, &theirs]);
    a.exec(Enable {
        features: FEATURE_EQ_DB_SUPPRESSION,
    });
    let (record, mut rng) = (a.ceq_record(), Rng::with_seed(1));
    let (mut raised, mut consumer, mut skipped) = (0, 0_u16, 0);
    // The remaining steps of the driver's interrupt handler, which reads EQEs, stores the doorbell
    // record and checks for suppression.
    let mut steps = 0;
    for round in 0..3000 {
        if round < 2900 && rng.u8(..5) == 0 {
            ours.cq.arm(false);
            assert_eq!(ours.execute(rdma_write(message, target)), Status::Success);
            raised += 1;
        }
        let doorbell = EventDoorbell {
            consumer,
            arm: true,
        }
        .encode();
        match steps {
            0 => steps = 3 * a.interrupts(1).min(1) + 1,
            3 if consumer == raised => steps = 1,
            // The handler may use up its budget before it has read every EQE.
            3 => consumer = rng.u16(consumer + 1..=raised),
            2 => a.store(record, &doorbell),
            _ if ours.is_suppressed(record) => skipped += 1,
            _ => a.ring_doorbell(regs::eq_doorbell(CEQ), doorbell),
        }
        steps -= 1;
    }
    assert_eq!(consumer, raised);
    assert!(skipped > 50, "{skipped}");
}
