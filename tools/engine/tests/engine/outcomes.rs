// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an extended queue pair reports: exact statuses at both ends, and asynchronous events.

use std::time::Duration;

use ferrule_hw::cmd::{Network, QpState, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::EventDoorbell;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{ConnectionAttributes, ModifyExtendedQp};
use ferrule_hw::sqe::{Atomic, Operation};
use ferrule_hw::{Key, Sge, regs};

use super::guests;
use ferrule_engine::Request;
use ferrule_testing::base::{self as base, Mode, gather, read, remote, send, write};
use ferrule_testing::extended::{Qp, Srq, connect, datagram, join, part};
use ferrule_testing::guest::{DEPTH, Guest, PAGE, PD};

fn unknown(buffer: Sge) -> Sge {
    Sge {
        key: Key(0x7777),
        ..buffer
    }
}

fn unmapped(guest: &Guest) -> Sge {
    let buffer = guest.buffer(8);
    guest.request(Request::Unmap(buffer.address, PAGE));
    buffer
}

fn write_with_immediate(from: Sge, to: Sge) -> Operation {
    Operation::Write {
        payload: gather(&[from]),
        immediate: Some(1),
        to: remote(to),
    }
}

fn add(target: Sge, into: Sge) -> Operation {
    Operation::Atomic {
        atomic: Atomic::FetchAdd(1),
        target: remote(target),
        into,
    }
}

#[test]
fn each_error_has_its_own_status_and_event_at_each_end() {
    use EventKind::{QpAccessError, QpFatal, QpRequestError};
    use Status::{Flushed, LocalAccess, LocalLength, LocalProtection};
    use Status::{RemoteAccess, RemoteInvalidRequest, RemoteOperation};

    let [a, b] = guests();
    let (ours, theirs) = (a.message(8), b.buffer(16));
    let mut seen = 0;
    // The request; how it ends; how the peer's receive, of 4 bytes, ends; and the peer's event.
    for (operation, status, receive, event) in [
        (send(unknown(ours)), LocalProtection, None, None),
        (send(unmapped(&a)), LocalProtection, None, None),
        (add(theirs, part(ours, 0, 4)), LocalLength, None, None),
        (send(ours), RemoteInvalidRequest, Some(LocalLength), None),
        (
            write(ours, unknown(theirs)),
            RemoteAccess,
            Some(Flushed),
            Some(QpAccessError),
        ),
        (
            read(part(theirs, 9, 8), ours),
            RemoteAccess,
            Some(Flushed),
            Some(QpAccessError),
        ),
        (
            write_with_immediate(ours, unknown(theirs)),
            RemoteAccess,
            Some(LocalAccess),
            None,
        ),
        (
            add(part(theirs, 4, 8), ours),
            RemoteInvalidRequest,
            Some(Flushed),
            Some(QpRequestError),
        ),
        (
            write(ours, unmapped(&b)),
            RemoteOperation,
            Some(Flushed),
            Some(QpFatal),
        ),
    ] {
        let [near, far] = connect(&a, &b, Service::Reliable);
        far.receive(&[part(theirs, 0, 4)]);
        assert_eq!(
            (near.execute(operation), far.statuses().pop()),
            (status, receive),
            "{operation:x?}"
        );
        assert_eq!(near.status().state, QpState::Error);
        let events = b.async_events();
        assert_eq!(
            events[seen..],
            Vec::from_iter(event.map(|kind| (kind, far.qpn.0)))
        );
        seen = events.len();
    }
    assert_eq!(a.async_events(), []);
}

#[test]
fn a_base_queue_pair_reports_a_refused_write_with_immediate_as_an_event() {
    let [a, b] = guests();
    let [ours, theirs] = base::connect(&a, &b, Mode::User);
    theirs.receive(Sge::default());
    ours.post(write_with_immediate(a.message(8), unknown(b.buffer(8))));
    assert_eq!(theirs.statuses(), [Status::Flushed]);
    assert_eq!(b.async_events(), [(EventKind::QpAccessError, theirs.qpn.0)]);
}

#[test]
fn a_datagram_that_is_too_long_is_a_length_error_only_at_its_sender() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Datagram);
    let of = |length| datagram(&a, a.message(length), b.path(Network::Ipv4), theirs.qpn);
    theirs.receive(&[b.buffer(47)]);
    assert_eq!(
        [ours.execute(of(8)), ours.execute(of(1025))],
        [Status::Success, Status::LocalLength]
    );
    assert_eq!(theirs.statuses(), []);
}

#[test]
fn only_the_first_request_before_rts_establishes() {
    for service in [Service::Reliable, Service::Unreliable] {
        let [a, b] = guests();
        let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, service));
        ours.start(&theirs, Default::default());
        theirs.listen(a.path(Network::Ipv4), ours.qpn, Default::default());
        assert_eq!(b.async_events(), []);
        let [ready, _] = connect(&a, &b, service);
        for qp in [&ours, &ours, &ready] {
            assert_eq!(
                qp.execute(write(a.message(8), b.buffer(8))),
                Status::Success
            );
        }
        assert_eq!(b.async_events(), [(EventKind::Established, theirs.qpn.0)]);
    }
}

fn drain(qp: &Qp<'_>) {
    (qp.guest).must(ModifyExtendedQp {
        notify_drained: true,
        ..qp.to(QpState::SendDrained)
    });
}

#[test]
fn draining_is_announced_once_what_had_started_has_completed() {
    let [a, b] = guests();
    let ([ours, theirs], target) = (connect(&a, &b, Service::Reliable), b.buffer(8));
    ours.post(send(Sge::default()));
    a.run();
    drain(&ours);
    ours.post(write(a.message(8), target));
    a.run_for(Duration::from_millis(10));
    assert_eq!((a.async_events(), ours.status().draining), (vec![], true));
    theirs.receive(&[]);
    a.run_for(Duration::from_millis(10));
    assert_eq!(a.async_events(), [(EventKind::SendDrained, ours.qpn.0)]);
    assert_eq!(
        (ours.statuses(), ours.status().draining),
        (vec![Status::Success], false)
    );
    assert!(b.is_zero(target));

    // What is changed meanwhile applies afterwards.
    let connection = ConnectionAttributes {
        rnr_retries: Some(0),
        ..Default::default()
    };
    a.must(ModifyExtendedQp {
        connection,
        ..ours.to(QpState::SendDrained)
    });
    ours.post(send(Sge::default()));
    assert_eq!(ours.poll(), []);
    ours.enter(QpState::ReadyToSend);
    assert_eq!(ours.statuses(), [Status::Success, Status::RnrRetryExceeded]);
    assert_eq!(a.async_events().len(), 1);
}

#[test]
fn an_idle_queue_pair_drains_at_once_and_says_so_only_if_asked() {
    for service in [Service::Reliable, Service::Unreliable, Service::Datagram] {
        let [a, b] = guests();
        let [ours, theirs] = connect(&a, &b, service);
        theirs.enter(QpState::SendDrained);
        drain(&ours);
        assert_eq!(
            (a.async_events(), b.async_events()),
            (vec![(EventKind::SendDrained, ours.qpn.0)], vec![])
        );
        theirs.receive(&[b.buffer(40)]);
        ours.post(match service {
            Service::Datagram => datagram(&a, Sge::default(), b.path(Network::Ipv4), theirs.qpn),
            _ => send(Sge::default()),
        });
        assert_eq!(ours.poll(), []);
        ours.enter(QpState::ReadyToSend);
        assert_eq!([ours.statuses(), theirs.statuses()], [[Status::Success]; 2]);
    }
}

#[test]
fn a_full_event_queue_keeps_each_of_a_queue_pairs_events_in_order() {
    let [a, b] = guests();
    let (srq, service) = (Srq::new(&b, PD), Service::Reliable);
    let filler = Qp::sharing(&srq, service);
    for _ in 0..DEPTH.entries() + 3 {
        filler.enter(QpState::Error);
        filler.enter(QpState::Reset);
    }
    let [ours, theirs] = join([Qp::new(&a, service), Qp::sharing(&srq, service)]);
    ours.execute(write(a.message(8), unknown(b.buffer(8))));
    b.ring(
        regs::AEQ_DOORBELL,
        EventDoorbell {
            consumer: 16,
            arm: true,
        }
        .encode(),
    );
    let expected = [
        (EventKind::LastReceive, filler.qpn.0),
        (EventKind::QpAccessError, theirs.qpn.0),
        (EventKind::LastReceive, theirs.qpn.0),
    ];
    assert_eq!(b.async_events_from(16), expected);
}
