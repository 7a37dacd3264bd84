// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every iWARP operation, on both links.

use std::time::Duration;

use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::extended::MwType;
use ferrule_hw::sqe::{Atomic, Operation, Payload, ScatterList, SendExtra};
use ferrule_hw::{Access, Key, Sge};
use ferrule_testing::base::{self, Privilege};
use ferrule_testing::extended::{Qp, Srq, alloc_extended_mr};
use ferrule_testing::guest::{PD, pattern};
use ferrule_testing::setup::guests_on;
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, send, sub_sge};

use super::{WIRE, connect, connect_pair, new_qp, on_both_links};
use crate::{mw, tcp_socket};

#[test]
fn base_queues_send_write_and_read_at_every_size() {
    on_both_links(|a, b| {
        for peer in [b, a] {
            let [ours, theirs] =
                [a, peer].map(|guest| base::Qp::new(guest, Service::Reliable, Privilege::User));
            tcp_socket::link([(a, ours.qpn), (peer, theirs.qpn)]);
            for length in [0, 1, 4095, 4096, 4097, 700_001] {
                let size = length.max(1);
                let [inbox, there] = [(); 2].map(|()| sub_sge(peer.alloc_mr(size), 0, length));
                let [message, back] =
                    [a.pattern_mr(size), a.alloc_mr(size)].map(|mr| sub_sge(mr, 0, length));
                theirs.post_recv(inbox);
                for operation in [
                    send(message),
                    rdma_write(message, there),
                    rdma_read(there, back),
                ] {
                    assert_eq!(ours.execute(operation), Status::Success);
                }
                assert_eq!(theirs.poll_one().length, length);
                assert!(peer.contents(inbox) == pattern(length));
                assert!(a.contents(back) == pattern(length));
            }
        }
    });
}

#[test]
fn immediate_data_and_atomics_arrive() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (payload, there) = (gather(&[a.pattern_mr(5000)]), b.alloc_mr(5000));
        let (immediate, extra, to) = (Some(7), SendExtra::Immediate(9), remote(there));
        for (operation, opcode, value) in [
            (
                Operation::Write {
                    payload,
                    immediate,
                    to,
                },
                Opcode::ReceiveWriteImmediate,
                7,
            ),
            (
                Operation::Send { payload, extra },
                Opcode::ReceiveImmediate,
                9,
            ),
        ] {
            b.write(there.address, &[0; 5000]);
            theirs.post_recv(&[there]);
            assert_eq!(ours.execute(operation), Status::Success);
            let got = theirs.poll_one();
            assert_eq!((got.opcode, got.value, got.length), (opcode, value, 5000));
            assert!(b.contents(there) == pattern(5000));
        }

        let (word, into) = (b.alloc_mr(8), a.alloc_mr(8));
        let (compare, swap, target) = (5, 11, remote(word));
        for (atomic, found) in [
            (Atomic::FetchAdd(5), 0u64),
            (Atomic::CompareSwap { compare, swap }, 5),
        ] {
            let operation = Operation::Atomic {
                atomic,
                target,
                into,
            };
            assert_eq!(ours.execute(operation), Status::Success);
            assert_eq!(a.contents(into), found.to_le_bytes());
        }
        assert_eq!(b.contents(word), swap.to_le_bytes());
    });
}

#[test]
fn extended_queues_have_all_their_sges_and_inline_bytes() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (inbox, back) = (b.scattered_sges(1000), a.scattered_sges(1000));
        theirs.post_recv(&inbox);
        assert_eq!(ours.execute(send(a.pattern_mr(16_000))), Status::Success);
        assert!(b.contents_of_all(&inbox) == pattern(16_000));

        let operation = Operation::Read {
            from: remote(b.pattern_mr(16_000)),
            into: ScatterList::new(back.iter().copied()).unwrap(),
            invalidate: None,
        };
        assert_eq!(ours.execute(operation), Status::Success);
        assert!(a.contents_of_all(&back) == pattern(16_000));

        let there = b.alloc_mr(256);
        let operation = Operation::Write {
            payload: Payload::inline([&pattern(256)[..]]).unwrap(),
            immediate: None,
            to: remote(there),
        };
        assert_eq!(ours.execute(operation), Status::Success);
        assert_eq!(b.contents(there), pattern(256));
    });
}

#[test]
fn a_send_invalidates_an_mw() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (_, whole) = alloc_extended_mr(b, 10_000, Access::BIND | Access::LOCAL_WRITE);
        let binding = mw::binding(b, MwType::Type2, whole);
        assert_eq!(theirs.execute(Operation::Bind(binding)), Status::Success);
        let (key, address) = (Key::new(binding.window.index(), binding.tag), binding.start);
        let through = rdma_write(
            a.pattern_mr(100),
            Sge {
                address,
                length: 100,
                key,
            },
        );
        assert_eq!(ours.execute(through), Status::Success);
        assert_eq!(b.read(address, 100), pattern(100));

        theirs.post_recv(&[]);
        let (payload, extra) = (gather(&[]), SendExtra::Invalidate(key));
        assert_eq!(
            ours.execute(Operation::Send { payload, extra }),
            Status::Success
        );
        assert_eq!(theirs.poll_one().value, key.0);
        assert_eq!(ours.execute(through), Status::RemoteAccess);
    });
}

#[test]
fn a_message_waits_for_a_receive_and_holds_back_only_its_own_direction() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (inbox, later, back) = (b.alloc_mr(600_000), b.alloc_mr(8), a.alloc_mr(8));
        ours.post_send(send(a.pattern_mr(600_000)));
        ours.post_send(rdma_write(a.pattern_mr(8), later));
        a.run_for(Duration::from_secs(3));
        assert_eq!(
            theirs.execute(rdma_write(b.pattern_mr(8), back)),
            Status::Success
        );
        assert!(ours.poll().is_empty() && b.is_zero(later));

        theirs.post_recv(&[inbox]);
        assert_eq!(ours.poll_statuses(), [Status::Success; 2]);
        assert!(b.contents(inbox) == pattern(600_000) && !b.is_zero(later));
    });
}

#[test]
fn a_message_finds_an_srq_wqe_that_is_posted_later() {
    on_both_links(|a, b| {
        let (srq, inbox) = (Srq::new(b, PD), b.alloc_mr(100));
        let pair = [new_qp(a), Qp::with_srq(&srq, Service::Reliable)];
        connect_pair(&pair);
        pair[0].post_send(send(a.pattern_mr(100)));
        a.run_for(Duration::from_secs(1));
        srq.post_recv(77, &[inbox]);
        a.run_for(Duration::from_millis(10));
        assert_eq!(srq.retire(&pair[1].poll_one()), 77);
        assert_eq!(pair[0].poll_statuses(), [Status::Success]);
        assert_eq!(b.contents(inbox), pattern(100));
    });
}

#[test]
fn both_links_count_segments_and_the_kernels_see_none() {
    on_both_links(|a, b| {
        let ([ours, _theirs], sockets) = connect(a, b);
        sockets.iter().for_each(|socket| drop(socket.take()));
        let operation = rdma_write(a.pattern_mr(10_000), b.alloc_mr(10_000));
        assert_eq!(ours.execute(operation), Status::Success);
        let (sent, got) = (a.stats(), b.stats());
        assert_eq!((sent.tx_packets, sent.tx_bytes), (3, 10_000));
        assert_eq!((got.rx_packets, got.rx_bytes), (3, 10_000));
        assert!(sockets.iter().all(|socket| socket.take().is_empty()));
    });
}

#[test]
fn data_survives_every_fault() {
    let [a, b] = guests_on(WIRE);
    let ([ours, _theirs], _) = connect(&a, &b);
    a.order("link a --loss 3 --reorder 3 --duplicate 3 --corrupt 3 --mark 3");
    let length = 2_000_000;
    let (there, back) = (b.alloc_mr(length), a.alloc_mr(length));
    ours.post_send(rdma_write(a.pattern_mr(length), there));
    ours.post_send(rdma_read(there, back));
    a.run_for(Duration::from_secs(25));
    assert_eq!(ours.poll_statuses(), [Status::Success; 2]);
    assert!(a.contents(back) == pattern(length));
    assert!(a.wire_stats().retransmissions > 0 && b.wire_stats().retransmissions > 0);
}
