// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fields of each MAD, at the offsets of IBTA chapter 12 that `ibta_vol1_c12.h` lists.

use crate::commands::*;
use crate::network::*;

const GUID: u64 = 0x0102_0304_0506_0700;

/// Reads `width` bits that start at a byte and bit of the message, which follows the MAD header.
fn field(packet: &Packet, byte: usize, bit: usize, width: usize) -> u64 {
    let start = (24 + byte) * 8 + bit;
    let bits = (start..start + width).map(|at| (packet.mad[at / 8] >> (7 - at % 8)) & 1);
    bits.fold(0, |value, bit| (value << 1) | u64::from(bit))
}

#[track_caller]
fn check(packet: &Packet, fields: &[(&str, usize, usize, usize, u64)]) {
    assert_eq!(packet.mad[..8], [1, 7, 2, 3, 0, 0, 0, 0]);
    for &(name, byte, bit, width, value) in fields {
        assert_eq!(field(packet, byte, bit, width), value, "{name}");
    }
}

#[test]
fn the_mads_of_a_connection() {
    let mut net = Network::new();
    net.listener(TCP, SERVICE);
    let client = net.create(CLIENT, TCP);
    net.set_option(client, TOS, 0x68).unwrap();
    net.set_option(client, ACK_TIMEOUT, 19).unwrap();
    net.bind(client, "10.0.0.1:1000").unwrap();
    net.route(client, SERVICE);
    net.connect(client, 0x12_3456, b"R").unwrap();
    net.wait(10);
    let server = net.complete(client, 0x65_4321);
    let psn = [client, server].map(|id| word(&net.qp_attr(id, 2).unwrap(), 24).into());
    net.disconnect(client).unwrap();
    net.deliver();
    net.disconnect(server).unwrap();
    net.deliver();
    assert!(net.log.iter().all(|packet| packet.traffic_class == 0x68));

    let [req, mra, rep, rtu, dreq, drep] = [REQ, MRA, REP, RTU, DREQ, DREP].map(|k| net.last(k));
    check(
        &req,
        &[
            ("vendor ID", 5, 0, 24, 0xa1_a2a3),
            ("service ID", 8, 0, 64, 0x0106_0000 + 7471),
            ("CA GUID", 16, 0, 64, GUID + 1),
            ("QPN", 32, 0, 24, 0x12_3456),
            ("responder resources", 35, 0, 8, 4),
            ("initiator depth", 39, 0, 8, 2),
            ("remote CM response timeout", 43, 0, 5, 20),
            ("transport service type", 43, 5, 2, 0),
            ("flow control", 43, 7, 1, 1),
            ("starting PSN", 44, 0, 24, psn[0]),
            ("local CM response timeout", 47, 0, 5, 20),
            ("retry count", 47, 5, 3, 5),
            ("P_Key", 48, 0, 16, 0xffff),
            ("MTU", 50, 0, 4, 3),
            ("RNR retry count", 50, 5, 3, 6),
            ("max CM retries", 51, 0, 4, 15),
            ("SRQ", 51, 4, 1, 1),
            ("LIDs", 52, 0, 32, 0xffff_ffff),
            ("local GID", 64, 0, 64, 0xffff_0a00_0001),
            ("remote GID", 80, 0, 64, 0xffff_0a00_0002),
            ("flow label", 88, 0, 20, 1000 * 31 + 7471),
            ("traffic class", 92, 0, 8, 0x68),
            ("hop limit", 93, 0, 8, 64),
            ("local ACK timeout", 95, 0, 5, 19),
            ("IP CM versions and port", 140, 0, 32, 0x0040_0000 + 1000),
            ("source IP address", 152, 0, 64, 0x0a00_0001),
            ("destination IP address", 168, 0, 64, 0x0a00_0002),
            ("private data", 176, 0, 8, b'R'.into()),
        ],
    );
    check(
        &mra,
        &[("message", 8, 0, 2, 0), ("service timeout", 9, 0, 5, 24)],
    );
    check(
        &rep,
        &[
            ("QPN", 12, 0, 24, 0x65_4321),
            ("vendor ID, high", 15, 0, 8, 0xc1),
            ("vendor ID, middle", 19, 0, 8, 0xc2),
            ("starting PSN", 20, 0, 24, psn[1]),
            ("vendor ID, low", 23, 0, 8, 0xc3),
            ("responder resources", 24, 0, 8, 4),
            ("initiator depth", 25, 0, 8, 2),
            ("target ACK delay", 26, 0, 5, 15),
            ("flow control", 26, 7, 1, 1),
            ("RNR retry count", 27, 0, 3, 6),
            ("SRQ", 27, 3, 1, 1),
            ("CA GUID", 28, 0, 64, GUID + 2),
            ("private data", 36, 0, 8, b'r'.into()),
        ],
    );
    check(&dreq, &[("remote QPN", 8, 0, 24, 0x65_4321)]);
    assert_eq!(req.mad[20..24], [0xb1, 0xb2, 0xb3, 0xb4]);

    let (active, passive) = (field(&req, 0, 0, 32), field(&rep, 0, 0, 32));
    for packet in [&rtu, &dreq] {
        check(packet, &[("IDs", 0, 0, 64, (active << 32) | passive)]);
    }
    for packet in [&mra, &rep, &drep] {
        check(packet, &[("IDs", 0, 0, 64, (passive << 32) | active)]);
    }
    for (request, answer) in [(&req, &mra), (&req, &rep), (&req, &rtu), (&dreq, &drep)] {
        assert_eq!(request.mad[8..16], answer.mad[8..16], "transaction ID");
    }
}

#[test]
fn the_mads_of_rejections() {
    let (mut net, _) = Network::connecting();
    let server = net.request();
    net.reject(server, b"N").unwrap();
    net.expect(CLIENT, REJECTED, 28);
    check(
        &net.last(REJ),
        &[
            ("remote ID", 4, 0, 32, field(&net.last(REQ), 0, 0, 32)),
            ("message", 8, 0, 2, 0),
            ("reason", 10, 0, 16, 28),
            ("private data", 84, 0, 8, b'N'.into()),
        ],
    );
    net.client(TCP, SERVICE, 0x12);
    net.close(CLIENT);
    net.deliver();
    check(
        &net.last(REJ),
        &[
            ("message", 8, 0, 2, 2),
            ("ARI length", 9, 0, 7, 8),
            ("reason", 10, 0, 16, 4),
            ("ARI", 12, 0, 64, GUID + 1),
        ],
    );
}

#[test]
fn the_mads_of_sidr() {
    let mut net = Network::new();
    net.listener(UDP, SERVICE);
    net.client(UDP, SERVICE, 1);
    let server = net.request();
    net.accept(server, 0x65_4321, b"Y").unwrap();
    net.deliver();
    let req = net.last(SIDR_REQ);
    check(
        &req,
        &[
            ("P_Key", 4, 0, 16, 0xffff),
            ("service ID", 8, 0, 64, 0x0111_0000 + 7471),
            ("private data", 52, 0, 8, b'r'.into()),
        ],
    );
    check(
        &net.last(SIDR_REP),
        &[
            ("request ID", 0, 0, 32, field(&req, 0, 0, 32)),
            ("status", 4, 0, 8, 0),
            ("QPN", 8, 0, 24, 0x65_4321),
            ("service ID", 12, 0, 64, 0x0111_0000 + 7471),
            ("Q_Key", 20, 0, 32, 0x0123_4567),
            ("private data", 96, 0, 8, b'Y'.into()),
        ],
    );
}
