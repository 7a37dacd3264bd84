// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The encoding of InfiniBand packets.

use ferrule_transport::infiniband::{self, GlobalRoute, Lid, MAX_PACKET, PKey, Route};
use ferrule_transport::roce::DecodeError;
use ferrule_transport::{
    Body, Header, ImmOrInv, Position, Qpn, Remote, RemoteRange, Request, Response, Rkey,
};

/// An RDMA READ request that a ConnectX adapter has sent, with both of its CRCs.
const CAPTURED: [u8; 42] = [
    0x00, 0x02, 0x00, 0x0b, 0x00, 0x0a, 0x00, 0x05, 0x0c, 0x40, 0xff, 0xff, 0x00, 0x00, 0x02, 0x40,
    0x80, 0x9e, 0x78, 0x2d, 0x9a, 0x19, 0x5f, 0x87, 0xd8, 0x79, 0xe0, 0x00, 0x70, 0x01, 0x03, 0x7a,
    0x00, 0x00, 0x0f, 0xaf, 0xd4, 0x92, 0xa3, 0xe1, 0x87, 0x36,
];

fn with_grh() -> Vec<u8> {
    let decoded = infiniband::decode(&CAPTURED).unwrap();
    let global = Some(GlobalRoute {
        source: [1; 16],
        destination: [2; 16],
        traffic_class: 3,
        flow_label: 0xabcde,
        hop_limit: 4,
    });
    let (route, buffer) = (
        Route {
            global,
            ..decoded.route
        },
        &mut [0; MAX_PACKET],
    );
    let packet = infiniband::encode(buffer, &route, &decoded.header, 0, |_| {}).unwrap();
    assert_eq!(infiniband::decode(packet).unwrap().route, route);
    packet.to_vec()
}

#[test]
fn a_packet_from_real_hardware_is_decoded_and_encoded_again() {
    let decoded = infiniband::decode(&CAPTURED).unwrap();
    let Route {
        source,
        destination,
        pkey,
        ..
    } = decoded.route;
    assert_eq!(
        (source, destination, pkey),
        (Lid(5), Lid(11), PKey::DEFAULT)
    );
    assert_eq!(decoded.header.destination, Qpn(0x240));
    assert!(
        matches!(decoded.header.body, Body::Request(Request::Read(range)) if range.length == 0xfaf)
    );
    let buffer = &mut [0; MAX_PACKET];
    let packet = infiniband::encode(buffer, &decoded.route, &decoded.header, 0, |_| {});
    assert_eq!(packet.unwrap(), CAPTURED);
}

#[test]
fn every_changed_bit_is_noticed() {
    for packet in [CAPTURED.to_vec(), with_grh()] {
        for bit in 0..8 * packet.len() {
            let mut damaged = packet.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(infiniband::decode(&damaged), Err(DecodeError::Crc));
        }
    }
}

#[test]
fn coalesced_packets_are_as_long_as_their_parts() {
    let decoded = infiniband::decode(&with_grh()).unwrap();
    let extent = RemoteRange {
        start: Remote {
            address: 1,
            key: Rkey(2),
        },
        length: 3,
    };
    let mut bodies = Vec::new();
    for (position, first, last) in [
        (Position::Middle, false, false),
        (Position::Last, false, true),
        (Position::First, true, false),
        (Position::Only, true, true),
    ] {
        let response = Response::Read(position);
        bodies.extend([
            Body::Response { response, msn: 1 },
            Body::Request(Request::Send {
                first,
                last: last.then_some(ImmOrInv::Immediate(1)),
            }),
            Body::Request(Request::Write {
                first: first.then_some(extent),
                last: last.then_some(Some(1)),
            }),
        ]);
    }
    for (body, xrc) in bodies
        .into_iter()
        .flat_map(|body| [(body, None), (body, Some(7))])
    {
        let (route, header) = (
            decoded.route,
            Header {
                body,
                xrc,
                ..decoded.header
            },
        );
        for count in 1..5 {
            let parts = (0..count).map(|index| route.words(&header.split(index, count), 1, 256));
            assert_eq!(
                route.words(&header, count, 256 * count),
                parts.sum::<u64>(),
                "{header:?}"
            );
        }
    }
}

#[test]
fn fuzz_infiniband_packets() {
    ferrule_fuzz::check(300, |input| {
        let mut packet = input.pick(&[CAPTURED.to_vec(), with_grh()]).clone();
        input.damage(&mut packet);
        packet.truncate(packet.len() - input.below(3) * input.below(20));
        packet.extend(input.bytes(8));
        if let Ok(decoded) = infiniband::parse(&packet) {
            let length = packet[decoded.payload].len().try_into().unwrap();
            assert_eq!(
                decoded.route.words(&decoded.header, 1, length) * 4 + 2,
                packet.len() as u64
            );
        }
    });
}
