// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reference frames, most of them captured between the adapter and rxe. The hex digits are grouped
//! as Ethernet, IP, UDP, BTH, the rest, and the ICRC.

use ferrule_transport::roce::{self, Vlan};
use ferrule_transport::{
    Atomic, Body, Flush, ImmOrInv, Position, Qpn, Remote, RemoteRange, Request, Response, Rkey,
    Syndrome,
};

use crate::frames::{decode, encode};

const SEND: Body = Body::Request(Request::Send {
    first: true,
    last: Some(ImmOrInv::None),
});
const OUR_SEND: &str = "02fe0000000202fe0000000186dd
    602000000020114020010db800000000000000000000000120010db8000000000000000000000002
    c02212b700200000 0470ffff00000011802cbec8 7b7b7b7b7b000000 b8c76ff0";

fn bytes(hex: &str) -> Vec<u8> {
    let digits: String = hex.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn remote(address: u64, key: u32) -> Remote {
    let key = Rkey(key);
    Remote { key, address }
}

fn response(response: Response) -> Body {
    Body::Response { response, msn: 1 }
}

fn datagram(source: u32) -> Body {
    Body::Datagram {
        qkey: 0x1111_1111,
        source: Qpn(source),
        immediate: None,
    }
}

#[track_caller]
fn check(frame: &[u8], (destination, psn): (u32, u32), body: Body, payload: &str) {
    let packet = decode(frame).unwrap();
    let header = packet.header;
    assert_eq!((header.destination.0, header.psn.get()), (destination, psn));
    assert_eq!((header.body, packet.payload.0), (body, bytes(payload)));
}

#[track_caller]
fn check_both_ways(hex: &str, numbers: (u32, u32), body: Body, payload: &str) {
    let frame = bytes(hex);
    check(&frame, numbers, body, payload);
    let route = roce::decode(&frame).unwrap().route;
    assert_eq!(encode(&route, &decode(&frame).unwrap()), frame);
}

#[test]
fn frames_that_rxe_sent_decode() {
    let send = "02fe0000000102fe0000000286dd
        600000000020114020010db800000000000000000000000220010db8000000000000000000000001
        c02212b700200000 0430ffff0000000280a39228 7b7b7b7b7b000000 915727a5";
    check(&bytes(send), (2, 0xa3_9228), SEND, "7b7b7b7b7b");

    let write = "02fe0000000102fe000000020800 45000044495d400040116d48c0000202c0000201
        c04c12b700300000 0a10ffff000000048089b3cc
        000055a98489c00000000302000000074859b6693f4c4700 f131d13e";
    let start = remote(0x55a9_8489_c000, 0x302);
    let (first, last) = (Some(RemoteRange { start, length: 7 }), Some(None));
    let body = Body::Request(Request::Write { first, last });
    check(&bytes(write), (4, 0x89_b3cc), body, "4859b6693f4c47");

    let data = "02fe0000000102fe000000020800 450000384ffd4000401166b4c0000202c0000201
        c0b812b700240000 1010ffff00000008002d67a6 1f0000011b397949d2d5d300 a0c01b39";
    let body = response(Response::Read(Position::Only));
    check(&bytes(data), (8, 0x2d_67a6), body, "1b397949d2d5d3");

    let add = "02fe0000000102fe000000020800 450000484c23400040116a7ec0000202c0000201
        c07e12b700340000 1400ffff0000000680105590
        0000558f8a8d50000000050400000000000000010000000000000000 dfc24aca";
    let body = Request::Atomic(remote(0x558f_8a8d_5000, 0x504), Atomic::FetchAdd(1));
    check(&bytes(add), (6, 0x10_5590), Body::Request(body), "");

    let original = "02fe0000000102fe000000020800 450000385259400040116458c0000202c0000201
        c0d812b700240000 1200ffff0000000900fde431 1f000001ce1d80bc48172531 9b002cd2";
    let body = response(Response::Atomic(0xce1d_80bc_4817_2531));
    check(&bytes(original), (9, 0xfd_e431), body, "");

    let unreliable = "02fe0000000102fe000000020800 4500003c47f9400040116eb4c0000202c0000201
        f80612b700280000 6420ffff000000030009500e 11111111000000127b7b7b7b7b7b0000 7e9764e3";
    check(
        &bytes(unreliable),
        (3, 0x9_500e),
        datagram(0x12),
        "7b7b7b7b7b7b",
    );
}

#[test]
fn frames_that_rxe_accepted_encode_identically() {
    let ack = "02fe0000000202fe000000010800 45000030000040004011b6b9c0000201c0000202
        c04c12b7001c0000 1140ffff000000130089b3cc 1f000001 09ccf8ec";
    let read = "02fe0000000202fe000000010800 4502003c000040004011b6abc0000201c0000202
        c0b812b700280000 0c40ffff00000017802d67a6 000055c66ddf8000000008d700000007 cde74ded";
    let unreliable = "02fe0000000202fe000000010800 4500003c000040004011b6adc0000201c0000202
        c00312b700280000 6460ffff00000012003263be 11111111000000037b7b7b7b7b7b0000 5e5fbc59";
    let start = remote(0x55c6_6ddf_8000, 0x8d7);
    let request = Body::Request(Request::Read(RemoteRange { start, length: 7 }));
    let positive = response(Response::Acknowledge(Syndrome::Ack));
    for (hex, numbers, body, payload) in [
        (OUR_SEND, (0x11, 0x2c_bec8), SEND, "7b7b7b7b7b"),
        (ack, (0x13, 0x89_b3cc), positive, ""),
        (read, (0x17, 0x2d_67a6), request, ""),
        (unreliable, (0x12, 0x32_63be), datagram(3), "7b7b7b7b7b7b"),
    ] {
        check_both_ways(hex, numbers, body, payload);
    }
}

/// These are not captures. They were assembled, without this crate, from the layouts that rxe has.
#[test]
fn assembled_frames_decode_and_encode_identically() {
    let start = remote(0x558f_8a8d_5000, 0x504);
    let extent = |length| RemoteRange { start, length };

    let hex = "02fe0000000202fe000000010800 45000044000040004011b6a5c0000201c0000202
        c12312b700300000 1d40ffff0000000680000007
        0000558f8a8d500000000504000000080102030405060708 50c1bda8";
    let request = Request::AtomicWrite(extent(8), 0x0807_0605_0403_0201);
    check_both_ways(hex, (6, 7), Body::Request(request), "");

    let range = "02fe0000000202fe000000010800 45000040000040004011b6a9c0000201c0000202
        c12312b7002c0000 1c40ffff0000000680000008
        000000010000558f8a8d50000000050400001000 41d083ee";
    let region = "02fe0000000202fe000000010800 45000040000040004011b6a9c0000201c0000202
        c12312b7002c0000 1c40ffff0000000680000008
        000000120000558f8a8d50000000050400001000 b81248aa";
    for (hex, global) in [(range, true), (region, false)] {
        let flush = Flush {
            extent: extent(0x1000),
            global,
            persistent: !global,
            whole_mr: !global,
        };
        check_both_ways(hex, (6, 8), Body::Request(Request::Flush(flush)), "");
    }

    let hex = "02fe0000000202fe000000010800 45000030000040004011b6b9c0000201c0000202
        c12312b7001c0000 1040ffff0000000600000008
        1f000001 407188c9";
    check_both_ways(hex, (6, 8), response(Response::Read(Position::Only)), "");

    let hex = "02fe0000000202fe000000010800 45000034000040004011b6b5c0000201c0000202
        c12312b700200000 2550ffff0000000600000009
        a1a2a3a47b7b7b00 9e5fe7d7";
    let (first, last) = (true, Some(ImmOrInv::Immediate(0xa1a2_a3a4)));
    check_both_ways(
        hex,
        (6, 9),
        Body::Unreliable(Request::Send { first, last }),
        "7b7b7b",
    );

    let hex = "02fe0000000202fe000000010800 45000044000040004011b6a5c0000201c0000202
        c12312b700300000 2b40ffff000000060000000a
        0000558f8a8d50000000050400000004a1a2a3a47b7b7b7b 9522aace";
    let (first, last) = (Some(extent(4)), Some(Some(0xa1a2_a3a4)));
    check_both_ways(
        hex,
        (6, 10),
        Body::Unreliable(Request::Write { first, last }),
        "7b7b7b7b",
    );

    let hex = "01005e01020302fe000000010800 45000038000040004011872fc0000201ef810203
        c12312b700240000 6440ffff00ffffff0000000b
        11111111000000037b7b7b7b 9ae0acf9";
    check_both_ways(hex, (0xff_ffff, 11), datagram(3), "7b7b7b7b");
    let decoded = roce::decode(&bytes(hex)).unwrap();
    let group = roce::group(&decoded.route, &decoded.header);
    assert_eq!(
        group.and_then(roce::multicast_mac),
        Some(decoded.route.destination_mac)
    );
}

#[test]
fn a_vlan_tag_changes_nothing_else() {
    let frame = bytes(OUR_SEND);
    let mut route = roce::decode(&frame).unwrap().route;
    route.vlan = Some(Vlan {
        id: 0x123,
        priority: 5,
    });
    let tagged = [&frame[..12], &[0x81, 0, 0xa1, 0x23], &frame[12..]].concat();
    assert_eq!(encode(&route, &decode(&frame).unwrap()), tagged);
}
