// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Coalesced packets have the same frames as packets that are sent one by one.

use ferrule_transport::roce::{self, Coalesced, DecodeError, MAX_FRAME};
use ferrule_transport::{
    Body, Header, ImmOrInv, Mtu, Position, Psn, Qpn, Remote, RemoteRange, Request, Response, Rkey,
};

use crate::frames::ROUTE;
use crate::host::message;

const LENGTH: u32 = 2 * 4096 + 5;

fn packets(body: Body) -> Coalesced {
    let header = Header {
        destination: Qpn(0x11),
        psn: Psn::new(0xff_ffff),
        solicited: false,
        ack_request: matches!(body, Body::Request(_)),
        body,
        xrc: None,
    };
    Coalesced {
        route: ROUTE,
        header,
        length: LENGTH,
        mtu: Mtu::MAX,
    }
}

/// Returns whole messages, each with the opcodes of its three packets (table 38), and whether its
/// last packet may be joined to the others.
fn messages() -> [(Coalesced, [u8; 3], bool); 6] {
    let (key, address) = (Rkey(1), 2);
    let first = Some(RemoteRange {
        start: Remote { key, address },
        length: LENGTH,
    });
    let send = |last| {
        Body::Request(Request::Send {
            first: true,
            last: Some(last),
        })
    };
    let write = |last| {
        Body::Request(Request::Write {
            first,
            last: Some(last),
        })
    };
    let response = Response::Read(Position::Only);
    [
        (send(ImmOrInv::None), [0x00, 0x01, 0x02], true),
        (send(ImmOrInv::Immediate(3)), [0x00, 0x01, 0x03], false),
        (send(ImmOrInv::Invalidate(key)), [0x00, 0x01, 0x16], false),
        (write(None), [0x06, 0x07, 0x08], true),
        (write(Some(3)), [0x06, 0x07, 0x09], false),
        (
            Body::Response { response, msn: 4 },
            [0x0d, 0x0e, 0x0f],
            true,
        ),
    ]
    .map(|(body, opcodes, joins)| (packets(body), opcodes, joins))
}

#[test]
fn split_packets_have_their_own_opcodes_psns_and_payloads_and_join_again() {
    let data = message(0, LENGTH);
    for (all, opcodes, joins) in messages() {
        let (mut payload, buffer) = (Vec::new(), &mut [0; MAX_FRAME]);
        let fill = |at, part: &mut [u8]| part.copy_from_slice(&data[at..][..part.len()]);
        let headers = [0, 1, 2].map(|index| {
            let frame = all.encode_packet(index, buffer, fill).unwrap();
            let decoded = roce::decode(frame).unwrap();
            payload.extend_from_slice(&frame[decoded.payload]);
            decoded.header
        });
        assert_eq!(all.encode_packet(3, buffer, fill), None);
        assert_eq!(payload, data);
        assert_eq!(headers.map(|it| it.body.opcode()), opcodes);
        assert_eq!(headers.map(|it| it.psn.get()), [0xff_ffff, 0, 1]);
        assert_eq!(
            headers.map(|it| it.ack_request),
            [false, false, all.header.ack_request]
        );

        let two = headers[0].join(1, &headers[1]).unwrap();
        assert_eq!(two.join(2, &headers[2]), joins.then_some(all.header));
        assert_eq!(headers[0].join(1, &headers[2]), None);
        let elsewhere = Header {
            destination: Qpn(0x12),
            ..headers[1]
        };
        assert_eq!(headers[0].join(1, &elsewhere), None);
    }
}

#[test]
fn one_frame_holds_all_the_packets_and_is_not_valid_roce() {
    let (data, buffer) = (message(0, LENGTH), &mut [0; Coalesced::MAX_FRAME]);
    for (all, ..) in messages() {
        let frame = all.encode(buffer, |it| it.copy_from_slice(&data)).unwrap();
        let (decoded, start) = Coalesced::decode(frame).unwrap();
        assert_eq!((decoded, &frame[start..][..data.len()]), (all, &data[..]));
        assert_eq!(all.payload_before(frame.len()), start..start + data.len());
        assert_eq!(roce::decode(frame), Err(DecodeError::Crc));
        // The last four bytes must be an MTU.
        frame[frame.len() - 4] = 1;
        assert_eq!(Coalesced::decode(frame), Err(DecodeError::Malformed));
    }
}

#[test]
fn the_longest_payload_fits_and_a_longer_one_is_refused() {
    let ([(all, ..), ..], buffer) = (messages(), &mut [0; Coalesced::MAX_FRAME]);
    let mut length_of = |length| {
        let frame = Coalesced { length, ..all }.encode(buffer, |_| {})?;
        Some(Coalesced::decode(frame).unwrap().0.length)
    };
    assert_eq!(
        length_of(Coalesced::MAX_PAYLOAD),
        Some(Coalesced::MAX_PAYLOAD)
    );
    assert_eq!(length_of(Coalesced::MAX_PAYLOAD + 1), None);
}
