// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reference FPDUs. The hex digits are grouped as the length, the control bytes, each header field,
//! the padded payload, and the CRC.

use ferrule_transport::iwarp::{Config, Header, Segment, Start, mpa};
use ferrule_transport::{Atomic, ImmOrInv, Operation, Rkey, WorkRequest};

use crate::host::{Bytes, at, work};
use crate::link::{CONFIG, End, Link, frame, hex};

/// The longest FPDU: the length field, 65,535 bytes, the padding and the CRC.
const MAX_FPDU: usize = 2 + 65_535 + 3 + 4;

/// Checks that `end` sent these FPDUs, and that they survive decoding.
fn assert_sent(end: &End, fpdus: &[&str]) {
    let mut rest = &end.stream[..];
    assert_eq!(end.log.len(), fpdus.len());
    for (header, text) in end.log.iter().zip(fpdus) {
        let fpdu = mpa::deframe(rest, true).unwrap().unwrap();
        assert_eq!(fpdu.header, *header);
        assert_eq!(rest[..fpdu.size], hex(text), "{text}");
        rest = &rest[fpdu.size..];
    }
}

fn exchange(start: Start, requests: &[WorkRequest]) -> [End; 2] {
    let mut a = End::new(Config { start, ..CONFIG }, requests);
    let mut b = End::new(CONFIG, &[]);
    (a.limit, b.limit) = (4, 4);
    b.host().receives.extend([8; 8]);
    b.host().memory[16..24].copy_from_slice(b"abcdefgh");
    Link::Wire { crc: true }.settle(&mut a, &mut b);
    [a, b]
}

fn solicited(work: WorkRequest) -> WorkRequest {
    let solicited = true;
    WorkRequest { solicited, ..work }
}

#[test]
fn sends() {
    let [plain, invalidate, immediate] = [
        (ImmOrInv::None, 5),
        (ImmOrInv::Invalidate(Rkey(0x1234_5678)), 2),
        (ImmOrInv::Immediate(0xa1b2_c3d4), 3),
    ]
    .map(|(imm_or_inv, length)| work(Operation::Send(imm_or_inv), length));
    let empty = WorkRequest { length: 0, ..plain };
    let requests = [
        [plain, invalidate, immediate],
        [empty, invalidate, immediate].map(solicited),
    ];
    let [a, _] = exchange(Start::Open, requests.as_flattened());
    let fpdus = [
        "0016 0143 00000000 00000000 00000001 00000000 00010203 24f68f9b",
        "0013 4143 00000000 00000000 00000001 00000004 04000000 edecf574",
        "0014 4144 12345678 00000000 00000002 00000000 1f200000 696e0d2d",
        "0015 414e a1b2c3d4 00000000 00000003 00000000 3e3f4000 6cf89f40",
        "0012 4145 00000000 00000000 00000004 00000000 77150ad9",
        "0014 4146 12345678 00000000 00000005 00000000 7c7d0000 0e6cd15a",
        "0015 414f a1b2c3d4 00000000 00000006 00000000 9b9c9d00 4e6ce63f",
    ];
    assert_sent(&a, &fpdus);
}

#[test]
fn writes_and_immediate_data() {
    let requests = [
        work(Operation::Write(at(0x100), Some(0xa1b2_c3d4)), 6),
        solicited(work(Operation::Write(at(0x200), Some(7)), 0)),
    ];
    let [a, _] = exchange(Start::Open, &requests);
    let fpdus = [
        "0012 8140 00001200 0000000000000100 00010203 355de6e1",
        "0010 c140 00001200 0000000000000104 04050000 9a4ba473",
        "001a 4148 00000000 00000000 00000001 00000000 a1b2c3d400000000 de88f82b",
        "000e c140 00001200 0000000000000200 ea62c292",
        "001a 4149 00000000 00000000 00000002 00000000 0000000700000000 7be2bd18",
    ];
    assert_sent(&a, &fpdus);
}

#[test]
fn reads_and_atomics() {
    let (compare, swap) = (5, 6);
    let requests = [
        work(Operation::Atomic(at(8), Atomic::FetchAdd(5)), 8),
        work(
            Operation::Atomic(at(8), Atomic::CompareSwap { compare, swap }),
            8,
        ),
        work(Operation::Read(at(16)), 7),
    ];
    let [a, b] = exchange(Start::Open, &requests);
    let requests = [
        "0046 414a 00000000 00000001 00000001 00000000 00000000 00000001 00001200 0000000000000008
         0000000000000005 0000000000000000 0000000000000000 ffffffffffffffff fa17dd11",
        "0046 414a 00000000 00000001 00000002 00000000 00000002 00000002 00001200 0000000000000008
         0000000000000006 ffffffffffffffff 0000000000000005 ffffffffffffffff 790565c3",
        "002e 4141 00000000 00000001 00000003 00000000 ffffff00 0000000300000000 00000007
         00001200 0000000000000010 0fefc479",
    ];
    assert_sent(&a, &requests);
    let responses = [
        "001e 414b 00000000 00000003 00000001 00000000 00000001 0000000000000000 f9a6fe83",
        "001e 414b 00000000 00000003 00000002 00000000 00000002 0000000000000005 2dda8d4f",
        "0012 8142 ffffff00 0000000300000000 61626364 d6007ca4",
        "0011 c142 ffffff00 0000000300000004 65666700 25fcc653",
    ];
    assert_sent(&b, &responses);
}

#[test]
fn ready_to_receive_messages() {
    let [a, b] = exchange(Start::Write, &[]);
    assert_sent(&a, &["000e c140 00000001 0000000000000000 ebd34c5f"]);
    assert_sent(&b, &[]);

    let [a, b] = exchange(Start::Read, &[]);
    let read = "002e 4141 00000000 00000001 00000001 00000000 ffffff00 0000000100000000 00000000
                00000001 0000000000000000 30ad09bf";
    assert_sent(&a, &[read]);
    assert_sent(&b, &["000e c142 ffffff00 0000000100000000 ede4fdb1"]);
}

#[test]
fn terminates() {
    let cases = [
        (
            work(Operation::Write(at(0x8000), None), 3),
            "0026 4147 00000000 00000002 00000001 00000000 1101c000
             0011 c140 00001200 0000000000008000 790242b6",
        ),
        (
            work(Operation::Send(ImmOrInv::None), 9),
            "002a 4147 00000000 00000002 00000001 00000000 1205c000
             0013 4143 00000000 00000000 00000001 00000008 73071e45",
        ),
        (
            work(Operation::Read(at(0x8000)), 3),
            "0046 4147 00000000 00000002 00000001 00000000 0101e000
             002e 4141 00000000 00000001 00000001 00000000 ffffff00 0000000100000000 00000003
             00001200 0000000000008000 f6b5d2df",
        ),
    ];
    for (request, terminate) in cases {
        assert_sent(&exchange(Start::Open, &[request])[1], &[terminate]);
    }
    let [a, _] = exchange(Start::Open, &[work(Operation::AtomicWrite(at(0), 0), 8)]);
    let local = "0016 4147 00000000 00000002 00000001 00000000 00000000 f9a26f1d";
    assert_sent(&a, &[local]);
}

#[test]
fn an_unused_crc_is_sent_as_zero_and_not_checked() {
    let (to, last) = (at(1), true);
    let (header, payload) = (Header::Write { to, last }, Bytes(vec![9]));
    let mut fpdu = frame(&Segment { header, payload }, false);
    assert_eq!(
        fpdu,
        hex("000f c140 00001200 0000000000000001 09000000 00000000")
    );
    fpdu[17..].fill(0xff);
    let found = mpa::deframe(&fpdu, false).unwrap().unwrap();
    assert_eq!(found.header, header);
    assert_eq!(fpdu[found.payload], [9]);
}

#[test]
fn an_fpdu_fits_its_tcp_segment_and_its_length_field() {
    let header = exchange(Start::Open, &[work(Operation::Send(ImmOrInv::None), 0)])[0].log[0];
    for mss in [536, 1447, 1448, 4148, 8961] {
        assert_eq!(mpa::size(&header, mpa::max_payload(mss)), mss & !3);
    }
    assert_eq!([0, usize::MAX].map(mpa::max_payload), [256, 64744]);

    let mut buffer = vec![0; 2 * MAX_FPDU];
    let mut frame = |payload, room| mpa::frame(&header, payload, true, &mut buffer[..room], |_| {});
    assert_eq!(frame(1, 27), None);
    assert_eq!(frame(65518, 2 * MAX_FPDU), None);
    assert_eq!(frame(65517, MAX_FPDU), Some(MAX_FPDU));
    let longest = mpa::deframe(&buffer, true).unwrap().unwrap();
    assert_eq!(longest.size, MAX_FPDU);
}
