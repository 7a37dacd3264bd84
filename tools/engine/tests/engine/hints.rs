// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Doorbells that software leaves out, because the adapter has said that it may.

use std::time::Duration;

use fastrand::Rng;
use ferrule_hw::cmd::{DestroyQp, QpState, Service};
use ferrule_hw::cqe::{Source, Status};
use ferrule_hw::doorbell::EventDoorbell;
use ferrule_hw::extended::{Enable, FEATURE_EVENT_HINTS};
use ferrule_hw::regs;

use super::chains::machine::{SETUPS, join};
use ferrule_testing::base::{send, write};
use ferrule_testing::extended::{Cq, Qp, connect};
use ferrule_testing::guest::{CEQ, Guest};
use ferrule_testing::setup::{guests, guests_on};

fn hinted(guest: &Guest) -> Qp<'_> {
    Qp::with(&Cq::new(guest, 64), Service::Reliable, |qp| qp.hints = true)
}

fn hints(qp: &Qp<'_>) -> [bool; 2] {
    [qp.created.base.send, qp.created.base.receive].map(|ring| qp.is_hinted(ring.record))
}

#[test]
fn a_hint_lasts_from_a_doorbell_until_the_adapter_would_miss_a_request() {
    let [a, b] = guests();
    let (ours, theirs, message, target) = (hinted(&a), hinted(&b), a.message(8), b.buffer(8));
    join([&ours, &theirs]);
    let ring = || {
        ours.receive(&[]);
        assert_eq!(ours.execute(write(message, target)), Status::Success);
        assert_eq!(hints(&ours), [true; 2]);
    };
    ring();
    ring();
    // The last look finds what was posted just before it.
    ours.post(write(message, target));
    a.stop_watching();
    assert_eq!((hints(&ours), ours.poll().len()), ([false, true], 1));

    ring();
    a.run_for(Duration::from_secs(1));
    a.turn();
    assert_eq!(hints(&ours), [false, true]);

    ring();
    ours.receive(&[]);
    ours.enter(QpState::Error);
    ours.receive(&[]);
    assert_eq!(
        (hints(&ours), ours.statuses()),
        ([false; 2], vec![Status::Flushed; 6])
    );

    theirs.receive(&[]);
    assert_eq!(hints(&theirs), [false, true]);
    b.must(DestroyQp { qpn: theirs.qpn });
    assert_eq!(hints(&theirs), [false; 2]);
}

#[test]
fn nothing_is_stored_beside_a_record_that_has_not_asked() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Service::Reliable);
    ours.receive(&[]);
    assert_eq!(
        ours.execute(write(a.message(8), b.buffer(8))),
        Status::Success
    );
    assert_eq!(hints(&ours), [false; 2]);
}

#[test]
fn no_order_of_posts_turns_and_sleeps_loses_a_request() {
    for (seed, setup) in (0..).zip(SETUPS) {
        let ([a, b], mut rng) = (guests_on(setup), Rng::with_seed(seed));
        let (ours, theirs, message, buffer) = (hinted(&a), hinted(&b), a.message(8), b.buffer(8));
        let _sockets = join([&ours, &theirs]);
        let (mut unrung, mut received) = (0, 0);
        for _ in 0..300 {
            let mut steps = [0, 1, 2, 2, 3, 3];
            rng.shuffle(&mut steps);
            for step in steps {
                match step {
                    0 => {
                        unrung += usize::from(hints(&ours)[0]);
                        ours.post(send(message));
                    }
                    1 => theirs.receive(&[buffer]),
                    2 => a.turn(),
                    _ if rng.u8(..3) == 0 => a.stop_watching(),
                    _ => {}
                }
            }
            // An engine that has a hint out either looks, or takes it back and sleeps.
            match rng.bool() {
                true => a.turn(),
                false => a.stop_watching(),
            }
            a.run_for(Duration::from_millis(50));
            assert_eq!(ours.statuses(), [Status::Success]);
            received += theirs
                .poll()
                .iter()
                .filter(|done| done.source == Source::Receive)
                .count();
        }
        assert!(received == 300 && unrung > 30);
    }
}

#[test]
fn no_interrupt_is_lost_when_the_driver_leaves_out_event_doorbells() {
    let [a, b] = guests();
    let (ours, theirs, message, target) = (hinted(&a), hinted(&b), a.message(8), b.buffer(8));
    join([&ours, &theirs]);
    a.must(Enable {
        features: FEATURE_EVENT_HINTS,
    });
    let (record, mut rng) = (a.event_record(), Rng::with_seed(1));
    let (mut raised, mut consumer, mut spared) = (0, 0_u16, 0);
    // The steps of the driver's handler that are left: reading, the record, and the hint.
    let mut steps = 0;
    for round in 0..3000 {
        if round < 2900 && rng.u8(..5) == 0 {
            ours.cq.arm(false);
            assert_eq!(ours.execute(write(message, target)), Status::Success);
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
            // It may run out of its budget.
            3 => consumer = rng.u16(consumer + 1..=raised),
            2 => a.store(record, &doorbell),
            _ if ours.is_hinted(record) => spared += 1,
            _ => a.ring(regs::eq_doorbell(CEQ), doorbell),
        }
        steps -= 1;
    }
    assert_eq!(consumer, raised);
    assert!(spared > 50, "{spared}");
}
