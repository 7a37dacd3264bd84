// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every operation, on both links.

use std::time::Duration;

use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::extended::WindowKind;
use ferrule_hw::sqe::{Atomic, Extra, Operation, Payload, Scatter};
use ferrule_hw::{Access, Key, Sge};

use super::{WIRE, connect, join, new_qp, on_both_links};
use crate::{socket, windows};
use ferrule_fabric::{FaultRates, Percent};
use ferrule_testing::base::{self, Mode, gather, read, remote, send, write};
use ferrule_testing::extended::{Qp, Srq, joined, part, region, scattered};
use ferrule_testing::guest::{PD, pattern};
use ferrule_testing::setup::{Setup, guests_on};

#[test]
fn base_queues_send_write_and_read_at_every_size() {
    on_both_links(|a, b| {
        for peer in [b, a] {
            let [ours, theirs] =
                [a, peer].map(|guest| base::Qp::new(guest, Service::Reliable, Mode::User));
            socket::link([(a, ours.qpn), (peer, theirs.qpn)]);
            for length in [0, 1, 4095, 4096, 4097, 700_001] {
                let room = length.max(1);
                let [inbox, there] = [(); 2].map(|()| part(peer.buffer(room), 0, length));
                let [message, back] =
                    [a.message(room), a.buffer(room)].map(|it| part(it, 0, length));
                theirs.receive(inbox);
                for operation in [send(message), write(message, there), read(there, back)] {
                    assert_eq!(ours.execute(operation), Status::Success);
                }
                assert_eq!(theirs.completion().length, length);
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
        let (payload, there) = (gather(&[a.message(5000)]), b.buffer(5000));
        let (immediate, extra, to) = (Some(7), Extra::Immediate(9), remote(there));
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
            theirs.receive(&[there]);
            assert_eq!(ours.execute(operation), Status::Success);
            let got = theirs.completion();
            assert_eq!((got.opcode, got.value, got.length), (opcode, value, 5000));
            assert!(b.contents(there) == pattern(5000));
        }

        let (word, into) = (b.buffer(8), a.buffer(8));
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
fn extended_queues_have_all_their_elements_and_inline_bytes() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (inbox, back) = (scattered(b, 1000), scattered(a, 1000));
        theirs.receive(&inbox);
        assert_eq!(ours.execute(send(a.message(16_000))), Status::Success);
        assert!(joined(b, &inbox) == pattern(16_000));

        let operation = Operation::Read {
            from: remote(b.message(16_000)),
            into: Scatter::new(back.iter().copied()).unwrap(),
            invalidate: None,
        };
        assert_eq!(ours.execute(operation), Status::Success);
        assert!(joined(a, &back) == pattern(16_000));

        let there = b.buffer(256);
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
fn a_send_invalidates_a_window() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (_, whole) = region(b, 10_000, Access::BIND | Access::LOCAL_WRITE);
        let binding = windows::binding(b, WindowKind::Type2, whole);
        assert_eq!(theirs.execute(Operation::Bind(binding)), Status::Success);
        let (key, address) = (Key::new(binding.window.index(), binding.tag), binding.start);
        let through = write(
            a.message(100),
            Sge {
                address,
                length: 100,
                key,
            },
        );
        assert_eq!(ours.execute(through), Status::Success);
        assert_eq!(b.read(address, 100), pattern(100));

        theirs.receive(&[]);
        let (payload, extra) = (gather(&[]), Extra::Invalidate(key));
        assert_eq!(
            ours.execute(Operation::Send { payload, extra }),
            Status::Success
        );
        assert_eq!(theirs.completion().value, key.0);
        assert_eq!(ours.execute(through), Status::RemoteAccess);
    });
}

#[test]
fn a_message_waits_for_a_receive_and_holds_back_only_its_own_direction() {
    on_both_links(|a, b| {
        let ([ours, theirs], _) = connect(a, b);
        let (inbox, later, back) = (b.buffer(600_000), b.buffer(8), a.buffer(8));
        ours.post(send(a.message(600_000)));
        ours.post(write(a.message(8), later));
        a.run_for(Duration::from_secs(3));
        assert_eq!(theirs.execute(write(b.message(8), back)), Status::Success);
        assert!(ours.poll().is_empty() && b.is_zero(later));

        theirs.receive(&[inbox]);
        assert_eq!(ours.statuses(), [Status::Success; 2]);
        assert!(b.contents(inbox) == pattern(600_000) && !b.is_zero(later));
    });
}

#[test]
fn a_message_finds_a_shared_receive_that_comes_later() {
    on_both_links(|a, b| {
        let (srq, inbox) = (Srq::new(b, PD), b.buffer(100));
        let pair = [new_qp(a), Qp::sharing(&srq, Service::Reliable)];
        join(&pair);
        pair[0].post(send(a.message(100)));
        a.run_for(Duration::from_secs(1));
        srq.post(77, &[inbox]);
        a.run_for(Duration::from_millis(10));
        assert_eq!(srq.retire(&pair[1].completion()), 77);
        assert_eq!(pair[0].statuses(), [Status::Success]);
        assert_eq!(b.contents(inbox), pattern(100));
    });
}

#[test]
fn both_links_count_segments_and_the_kernels_see_none() {
    on_both_links(|a, b| {
        let ([ours, _theirs], sockets) = connect(a, b);
        sockets.iter().for_each(|socket| drop(socket.take()));
        let operation = write(a.message(10_000), b.buffer(10_000));
        assert_eq!(ours.execute(operation), Status::Success);
        let (sent, got) = (a.stats(), b.stats());
        assert_eq!((sent.tx_packets, sent.tx_bytes), (3, 10_000));
        assert_eq!((got.rx_packets, got.rx_bytes), (3, 10_000));
        assert!(sockets.iter().all(|socket| socket.take().is_empty()));
    });
}

#[test]
fn data_survives_every_fault() {
    let some = Some(Percent(3.0));
    let rates = Some(FaultRates {
        loss: some,
        reorder: some,
        duplicate: some,
        corrupt: some,
        mark: some,
    });
    let [a, b] = guests_on(Setup { rates, ..WIRE });
    let ([ours, _theirs], _) = connect(&a, &b);
    let length = 2_000_000;
    let (there, back) = (b.buffer(length), a.buffer(length));
    ours.post(write(a.message(length), there));
    ours.post(read(there, back));
    a.run_for(Duration::from_secs(25));
    assert_eq!(ours.statuses(), [Status::Success; 2]);
    assert!(a.contents(back) == pattern(length));
    assert!(a.counters().retransmissions > 0 && b.counters().retransmissions > 0);
}
