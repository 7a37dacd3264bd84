// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Data transfer with the reliable connection (RC) service.

use std::time::Duration;

use ferrule_engine::Request;
use ferrule_hw::cmd::{ConfigureMtu, DestroyQp, QpState, RegisterRegion, Service};
use ferrule_hw::cqe::{Opcode, Source, Status};
use ferrule_hw::sqe::{Atomic, Operation, Payload, SendExtra, SendWqe};
use ferrule_hw::{DmaAddress, Key, Sge};
use ferrule_testing::base::{FIRST_PSN, Privilege, Qp, connect};
use ferrule_testing::guest::{ACCESS_ALL, Guest, PAGE, RAM_BASE, pattern};
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, send, signaled, sub_sge};

use super::guests;

#[test]
fn every_length_arrives_from_several_unaligned_sges() {
    let [a, b] = guests();
    for guest in [&a, &b] {
        guest.exec(ConfigureMtu { mtu: 4200 });
    }
    for peer in [&b, &a] {
        let [ours, theirs] = connect(&a, peer, Privilege::User);
        for length in [0, 1, 4095, 4096, 4097, 8193, 300_000] {
            let expected = [&[0; 7], &pattern(length + 4091)[4091..], &[0; 9]].concat();
            let source = a.pattern_mr(length + 4091);
            let edge = |index: u32| index * length / 6;
            let sges: Vec<_> = (0..6)
                .map(|n| sub_sge(source, (4091 + edge(n)).into(), edge(n + 1) - edge(n)))
                .collect();
            let payload = gather(&sges);
            let [sent, written] = [0; 2].map(|_| peer.alloc_mr(length + 16));
            let fetched = a.alloc_mr(length + 16);

            theirs.post_recv(sub_sge(sent, 7, length));
            ours.post_send(Operation::Send {
                payload,
                extra: SendExtra::None,
            });
            ours.post_send(Operation::Write {
                payload,
                immediate: None,
                to: remote(sub_sge(written, 7, 0)),
            });
            ours.post_send(rdma_read(
                sub_sge(written, 7, 0),
                sub_sge(fetched, 7, length),
            ));

            assert_eq!(ours.poll_statuses(), [Status::Success; 3]);
            assert_eq!(theirs.poll_one().length, length);
            for contents in [
                peer.contents(sent),
                peer.contents(written),
                a.contents(fetched),
            ] {
                assert!(contents == expected, "{length} bytes");
            }
        }
    }
    assert!(a.engine_is_idle());
}

#[test]
fn the_path_mtu_follows_the_ethernet_mtu() {
    for (mtu, packets) in [(None, 8), (Some(4191), 4), (Some(4192), 2), (Some(0), 32)] {
        let [a, b] = guests();
        if let Some(mtu) = mtu {
            a.exec(ConfigureMtu { mtu });
            b.exec(ConfigureMtu { mtu });
        }
        let [ours, theirs] = connect(&a, &b, Privilege::User);
        assert_eq!(
            ours.execute(rdma_write(a.pattern_mr(8192), b.alloc_mr(8192))),
            Status::Success
        );
        let (sent, received) = (a.stats(), b.stats());
        assert_eq!(
            (sent.tx_requests, sent.tx_packets, sent.tx_bytes),
            (1, packets.into(), 8192)
        );
        assert_eq!(
            (received.rx_packets, received.rx_bytes),
            (packets.into(), 8192)
        );
        let psn = (FIRST_PSN + packets) & 0xff_ffff;
        assert_eq!(
            (ours.query().send_psn, theirs.query().receive_psn),
            (psn, psn)
        );
    }
}

#[test]
fn immediate_and_inline_data_arrive() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let (payload, sent, written) = (
        Payload::inline([&pattern(96)[..]]).unwrap(),
        b.alloc_mr(96),
        b.alloc_mr(96),
    );
    theirs.post_recv(sent);
    theirs.post_recv(Sge::default());
    let operation = Operation::Send {
        payload,
        extra: SendExtra::Immediate(0x0102_0304),
    };
    ours.post_wqe(SendWqe {
        signaled: false,
        ..signaled(operation)
    });
    ours.post_send(Operation::Write {
        payload,
        immediate: Some(9),
        to: remote(written),
    });

    let completion = ours.poll_one();
    assert_eq!(
        (completion.index, completion.opcode),
        (4, Opcode::WriteWithImmediate)
    );
    let arrived: Vec<_> = theirs
        .poll()
        .iter()
        .map(|c| (c.source, c.index, c.opcode, c.value, c.length))
        .collect();
    assert_eq!(
        arrived,
        [
            (
                Source::Receive,
                0,
                Opcode::ReceiveImmediate,
                0x0102_0304,
                96
            ),
            (Source::Receive, 1, Opcode::ReceiveWriteImmediate, 9, 96),
        ]
    );
    assert_eq!(
        [b.contents(sent), b.contents(written)],
        [pattern(96), pattern(96)]
    );
}

#[test]
fn atomics_return_the_original_value() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    let (into, word) = (a.alloc_mr(8), b.alloc_mr(8));
    for (atomic, found, left) in [
        (Atomic::FetchAdd(u64::MAX), 0, u64::MAX),
        (Atomic::FetchAdd(6), u64::MAX, 5),
        (
            Atomic::CompareSwap {
                compare: 4,
                swap: 9,
            },
            5,
            5,
        ),
        (
            Atomic::CompareSwap {
                compare: 5,
                swap: 9,
            },
            5,
            9,
        ),
    ] {
        assert_eq!(
            ours.execute(Operation::Atomic {
                atomic,
                target: remote(word),
                into
            }),
            Status::Success
        );
        assert_eq!(
            (
                a.load(DmaAddress(into.address)),
                b.load(DmaAddress(word.address))
            ),
            ([found], [left])
        );
    }
}

/// Builds a page table with `levels` levels over `entries`. The pages of each level are not
/// contiguous.
fn build_tables(guest: &Guest, mut entries: Vec<u64>, levels: u8) -> DmaAddress {
    for _ in 0..levels {
        let size = if levels == 1 { entries.len() } else { 512 };
        let store = |chunk: &[u64]| {
            let table = guest.allocate(8 * size as u64 + PAGE);
            guest.store(table, chunk);
            table.0
        };
        entries = entries.chunks(size).map(store).collect();
    }
    DmaAddress(entries[0])
}

#[test]
fn page_tables_of_every_depth_translate() {
    // Each case writes across the start of the last page, where the indices of the most levels
    // change.
    for (levels, pages, page_shift) in [
        (0, 4, 12),
        (0, 2, 21),
        (1, 1025, 12),
        (2, 1025, 12),
        (3, (1 << 18) + 1, 12),
    ] {
        let [a, b] = guests();
        let [ours, _theirs] = connect(&a, &b, Privilege::User);
        let size = 1u64 << page_shift;
        let (last, before) = (b.allocate(size).0, b.allocate(size).0);
        let mut entries = vec![0; pages - 2];
        entries.extend([before, last]);
        let addresses = match levels {
            0 => std::array::from_fn(|index| DmaAddress(entries.get(index).copied().unwrap_or(0))),
            _ => [build_tables(&b, entries, levels); 4],
        };
        let (base, pages) = (0x7000_0000_0000, pages as u64);
        let (start, length) = (base + 5, pages * size - 5);
        let region = RegisterRegion {
            start,
            length,
            page_shift,
            pages,
            levels,
            addresses,
            ..b.mr_command(1, ACCESS_ALL)
        };
        b.exec(region);

        let target = Sge {
            address: base + (pages - 1) * size - 100,
            length: 0,
            key: region.key,
        };
        assert_eq!(
            ours.execute(rdma_write(a.pattern_mr(300), target)),
            Status::Success
        );
        assert_eq!(
            [b.read(before + size - 100, 100), b.read(last, 200)].concat(),
            pattern(300)
        );
    }
}

#[test]
fn the_key_of_an_empty_range_is_not_checked() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let nothing = Sge {
        address: u64::MAX,
        length: 0,
        key: Key(0xdead_beef),
    };
    let (message, buffer) = (a.pattern_mr(10), b.alloc_mr(10));
    theirs.post_recv(nothing);
    theirs.post_recv(buffer);
    for operation in [
        send(nothing),
        rdma_write(nothing, nothing),
        rdma_read(nothing, nothing),
    ] {
        assert_eq!(ours.execute(operation), Status::Success);
    }
    let payload = gather(&[nothing, message, nothing]);
    assert_eq!(
        ours.execute(Operation::Send {
            payload,
            extra: SendExtra::None
        }),
        Status::Success
    );
    assert_eq!(theirs.poll_statuses(), [Status::Success; 2]);
    assert_eq!(b.contents(buffer), pattern(10));
}

#[test]
fn a_send_waits_for_its_receive() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let buffer = b.alloc_mr(5000);
    ours.post_send(send(a.pattern_mr(5000)));
    a.run_for(Duration::from_secs(10));
    assert_eq!(ours.poll(), []);
    theirs.post_recv(buffer);
    a.run_for(Duration::from_millis(2));
    assert_eq!(
        [ours.poll_statuses(), theirs.poll_statuses()],
        [[Status::Success]; 2]
    );
    assert_eq!(b.contents(buffer), pattern(5000));
}

#[test]
fn a_receive_wqe_is_usable_before_its_doorbell_and_only_once() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let (message, buffer) = (a.pattern_mr(1), b.alloc_mr(1));
    let late = [0; 2].map(|_| theirs.write_recv_wqe(buffer));
    assert_eq!(
        [0; 2].map(|_| ours.execute(send(message))),
        [Status::Success; 2]
    );
    for doorbell in late {
        b.ring_doorbell(theirs.pages.receive.offset(), doorbell);
    }
    ours.post_send(send(message));
    assert_eq!((ours.poll().len(), theirs.poll().len()), (0, 2));
}

#[test]
fn retries_reach_a_late_peer_and_run_out_for_a_destroyed_one() {
    let [a, b] = guests();
    let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable, Privilege::User));
    let operation = rdma_write(a.pattern_mr(1), b.alloc_mr(1));
    ours.connect_to(&theirs);
    ours.post_send(operation);
    a.run_for(Duration::from_secs(3));
    theirs.connect_to(&ours);
    a.run_for(Duration::from_secs(1));
    assert_eq!(ours.poll_statuses(), [Status::Success]);

    b.exec(DestroyQp { qpn: theirs.qpn });
    ours.post_send(operation);
    ours.post_send(operation);
    a.run_for(Duration::from_secs(5));
    assert_eq!(
        ours.poll_statuses(),
        [Status::RetryExceeded, Status::Flushed]
    );
    assert_eq!(ours.query().state, QpState::Error);
    assert!(a.engine_is_idle());
}

#[test]
fn a_qp_can_be_connected_to_itself() {
    let [a, _] = guests();
    let qp = Qp::new(&a, Service::Reliable, Privilege::User);
    qp.connect_to(&qp);
    let (message, buffer) = (a.pattern_mr(200_000), a.alloc_mr(200_000));
    assert_eq!(qp.execute(rdma_read(message, buffer)), Status::Success);
    assert!(a.contents(buffer) == pattern(200_000));
    assert_eq!(
        qp.execute(rdma_write(
            message,
            Sge {
                key: Key(0),
                ..buffer
            }
        )),
        Status::RemoteKey
    );
}

#[test]
fn indices_wrap_around_the_rings_and_at_16_bits() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    // WQEs of three blocks straddle both the page boundary and the end of the ring.
    let payload = Payload::inline([&pattern(64)[..]]).unwrap();
    let operation = Operation::Write {
        payload,
        immediate: None,
        to: remote(b.alloc_mr(64)),
    };
    for _ in 0..275 {
        for _ in 0..79 {
            ours.post_wqe(SendWqe {
                signaled: false,
                ..signaled(operation)
            });
        }
        let index = ours.sq_producer.get();
        ours.post_send(operation);
        let completion = ours.poll_one();
        assert_eq!(
            (completion.index, completion.status),
            (index, Status::Success)
        );
    }
    assert_eq!(b.stats().rx_bytes, 275 * 80 * 64);
}

#[test]
fn a_long_transfer_does_not_hold_up_another_qp() {
    let [a, b] = guests();
    let ([bulk, _], [small, _]) = (
        connect(&a, &b, Privilege::User),
        connect(&a, &b, Privilege::User),
    );
    let (long, short) = (
        rdma_write(a.alloc_mr(4 << 20), b.alloc_mr(4 << 20)),
        rdma_write(a.alloc_mr(1), b.alloc_mr(1)),
    );
    a.run_until_idle();
    bulk.post_send(long);
    small.post_send(short);
    (0..2).for_each(|_| a.run_round());
    assert_eq!((bulk.peek().len(), small.peek().len()), (0, 1));
}

#[test]
fn memory_may_be_mapped_page_by_page() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    let (message, buffer) = (a.pattern_mr(20_000), b.alloc_mr(20_001));
    for guest in [&a, &b] {
        let end = guest.allocate(0).0;
        guest.request(Request::Unmap(0, u64::MAX));
        (RAM_BASE..end)
            .step_by(4096)
            .for_each(|page| guest.dma_map(DmaAddress(page), PAGE, true));
    }
    assert_eq!(
        ours.execute(rdma_write(message, sub_sge(buffer, 1, 0))),
        Status::Success
    );
    assert_eq!(b.contents(sub_sge(buffer, 1, 20_000)), pattern(20_000));
    assert_eq!((a.dma_faults(), b.dma_faults()), (0, 0));
}
