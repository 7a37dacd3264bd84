// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unreliable datagrams.

use ferrule_hw::cmd::{AddressVector, CreateAh, Network, QpState, Service, SetGid};
use ferrule_hw::cqe::{Sender, Status};
use ferrule_hw::sqe::{Destination, Operation};
use ferrule_hw::{Ahn, Pdn, Qpn, Sge};

use super::guests;
use ferrule_testing::base::{Mode, QKEY, Qp, gather};
use ferrule_testing::guest::{Guest, PD, pattern};

fn endpoint(guest: &Guest) -> Qp<'_> {
    let qp = Qp::new(guest, Service::Datagram, Mode::User);
    qp.start(&qp);
    qp
}

fn handle(guest: &Guest, pdn: Pdn, path: AddressVector) -> Ahn {
    let ahn = Ahn(guest.number());
    guest.must(CreateAh { pdn, ahn, path });
    ahn
}

fn destination(from: &Guest, to: &Qp<'_>) -> Destination {
    Destination {
        ahn: handle(from, PD, to.guest.path(Network::Ipv4)),
        qpn: to.qpn,
        qkey: QKEY,
    }
}

fn datagram(message: Sge, to: Destination) -> Operation {
    Operation::Datagram {
        payload: gather(&[message]),
        immediate: None,
        to,
    }
}

#[test]
fn a_datagram_arrives_behind_its_ip_header() {
    let [a, b] = guests();
    for (peer, network) in [
        (&b, Network::Ipv4),
        (&b, Network::Ipv6),
        (&a, Network::Ipv4),
    ] {
        let (ours, theirs, buffer) = (endpoint(&a), endpoint(peer), peer.buffer(140));
        let path = AddressVector {
            traffic_class: 0x68,
            service_level: 3,
            flow_label: 0x12345,
            ..peer.path(network)
        };
        let to = Destination {
            ahn: handle(&a, PD, path),
            qpn: theirs.qpn,
            qkey: QKEY,
        };
        // Its doorbell has not come yet.
        theirs.prepare_receive(buffer);
        let operation = Operation::Datagram {
            payload: gather(&[a.message(100)]),
            immediate: Some(7),
            to,
        };
        assert_eq!(ours.execute(operation), Status::Success);

        let completion = theirs.completion();
        assert_eq!(
            (completion.status, completion.length, completion.immediate()),
            (Status::Success, 140, Some(7))
        );
        assert_eq!(
            completion.sender,
            Sender {
                qpn: ours.qpn,
                // Only a VLAN tag carries it.
                service_level: 0,
                network,
                vlan: None
            }
        );
        let (bytes, source, target) = (peer.contents(buffer), a.gid(network), peer.gid(network));
        assert_eq!(bytes[40..], pattern(100));
        if network == Network::Ipv4 {
            assert_eq!(bytes[20..30], [0x45, 0x68, 0, 156, 0, 0, 0x40, 0, 64, 17]);
            assert_eq!(bytes[32..40], [&source[12..], &target[12..]].concat());
            let sum: u32 = bytes[20..40]
                .chunks(2)
                .map(|pair| u32::from(pair[0]) * 256 + u32::from(pair[1]))
                .sum();
            assert_eq!(sum % 0xffff, 0, "the checksum is wrong");
        } else {
            assert_eq!(bytes[..8], [0x66, 0x81, 0x23, 0x45, 0, 136, 17, 64]);
            assert_eq!(bytes[8..40], [source, target].concat());
        }
    }
}

#[test]
fn stray_datagrams_are_counted_and_dropped() {
    let [a, b] = guests();
    let (ours, theirs, message) = (endpoint(&a), endpoint(&b), a.message(8));
    let (good, path) = (destination(&a, &theirs), b.path(Network::Ipv4));
    let by = |path| Destination {
        ahn: handle(&a, PD, path),
        ..good
    };
    assert_eq!(ours.execute(datagram(message, good)), Status::Success);
    theirs.receive(b.buffer(100));
    a.must(SetGid {
        index: 1,
        network: Network::Ipv6,
        delete: true,
        gid: [0; 16],
    });
    for to in [
        Destination {
            qkey: QKEY + 1,
            ..good
        },
        Destination {
            qpn: Qpn(999),
            ..good
        },
        by(AddressVector {
            gid: [7; 16],
            ..path
        }),
        by(AddressVector {
            mac: [2; 6],
            ..path
        }),
        by(b.path(Network::Ipv6)),
    ] {
        assert_eq!(ours.execute(datagram(message, to)), Status::Success);
    }
    assert_eq!(theirs.poll(), []);
    assert_eq!((a.stats().tx_drops, b.stats().rx_drops), (3, 3));
}

#[test]
fn a_bad_send_stops_only_the_send_queue() {
    let [a, b] = guests();
    let (ours, theirs, message) = (endpoint(&a), endpoint(&b), a.message(8));
    let (good, back) = (destination(&a, &theirs), destination(&b, &ours));
    let foreign = Destination {
        ahn: handle(&a, Pdn(6), b.path(Network::Ipv4)),
        ..good
    };
    for bad in [datagram(message, foreign), datagram(a.message(1025), good)] {
        ours.receive(a.buffer(100));
        ours.post(bad);
        ours.post(datagram(message, good));
        assert_eq!(ours.statuses(), [Status::LocalFormat, Status::Flushed]);
        assert_eq!(ours.status().state, QpState::SendError);
        assert_eq!(
            theirs.execute(datagram(b.message(8), back)),
            Status::Success
        );
        assert_eq!(ours.statuses(), [Status::Success]);
        ours.enter(QpState::ReadyToSend);
        assert_eq!(ours.execute(datagram(message, good)), Status::Success);
    }
}

#[test]
fn a_long_datagram_is_dropped_and_its_receive_is_kept() {
    let [a, b] = guests();
    let gsi = Qp::numbered(&b, Service::Datagram, Mode::Kernel, Qpn::GSI);
    gsi.start(&gsi);
    let ours = endpoint(&a);
    for theirs in [endpoint(&b), gsi] {
        let (to, buffer) = (destination(&a, &theirs), b.buffer(296));
        theirs.receive(buffer);
        assert_eq!(ours.execute(datagram(a.message(257), to)), Status::Success);
        assert_eq!(theirs.statuses(), []);
        assert!(b.is_zero(buffer));
        assert_eq!(ours.execute(datagram(a.message(256), to)), Status::Success);
        assert_eq!(theirs.statuses(), [Status::Success]);
    }
}
