// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The extensions' capability, commands and entries.

use crate::{commands::pin, memory, queues::Ring, seeded};
use ferrule_hw::{
    cmd::*,
    cqe::*,
    extended::*,
    queue::{CompletionQueue, ReceiveQueue, SendQueue},
    ring::{store_blocks, Depth},
    sqe::*,
    *,
};
use proptest::prelude::*;

const BUFFER: Sge = Sge {
    address: 0x1000,
    length: 8,
    key: Key(0x0142),
};
const BUFFER_BYTES: &str = "0010000000000000 08000000 42010000";
const REMOTE: Remote = Remote {
    address: 0x1122_3344_5566_7788,
    key: Key(0xaabb),
};
const REMOTE_BYTES: &str = "8877665544332211 bbaa0000 00000000";

#[test]
fn the_capability_is_found_by_its_signature() {
    let announcement = Announcement { features: 5 };
    assert_eq!(
        announcement.encode(),
        [0x0110_0009, 0x5252_4546, 0x3145_4c55, 5]
    );
    let mut space = [0; 64];
    // The list starts with another vendor's capability, of the same length and version.
    (space[0x34 / 4], space[0x40 / 4]) = (0x40, 0x0110_9009);
    space[0x90 / 4..][..4].copy_from_slice(&announcement.encode());
    let find = |space: [u32; 64]| Announcement::find(|offset| space.get(offset / 4).copied());
    assert_eq!(find(space), Some(announcement));
    space[0x40 / 4] = 0x0110_4009;
    assert_eq!(find(space), None, "the list is a loop");
    assert_eq!(find([u32::MAX; 64]), None, "the function has gone");
}

#[test]
fn commands() {
    pin(
        Enable {
            features: FEATURE_CORE,
        },
        "0003",
        "01",
    );
    let connection = ConnectionAttributes {
        path_mtu: Some(5),
        timeout: Some(14),
        retries: Some(6),
        rnr_retries: Some(7),
        rnr_timer: Some(12),
        access: Some(Access::REMOTE_READ),
        outgoing_reads: Some(16),
        incoming_reads: Some(32),
        rate_limit: Some(0x1_0000),
    };
    let base = ModifyQp {
        qpn: Qpn(2),
        peer: Some(Qpn(0xab_cdef)),
        ..Default::default()
    };
    let path = "00".repeat(52);
    pin(
        ModifyExtendedQp { base, connection },
        "0303",
        &format!("02000000 efcdab00 20000000 {path} ff01050e06070c08 1020000000000100"),
    );
    let base = SetGid {
        index: 3,
        network: Network::Ipv4,
        delete: false,
        gid: [0; 16],
    };
    pin(
        SetVlanGid { base, vlan: 0x123 },
        "0e03",
        &format!("03000000 {} 2301", "00".repeat(20)),
    );
    let base = GetStats {
        address: DmaAddress(0x1000),
        length: 256,
    };
    pin(
        GetWireStats { base },
        "2003",
        "0000000000000000 0010000000000000 00010000",
    );
}

/// The words of `entry`, posted second in its queue.
fn posted(entry: &SendEntry) -> [u64; 16] {
    let depth = Depth::fixed::<3>();
    let ring = Ring::new(depth);
    let queue = SendQueue::new(Qpn(2), depth, vec![Default::default(); 2]);
    let mut queue = queue.unwrap().in_format(Format::Extended);
    for id in 0..2 {
        queue.post(&ring, id, entry).unwrap();
    }
    assert_eq!((queue.producer(), queue.retire(1)), (2, Some(1)));
    ring.words()[16..].try_into().unwrap()
}

#[test]
fn send_entries() {
    let payload = Payload::gather([BUFFER]).unwrap();
    let inline = Payload::inline([&b"abc"[..]]).unwrap();
    let to = Destination {
        ahn: Ahn(9),
        qpn: Qpn(0xab_cdef),
        qkey: 0x1111,
    };
    let region = Registration {
        key: REMOTE.key,
        start: REMOTE.address,
        length: 0x1800,
        access: Access::LOCAL_READ,
        pages: 1,
        inline: Some([0x5000, 0, 0, 0].map(DmaAddress)),
    };
    let atomic = Atomic::CompareSwap {
        compare: 1,
        swap: 2,
    };
    for (operation, hex) in [
        (Operation::Send { payload: inline, extra: Extra::Invalidate(Key(7)) }, format!("0d09000000000000 07000000 03000000 {} 616263", "00".repeat(16))),
        (Operation::Datagram { payload, immediate: Some(0x0102), to }, format!("0301000000000000 02010000 01000000 09000000 efcdab00 11110000 00000000 {BUFFER_BYTES}")),
        (Operation::Write { payload, immediate: None, to: REMOTE }, format!("0001000000000000 00000000 01000000 {REMOTE_BYTES} {BUFFER_BYTES}")),
        (Operation::Read { from: REMOTE, into: BUFFER, invalidate: None }, format!("0101000000000000 00000000 01000000 {REMOTE_BYTES} {BUFFER_BYTES}")),
        (Operation::Atomic { atomic, target: REMOTE, into: BUFFER }, format!("1101000000000000 00000000 01000000 {REMOTE_BYTES} {BUFFER_BYTES} 0200000000000000 01")),
        (Operation::Register(region), format!("0e01000000000000 00180000 00000000 {REMOTE_BYTES} 0100000002010000 0050")),
        (Operation::Invalidate(Key(7)), "0f01000000000000 07".into()),
    ] {
        let entry = SendEntry { operation, signaled: true, solicited: false, fence: false };
        let datagram = matches!(operation, Operation::Datagram { .. });
        let mut words: [u64; 16] = memory(&hex);
        assert_eq!(posted(&entry), words);
        // The operand changes nothing.
        words[0] |= u64::MAX << 16;
        assert_eq!(decode_send(&words, service(datagram)), Ok(entry));
    }
}

fn service(datagram: bool) -> Service {
    if datagram {
        Service::Datagram
    } else {
        Service::Reliable
    }
}

#[test]
fn a_receive_entry() {
    let depth = Depth::fixed::<0>();
    let ring = Ring::new(depth);
    let queue = ReceiveQueue::new(Qpn(2), depth, vec![Default::default()]).unwrap();
    queue
        .in_format(Format::Extended)
        .post(&ring, 0, BUFFER)
        .unwrap();
    assert_eq!(
        ring.words(),
        memory::<4>(&format!(
            "00000000 01000000 0000000000000000 {BUFFER_BYTES}"
        ))
    );
    assert_eq!(decode_receive(&ring.words()), Ok(BUFFER));
}

const COMPLETION: Completion = Completion {
    qpn: Qpn(0xab_cdef),
    source: Source::Receive,
    index: 0x102,
    opcode: Opcode::ReceiveImmediate,
    status: Status::RnrRetryExceeded,
    length: 140,
    value: 0x0102_0304,
    sender: Sender {
        qpn: Qpn(0x12_3456),
        service_level: 5,
        network: Network::Ipv6,
        vlan: Some(0x789),
    },
};

#[test]
fn a_completion() {
    let words = memory("810c0201 efcdab0d 8c000000 04030201 56341235 8907");
    assert_eq!(Format::Extended.encode_completion(&COMPLETION, true), words);
    assert_eq!(Format::Extended.decode_completion(&words), Ok(COMPLETION));
}

#[test]
fn purging_finds_the_queue_pair() {
    let depth = Depth::fixed::<1>();
    let ring = Ring::new(depth);
    let other = Completion {
        qpn: Qpn(3),
        ..COMPLETION
    };
    for (index, entry) in (0..).zip([other, COMPLETION]) {
        store_blocks(
            &ring,
            depth,
            index,
            &Format::Extended.encode_completion(&entry, true),
        );
    }
    let mut queue = CompletionQueue::new(Cqn(1), depth).in_format(Format::Extended);
    queue.purge(&ring, COMPLETION.qpn);
    assert_eq!(
        Format::Extended.decode_completion(&queue.pop(&ring).unwrap()),
        Ok(other)
    );
    assert!(queue.is_empty(&ring));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..seeded() })]

    #[test]
    fn whatever_decodes_survives_a_round_trip(mut words: [u64; 16], opcode in 0..20u64, count in 0..8u64, datagram: bool) {
        (words[0], words[1]) = ((words[0] << 8) | opcode, (words[1] >> 32) | (count << 32));
        if let Ok(entry) = decode_send(&words, service(datagram)) {
            prop_assert_eq!(decode_send(&posted(&entry), service(datagram)), Ok(entry));
        }
    }
}
