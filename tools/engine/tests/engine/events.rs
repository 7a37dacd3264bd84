// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CQ notification, EQs and interrupts.

use ferrule_engine::Request;
use ferrule_hw::cmd::{DestroyCq, DestroyQp, QueryDevice};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::{CompletionDoorbell, EventDoorbell};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::sqe::SendWqe;
use ferrule_hw::{Cqn, Sge, regs};
use ferrule_testing::base::{Privilege, connect};
use ferrule_testing::guest::{CEQ, EQ_DEPTH, Guest, PAGE};
use ferrule_testing::setup::guests;
use ferrule_testing::wr::{rdma_write, send, signaled};

fn rearm_eq(guest: &Guest, consumer: u16) {
    guest.ring_doorbell(
        regs::eq_doorbell(CEQ),
        EventDoorbell {
            consumer,
            arm: true,
        }
        .encode(),
    );
}

#[test]
fn command_replies_interrupt_only_after_their_queue_is_armed() {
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
    a.ring_doorbell(regs::REPLY_DOORBELL, arm.encode());
    assert_eq!(a.interrupts(0), 0);
    a.exec(QueryDevice);
    assert_eq!(a.interrupts(0), 1);
}

#[test]
fn arming_gives_one_event_which_is_immediate_if_cqes_are_unpolled() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    let operation = rdma_write(Sge::default(), Sge::default());
    ours.arm(false);
    assert_eq!((a.completion_events(0), a.interrupts(1)), (vec![], 0));
    ours.post_send(operation);
    ours.post_send(operation);
    assert_eq!(
        (a.completion_events(0), a.interrupts(1)),
        (vec![ours.cq.cqn], 1)
    );

    // The EQ has not been rearmed, so the interrupt waits until it is.
    ours.arm(false);
    assert_eq!(
        (a.completion_events(1), a.interrupts(1)),
        (vec![ours.cq.cqn], 0)
    );
    rearm_eq(&a, 1);
    assert_eq!(a.interrupts(1), 1);
    rearm_eq(&a, 2);
    ours.poll();
    ours.arm(false);
    assert_eq!((a.completion_events(2), a.interrupts(1)), (vec![], 0));
}

#[test]
fn a_solicited_arm_waits_for_a_solicited_or_error_cqe() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let wqe = signaled(send(Sge::default()));
    (0..3).for_each(|_| theirs.post_recv(Sge::default()));
    ours.post_wqe(wqe);
    a.run_until_idle();
    theirs.arm(true);
    assert_eq!(b.completion_events(0).len(), 0);
    ours.post_wqe(SendWqe {
        solicited: true,
        ..wqe
    });
    assert_eq!(b.completion_events(0).len(), 1);
    theirs.arm(true);
    assert_eq!(b.completion_events(0).len(), 2);
    theirs.poll();
    theirs.arm(true);
    assert_eq!(b.completion_events(0).len(), 2);
    theirs.modify_to(ferrule_hw::cmd::QpState::Error);
    assert_eq!(b.completion_events(0).len(), 3);
}

#[test]
fn receive_and_completion_doorbells_work_on_each_others_page() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    ours.modify_to(ferrule_hw::cmd::QpState::Error);
    // In a receive doorbell, the stock provider may leave set the bit that would arm a CQ.
    for junk in [0, 0xffff_0000] {
        let [doorbell] = ours.write_recv_wqe(Sge::default());
        a.ring_doorbell(ours.pages.completion.offset(), [doorbell | junk]);
        assert_eq!(ours.poll_statuses(), [Status::Flushed]);
    }
    assert_eq!(a.completion_events(0), []);
    a.ring_doorbell(ours.pages.receive.offset(), ours.write_arm_record(false));
    assert_eq!(ours.poll(), []);
    ours.post_recv(Sge::default());
    assert_eq!(a.completion_events(0), [ours.cq.cqn]);
}

#[test]
fn a_full_eq_loses_no_event() {
    let [a, b] = guests();
    let [noisy, quiet, gone] =
        [0; 3].map(|_| connect(&a, &b, Privilege::User).into_iter().next().unwrap());
    for (qp, arms) in [(&noisy, 100), (&quiet, 1), (&gone, 1)] {
        qp.post_send(rdma_write(Sge::default(), Sge::default()));
        a.run_until_idle();
        (0..arms).for_each(|_| qp.arm(false));
    }
    a.exec(DestroyQp { qpn: gone.qpn });
    a.exec(DestroyCq { cqn: gone.cq.cqn });
    assert_eq!(a.completion_events(0), [noisy.cq.cqn; 16]);
    rearm_eq(&a, 16);
    assert_eq!(
        a.completion_events(EQ_DEPTH.entries()),
        [noisy.cq.cqn, quiet.cq.cqn]
    );
}

#[test]
fn the_eq_consumer_index_wraps_at_16_bits() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    ours.post_send(rdma_write(Sge::default(), Sge::default()));
    a.run_until_idle();
    let arm = ours.write_arm_record(false);
    for consumer in (1..=u16::MAX).chain(0..4) {
        a.ring_doorbell(ours.pages.completion.offset(), arm);
        rearm_eq(&a, consumer);
    }
    a.interrupts(1);
    rearm_eq(&a, 3);
    assert_eq!(a.interrupts(1), 0);
    ours.arm(false);
    assert_eq!(
        (a.completion_events(3), a.interrupts(1)),
        (vec![ours.cq.cqn], 1)
    );
}

#[test]
fn an_unmapped_cq_raises_one_error_event() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    a.request(Request::Unmap(ours.cq.ring.0, PAGE));
    (0..2).for_each(|_| ours.post_send(rdma_write(Sge::default(), Sge::default())));
    assert_eq!(a.async_events(), [(EventKind::CqError, ours.cq.cqn.0)]);
    assert_eq!(a.interrupts(0), 1);
}
