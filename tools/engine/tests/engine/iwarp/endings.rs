// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a connection ends: its completions, its events, and what the two kernels hear.

use std::time::Duration;

use ferrule_hw::cmd::{DestroyQp, IwarpState, Network, QpState, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{Enable, FEATURE_ATTRIBUTES, SetIwarpAccess};
use ferrule_hw::sqe::{Atomic, Operation};
use ferrule_hw::{Access, Key, Sge, regs};

use super::{LOCAL, WIRE, connect, join, new_qp, on_both_links, to};
use crate::socket::{self, ACK, Address, FIN, RST, Socket};
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{self, Mode, read, remote, send, write};
use ferrule_testing::extended::{Cq, Qp, part};
use ferrule_testing::guest::{pattern, refused};
use ferrule_testing::setup::guests_on;

fn events(qp: &Qp<'_>) -> Vec<EventKind> {
    let all = qp.guest.async_events().into_iter();
    let own = all.filter(|(kind, object)| *object == qp.qpn.0 && *kind != EventKind::CqError);
    own.map(|(kind, _)| kind).collect()
}

#[test]
fn a_refused_request_gets_its_exact_status_and_both_ends_an_event() {
    use EventKind::{QpAccessError, QpFatal, QpRequestError};
    use Status::{Flushed, LocalLength, LocalProtection, RemoteAccess, RemoteInvalidRequest};
    on_both_links(|a, b| {
        let (here, there) = (a.message(100), b.buffer(100));
        let closed = b.register(b.region(100, Access::LOCAL_WRITE));
        let misaligned = Operation::Atomic {
            atomic: Atomic::FetchAdd(1),
            target: remote(part(there, 1, 8)),
            into: part(here, 0, 8),
        };
        let unknown = Sge {
            key: Key(0x7700),
            ..here
        };
        for (operation, status, receive, event) in [
            (write(here, closed), RemoteAccess, Flushed, QpAccessError),
            (
                write(here, part(there, 1, 100)),
                RemoteAccess,
                Flushed,
                QpAccessError,
            ),
            (read(closed, here), RemoteAccess, Flushed, QpAccessError),
            (misaligned, RemoteInvalidRequest, Flushed, QpRequestError),
            (send(here), RemoteInvalidRequest, LocalLength, QpFatal),
            (send(unknown), LocalProtection, Flushed, QpFatal),
        ] {
            let ([ours, theirs], _) = connect(a, b);
            theirs.receive(&[part(there, 0, 99)]);
            ours.post(operation);
            ours.post(write(here, there));
            assert_eq!(ours.statuses(), [status, Flushed], "{operation:?}");
            assert_eq!(theirs.statuses(), [receive], "{operation:?}");
            assert_eq!([events(&ours), events(&theirs)], [[QpFatal], [event]]);
            assert!(b.is_zero(there) && b.is_zero(closed));
        }
        let (ours, theirs) = (a.counters(), b.counters());
        assert_eq!((ours.other_naks_sent, ours.other_naks_received), (1, 5));
        assert_eq!((theirs.other_naks_sent, theirs.other_naks_received), (5, 1));
    });
}

#[test]
fn access_flags_act_whether_they_come_before_the_handover_or_after() {
    on_both_links(|a, b| {
        let (here, there) = (a.message(100), b.buffer(100));
        let read_only = |qp: &Qp<'_>| SetIwarpAccess {
            qpn: qp.qpn,
            access: Access::REMOTE_READ,
        };
        let refusal = b.command(read_only(&new_qp(b)));
        assert_eq!(refusal, refused(Refusal::Invalid));
        let features = FEATURE_ATTRIBUTES;
        b.must(Enable { features });

        for before in [true, false] {
            let pair @ [ours, theirs] = &[a, b].map(new_qp);
            if before {
                b.must(read_only(theirs));
            }
            let _sockets = join(pair);
            if !before {
                b.must(read_only(theirs));
            }
            ours.post(read(there, a.buffer(100)));
            assert_eq!(ours.statuses(), [Status::Success]);
            ours.post(write(here, there));
            assert_eq!(ours.statuses(), [Status::RemoteAccess]);
            assert!(b.is_zero(there));
        }
    });
}

#[test]
fn a_base_queue_gets_the_nearest_status() {
    on_both_links(|a, b| {
        let [ours, theirs] = [a, b].map(|it| base::Qp::new(it, Service::Reliable, Mode::User));
        socket::link([(a, ours.qpn), (b, theirs.qpn)]);
        let beyond = write(a.message(100), b.buffer(99));
        assert_eq!(ours.execute(beyond), Status::RemoteKey);
        assert_eq!(b.async_events(), [(EventKind::QpAccessError, theirs.qpn.0)]);
    });
}

#[test]
fn a_message_that_never_finds_a_receive_ends_the_connection() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        ours.post(send(a.message(600_000)));
        a.run_for(Duration::from_millis(3900));
        assert_eq!(theirs.status().state, QpState::ReadyToSend);
        a.run_for(Duration::from_millis(200));
        assert_eq!(ours.statuses(), [Status::RnrRetryExceeded]);
        assert_eq!(events(&theirs), [EventKind::QpRequestError]);
    });
}

#[test]
fn an_orderly_close_flushes_both_ends_and_closes_both_sockets() {
    for state in [Some(IwarpState::Closing), Some(IwarpState::Error), None] {
        on_both_links(|a, b| {
            let ([ours, theirs], [near, far]) = connect(a, b);
            let inbox = b.buffer(5000);
            (0..2).for_each(|_| theirs.receive(&[inbox]));
            assert_eq!(ours.execute(send(a.message(5000))), Status::Success);
            match state {
                Some(state) => a.must(to(ours.qpn, state)),
                None => a.must(DestroyQp { qpn: ours.qpn }),
            };
            near.tell(&far, FIN | ACK, &[]);
            assert_eq!(theirs.statuses(), [Status::Success, Status::Flushed]);
            assert!(b.contents(inbox) == pattern(5000));

            b.must(to(theirs.qpn, IwarpState::Closing));
            far.tell(&near, FIN | ACK, &[]);
            near.send(ACK, &[]);
            assert_eq!(
                far.take().last().unwrap().acknowledgement,
                far.send_next.get()
            );
            a.run_for(Duration::from_secs(200));
            assert_eq!([near.hears(RST), far.hears(RST)], [None; 2]);
            assert!(a.async_events().is_empty() && b.async_events().is_empty());
            assert!(a.adapter_has_no_timer());
        });
    }
}

#[test]
fn a_reset_of_one_function_fails_the_other_end() {
    on_both_links(|a, b| {
        let ([ours, _theirs], _) = connect(a, b);
        (0..2).for_each(|_| ours.post(send(a.message(600_000))));
        a.run();
        b.write_register(regs::CONTROL, regs::RESET);
        assert_eq!(ours.statuses(), [Status::RetryExceeded, Status::Flushed]);
        assert_eq!(events(&ours), [EventKind::QpFatal]);
        a.run_for(Duration::from_secs(200));
        assert!(a.adapter_has_no_timer());
    });
}

#[test]
fn a_kernels_reset_reaches_the_other_kernel() {
    for setup in [LOCAL, WIRE] {
        let [a, b] = guests_on(setup);
        let ([ours, _theirs], [near, far]) = connect(&a, &b);
        assert_eq!(
            ours.execute(write(a.message(9), b.buffer(9))),
            Status::Success
        );
        near.tell(&far, RST, &[]);
    }
}

#[test]
fn an_overrun_completion_queue_ends_the_connection() {
    on_both_links(|a, b| {
        let pair = [
            new_qp(a),
            Qp::with(&Cq::new(b, 2), Service::Reliable, |_| {}),
        ];
        join(&pair);
        for _ in 0..3 {
            pair[1].receive(&[]);
            pair[0].post(send(Sge::default()));
        }
        assert_eq!(events(&pair[1]), [EventKind::QpFatal]);
        assert_eq!(pair[0].status().state, QpState::Error);
    });
}

#[test]
fn the_end_of_a_connection_spares_the_next_one_in_the_same_batch_of_commands() {
    let [a, b] = guests_on(LOCAL);
    let ([old, ours], _) = connect(&a, &a);
    let theirs = new_qp(&b);
    let [from, to_b] = [&a, &b].map(|guest| Address::of(guest, Network::Ipv4));
    let [active, passive] = Socket::pair(&a, from, to_b);
    b.must(passive.handover(theirs.qpn, true));
    passive.reply(&active);
    a.submit_together(&[
        to(old.qpn, IwarpState::Error).into(),
        to(ours.qpn, IwarpState::Error).into(),
        to(ours.qpn, IwarpState::Idle).into(),
        active.handover(ours.qpn, false).into(),
    ]);
    let (here, there) = (a.message(100), b.buffer(100));
    assert_eq!(ours.execute(write(here, there)), Status::Success);
    assert_eq!(b.contents(there), pattern(100));
}
