// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues (SRQs).

use std::time::Duration;

use ferrule_engine::Request;
use ferrule_hw::cmd::{Command, CommandError, DestroyQp, Network, QpState, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{
    CreateExtendedQp, CreateSrq, DestroySrq, ModifySrq, PagedRing, QuerySrq,
};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Access, Key, Pdn, Qpn, Sge, Srqn};
use ferrule_testing::base::ud_send;
use ferrule_testing::extended::{Cq, MAX_WR, Qp, QueueBuffer, Srq, connect_pair};
use ferrule_testing::guest::{Guest, PAGE, PD, pattern, refused};
use ferrule_testing::wr::send;

use super::guests;

/// The length of a message that takes more than one scheduling quantum.
const LONG: u32 = 400 << 10;

/// Connects a QP of `guest` to a new QP that receives from `srq`.
fn connect_to_srq<'g>(guest: &'g Guest, srq: &Srq<'g>, service: Service) -> [Qp<'g>; 2] {
    connect_pair([Qp::new(guest, service), Qp::with_srq(srq, service)])
}

/// Sends an empty message, and returns the `wr_id` of the receive WR that it consumed.
fn consume([ours, theirs]: &[Qp<'_>; 2], srq: &Srq<'_>) -> u64 {
    assert_eq!(ours.execute(send(Sge::default())), Status::Success);
    srq.retire(&theirs.poll_one())
}

#[test]
fn every_service_consumes_wqes_in_order() {
    let [a, b] = guests();
    let (srq, message) = (Srq::new(&b, PD), a.pattern_mr(120));
    let services = [Service::Reliable, Service::Unreliable, Service::Datagram];
    let pairs = services.map(|service| connect_to_srq(&a, &srq, service));
    for (id, [ours, theirs]) in (0..).zip(pairs.iter().cycle().take(40)) {
        let buffers = b.scattered_sges(10);
        srq.post_recv(id, &buffers);
        let (operation, header) = match ours.created.base.service {
            Service::Datagram => (ud_send(&a, message, b.path(Network::Ipv4), theirs.qpn), 40),
            _ => (send(message), 0),
        };
        assert_eq!(ours.execute(operation), Status::Success);
        let completion = theirs.poll_one();
        assert_eq!((srq.retire(&completion), completion.qpn), (id, theirs.qpn));
        assert_eq!(b.contents_of_all(&buffers)[header..][..120], pattern(120));
    }
    assert_eq!(b.async_events(), []);
}

#[test]
fn a_short_message_overtakes_a_long_one() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let [slow, fast] = [0; 2].map(|_| connect_to_srq(&a, &srq, Service::Reliable));
    let (message, buffer) = (a.pattern_mr(LONG), b.alloc_mr(LONG));
    srq.post_recv(1, &[buffer]);
    srq.post_recv(2, &[]);
    slow[0].post_send(send(message));
    assert_eq!(consume(&fast, &srq), 2);
    assert_eq!(srq.retire(&slow[1].poll_one()), 1);
    assert!(b.contents(buffer) == pattern(LONG));
}

#[test]
fn an_empty_srq_makes_the_sender_wait() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let [ours, theirs] = connect_to_srq(&a, &srq, Service::Reliable);
    ours.post_send(send(Sge::default()));
    assert_eq!(ours.poll(), []);
    // A doorbell record that claims more WQEs than the SRQ can hold is ignored.
    b.store(srq.created.record, &[u64::from(MAX_WR) + 1]);
    a.run_for(Duration::from_millis(10));
    assert_eq!(theirs.poll(), []);
    srq.post_recv(7, &[]);
    a.run_for(Duration::from_millis(10));
    assert_eq!(ours.poll_statuses(), [Status::Success]);
    assert_eq!(srq.retire(&theirs.poll_one()), 7);
}

#[test]
fn keys_are_checked_against_the_pd_of_the_srq() {
    let [a, b] = guests();
    let (srq, mut region) = (Srq::new(&b, Pdn(6)), b.mr_command(8, Access::LOCAL_WRITE));
    region.pdn = Pdn(6);
    let other_pd = b.alloc_mr(8);
    let bus = Sge {
        key: Key::new(0xf_ffff, 0),
        ..other_pd
    };
    for (buffer, statuses) in [
        (b.reg_mr(region), [Status::Success; 2]),
        (other_pd, [Status::RemoteOperation, Status::LocalProtection]),
        (bus, [Status::RemoteOperation, Status::LocalProtection]),
    ] {
        let [ours, theirs] = connect_to_srq(&a, &srq, Service::Reliable);
        srq.post_recv(0, &[buffer]);
        assert_eq!(
            [
                ours.execute(send(a.pattern_mr(8))),
                theirs.poll_one().status
            ],
            statuses
        );
    }
    assert!(b.is_zero(other_pd) && !srq.query().failed);
}

#[test]
fn the_limit_raises_one_event_and_counts_what_was_just_posted() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let pair = connect_to_srq(&a, &srq, Service::Reliable);
    (0..4).for_each(|id| srq.post_recv(id, &[]));
    b.exec(srq.limit_command(3));
    consume(&pair, &srq);
    srq.post_recv(4, &[]);
    consume(&pair, &srq);
    assert_eq!((b.async_events(), srq.query().limit), (vec![], 3));
    for _ in 0..3 {
        consume(&pair, &srq);
        assert_eq!(b.async_events(), [(EventKind::SrqLimit, srq.srqn.0)]);
        assert_eq!(srq.query().limit, 0);
    }
}

#[test]
fn resizing_keeps_the_posted_wqes() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let pair = connect_to_srq(&a, &srq, Service::Reliable);
    let (mut posted, mut taken) = (0.., 0..);
    for (posts, requests, takes) in [(13, 64, 2), (50, 64, 58), (0, 4, 1), (2, 16, 4)] {
        (posted.by_ref().take(posts)).for_each(|id| srq.post_recv(id, &[]));
        let old = srq.buffer.get();
        srq.resize(requests);
        b.write(old.start.0, &vec![0xff; old.ring.depth.block_bytes()]);
        (taken.by_ref().take(takes)).for_each(|id| assert_eq!(consume(&pair, &srq), id));
    }
}

#[test]
fn a_qp_in_the_error_state_raises_last_wqe_reached_once() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let [failed, healthy] = [0; 2].map(|_| connect_to_srq(&a, &srq, Service::Reliable));
    srq.post_recv(1, &[]);
    (0..2).for_each(|_| failed[1].modify_to(QpState::Error));
    assert_eq!(failed[1].poll(), []);
    assert_eq!(
        b.async_events(),
        [(EventKind::LastWqeReached, failed[1].qpn.0)]
    );
    assert_eq!(consume(&healthy, &srq), 1);
}

#[test]
fn a_partly_filled_wqe_is_flushed_however_its_qp_ends() {
    for state in [Some(QpState::Error), Some(QpState::Reset), None] {
        let [a, b] = guests();
        let srq = Srq::new(&b, PD);
        let [ours, theirs] = connect_to_srq(&a, &srq, Service::Reliable);
        srq.post_recv(1, &[b.alloc_mr(LONG)]);
        srq.post_recv(2, &[]);
        ours.post_send(send(a.pattern_mr(LONG)));
        a.run_round();
        match state {
            Some(state) => theirs.modify_to(state),
            None => _ = b.exec(DestroyQp { qpn: theirs.qpn }),
        }
        let completion = theirs.poll_one();
        assert_eq!(
            (completion.status, srq.retire(&completion)),
            (Status::Flushed, 1)
        );
        assert_eq!(
            b.async_events().len(),
            usize::from(state == Some(QpState::Error))
        );
    }
}

#[test]
fn an_unmapped_srq_fails_together_with_its_qps() {
    for record in [false, true] {
        let [a, b] = guests();
        let srq = Srq::new(&b, PD);
        let [first, second] = [0; 2].map(|_| connect_to_srq(&a, &srq, Service::Reliable));
        srq.post_recv(1, &[]);
        let address = if record {
            srq.created.record.0
        } else {
            srq.buffer.get().start.0
        };
        b.request(Request::Unmap(address, PAGE));
        first[0].post_send(send(Sge::default()));
        let mut expected = vec![(EventKind::SrqError, srq.srqn.0)];
        for [_, qp] in [&first, &second] {
            expected.extend([
                (EventKind::QpFatal, qp.qpn.0),
                (EventKind::LastWqeReached, qp.qpn.0),
            ]);
        }
        assert_eq!(b.async_events(), expected);
        assert_eq!(second[1].query().state, QpState::Error);
        assert!(srq.query().failed);
        assert_eq!(
            b.try_exec(srq.limit_command(1)),
            refused(CommandError::State)
        );

        let late = connect_to_srq(&a, &srq, Service::Reliable);
        late[0].post_send(send(Sge::default()));
        assert_eq!(b.async_events()[5], (EventKind::QpFatal, late[1].qpn.0));
    }
}

#[test]
fn only_kernel_qps_may_use_a_privileged_srq() {
    let [a, b] = guests();
    let (srq, buffer) = (Srq::new(&b, PD), b.alloc_mr(8));
    b.exec(DestroySrq { srqn: srq.srqn });
    b.exec(CreateSrq {
        privileged: true,
        ..srq.created
    });
    let theirs = Qp::with(&Cq::new(&b, MAX_WR), Service::Reliable, |qp| {
        (qp.receive_order, qp.shared) = (None, Some(srq.srqn));
        assert_eq!(b.try_exec(*qp), refused(CommandError::Invalid));
        qp.base.doorbells = None;
    });
    let [ours, _] = connect_pair([Qp::new(&a, Service::Reliable), theirs]);
    srq.post_recv(
        0,
        &[Sge {
            key: Key::new(0xf_ffff, 0),
            ..buffer
        }],
    );
    assert_eq!(ours.execute(send(a.pattern_mr(8))), Status::Success);
    assert_eq!(b.contents(buffer), pattern(8));
}

#[test]
fn bad_commands_are_refused_and_change_nothing() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let pair = connect_to_srq(&a, &srq, Service::Reliable);
    (0..3).for_each(|id| srq.post_recv(id, &[]));
    let (srqn, absent, ring) = (srq.srqn, Srqn(100), srq.created.ring);
    let new = CreateSrq {
        srqn: absent,
        ..srq.created
    };
    let mut qp = pair[1].created;
    qp.base.qpn = Qpn(100);
    let two_entries = Some(QueueBuffer::new(&b, Depth::fixed::<5>()).ring);
    let huge = PagedRing {
        depth: Depth::fixed::<16>(),
        pages: 512,
        ..ring
    };
    let cases: [(Command, _); 14] = [
        (srq.created.into(), CommandError::Exists),
        (
            CreateSrq {
                srqn: Srqn(16_384),
                ..new
            }
            .into(),
            CommandError::Invalid,
        ),
        (CreateSrq { order: 5, ..new }.into(), CommandError::Invalid),
        (
            CreateSrq {
                order: 0,
                ring: huge,
                ..new
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            CreateSrq {
                ring: PagedRing { pages: 1, ..ring },
                ..new
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            CreateSrq {
                record: new.record.offset(4),
                ..new
            }
            .into(),
            CommandError::Invalid,
        ),
        (srq.limit_command(17).into(), CommandError::Invalid),
        (
            ModifySrq {
                ring: two_entries,
                ..srq.limit_command(1)
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            ModifySrq {
                srqn: absent,
                ..srq.limit_command(1)
            }
            .into(),
            CommandError::Missing,
        ),
        (QuerySrq { srqn: absent }.into(), CommandError::Missing),
        (DestroySrq { srqn: absent }.into(), CommandError::Missing),
        (DestroySrq { srqn }.into(), CommandError::Busy),
        (
            CreateExtendedQp {
                shared: Some(absent),
                ..qp
            }
            .into(),
            CommandError::Missing,
        ),
        (
            CreateExtendedQp {
                receive_order: Some(0),
                ..qp
            }
            .into(),
            CommandError::Invalid,
        ),
    ];
    for (command, refusal) in cases {
        assert_eq!(b.try_exec(command), refused(refusal), "{command:?}");
    }
    assert_eq!((srq.query().limit, consume(&pair, &srq)), (0, 0));
    b.exec(DestroyQp { qpn: pair[1].qpn });
    b.exec(DestroySrq { srqn });
}
