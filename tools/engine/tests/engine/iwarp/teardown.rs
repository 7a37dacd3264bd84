// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The end of a connection: its completions, its events, and the segments that the two kernels
//! receive.

use std::time::Duration;

use ferrule_hw::cmd::{CommandError, DestroyQp, IwarpState, Network, QpState, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{Enable, FEATURE_ATTRIBUTES, SetIwarpAccess};
use ferrule_hw::sqe::{Atomic, Operation};
use ferrule_hw::{Access, Key, Sge, regs};
use ferrule_testing::base::{self, Privilege};
use ferrule_testing::extended::{Cq, Qp};
use ferrule_testing::guest::{pattern, refused};
use ferrule_testing::setup::guests_on;
use ferrule_testing::wr::{rdma_read, rdma_write, remote, send, sub_sge};

use super::{LOCAL, WIRE, connect, connect_pair, new_qp, on_both_links, to};
use crate::tcp_socket::{self, ACK, Address, FIN, RST, Socket};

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
        let (here, there) = (a.pattern_mr(100), b.alloc_mr(100));
        let closed = b.reg_mr(b.mr_command(100, Access::LOCAL_WRITE));
        let misaligned = Operation::Atomic {
            atomic: Atomic::FetchAdd(1),
            target: remote(sub_sge(there, 1, 8)),
            into: sub_sge(here, 0, 8),
        };
        let unknown = Sge {
            key: Key(0x7700),
            ..here
        };
        for (operation, status, receive, event) in [
            (
                rdma_write(here, closed),
                RemoteAccess,
                Flushed,
                QpAccessError,
            ),
            (
                rdma_write(here, sub_sge(there, 1, 100)),
                RemoteAccess,
                Flushed,
                QpAccessError,
            ),
            (
                rdma_read(closed, here),
                RemoteAccess,
                Flushed,
                QpAccessError,
            ),
            (misaligned, RemoteInvalidRequest, Flushed, QpRequestError),
            (send(here), RemoteInvalidRequest, LocalLength, QpFatal),
            (send(unknown), LocalProtection, Flushed, QpFatal),
        ] {
            let ([ours, theirs], _) = connect(a, b);
            theirs.post_recv(&[sub_sge(there, 0, 99)]);
            ours.post_send(operation);
            ours.post_send(rdma_write(here, there));
            assert_eq!(ours.poll_statuses(), [status, Flushed], "{operation:?}");
            assert_eq!(theirs.poll_statuses(), [receive], "{operation:?}");
            assert_eq!([events(&ours), events(&theirs)], [[QpFatal], [event]]);
            assert!(b.is_zero(there) && b.is_zero(closed));
        }
        let (ours, theirs) = (a.wire_stats(), b.wire_stats());
        assert_eq!((ours.other_naks_sent, ours.other_naks_received), (1, 5));
        assert_eq!((theirs.other_naks_sent, theirs.other_naks_received), (5, 1));
    });
}

#[test]
fn access_flags_apply_whether_set_before_or_after_the_handover() {
    on_both_links(|a, b| {
        let (here, there) = (a.pattern_mr(100), b.alloc_mr(100));
        let read_only = |qp: &Qp<'_>| SetIwarpAccess {
            qpn: qp.qpn,
            access: Access::REMOTE_READ,
        };
        let refusal = b.try_exec(read_only(&new_qp(b)));
        assert_eq!(refusal, refused(CommandError::Invalid));
        let features = FEATURE_ATTRIBUTES;
        b.exec(Enable { features });

        for before in [true, false] {
            let pair @ [ours, theirs] = &[a, b].map(new_qp);
            if before {
                b.exec(read_only(theirs));
            }
            let _sockets = connect_pair(pair);
            if !before {
                b.exec(read_only(theirs));
            }
            ours.post_send(rdma_read(there, a.alloc_mr(100)));
            assert_eq!(ours.poll_statuses(), [Status::Success]);
            ours.post_send(rdma_write(here, there));
            assert_eq!(ours.poll_statuses(), [Status::RemoteAccess]);
            assert!(b.is_zero(there));
        }
    });
}

#[test]
fn a_base_qp_gets_the_nearest_base_status() {
    on_both_links(|a, b| {
        let [ours, theirs] =
            [a, b].map(|guest| base::Qp::new(guest, Service::Reliable, Privilege::User));
        tcp_socket::link([(a, ours.qpn), (b, theirs.qpn)]);
        let beyond = rdma_write(a.pattern_mr(100), b.alloc_mr(99));
        assert_eq!(ours.execute(beyond), Status::RemoteKey);
        assert_eq!(b.async_events(), [(EventKind::QpAccessError, theirs.qpn.0)]);
    });
}

#[test]
fn a_message_that_never_finds_a_receive_ends_the_connection() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        ours.post_send(send(a.pattern_mr(600_000)));
        a.run_for(Duration::from_millis(3900));
        assert_eq!(theirs.query().state, QpState::ReadyToSend);
        a.run_for(Duration::from_millis(200));
        assert_eq!(ours.poll_statuses(), [Status::RnrRetryExceeded]);
        assert_eq!(events(&theirs), [EventKind::QpRequestError]);
    });
}

#[test]
fn an_orderly_close_flushes_both_ends_and_closes_both_sockets() {
    for state in [Some(IwarpState::Closing), Some(IwarpState::Error), None] {
        on_both_links(|a, b| {
            let ([ours, theirs], [near, far]) = connect(a, b);
            let inbox = b.alloc_mr(5000);
            (0..2).for_each(|_| theirs.post_recv(&[inbox]));
            assert_eq!(ours.execute(send(a.pattern_mr(5000))), Status::Success);
            match state {
                Some(state) => a.exec(to(ours.qpn, state)),
                None => a.exec(DestroyQp { qpn: ours.qpn }),
            };
            near.send_to(&far, FIN | ACK, &[]);
            assert_eq!(theirs.poll_statuses(), [Status::Success, Status::Flushed]);
            assert!(b.contents(inbox) == pattern(5000));

            b.exec(to(theirs.qpn, IwarpState::Closing));
            far.send_to(&near, FIN | ACK, &[]);
            near.send(ACK, &[]);
            assert_eq!(
                far.take().last().unwrap().acknowledgement,
                far.send_next.get()
            );
            a.run_for(Duration::from_secs(200));
            assert_eq!([near.find_flag(RST), far.find_flag(RST)], [None; 2]);
            assert!(a.async_events().is_empty() && b.async_events().is_empty());
            assert!(a.engine_is_idle());
        });
    }
}

#[test]
fn a_reset_of_one_device_fails_the_other_end() {
    on_both_links(|a, b| {
        let ([ours, _theirs], _) = connect(a, b);
        (0..2).for_each(|_| ours.post_send(send(a.pattern_mr(600_000))));
        a.run_until_idle();
        b.write_register(regs::CONTROL, regs::RESET);
        assert_eq!(
            ours.poll_statuses(),
            [Status::RetryExceeded, Status::Flushed]
        );
        assert_eq!(events(&ours), [EventKind::QpFatal]);
        a.run_for(Duration::from_secs(200));
        assert!(a.engine_is_idle());
    });
}

#[test]
fn a_kernels_tcp_reset_reaches_the_other_kernel() {
    for setup in [LOCAL, WIRE] {
        let [a, b] = guests_on(setup);
        let ([ours, _theirs], [near, far]) = connect(&a, &b);
        assert_eq!(
            ours.execute(rdma_write(a.pattern_mr(9), b.alloc_mr(9))),
            Status::Success
        );
        near.send_to(&far, RST, &[]);
    }
}

#[test]
fn an_overrun_cq_ends_the_connection() {
    on_both_links(|a, b| {
        let pair = [
            new_qp(a),
            Qp::with(&Cq::new(b, 2), Service::Reliable, |_| {}),
        ];
        connect_pair(&pair);
        for _ in 0..3 {
            pair[1].post_recv(&[]);
            pair[0].post_send(send(Sge::default()));
        }
        assert_eq!(events(&pair[1]), [EventKind::QpFatal]);
        assert_eq!(pair[0].query().state, QpState::Error);
    });
}

#[test]
fn closing_a_connection_does_not_affect_the_next_in_the_same_batch_of_commands() {
    let [a, b] = guests_on(LOCAL);
    let ([old, ours], _) = connect(&a, &a);
    let theirs = new_qp(&b);
    let [from, to_b] = [&a, &b].map(|guest| Address::of(guest, Network::Ipv4));
    let [active, passive] = Socket::pair(&a, from, to_b);
    b.exec(passive.handover(theirs.qpn, true));
    passive.reply(&active);
    a.exec_batch(&[
        to(old.qpn, IwarpState::Error).into(),
        to(ours.qpn, IwarpState::Error).into(),
        to(ours.qpn, IwarpState::Idle).into(),
        active.handover(ours.qpn, false).into(),
    ]);
    let (here, there) = (a.pattern_mr(100), b.alloc_mr(100));
    assert_eq!(ours.execute(rdma_write(here, there)), Status::Success);
    assert_eq!(b.contents(there), pattern(100));
}
