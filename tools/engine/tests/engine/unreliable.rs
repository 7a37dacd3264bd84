// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unreliable connections.

use ferrule_hw::cmd::{DestroyQp, QpState, Service};
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::sqe::{Extra, Operation};
use ferrule_hw::{Access, Sge};

use super::guests;
use ferrule_testing::base::{gather, read, remote, send, write};
use ferrule_testing::extended::{Qp, Srq, connect, join};
use ferrule_testing::guest::{PD, pattern};

#[test]
fn sends_and_writes_arrive_with_no_acknowledgement() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Unreliable);
    for length in [0, 1, 1023, 1024, 1025, 200_000] {
        let (message, buffer, target) = (a.message(length), b.buffer(length), b.buffer(length));
        theirs.receive(&[buffer]);
        theirs.receive(&[]);
        let payload = gather(&[message]);
        ours.post(Operation::Send {
            payload,
            extra: Extra::Immediate(1),
        });
        ours.post(Operation::Write {
            payload,
            immediate: Some(2),
            to: remote(target),
        });
        assert_eq!(ours.statuses(), [Status::Success; 2]);
        let arrivals: Vec<_> = (theirs.poll().iter())
            .map(|entry| (entry.opcode, entry.length, entry.value))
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
    assert!(a.adapter_has_no_timer());
}

#[test]
fn what_the_receiver_cannot_take_is_counted_and_dropped() {
    let [a, b] = guests();
    let ([ours, theirs], message) = (connect(&a, &b, Service::Unreliable), a.message(3000));
    let closed = b.register(b.region(3000, Access::LOCAL_WRITE));
    for operation in [send(message), write(message, closed)] {
        assert_eq!(ours.execute(operation), Status::Success);
    }
    assert!(b.is_zero(closed));
    assert_eq!((b.stats().rx_drops, b.async_events()), (2, vec![]));
    theirs.receive(&[closed]);
    ours.post(send(message));
    assert_eq!(
        (theirs.statuses(), b.contents(closed)),
        (vec![Status::Success], pattern(3000))
    );
}

#[test]
fn a_message_that_breaks_off_leaves_its_receive_to_the_next() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let service = Service::Unreliable;
    let [ours, theirs] = join([Qp::new(&a, service), Qp::sharing(&srq, service)]);
    let (long, buffer) = (a.buffer(200_000), b.buffer(200_000));
    srq.post(1, &[buffer]);
    srq.post(2, &[]);
    ours.post(send(long));
    a.turn();
    ours.enter(QpState::Error);
    assert_eq!(
        (ours.statuses(), theirs.poll()),
        (vec![Status::Flushed], vec![])
    );

    a.must(DestroyQp { qpn: ours.qpn });
    let again = Qp::with(&ours.cq, service, |qp| qp.base.qpn = ours.qpn);
    again.start(&theirs, Default::default());
    again.post(send(a.message(8)));
    let completion = theirs.completion();
    assert_eq!((srq.retire(&completion), completion.length), (1, 8));
    assert_eq!(b.read(buffer.address, 8), pattern(8));
}

#[test]
fn a_bad_send_stops_only_the_send_queue() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Unreliable);
    let (message, target) = (a.message(8), b.buffer(8));
    for (bad, status) in [
        (read(target, message), Status::LocalFormat),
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
        ours.receive(&[]);
        ours.post(bad);
        ours.post(send(message));
        assert_eq!(ours.statuses(), [status, Status::Flushed]);
        assert_eq!(ours.status().state, QpState::SendError);
        assert_eq!(theirs.execute(send(Sge::default())), Status::Success);
        assert_eq!(ours.statuses(), [Status::Success]);
        ours.enter(QpState::ReadyToSend);
        b.write(target.address, &[0; 8]);
        assert_eq!(ours.execute(write(message, target)), Status::Success);
        assert_eq!(b.contents(target), pattern(8));
    }
}

#[test]
fn a_receive_that_is_too_short_fails_the_receiver() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let service = Service::Unreliable;
    let [ours, theirs] = join([Qp::new(&a, service), Qp::sharing(&srq, service)]);
    srq.post(0, &[b.buffer(7)]);
    assert_eq!(ours.execute(send(a.message(8))), Status::Success);
    assert_eq!(theirs.statuses(), [Status::LocalLength]);
    assert_eq!(b.async_events(), [(EventKind::LastReceive, theirs.qpn.0)]);
}

#[test]
fn the_two_kinds_of_connection_do_not_hear_each_other() {
    let [a, b] = guests();
    let pair = join([
        Qp::new(&a, Service::Reliable),
        Qp::new(&b, Service::Unreliable),
    ]);
    let (near, far) = (a.buffer(8), b.buffer(8));
    pair[0].post(write(a.message(8), far));
    pair[1].post(write(b.message(8), near));
    a.run();
    assert!(a.is_zero(near) && b.is_zero(far));
    assert_eq!((a.stats().rx_drops, b.stats().rx_drops), (1, 1));
}
