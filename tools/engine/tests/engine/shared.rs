// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use std::time::Duration;

use ferrule_hw::cmd::{Command, DestroyQp, Network, QpState, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{
    CreateExtendedQp, CreateSrq, DestroySrq, ModifySrq, PagedRing, QuerySrq,
};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Access, Key, Pdn, Qpn, Sge, Srqn};

use super::guests;
use ferrule_engine::Request;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::send;
use ferrule_testing::extended::{Area, Cq, Qp, REQUESTS, Srq, datagram, join, joined, scattered};
use ferrule_testing::guest::{Guest, PAGE, PD, pattern, refused};

/// Longer than one turn's packets.
const LONG: u32 = 200 << 10;

/// Connects a queue pair of `guest` to one that receives from `srq`.
fn feed<'g>(guest: &'g Guest, srq: &Srq<'g>, service: Service) -> [Qp<'g>; 2] {
    join([Qp::new(guest, service), Qp::sharing(srq, service)])
}

/// Sends an empty message, and returns the identifier of the receive that it took.
fn consume([ours, theirs]: &[Qp<'_>; 2], srq: &Srq<'_>) -> u64 {
    assert_eq!(ours.execute(send(Sge::default())), Status::Success);
    srq.retire(&theirs.completion())
}

#[test]
fn every_service_takes_entries_in_order() {
    let [a, b] = guests();
    let (srq, message) = (Srq::new(&b, PD), a.message(120));
    let services = [Service::Reliable, Service::Unreliable, Service::Datagram];
    let pairs = services.map(|service| feed(&a, &srq, service));
    for (id, [ours, theirs]) in (0..).zip(pairs.iter().cycle().take(40)) {
        let buffers = scattered(&b, 10);
        srq.post(id, &buffers);
        let (operation, header) = match ours.created.base.service {
            Service::Datagram => (datagram(&a, message, b.path(Network::Ipv4), theirs.qpn), 40),
            _ => (send(message), 0),
        };
        assert_eq!(ours.execute(operation), Status::Success);
        let completion = theirs.completion();
        assert_eq!((srq.retire(&completion), completion.qpn), (id, theirs.qpn));
        assert_eq!(joined(&b, &buffers)[header..][..120], pattern(120));
    }
    assert_eq!(b.async_events(), []);
}

#[test]
fn a_short_message_overtakes_a_long_one() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let [slow, fast] = [0; 2].map(|_| feed(&a, &srq, Service::Reliable));
    let (message, buffer) = (a.message(LONG), b.buffer(LONG));
    srq.post(1, &[buffer]);
    srq.post(2, &[]);
    slow[0].post(send(message));
    assert_eq!(consume(&fast, &srq), 2);
    assert_eq!(srq.retire(&slow[1].completion()), 1);
    assert!(b.contents(buffer) == pattern(LONG));
}

#[test]
fn an_empty_queue_makes_the_sender_wait() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let [ours, theirs] = feed(&a, &srq, Service::Reliable);
    ours.post(send(Sge::default()));
    assert_eq!(ours.poll(), []);
    // A record that claims more than the ring holds announces nothing.
    b.store(srq.created.record, &[u64::from(REQUESTS) + 1]);
    a.run_for(Duration::from_millis(10));
    assert_eq!(theirs.poll(), []);
    srq.post(7, &[]);
    a.run_for(Duration::from_millis(10));
    assert_eq!(ours.statuses(), [Status::Success]);
    assert_eq!(srq.retire(&theirs.completion()), 7);
}

#[test]
fn keys_are_those_of_the_shared_queues_domain() {
    let [a, b] = guests();
    let (srq, mut region) = (Srq::new(&b, Pdn(6)), b.region(8, Access::LOCAL_WRITE));
    region.pdn = Pdn(6);
    let foreign = b.buffer(8);
    let bus = Sge {
        key: Key::new(0xf_ffff, 0),
        ..foreign
    };
    for (buffer, statuses) in [
        (b.register(region), [Status::Success; 2]),
        (foreign, [Status::RemoteOperation, Status::LocalProtection]),
        (bus, [Status::RemoteOperation, Status::LocalProtection]),
    ] {
        let [ours, theirs] = feed(&a, &srq, Service::Reliable);
        srq.post(0, &[buffer]);
        assert_eq!(
            [ours.execute(send(a.message(8))), theirs.completion().status],
            statuses
        );
    }
    assert!(b.is_zero(foreign) && !srq.status().failed);
}

#[test]
fn the_limit_raises_one_event_and_counts_what_was_just_posted() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let pair = feed(&a, &srq, Service::Reliable);
    (0..4).for_each(|id| srq.post(id, &[]));
    b.must(srq.limit(3));
    consume(&pair, &srq);
    srq.post(4, &[]);
    consume(&pair, &srq);
    assert_eq!((b.async_events(), srq.status().limit), (vec![], 3));
    for _ in 0..3 {
        consume(&pair, &srq);
        assert_eq!(b.async_events(), [(EventKind::SrqLimit, srq.srqn.0)]);
        assert_eq!(srq.status().limit, 0);
    }
}

#[test]
fn resizing_keeps_the_waiting_entries() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let pair = feed(&a, &srq, Service::Reliable);
    let (mut posted, mut taken) = (0.., 0..);
    for (posts, requests, takes) in [(13, 64, 2), (50, 64, 58), (0, 4, 1), (2, 16, 4)] {
        (posted.by_ref().take(posts)).for_each(|id| srq.post(id, &[]));
        let old = srq.area.get();
        srq.resize(requests);
        b.write(old.start.0, &vec![0xff; old.ring.depth.block_bytes()]);
        (taken.by_ref().take(takes)).for_each(|id| assert_eq!(consume(&pair, &srq), id));
    }
}

#[test]
fn a_failed_queue_pair_says_once_that_it_takes_no_more() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let [failed, healthy] = [0; 2].map(|_| feed(&a, &srq, Service::Reliable));
    srq.post(1, &[]);
    (0..2).for_each(|_| failed[1].enter(QpState::Error));
    assert_eq!(failed[1].poll(), []);
    assert_eq!(
        b.async_events(),
        [(EventKind::LastReceive, failed[1].qpn.0)]
    );
    assert_eq!(consume(&healthy, &srq), 1);
}

#[test]
fn an_entry_held_in_mid_message_is_flushed_however_its_queue_pair_ends() {
    for state in [Some(QpState::Error), Some(QpState::Reset), None] {
        let [a, b] = guests();
        let srq = Srq::new(&b, PD);
        let [ours, theirs] = feed(&a, &srq, Service::Reliable);
        srq.post(1, &[b.buffer(LONG)]);
        srq.post(2, &[]);
        ours.post(send(a.message(LONG)));
        a.turn();
        match state {
            Some(state) => theirs.enter(state),
            None => _ = b.must(DestroyQp { qpn: theirs.qpn }),
        }
        let completion = theirs.completion();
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
fn a_queue_out_of_reach_fails_with_its_queue_pairs() {
    for record in [false, true] {
        let [a, b] = guests();
        let srq = Srq::new(&b, PD);
        let [first, second] = [0; 2].map(|_| feed(&a, &srq, Service::Reliable));
        srq.post(1, &[]);
        let address = if record {
            srq.created.record.0
        } else {
            srq.area.get().start.0
        };
        b.request(Request::Unmap(address, PAGE));
        first[0].post(send(Sge::default()));
        let mut expected = vec![(EventKind::SrqError, srq.srqn.0)];
        for [_, qp] in [&first, &second] {
            expected.extend([
                (EventKind::QpFatal, qp.qpn.0),
                (EventKind::LastReceive, qp.qpn.0),
            ]);
        }
        assert_eq!(b.async_events(), expected);
        assert_eq!(second[1].status().state, QpState::Error);
        assert!(srq.status().failed);
        assert_eq!(b.command(srq.limit(1)), refused(Refusal::State));

        let late = feed(&a, &srq, Service::Reliable);
        late[0].post(send(Sge::default()));
        assert_eq!(b.async_events()[5], (EventKind::QpFatal, late[1].qpn.0));
    }
}

#[test]
fn only_kernel_queue_pairs_use_a_privileged_queue() {
    let [a, b] = guests();
    let (srq, buffer) = (Srq::new(&b, PD), b.buffer(8));
    b.must(DestroySrq { srqn: srq.srqn });
    b.must(CreateSrq {
        privileged: true,
        ..srq.created
    });
    let theirs = Qp::with(&Cq::new(&b, REQUESTS), Service::Reliable, |qp| {
        (qp.receive_order, qp.shared) = (None, Some(srq.srqn));
        assert_eq!(b.command(*qp), refused(Refusal::Invalid));
        qp.base.doorbells = None;
    });
    let [ours, _] = join([Qp::new(&a, Service::Reliable), theirs]);
    srq.post(
        0,
        &[Sge {
            key: Key::new(0xf_ffff, 0),
            ..buffer
        }],
    );
    assert_eq!(ours.execute(send(a.message(8))), Status::Success);
    assert_eq!(b.contents(buffer), pattern(8));
}

#[test]
fn bad_commands_are_refused_and_change_nothing() {
    let [a, b] = guests();
    let srq = Srq::new(&b, PD);
    let pair = feed(&a, &srq, Service::Reliable);
    (0..3).for_each(|id| srq.post(id, &[]));
    let (srqn, absent, ring) = (srq.srqn, Srqn(100), srq.created.ring);
    let new = CreateSrq {
        srqn: absent,
        ..srq.created
    };
    let mut qp = pair[1].created;
    qp.base.qpn = Qpn(100);
    let two_entries = Some(Area::new(&b, Depth::fixed::<5>()).ring);
    let huge = PagedRing {
        depth: Depth::fixed::<16>(),
        pages: 512,
        ..ring
    };
    let cases: [(Command, _); 14] = [
        (srq.created.into(), Refusal::Exists),
        (
            CreateSrq {
                srqn: Srqn(16_384),
                ..new
            }
            .into(),
            Refusal::Invalid,
        ),
        (CreateSrq { order: 5, ..new }.into(), Refusal::Invalid),
        (
            CreateSrq {
                order: 0,
                ring: huge,
                ..new
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            CreateSrq {
                ring: PagedRing { pages: 1, ..ring },
                ..new
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            CreateSrq {
                record: new.record.offset(4),
                ..new
            }
            .into(),
            Refusal::Invalid,
        ),
        (srq.limit(17).into(), Refusal::Invalid),
        (
            ModifySrq {
                ring: two_entries,
                ..srq.limit(1)
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            ModifySrq {
                srqn: absent,
                ..srq.limit(1)
            }
            .into(),
            Refusal::Missing,
        ),
        (QuerySrq { srqn: absent }.into(), Refusal::Missing),
        (DestroySrq { srqn: absent }.into(), Refusal::Missing),
        (DestroySrq { srqn }.into(), Refusal::Busy),
        (
            CreateExtendedQp {
                shared: Some(absent),
                ..qp
            }
            .into(),
            Refusal::Missing,
        ),
        (
            CreateExtendedQp {
                receive_order: Some(0),
                ..qp
            }
            .into(),
            Refusal::Invalid,
        ),
    ];
    for (command, refusal) in cases {
        assert_eq!(b.command(command), refused(refusal), "{command:?}");
    }
    assert_eq!((srq.status().limit, consume(&pair, &srq)), (0, 0));
    b.must(DestroyQp { qpn: pair[1].qpn });
    b.must(DestroySrq { srqn });
}
