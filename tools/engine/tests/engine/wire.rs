// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A function and a foreign device on its uplink, which the tests play frame by frame.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferrule_hw::Sge;
use ferrule_hw::cmd::{AddressVector, ConfigureMtu, Network, QpState, Service, SetGid};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::SetVlanGid;
use ferrule_transport::roce::{self, Decoded, MAX_FRAME, Route, Vlan};
use ferrule_transport::{
    Body, Extent, Header, Psn, Qpn, Remote, Request, Response, Rkey, Syndrome, Trailer,
};

use ferrule_fabric::FrameQueue;
use ferrule_testing::base::{FIRST_PSN, Mode, QKEY, Qp, connect, write};
use ferrule_testing::guest::ENABLE;
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::guests;

pub(super) const UPLINK: usize = 2;
pub(super) const PLAIN: usize = 3;
pub(super) const FOREIGN: AddressVector = AddressVector {
    flow_label: 0,
    network: Network::Ipv4,
    traffic_class: 0,
    hop_limit: 64,
    service_level: 0,
    source_port: 0,
    gid_index: 0,
    mac: [2, 0, 0, 0, 0, 9],
    gid: Ipv4Addr::new(192, 0, 2, 9).to_ipv6_mapped().octets(),
};
pub(super) const SEND: Body = Body::Request(Request::Send {
    first: true,
    last: Some(Trailer::None),
});

/// Returns two guests with the largest MTU, on an adapter whose uplink is connected.
pub(super) fn with_uplink(guests: [Guest; 2]) -> [Guest; 2] {
    guests[0].switch.connect(UPLINK);
    for guest in &guests {
        guest.must(ConfigureMtu { mtu: 4200 });
        guest.must(ENABLE);
    }
    guests
}

/// Returns a queue pair that is connected to the foreign device.
pub(super) fn towards(guest: &Guest, path: AddressVector) -> Qp<'_> {
    let qp = Qp::new(guest, Service::Reliable, Mode::User);
    qp.start_on(path, qp.qpn);
    qp
}

/// Returns the route from the foreign device to a guest.
pub(super) fn route(to: &Guest) -> Route {
    let path = to.path(Network::Ipv4);
    Route {
        destination_mac: path.mac,
        source_mac: FOREIGN.mac,
        vlan: None,
        source: FOREIGN.gid,
        destination: path.gid,
        traffic_class: 2,
        flow_label: 0,
        hop_limit: 7,
        source_port: 0xc000,
    }
}

/// Makes a frame for a queue pair, with the `index`th PSN and `length` bytes of the pattern.
pub(super) fn frame(route: Route, to: &Qp<'_>, index: u32, body: Body, length: u32) -> Vec<u8> {
    let header = Header {
        destination: Qpn(to.qpn.0),
        psn: Psn::new(FIRST_PSN).after(index),
        solicited: false,
        ack_request: true,
        body,
    };
    let fill = |place: &mut [u8]| place.copy_from_slice(&pattern(length));
    (roce::encode(&mut [0; MAX_FRAME], &route, &header, length, fill).unwrap()).into()
}

pub(super) fn inject(guest: &Guest, mut frame: Vec<u8>) {
    guest.switch.receive(UPLINK, &mut frame, guest.now());
    guest.run();
}

/// Acknowledges everything up to a packet of a queue pair made by [`towards`].
pub(super) fn acknowledge(qp: &Qp<'_>, psn: Psn) {
    let response = Response::Acknowledge(Syndrome::Ack);
    let (body, index) = (
        Body::Response { response, msn: 0 },
        psn.since(Psn::new(FIRST_PSN)),
    );
    inject(qp.guest, frame(route(qp.guest), qp, index, body, 0));
}

/// Takes every frame that waits for a port.
pub(super) fn waiting(guest: &Guest, port: usize) -> Vec<Vec<u8>> {
    // A last frame keeps the call from waiting.
    let other = usize::from(port != 1);
    guest.switch.receive(other, &mut [0xff; 14], guest.now());
    let mut batch = FrameQueue::default();
    assert!(guest.switch.next_batch(port, &mut batch));
    let frames = batch.frames().filter(|frame| frame.len() > 14);
    frames.map(|frame| frame.to_vec()).collect()
}

/// Runs the adapter, and takes what it has sent to the foreign device.
pub(super) fn sent(guest: &Guest) -> Vec<Decoded> {
    guest.run();
    let frames = waiting(guest, UPLINK);
    frames
        .iter()
        .map(|frame| roce::decode(frame).unwrap())
        .collect()
}

fn opcodes(guest: &Guest) -> Vec<u8> {
    sent(guest)
        .iter()
        .map(|frame| frame.header.body.opcode())
        .collect()
}

pub(super) fn read_of(buffer: Sge) -> Body {
    let start = Remote {
        key: Rkey(buffer.key.0),
        address: buffer.address,
    };
    let length = buffer.length;
    Body::Request(Request::Read(Extent { start, length }))
}

#[test]
fn a_path_reaches_the_headers_and_only_its_vlan_is_heard() {
    let [a, _] = with_uplink(guests());
    let (network, gid) = (Network::Ipv4, a.gid(Network::Ipv4));
    let base = SetGid {
        index: 0,
        network,
        delete: false,
        gid,
    };
    a.must(SetVlanGid { base, vlan: 100 });
    let path = AddressVector {
        traffic_class: 0x69,
        service_level: 5,
        source_port: 0xd123,
        ..FOREIGN
    };
    let (qp, message) = (towards(&a, path), a.message(5));
    qp.post(write(message, message));
    let vlan = Some(Vlan {
        id: 100,
        priority: 5,
    });
    let expected = Route {
        destination_mac: FOREIGN.mac,
        source_mac: a.path(network).mac,
        vlan,
        source: gid,
        destination: FOREIGN.gid,
        traffic_class: 0x6a,
        flow_label: 0,
        hop_limit: 64,
        source_port: 0xd123,
    };
    assert_eq!(sent(&a)[0].route, expected);

    qp.receive(a.buffer(8));
    for vlan in [
        None,
        Some(Vlan {
            id: 101,
            priority: 5,
        }),
        vlan,
    ] {
        assert_eq!(qp.poll(), []);
        inject(&a, frame(Route { vlan, ..route(&a) }, &qp, 0, SEND, 8));
    }
    assert_eq!(
        (qp.statuses(), a.stats().rx_drops),
        (vec![Status::Success], 2)
    );
}

#[test]
fn a_datagram_shows_the_header_that_arrived() {
    let [a, _] = with_uplink(guests());
    let (qp, buffer) = (Qp::new(&a, Service::Datagram, Mode::User), a.buffer(45));
    qp.start(&qp);
    qp.receive(buffer);
    let body = Body::Datagram {
        qkey: QKEY,
        source: Qpn(7),
        immediate: None,
    };
    let vlan = Some(Vlan { id: 0, priority: 3 });
    let mut frame = frame(Route { vlan, ..route(&a) }, &qp, 0, body, 5);
    roce::mark_congestion(&mut frame);
    inject(&a, frame.clone());
    let sender = qp.completion().sender;
    assert_eq!((sender.qpn.0, sender.service_level), (7, 3));
    assert_eq!(
        a.contents(buffer),
        [&[0; 20], &frame[18..38], &pattern(5)].concat()
    );
}

#[test]
fn bad_frames_are_counted_and_harm_no_connection() {
    let [a, b] = with_uplink(guests());
    let (qp, buffer, [ours, _theirs]) = (
        towards(&a, FOREIGN),
        a.buffer(8),
        connect(&a, &b, Mode::User),
    );
    qp.receive(buffer);
    let good = frame(route(&a), &qp, 0, SEND, 8);
    let mut damaged = good.clone();
    damaged[56] ^= 1;
    let elsewhere = Route {
        destination: FOREIGN.gid,
        ..route(&a)
    };
    let unready = Qp::new(&a, Service::Reliable, Mode::User);
    for bad in [
        damaged,
        good[..50].into(),
        frame(route(&a), &qp, 0, read_of(buffer), 4),
        frame(elsewhere, &qp, 0, SEND, 8),
        frame(route(&a), &unready, 0, SEND, 8),
        // It would end that connection, if it came from the peer.
        frame(
            route(&a),
            &ours,
            0,
            read_of(Sge {
                length: 9,
                ..buffer
            }),
            0,
        ),
    ] {
        inject(&a, bad);
    }
    let counters = a.counters();
    assert_eq!(
        (
            counters.crc_errors,
            counters.malformed_frames,
            a.stats().rx_drops
        ),
        (1, 2, 3)
    );
    assert!(sent(&a).is_empty() && a.is_zero(buffer));
    inject(&a, good);
    assert_eq!(
        (qp.statuses(), a.contents(buffer)),
        (vec![Status::Success], pattern(8))
    );
    assert_eq!(ours.execute(write(buffer, b.buffer(8))), Status::Success);
}

#[test]
fn only_roce_is_kept_from_the_guest() {
    let [a, _] = with_uplink(guests());
    a.switch.connect(0);
    let roce = frame(route(&a), &towards(&a, FOREIGN), 0, SEND, 8);
    let mut other_port = roce.clone();
    other_port[37] += 1;
    inject(&a, roce);
    inject(&a, other_port.clone());
    assert_eq!(waiting(&a, 0), [other_port]);
}

#[test]
fn an_acknowledgement_leaves_in_the_turn_that_completes_its_receive() {
    let [a, _] = with_uplink(guests());
    let (qp, buffer) = (towards(&a, FOREIGN), a.buffer(8));
    qp.receive(buffer);
    for (index, body, length) in [(0, read_of(buffer), 0), (1, SEND, 8)] {
        let mut frame = frame(route(&a), &qp, index, body, length);
        a.switch.receive(UPLINK, &mut frame, a.now());
    }
    // The command is waiting when the turn begins.
    qp.enter(QpState::Reset);
    assert_eq!((qp.peek().len(), opcodes(&a)), (1, vec![0x10, 0x11]));
}

#[test]
fn naks_and_duplicates_are_counted() {
    let [a, _] = with_uplink(guests());
    let (qp, buffer) = (towards(&a, FOREIGN), a.buffer(8));
    let send = |index, length| inject(&a, frame(route(&a), &qp, index, SEND, length));
    send(1, 8);
    send(0, 8);
    (0..2).for_each(|_| qp.receive(buffer));
    send(0, 8);
    send(0, 8);
    send(1, 9);
    let counters = a.counters();
    let naks = [
        counters.seq_naks_sent,
        counters.rnr_naks_sent,
        counters.other_naks_sent,
    ];
    assert_eq!((naks, counters.duplicate_requests), ([1; 3], 1));
}

#[test]
fn marks_get_a_notification_at_a_limited_rate() {
    let [a, _] = with_uplink(guests());
    let qp = towards(&a, FOREIGN);
    let marked = Route {
        traffic_class: 3,
        ..route(&a)
    };
    for (index, expected) in [(0, &[0x81, 0x11][..]), (1, &[0x11]), (2, &[0x81, 0x11])] {
        qp.receive(a.buffer(8));
        inject(&a, frame(marked, &qp, index, SEND, 8));
        assert_eq!(opcodes(&a), expected);
        a.run_for(Duration::from_micros(30));
    }
    assert_eq!(
        (a.counters().ecn_marks_received, a.counters().cnps_sent),
        (3, 2)
    );
}

#[test]
fn a_notification_pauses_a_reads_response() {
    let [a, _] = with_uplink(guests());
    let qp = towards(&a, FOREIGN);
    inject(&a, frame(route(&a), &qp, 0, Body::Congestion, 0));
    inject(&a, frame(route(&a), &qp, 0, read_of(a.buffer(8)), 0));
    assert_eq!(sent(&a), []);
    a.run_for(Duration::from_millis(1));
    assert_eq!((opcodes(&a), a.counters().cnps_received), (vec![0x10], 1));
    assert!(a.adapter_has_no_timer());
}

#[test]
fn a_read_that_is_asked_for_again_starts_slowly() {
    let [a, _] = with_uplink(guests());
    let qp = towards(&a, FOREIGN);
    let request = frame(route(&a), &qp, 0, read_of(a.buffer(12 * 4096)), 0);
    for expected in [12, 8] {
        inject(&a, request.clone());
        assert_eq!(sent(&a).len(), expected);
    }
    a.run_for(Duration::from_millis(1));
    assert_eq!(sent(&a).len(), 4);
}

#[test]
fn a_slow_port_holds_a_large_read_back_and_loses_nothing() {
    let [a, b] = with_uplink(guests());
    let (qp, [ours, _theirs]) = (towards(&a, FOREIGN), connect(&a, &b, Mode::User));
    inject(&a, frame(route(&a), &qp, 0, read_of(a.buffer(6 << 20)), 0));
    assert_eq!(
        ours.execute(write(a.message(8), b.buffer(8))),
        Status::Success
    );
    let mut next = Psn::new(FIRST_PSN);
    while next != Psn::new(FIRST_PSN).after(1536) {
        a.run_for(Duration::from_millis(500));
        let frames = sent(&a);
        assert!((1..=17).contains(&frames.len()));
        for frame in frames {
            assert_eq!(frame.header.psn, next);
            next = next.after(1);
        }
    }
    assert_eq!(a.stats().tx_drops, 0);
}

#[test]
fn a_port_that_takes_nothing_ends_in_a_timeout() {
    let [a, _] = with_uplink(guests());
    let (pairs, message) = ([0; 2].map(|_| towards(&a, FOREIGN)), a.buffer(1 << 20));
    pairs.iter().for_each(|qp| qp.post(write(message, message)));
    a.run_for(Duration::from_secs(10));
    for qp in pairs {
        assert_eq!(qp.statuses(), [Status::RetryExceeded]);
    }
    assert!(a.adapter_has_no_timer());
}

#[test]
fn a_congested_port_is_shared_between_queue_pairs_and_functions() {
    let [a, b] = with_uplink(guests());
    let pairs = [&a, &a, &a, &b].map(|guest| towards(guest, FOREIGN));
    for qp in &pairs {
        let message = qp.guest.buffer(1 << 20);
        qp.post(write(message, message));
    }
    let frames: Vec<_> = (0..8).flat_map(|_| sent(&a)).collect();
    for qp in &pairs {
        let sender = (qp.guest.gid(Network::Ipv4), qp.qpn.0);
        assert!(
            frames
                .iter()
                .any(|frame| (frame.route.source, frame.header.destination.0) == sender)
        );
    }
}
