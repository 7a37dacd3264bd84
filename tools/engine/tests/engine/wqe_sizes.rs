// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sizes of extended WQEs: 16 SGEs, inline data, and QPs without an SQ or an RQ.

use std::time::Duration;

use ferrule_hw::cmd::{ConfigureMtu, DestroyCq, Network, QpState, Service, WorkRing};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::ConnectionAttributes;
use ferrule_hw::ring::Memory;
use ferrule_hw::sqe::{Operation, Payload, ScatterList, SendExtra};
use ferrule_hw::{Key, Sge};
use ferrule_testing::base::ud_send;
use ferrule_testing::extended::{Cq, MAX_WR, Qp, connect, connect_pair};
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::wr::{gather, rdma_write, remote, send};

use super::guests;

/// Returns 16 SGEs of `each` bytes that together hold the pattern.
fn pattern_sges(guest: &Guest, each: u32) -> Vec<Sge> {
    let (sges, bytes) = (guest.scattered_sges(each), pattern(16 * each));
    for (buffer, bytes) in sges.iter().zip(bytes.chunks(each as usize)) {
        guest.write(buffer.address, bytes);
    }
    sges
}

fn read_into(from: Sge, sges: &[Sge]) -> Operation {
    Operation::Read {
        from: remote(from),
        into: ScatterList::new(sges.iter().copied()).unwrap(),
        invalidate: None,
    }
}

#[test]
fn sixteen_sges_are_gathered_and_scattered_in_order() {
    let [a, b] = guests();
    for guest in [&a, &b] {
        guest.exec(ConfigureMtu { mtu: 4200 });
    }
    // In the first case one packet spans all 32 page fragments. In the second, SGEs and packets end
    // at different offsets.
    for each in [200, 1500] {
        let [ours, theirs] = connect(&a, &b, Service::Reliable);
        let (payload, bytes) = (gather(&pattern_sges(&a, each)), pattern(16 * each));

        let sges = b.scattered_sges(each + 7);
        theirs.post_recv(&sges);
        let extra = SendExtra::None;
        assert_eq!(
            ours.execute(Operation::Send { payload, extra }),
            Status::Success
        );
        assert_eq!(theirs.poll_one().length, 16 * each);
        assert!(b.contents_of_all(&sges) == [&bytes[..], &[0; 16 * 7]].concat());

        let (target, immediate) = (b.alloc_mr(16 * each), None);
        let to = remote(target);
        assert_eq!(
            ours.execute(Operation::Write {
                payload,
                immediate,
                to
            }),
            Status::Success
        );
        let sges = a.scattered_sges(each);
        ours.post_send(read_into(target, &sges));
        assert_eq!(ours.poll_one().length, 16 * each);
        assert!(a.contents_of_all(&sges) == bytes);
    }
}

#[test]
fn a_datagram_and_its_grh_are_scattered_together() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Datagram);
    let mut sges = b.scattered_sges(10);
    (sges[2].length, sges[2].key) = (0, Key(0x7777));
    theirs.post_recv(&sges);
    ours.post_send(ud_send(
        &a,
        a.pattern_mr(110),
        b.path(Network::Ipv4),
        theirs.qpn,
    ));
    assert_eq!(theirs.poll_one().length, 150);
    let bytes = b.contents_of_all(&sges);
    assert_eq!((bytes[20], &bytes[40..]), (0x45, &pattern(110)[..]));
}

#[test]
fn inline_data_of_every_length_arrives_at_the_smallest_mtu() {
    let [a, b] = guests();
    for guest in [&a, &b] {
        guest.exec(ConfigureMtu { mtu: 0 });
    }
    let ([ours, theirs], buffer) = (connect(&a, &b, Service::Reliable), b.alloc_mr(256));
    for length in 0..=256 {
        b.write(buffer.address, &[0; 256]);
        theirs.post_recv(&[buffer]);
        let (mut bytes, extra) = (pattern(length), SendExtra::None);
        let payload = Payload::inline([&bytes[..]]).unwrap();
        assert_eq!(
            ours.execute(Operation::Send { payload, extra }),
            Status::Success
        );
        bytes.resize(256, 0);
        assert_eq!(
            (theirs.poll_one().length, b.contents(buffer)),
            (length, bytes)
        );
    }
}

#[test]
fn a_bad_last_sge_fails_a_read_at_once_and_a_receive_when_it_is_reached() {
    let [a, b] = guests();
    let with_bad_last_key = |guest: &Guest| {
        let mut sges = guest.scattered_sges(200);
        sges[15].key = Key(0x7777);
        sges
    };
    let ([ours, _], sges) = (connect(&a, &b, Service::Reliable), with_bad_last_key(&a));
    assert_eq!(
        ours.execute(read_into(b.pattern_mr(3200), &sges)),
        Status::LocalProtection
    );
    assert!(a.is_zero(sges[0]));

    let ([ours, theirs], sges) = (connect(&a, &b, Service::Reliable), with_bad_last_key(&b));
    theirs.post_recv(&sges);
    assert_eq!(
        ours.execute(send(a.pattern_mr(3200))),
        Status::RemoteOperation
    );
    assert_eq!(theirs.poll_statuses(), [Status::LocalProtection]);

    // A receive SGE is not checked unless data is written to it.
    let ([ours, theirs], sges) = (connect(&a, &b, Service::Reliable), with_bad_last_key(&b));
    theirs.post_recv(&sges);
    assert_eq!(ours.execute(send(a.pattern_mr(3000))), Status::Success);
    assert_eq!(theirs.poll_statuses(), [Status::Success]);
}

#[test]
fn a_wqe_with_too_many_sges_or_bytes_fails() {
    let [a, b] = guests();
    let two = [a.alloc_mr(8); 2];
    // Each case overwrites one word of the WQE, to claim 17 SGEs or a first SGE of 2 GiB.
    for (word, value, status) in [
        (1, 17 << 32, Status::LocalFormat),
        (5, 1 << 31, Status::LocalLength),
    ] {
        let (payload, extra) = (gather(&two), SendExtra::None);
        for operation in [
            Operation::Send { payload, extra },
            read_into(b.alloc_mr(16), &two),
        ] {
            let [ours, _] = connect(&a, &b, Service::Reliable);
            ours.post_send(operation);
            ours.sq_buffer.store(word, value);
            assert_eq!(ours.poll_statuses(), [status]);
        }
    }
    let [ours, theirs] = connect(&a, &b, Service::Reliable);
    theirs.post_recv(&[b.alloc_mr(8)]);
    theirs.rq_buffer.store(0, 17 << 32);
    assert_eq!(ours.execute(send(two[0])), Status::RemoteOperation);
    assert_eq!(theirs.poll_statuses(), [Status::LocalFormat]);
}

#[test]
fn a_qp_may_lack_its_sq_or_its_rq() {
    let [a, b] = guests();
    let sender = Qp::with(&Cq::new(&a, MAX_WR), Service::Reliable, |qp| {
        (qp.receive_order, qp.base.receive) = (
            None,
            WorkRing {
                record: qp.base.receive.record,
                ..WorkRing::default()
            },
        );
    });
    let receiver = Qp::with(&Cq::new(&b, MAX_WR), Service::Reliable, |qp| {
        (qp.send_order, qp.base.send) = (
            None,
            WorkRing {
                record: qp.base.send.record,
                ..WorkRing::default()
            },
        );
    });
    let ([sender, receiver], buffer) = (connect_pair([sender, receiver]), b.alloc_mr(8));
    receiver.post_recv(&[buffer]);
    assert_eq!(sender.execute(send(a.pattern_mr(8))), Status::Success);
    assert_eq!(
        (receiver.poll_statuses(), b.contents(buffer)),
        (vec![Status::Success], pattern(8))
    );

    // Doorbells for the missing queues are ignored, and there is nothing to flush.
    let target = a.alloc_mr(8);
    sender.post_recv(&[target]);
    receiver.post_send(rdma_write(buffer, target));
    for state in [
        QpState::ReadyToSend,
        QpState::Error,
        QpState::Reset,
        QpState::Init,
    ] {
        for qp in [&sender, &receiver] {
            qp.modify_to(state);
            assert_eq!(qp.poll(), []);
        }
    }
    assert!(a.is_zero(target));
    assert_eq!(a.dma_faults() + b.dma_faults(), 0);
}

#[test]
fn a_qp_without_work_queues_responds_and_needs_no_cq() {
    let [a, b] = guests();
    let ours = Qp::new(&a, Service::Reliable);
    let theirs = Qp::with(&Cq::new(&b, MAX_WR), Service::Reliable, |qp| {
        (qp.send_order, qp.receive_order) = (None, None);
    });
    b.exec(DestroyCq { cqn: theirs.cq.cqn });
    let one_rnr_retry = ConnectionAttributes {
        rnr_retries: Some(1),
        ..ConnectionAttributes::default()
    };
    ours.connect_to(&theirs, one_rnr_retry);
    theirs.connect_to(&ours, one_rnr_retry);
    let (message, target) = (a.pattern_mr(8), b.alloc_mr(8));
    ours.post_send(rdma_write(message, target));
    ours.post_send(send(message));
    a.run_for(Duration::from_secs(1));
    assert_eq!(
        ours.poll_statuses(),
        [Status::Success, Status::RnrRetryExceeded]
    );
    assert_eq!(b.contents(target), pattern(8));
}
