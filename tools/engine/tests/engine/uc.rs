// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The unreliable connection (UC) service.

use ferrule_hw::cmd::{DestroyQp, QpState, Service};
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::sqe::{Operation, SendExtra};
use ferrule_hw::{Access, Sge};
use ferrule_testing::extended::{Qp, Srq, connect, connect_pair};
use ferrule_testing::guest::{PD, pattern};
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, send};

use super::guests;

#[test]
fn sends_and_writes_arrive_with_no_acknowledgement() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Unreliable);
    for length in [0, 1, 1023, 1024, 1025, 200_000] {
        let (message, buffer, target) =
            (a.pattern_mr(length), b.alloc_mr(length), b.alloc_mr(length));
        theirs.post_recv(&[buffer]);
        theirs.post_recv(&[]);
        let payload = gather(&[message]);
        ours.post_send(Operation::Send {
            payload,
            extra: SendExtra::Immediate(1),
        });
        ours.post_send(Operation::Write {
            payload,
            immediate: Some(2),
            to: remote(target),
        });
        assert_eq!(ours.poll_statuses(), [Status::Success; 2]);
        let arrivals: Vec<_> = (theirs.poll().iter())
            .map(|cqe| (cqe.opcode, cqe.length, cqe.value))
            .collect();
        assert_eq!(
            arrivals,
            [
                (Opcode::ReceiveImmediate, length, 1),
                (Opcode::ReceiveWriteImmediate, length, 2)
            ]
        );
        assert!(b.contents(buffer) == pattern(length) && b.contents(target) == pattern(length));
    }
    assert_eq!(b.stats().tx_packets, 0);
    assert!(a.engine_is_idle());
}

#[test]
fn what_the_receiver_cannot_take_is_counted_and_dropped() {
    let [a, b] = guests();
    let ([ours, theirs], message) = (connect(&a, &b, Service::Unreliable), a.pattern_mr(3000));
    let closed = b.reg_mr(b.mr_command(3000, Access::LOCAL_WRITE));
    for operation in [send(message), rdma_write(message, closed)] {
        assert_eq!(ours.execute(operation), Status::Success);
    }
    assert!(b.is_zero(closed));
    assert_eq!((b.stats().rx_drops, b.async_events()), (2, vec![]));
    theirs.post_recv(&[closed]);
    ours.post_send(send(message));
    assert_eq!(
        (theirs.poll_statuses(), b.contents(closed)),
        (vec![Status::Success], pattern(3000))
    );
}

#[test]
fn an_incomplete_message_leaves_its_receive_wqe_to_the_next() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let service = Service::Unreliable;
    let [ours, theirs] = connect_pair([Qp::new(&a, service), Qp::with_srq(&srq, service)]);
    let (long, buffer) = (a.alloc_mr(200_000), b.alloc_mr(200_000));
    srq.post_recv(1, &[buffer]);
    srq.post_recv(2, &[]);
    ours.post_send(send(long));
    a.run_round();
    ours.modify_to(QpState::Error);
    assert_eq!(
        (ours.poll_statuses(), theirs.poll()),
        (vec![Status::Flushed], vec![])
    );

    a.exec(DestroyQp { qpn: ours.qpn });
    let again = Qp::with(&ours.cq, service, |qp| qp.base.qpn = ours.qpn);
    again.connect_to(&theirs, Default::default());
    again.post_send(send(a.pattern_mr(8)));
    let completion = theirs.poll_one();
    assert_eq!((srq.retire(&completion), completion.length), (1, 8));
    assert_eq!(b.read(buffer.address, 8), pattern(8));
}

#[test]
fn a_bad_send_stops_only_the_send_queue() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Unreliable);
    let (message, target) = (a.pattern_mr(8), b.alloc_mr(8));
    for (bad, status) in [
        (rdma_read(target, message), Status::LocalFormat),
        (
            Operation::AtomicWrite {
                value: 1,
                to: remote(target),
            },
            Status::LocalFormat,
        ),
        (
            send(Sge {
                length: 9,
                ..message
            }),
            Status::LocalProtection,
        ),
    ] {
        ours.post_recv(&[]);
        ours.post_send(bad);
        ours.post_send(send(message));
        assert_eq!(ours.poll_statuses(), [status, Status::Flushed]);
        assert_eq!(ours.query().state, QpState::SendError);
        assert_eq!(theirs.execute(send(Sge::default())), Status::Success);
        assert_eq!(ours.poll_statuses(), [Status::Success]);
        ours.modify_to(QpState::ReadyToSend);
        b.write(target.address, &[0; 8]);
        assert_eq!(ours.execute(rdma_write(message, target)), Status::Success);
        assert_eq!(b.contents(target), pattern(8));
    }
}

#[test]
fn a_receive_that_is_too_short_fails_the_receiver() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let service = Service::Unreliable;
    let [ours, theirs] = connect_pair([Qp::new(&a, service), Qp::with_srq(&srq, service)]);
    srq.post_recv(0, &[b.alloc_mr(7)]);
    assert_eq!(ours.execute(send(a.pattern_mr(8))), Status::Success);
    assert_eq!(theirs.poll_statuses(), [Status::LocalLength]);
    assert_eq!(
        b.async_events(),
        [(EventKind::LastWqeReached, theirs.qpn.0)]
    );
}

#[test]
fn rc_and_uc_qps_drop_each_others_packets() {
    let [a, b] = guests();
    let pair = connect_pair([
        Qp::new(&a, Service::Reliable),
        Qp::new(&b, Service::Unreliable),
    ]);
    let (near, far) = (a.alloc_mr(8), b.alloc_mr(8));
    pair[0].post_send(rdma_write(a.pattern_mr(8), far));
    pair[1].post_send(rdma_write(b.pattern_mr(8), near));
    a.run_until_idle();
    assert!(a.is_zero(near) && b.is_zero(far));
    assert_eq!((a.stats().rx_drops, b.stats().rx_drops), (1, 1));
}
