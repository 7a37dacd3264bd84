// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arming, event queues and interrupts.

use ferrule_hw::cmd::{DestroyCq, DestroyQp, QueryDevice};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::{CompletionDoorbell, EventDoorbell};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::sqe::SendEntry;
use ferrule_hw::{Cqn, Sge, regs};

use ferrule_engine::Request;
use ferrule_testing::base::{Mode, connect, send, signaled, write};
use ferrule_testing::guest::{CEQ, DEPTH, Guest, PAGE};
use ferrule_testing::setup::guests;

fn consume(guest: &Guest, consumer: u16) {
    guest.ring(
        regs::eq_doorbell(CEQ),
        EventDoorbell {
            consumer,
            arm: true,
        }
        .encode(),
    );
}

#[test]
fn replies_interrupt_only_once_their_queue_is_armed() {
    let [a, _] = guests();
    assert_eq!(a.interrupts(0), 0);
    let arm = CompletionDoorbell {
        consumer: 5,
        events: 0,
        solicited: false,
        arm: true,
        cqn: Cqn(0),
        sequence: 0,
    };
    a.ring(regs::REPLY_DOORBELL, arm.encode());
    assert_eq!(a.interrupts(0), 0);
    a.must(QueryDevice);
    assert_eq!(a.interrupts(0), 1);
}

#[test]
fn arming_gives_one_event_and_at_once_if_entries_are_unread() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    let operation = write(Sge::default(), Sge::default());
    ours.arm(false);
    assert_eq!((a.completion_events(0), a.interrupts(1)), (vec![], 0));
    ours.post(operation);
    ours.post(operation);
    assert_eq!(
        (a.completion_events(0), a.interrupts(1)),
        (vec![ours.cq.cqn], 1)
    );

    // The event queue has not been armed again, so the interrupt waits for that.
    ours.arm(false);
    assert_eq!(
        (a.completion_events(1), a.interrupts(1)),
        (vec![ours.cq.cqn], 0)
    );
    consume(&a, 1);
    assert_eq!(a.interrupts(1), 1);
    consume(&a, 2);
    ours.poll();
    ours.arm(false);
    assert_eq!((a.completion_events(2), a.interrupts(1)), (vec![], 0));
}

#[test]
fn a_solicited_arm_waits_for_a_solicited_or_failed_entry() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let entry = signaled(send(Sge::default()));
    (0..3).for_each(|_| theirs.receive(Sge::default()));
    ours.post_entry(entry);
    a.run();
    theirs.arm(true);
    assert_eq!(b.completion_events(0).len(), 0);
    ours.post_entry(SendEntry {
        solicited: true,
        ..entry
    });
    assert_eq!(b.completion_events(0).len(), 1);
    theirs.arm(true);
    assert_eq!(b.completion_events(0).len(), 2);
    theirs.poll();
    theirs.arm(true);
    assert_eq!(b.completion_events(0).len(), 2);
    theirs.enter(ferrule_hw::cmd::QpState::Error);
    assert_eq!(b.completion_events(0).len(), 3);
}

#[test]
fn receive_and_completion_doorbells_work_on_each_others_page() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    ours.enter(ferrule_hw::cmd::QpState::Error);
    // The stock provider may leave the bit that arms a completion queue set in a receive doorbell.
    for junk in [0, 0xffff_0000] {
        let [doorbell] = ours.prepare_receive(Sge::default());
        a.ring(ours.pages.completion.offset(), [doorbell | junk]);
        assert_eq!(ours.statuses(), [Status::Flushed]);
    }
    assert_eq!(a.completion_events(0), []);
    a.ring(ours.pages.receive.offset(), ours.prepare_arm(false));
    assert_eq!(ours.poll(), []);
    ours.receive(Sge::default());
    assert_eq!(a.completion_events(0), [ours.cq.cqn]);
}

#[test]
fn a_full_event_queue_loses_no_event() {
    let [a, b] = guests();
    let [noisy, quiet, gone] =
        [0; 3].map(|_| connect(&a, &b, Mode::User).into_iter().next().unwrap());
    for (qp, arms) in [(&noisy, 100), (&quiet, 1), (&gone, 1)] {
        qp.post(write(Sge::default(), Sge::default()));
        a.run();
        (0..arms).for_each(|_| qp.arm(false));
    }
    a.must(DestroyQp { qpn: gone.qpn });
    a.must(DestroyCq { cqn: gone.cq.cqn });
    assert_eq!(a.completion_events(0), [noisy.cq.cqn; 16]);
    consume(&a, 16);
    assert_eq!(
        a.completion_events(DEPTH.entries()),
        [noisy.cq.cqn, quiet.cq.cqn]
    );
}

#[test]
fn an_event_queues_consumer_index_wraps_at_16_bits() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    ours.post(write(Sge::default(), Sge::default()));
    a.run();
    let arm = ours.prepare_arm(false);
    for consumer in (1..=u16::MAX).chain(0..4) {
        a.ring(ours.pages.completion.offset(), arm);
        consume(&a, consumer);
    }
    a.interrupts(1);
    consume(&a, 3);
    assert_eq!(a.interrupts(1), 0);
    ours.arm(false);
    assert_eq!(
        (a.completion_events(3), a.interrupts(1)),
        (vec![ours.cq.cqn], 1)
    );
}

#[test]
fn a_completion_queue_out_of_reach_fails_once() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    a.request(Request::Unmap(ours.cq.ring.0, PAGE));
    (0..2).for_each(|_| ours.post(write(Sge::default(), Sge::default())));
    assert_eq!(a.async_events(), [(EventKind::CqError, ours.cq.cqn.0)]);
    assert_eq!(a.interrupts(0), 1);
}
