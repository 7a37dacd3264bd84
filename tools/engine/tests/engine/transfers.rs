// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Data arrives intact on reliable connections.

use std::time::Duration;

use ferrule_hw::cmd::{ConfigureMtu, DestroyQp, QpState, RegisterRegion, Service};
use ferrule_hw::cqe::{Opcode, Source, Status};
use ferrule_hw::sqe::{Atomic, Extra, Operation, Payload, SendEntry};
use ferrule_hw::{DmaAddress, Key, Sge};

use super::guests;
use ferrule_engine::Request;
use ferrule_testing::base::{
    FIRST_PSN, Mode, Qp, connect, gather, read, remote, send, signaled, write,
};
use ferrule_testing::guest::{EVERYTHING, Guest, PAGE, RAM, pattern};

fn part(buffer: Sge, offset: u32, length: u32) -> Sge {
    Sge {
        address: buffer.address + u64::from(offset),
        length,
        key: buffer.key,
    }
}

#[test]
fn every_length_arrives_from_several_unaligned_elements() {
    let [a, b] = guests();
    for guest in [&a, &b] {
        guest.must(ConfigureMtu { mtu: 4200 });
    }
    for peer in [&b, &a] {
        let [ours, theirs] = connect(&a, peer, Mode::User);
        for length in [0, 1, 4095, 4096, 4097, 8193, 300_000] {
            let expected = [&[0; 7], &pattern(length + 4091)[4091..], &[0; 9]].concat();
            let source = a.message(length + 4091);
            let edge = |index: u32| index * length / 6;
            let elements: Vec<_> = (0..6)
                .map(|n| part(source, 4091 + edge(n), edge(n + 1) - edge(n)))
                .collect();
            let payload = gather(&elements);
            let [sent, written] = [0; 2].map(|_| peer.buffer(length + 16));
            let fetched = a.buffer(length + 16);

            theirs.receive(part(sent, 7, length));
            ours.post(Operation::Send {
                payload,
                extra: Extra::None,
            });
            ours.post(Operation::Write {
                payload,
                immediate: None,
                to: remote(part(written, 7, 0)),
            });
            ours.post(read(part(written, 7, 0), part(fetched, 7, length)));

            assert_eq!(ours.statuses(), [Status::Success; 3]);
            assert_eq!(theirs.completion().length, length);
            for contents in [
                peer.contents(sent),
                peer.contents(written),
                a.contents(fetched),
            ] {
                assert!(contents == expected, "{length} bytes");
            }
        }
    }
    assert!(a.adapter_has_no_timer());
}

#[test]
fn the_path_mtu_follows_the_ethernet_mtu() {
    for (mtu, packets) in [(None, 8), (Some(4191), 4), (Some(4192), 2), (Some(0), 32)] {
        let [a, b] = guests();
        if let Some(mtu) = mtu {
            a.must(ConfigureMtu { mtu });
            b.must(ConfigureMtu { mtu });
        }
        let [ours, theirs] = connect(&a, &b, Mode::User);
        assert_eq!(
            ours.execute(write(a.message(8192), b.buffer(8192))),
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
            (ours.status().send_psn, theirs.status().receive_psn),
            (psn, psn)
        );
    }
}

#[test]
fn immediate_and_inline_data_arrive() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let (payload, sent, written) = (
        Payload::inline([&pattern(96)[..]]).unwrap(),
        b.buffer(96),
        b.buffer(96),
    );
    theirs.receive(sent);
    theirs.receive(Sge::default());
    let operation = Operation::Send {
        payload,
        extra: Extra::Immediate(0x0102_0304),
    };
    ours.post_entry(SendEntry {
        signaled: false,
        ..signaled(operation)
    });
    ours.post(Operation::Write {
        payload,
        immediate: Some(9),
        to: remote(written),
    });

    let completion = ours.completion();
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
fn atomics_return_what_they_found() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    let (into, word) = (a.buffer(8), b.buffer(8));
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

/// Builds `levels` of table over `entries`, with the pages of each level apart on the bus.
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
fn tables_of_every_level_translate() {
    // Each case writes across the edge of the last page, where the most tables change.
    for (levels, pages, page_shift) in [
        (0, 4, 12),
        (0, 2, 21),
        (1, 1025, 12),
        (2, 1025, 12),
        (3, (1 << 18) + 1, 12),
    ] {
        let [a, b] = guests();
        let [ours, _theirs] = connect(&a, &b, Mode::User);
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
            ..b.region(1, EVERYTHING)
        };
        b.must(region);

        let target = Sge {
            address: base + (pages - 1) * size - 100,
            length: 0,
            key: region.key,
        };
        assert_eq!(ours.execute(write(a.message(300), target)), Status::Success);
        assert_eq!(
            [b.read(before + size - 100, 100), b.read(last, 200)].concat(),
            pattern(300)
        );
    }
}

#[test]
fn empty_ranges_check_no_key() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let nothing = Sge {
        address: u64::MAX,
        length: 0,
        key: Key(0xdead_beef),
    };
    let (message, buffer) = (a.message(10), b.buffer(10));
    theirs.receive(nothing);
    theirs.receive(buffer);
    for operation in [
        send(nothing),
        write(nothing, nothing),
        read(nothing, nothing),
    ] {
        assert_eq!(ours.execute(operation), Status::Success);
    }
    let payload = gather(&[nothing, message, nothing]);
    assert_eq!(
        ours.execute(Operation::Send {
            payload,
            extra: Extra::None
        }),
        Status::Success
    );
    assert_eq!(theirs.statuses(), [Status::Success; 2]);
    assert_eq!(b.contents(buffer), pattern(10));
}

#[test]
fn a_send_waits_for_its_receive() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let buffer = b.buffer(5000);
    ours.post(send(a.message(5000)));
    a.run_for(Duration::from_secs(10));
    assert_eq!(ours.poll(), []);
    theirs.receive(buffer);
    a.run_for(Duration::from_millis(2));
    assert_eq!([ours.statuses(), theirs.statuses()], [[Status::Success]; 2]);
    assert_eq!(b.contents(buffer), pattern(5000));
}

#[test]
fn a_receive_counts_before_its_doorbell_and_only_once() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let (message, buffer) = (a.message(1), b.buffer(1));
    let late = [0; 2].map(|_| theirs.prepare_receive(buffer));
    assert_eq!(
        [0; 2].map(|_| ours.execute(send(message))),
        [Status::Success; 2]
    );
    for doorbell in late {
        b.ring(theirs.pages.receive.offset(), doorbell);
    }
    ours.post(send(message));
    assert_eq!((ours.poll().len(), theirs.poll().len()), (0, 2));
}

#[test]
fn a_peer_that_starts_late_is_reached_and_one_that_is_gone_is_given_up() {
    let [a, b] = guests();
    let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable, Mode::User));
    let operation = write(a.message(1), b.buffer(1));
    ours.start(&theirs);
    ours.post(operation);
    a.run_for(Duration::from_secs(3));
    theirs.start(&ours);
    a.run_for(Duration::from_secs(1));
    assert_eq!(ours.statuses(), [Status::Success]);

    b.must(DestroyQp { qpn: theirs.qpn });
    ours.post(operation);
    ours.post(operation);
    a.run_for(Duration::from_secs(5));
    assert_eq!(ours.statuses(), [Status::RetryExceeded, Status::Flushed]);
    assert_eq!(ours.status().state, QpState::Error);
    assert!(a.adapter_has_no_timer());
}

#[test]
fn a_queue_pair_can_talk_to_itself() {
    let [a, _] = guests();
    let qp = Qp::new(&a, Service::Reliable, Mode::User);
    qp.start(&qp);
    let (message, buffer) = (a.message(200_000), a.buffer(200_000));
    assert_eq!(qp.execute(read(message, buffer)), Status::Success);
    assert!(a.contents(buffer) == pattern(200_000));
    assert_eq!(
        qp.execute(write(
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
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    // Entries of three blocks straddle both the page edge and the end of the ring.
    let payload = Payload::inline([&pattern(64)[..]]).unwrap();
    let operation = Operation::Write {
        payload,
        immediate: None,
        to: remote(b.buffer(64)),
    };
    for _ in 0..275 {
        for _ in 0..79 {
            ours.post_entry(SendEntry {
                signaled: false,
                ..signaled(operation)
            });
        }
        let index = ours.sends.get();
        ours.post(operation);
        let completion = ours.completion();
        assert_eq!(
            (completion.index, completion.status),
            (index, Status::Success)
        );
    }
    assert_eq!(b.stats().rx_bytes, 275 * 80 * 64);
}

#[test]
fn a_long_transfer_does_not_hold_up_another_queue_pair() {
    let [a, b] = guests();
    let ([bulk, _], [small, _]) = (connect(&a, &b, Mode::User), connect(&a, &b, Mode::User));
    let (long, short) = (
        write(a.buffer(4 << 20), b.buffer(4 << 20)),
        write(a.buffer(1), b.buffer(1)),
    );
    a.run();
    bulk.post(long);
    small.post(short);
    (0..2).for_each(|_| a.turn());
    assert_eq!((bulk.peek().len(), small.peek().len()), (0, 1));
}

#[test]
fn memory_may_be_mapped_page_by_page() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    let (message, buffer) = (a.message(20_000), b.buffer(20_001));
    for guest in [&a, &b] {
        let end = guest.allocate(0).0;
        guest.request(Request::Unmap(0, u64::MAX));
        (RAM..end)
            .step_by(4096)
            .for_each(|page| guest.map(DmaAddress(page), PAGE, true));
    }
    assert_eq!(
        ours.execute(write(message, part(buffer, 1, 0))),
        Status::Success
    );
    assert_eq!(b.contents(part(buffer, 1, 20_000)), pattern(20_000));
    assert_eq!((a.faults(), b.faults()), (0, 0));
}
