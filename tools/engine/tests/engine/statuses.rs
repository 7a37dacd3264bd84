// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an extended QP reports: the exact completion statuses at both ends, and asynchronous
//! events.

use std::time::Duration;

use ferrule_engine::Request;
use ferrule_hw::cmd::{Network, QpState, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::EventDoorbell;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{ConnectionAttributes, ModifyExtendedQp};
use ferrule_hw::sqe::{Atomic, Operation};
use ferrule_hw::{Key, Sge, regs};
use ferrule_testing::base::{self as base, Privilege, ud_send};
use ferrule_testing::extended::{Qp, Srq, connect, connect_pair};
use ferrule_testing::guest::{EQ_DEPTH, Guest, PAGE, PD};
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, send, sub_sge};

use super::guests;

fn with_unknown_key(buffer: Sge) -> Sge {
    Sge {
        key: Key(0x7777),
        ..buffer
    }
}

fn unmapped(guest: &Guest) -> Sge {
    let buffer = guest.alloc_mr(8);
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

fn fetch_add(target: Sge, into: Sge) -> Operation {
    Operation::Atomic {
        atomic: Atomic::FetchAdd(1),
        target: remote(target),
        into,
    }
}

#[test]
fn each_error_has_its_own_status_and_event_at_each_end() {
    use EventKind::{QpAccessError, QpFatal, QpRequestError};
    use Status::{
        Flushed, LocalAccess, LocalLength, LocalProtection, RemoteAccess, RemoteInvalidRequest,
        RemoteOperation,
    };

    let [a, b] = guests();
    let (ours, theirs) = (a.pattern_mr(8), b.alloc_mr(16));
    let mut seen = 0;
    // Each case has the WR, its status, the status of the peer's 4-byte receive WR, and the peer's
    // event.
    for (operation, status, receive, event) in [
        (send(with_unknown_key(ours)), LocalProtection, None, None),
        (send(unmapped(&a)), LocalProtection, None, None),
        (
            fetch_add(theirs, sub_sge(ours, 0, 4)),
            LocalLength,
            None,
            None,
        ),
        (send(ours), RemoteInvalidRequest, Some(LocalLength), None),
        (
            rdma_write(ours, with_unknown_key(theirs)),
            RemoteAccess,
            Some(Flushed),
            Some(QpAccessError),
        ),
        (
            rdma_read(sub_sge(theirs, 9, 8), ours),
            RemoteAccess,
            Some(Flushed),
            Some(QpAccessError),
        ),
        (
            write_with_immediate(ours, with_unknown_key(theirs)),
            RemoteAccess,
            Some(LocalAccess),
            None,
        ),
        (
            fetch_add(sub_sge(theirs, 4, 8), ours),
            RemoteInvalidRequest,
            Some(Flushed),
            Some(QpRequestError),
        ),
        (
            rdma_write(ours, unmapped(&b)),
            RemoteOperation,
            Some(Flushed),
            Some(QpFatal),
        ),
    ] {
        let [requester, responder] = connect(&a, &b, Service::Reliable);
        responder.post_recv(&[sub_sge(theirs, 0, 4)]);
        assert_eq!(
            (
                requester.execute(operation),
                responder.poll_statuses().pop()
            ),
            (status, receive),
            "{operation:x?}"
        );
        assert_eq!(requester.query().state, QpState::Error);
        let events = b.async_events();
        assert_eq!(
            events[seen..],
            Vec::from_iter(event.map(|kind| (kind, responder.qpn.0)))
        );
        seen = events.len();
    }
    assert_eq!(a.async_events(), []);
}

#[test]
fn a_base_qp_reports_a_refused_write_with_immediate_as_an_event() {
    let [a, b] = guests();
    let [ours, theirs] = base::connect(&a, &b, Privilege::User);
    theirs.post_recv(Sge::default());
    ours.post_send(write_with_immediate(
        a.pattern_mr(8),
        with_unknown_key(b.alloc_mr(8)),
    ));
    assert_eq!(theirs.poll_statuses(), [Status::Flushed]);
    assert_eq!(b.async_events(), [(EventKind::QpAccessError, theirs.qpn.0)]);
}

#[test]
fn a_datagram_that_is_too_long_is_a_length_error_only_at_its_sender() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Datagram);
    let of = |length| ud_send(&a, a.pattern_mr(length), b.path(Network::Ipv4), theirs.qpn);
    theirs.post_recv(&[b.alloc_mr(47)]);
    assert_eq!(
        [ours.execute(of(8)), ours.execute(of(1025))],
        [Status::Success, Status::LocalLength]
    );
    assert_eq!(theirs.poll_statuses(), []);
}

#[test]
fn only_the_first_request_in_rtr_raises_the_established_event() {
    for service in [Service::Reliable, Service::Unreliable] {
        let [a, b] = guests();
        let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, service));
        ours.connect_to(&theirs, Default::default());
        theirs.modify_to_rtr(a.path(Network::Ipv4), ours.qpn, Default::default());
        assert_eq!(b.async_events(), []);
        let [ready, _] = connect(&a, &b, service);
        for qp in [&ours, &ours, &ready] {
            assert_eq!(
                qp.execute(rdma_write(a.pattern_mr(8), b.alloc_mr(8))),
                Status::Success
            );
        }
        assert_eq!(b.async_events(), [(EventKind::Established, theirs.qpn.0)]);
    }
}

fn drain(qp: &Qp<'_>) {
    (qp.guest).exec(ModifyExtendedQp {
        notify_drained: true,
        ..qp.modify_command(QpState::SendDrained)
    });
}

#[test]
fn sq_drained_is_raised_when_the_started_wqes_have_completed() {
    let [a, b] = guests();
    let ([ours, theirs], target) = (connect(&a, &b, Service::Reliable), b.alloc_mr(8));
    ours.post_send(send(Sge::default()));
    a.run_until_idle();
    drain(&ours);
    ours.post_send(rdma_write(a.pattern_mr(8), target));
    a.run_for(Duration::from_millis(10));
    assert_eq!((a.async_events(), ours.query().draining), (vec![], true));
    theirs.post_recv(&[]);
    a.run_for(Duration::from_millis(10));
    assert_eq!(a.async_events(), [(EventKind::SendDrained, ours.qpn.0)]);
    assert_eq!(
        (ours.poll_statuses(), ours.query().draining),
        (vec![Status::Success], false)
    );
    assert!(b.is_zero(target));

    // Attributes that change in the SQD state apply afterwards.
    let connection = ConnectionAttributes {
        rnr_retries: Some(0),
        ..Default::default()
    };
    a.exec(ModifyExtendedQp {
        connection,
        ..ours.modify_command(QpState::SendDrained)
    });
    ours.post_send(send(Sge::default()));
    assert_eq!(ours.poll(), []);
    ours.modify_to(QpState::ReadyToSend);
    assert_eq!(
        ours.poll_statuses(),
        [Status::Success, Status::RnrRetryExceeded]
    );
    assert_eq!(a.async_events().len(), 1);
}

#[test]
fn an_idle_qp_drains_at_once_and_raises_the_event_only_if_asked() {
    for service in [Service::Reliable, Service::Unreliable, Service::Datagram] {
        let [a, b] = guests();
        let [ours, theirs] = connect(&a, &b, service);
        theirs.modify_to(QpState::SendDrained);
        drain(&ours);
        assert_eq!(
            (a.async_events(), b.async_events()),
            (vec![(EventKind::SendDrained, ours.qpn.0)], vec![])
        );
        theirs.post_recv(&[b.alloc_mr(40)]);
        ours.post_send(match service {
            Service::Datagram => ud_send(&a, Sge::default(), b.path(Network::Ipv4), theirs.qpn),
            _ => send(Sge::default()),
        });
        assert_eq!(ours.poll(), []);
        ours.modify_to(QpState::ReadyToSend);
        assert_eq!(
            [ours.poll_statuses(), theirs.poll_statuses()],
            [[Status::Success]; 2]
        );
    }
}

#[test]
fn a_full_eq_keeps_the_events_of_each_qp_in_order() {
    let [a, b] = guests();
    let (srq, service) = (Srq::new(&b, PD), Service::Reliable);
    let filler = Qp::with_srq(&srq, service);
    for _ in 0..EQ_DEPTH.entries() + 3 {
        filler.modify_to(QpState::Error);
        filler.modify_to(QpState::Reset);
    }
    let [ours, theirs] = connect_pair([Qp::new(&a, service), Qp::with_srq(&srq, service)]);
    ours.execute(rdma_write(a.pattern_mr(8), with_unknown_key(b.alloc_mr(8))));
    b.ring_doorbell(
        regs::AEQ_DOORBELL,
        EventDoorbell {
            consumer: 16,
            arm: true,
        }
        .encode(),
    );
    let expected = [
        (EventKind::LastWqeReached, filler.qpn.0),
        (EventKind::QpAccessError, theirs.qpn.0),
        (EventKind::LastWqeReached, theirs.qpn.0),
    ];
    assert_eq!(b.async_events_from(16), expected);
}
