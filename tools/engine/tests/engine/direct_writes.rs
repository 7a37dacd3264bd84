// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Small RDMA writes that wait in an SQ are executed with no packets. Software cannot tell that they
//! were.

use ferrule_fuzz::{Input, check};
use ferrule_hw::cmd::{QpStatus, RegisterRegion, Service, Stats};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::extended::ConnectionAttributes;
use ferrule_hw::sqe::{Operation, Payload, SendWqe};
use ferrule_hw::{Access, Key, Pdn, Sge};
use ferrule_testing::base::{self, Privilege};
use ferrule_testing::extended;
use ferrule_testing::guest::{ACCESS_ALL, Guest, pattern};
use ferrule_testing::setup::guests;
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, signaled, sub_sge};

/// The length of each MR, which ends in the middle of its third page.
const LENGTH: u32 = 9000;
/// The number of packets in a quantum on the local link.
const QUANTUM: u64 = 128;

/// Returns the MRs of one guest: two that allow everything, one without remote access, and one in
/// another PD.
fn regions(guest: &Guest) -> [Sge; 4] {
    let foreign = RegisterRegion {
        pdn: Pdn(99),
        ..guest.mr_command(LENGTH, ACCESS_ALL)
    };
    let local = guest.mr_command(LENGTH, Access::LOCAL_WRITE);
    let [local, foreign] = [local, foreign].map(|command| guest.reg_mr(command));
    [
        guest.pattern_mr(LENGTH),
        guest.alloc_mr(LENGTH),
        local,
        foreign,
    ]
}

/// Returns a range that is nearly always valid, and is often at the edge of a page or of its MR.
fn range(input: &mut Input<'_>, mrs: &[Sge; 4], length: u32) -> Sge {
    let last = u64::from(LENGTH - length);
    let offset = *input.pick(&[0, 64, 1, 4096 - u64::from(length), 4090, 4096, last]);
    let mr = *input.pick(&mrs[..2]);
    match input.below(200) {
        196 => sub_sge(mr, last + 1, length),
        197 => sub_sge(*input.pick(&mrs[2..]), offset, length),
        198 => Sge {
            key: Key(mr.key.0 ^ 1),
            ..sub_sge(mr, offset, length)
        },
        199 => Sge {
            address: mr.address - 1,
            ..sub_sge(mr, 0, length)
        },
        _ => sub_sge(mr, offset, length),
    }
}

fn operation(input: &mut Input<'_>, [ours, theirs]: &[[Sge; 4]; 2]) -> Operation {
    let length = *input.pick(&[64, 64, 1, 7, 96, 0, 1024, 1025]);
    let (local, far) = (range(input, ours, length), range(input, theirs, length));
    let halves = [(0, length / 2), (length / 2, length - length / 2)];
    let payload = match input.below(10) {
        0 => return rdma_read(far, local),
        1 => gather(&halves.map(|(offset, length)| sub_sge(local, offset.into(), length))),
        2..5 if length <= 96 => Payload::inline([&pattern(length + 9)[9..]]).unwrap(),
        _ => gather(&[local]),
    };
    Operation::Write {
        payload,
        immediate: None,
        to: remote(far),
    }
}

/// Everything that software can see.
type Outcome = (Vec<Completion>, [QpStatus; 2], [Stats; 2], [Vec<u8>; 2]);

/// Executes the work requests that `bytes` choose. Unless they are `queued`, each completes before
/// the next is posted, and so goes through the protocol.
fn outcome(bytes: &[u8], queued: bool) -> Outcome {
    let ([a, b], input) = (guests(), &mut Input::new(bytes));
    let (is_base, b) = (input.chance(50), *input.pick(&[&b, &b, &a]));
    let (mrs, mut cqes) = ([&a, b].map(regions), Vec::new());
    let states = if is_base {
        let pair = base::connect(&a, b, Privilege::User);
        while !input.is_empty() {
            for _ in 0..input.below(60) {
                pair[0].post_wqe(SendWqe {
                    signaled: input.chance(50),
                    ..signaled(operation(input, &mrs))
                });
                cqes.extend((!queued).then(|| pair[0].poll()).into_iter().flatten());
            }
            cqes.extend(pair[0].poll());
        }
        pair.map(|qp| qp.query())
    } else {
        let pair = extended::connect(&a, b, Service::Reliable);
        while !input.is_empty() {
            for _ in 0..input.below(16) {
                pair[0].post_send(operation(input, &mrs));
                cqes.extend((!queued).then(|| pair[0].poll()).into_iter().flatten());
            }
            cqes.extend(pair[0].poll());
        }
        pair.map(|qp| qp.query())
    };
    let memory = [a.contents_of_all(&mrs[0]), b.contents_of_all(&mrs[1])];
    (cqes, states, [a.stats(), b.stats()], memory)
}

/// Writes that wait in the SQ have the same outcome as ones that are posted singly.
#[test]
fn fuzz_queued_writes() {
    check(200, |input| {
        let bytes = input.rest();
        let [mut queued, single] = [true, false].map(|queued| outcome(bytes, queued));
        // A quantum that ends in the middle of a message asks for one more ACK.
        let quanta = (queued.2[0].tx_packets + queued.2[0].rx_packets) / QUANTUM;
        for (queued, single) in queued.2.iter_mut().zip(&single.2) {
            for (count, least) in [
                (&mut queued.tx_packets, single.tx_packets),
                (&mut queued.rx_packets, single.rx_packets),
            ] {
                assert!(
                    (least..=least + quanta).contains(count),
                    "{count} packets, not {least}"
                );
                *count = least;
            }
        }
        assert_eq!(
            (queued.0, queued.1, queued.2),
            (single.0, single.1, single.2)
        );
        assert!(queued.3 == single.3, "the memory differs");
    });
}

/// With its ACK, a write that goes through the protocol takes two of a quantum's 128 packets.
#[test]
fn queued_writes_need_no_packets() {
    const WRITES: u32 = 100;
    let [a, b] = guests();
    let [qp, _peer] = base::connect(&a, &b, Privilege::User);
    let (from, to) = (a.pattern_mr(WRITES * 64), b.alloc_mr(WRITES * 64));
    a.run_until_idle();
    for offset in (0..to.length.into()).step_by(64) {
        qp.post_send(rdma_write(
            sub_sge(from, offset, 64),
            sub_sge(to, offset, 64),
        ));
    }
    a.run_round();
    assert_eq!((qp.peek().len(), b.contents(to)), (100, a.contents(from)));
}

#[test]
fn a_write_that_spans_two_quanta_has_two_acks() {
    let [a, b] = guests();
    let [qp, _peer] = base::connect(&a, &b, Privilege::User);
    let (from, to) = (a.pattern_mr(1025), b.alloc_mr(1025));
    // With their ACKs, these leave one packet of the quantum for the last write.
    let lengths = [[1, 1025, 1].as_slice(), &[1025; 41]].concat();
    for length in &lengths {
        qp.post_send(rdma_write(
            sub_sge(from, 0, *length),
            sub_sge(to, 0, *length),
        ));
    }
    assert_eq!(qp.poll().len(), lengths.len());
    assert_eq!(b.stats().tx_packets, lengths.len() as u64 + 1);
}

#[test]
fn an_order_fails_a_write_in_the_middle_of_the_queue() {
    let [a, b] = guests();
    let [qp, _peer] = extended::connect(&a, &b, Service::Reliable);
    let write = rdma_write(a.pattern_mr(8), b.alloc_mr(8));
    a.order("fail-verb a write --nth 3");
    (0..4).for_each(|_| qp.post_send(write));
    let statuses = qp.poll_statuses();
    assert_eq!(statuses[..2], [Status::Success; 2]);
    assert!(statuses.len() == 4 && !statuses[2..].contains(&Status::Success));
}

#[test]
fn a_rate_limit_holds_for_queued_writes() {
    let [a, b] = guests();
    let [qp, peer] = [&a, &b].map(|guest| extended::Qp::new(guest, Service::Reliable));
    let limit = ConnectionAttributes {
        rate_limit: Some(8),
        ..ConnectionAttributes::default()
    };
    qp.connect_to(&peer, limit);
    peer.connect_to(&qp, ConnectionAttributes::default());
    let write = rdma_write(a.pattern_mr(64), b.alloc_mr(64));
    (0..16).for_each(|_| qp.post_send(write));
    assert_eq!(qp.poll().len(), 1);
}

/// After 2^16 further WQEs, the index in a delayed doorbell is just ahead of the SQ's again.
#[test]
fn a_doorbell_that_is_ahead_of_its_record_repeats_no_write() {
    let [a, b] = guests();
    let [qp, _peer] = extended::connect_pair([&a, &b].map(|guest| {
        let cq = extended::Cq::new(guest, 16);
        extended::Qp::with(&cq, Service::Reliable, |qp| qp.db_suppression = true)
    }));
    let write = rdma_write(a.pattern_mr(8), b.alloc_mr(8));
    assert_eq!(qp.execute(write), Status::Success);
    let (producer, qpn) = (5, qp.qpn);
    let doorbell = WorkDoorbell { producer, qpn }.encode();
    a.ring_doorbell(qp.cq.pages.send.offset(), doorbell);
    assert_eq!(qp.poll_statuses(), []);
    assert_eq!(qp.execute(write), Status::Success);
}
