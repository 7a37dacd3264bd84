// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast datagrams.

use std::net::{Ipv4Addr, Ipv6Addr};

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{AddressVector, DestroyQp, Network, Service};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{AttachGroup, DetachGroup};
use ferrule_transport::roce::{self, MAX_FRAME, Route, Vlan};
use ferrule_transport::{self as transport, Body, Header, Psn};

use super::guests;
use super::wire::{FOREIGN, PLAIN, UPLINK, inject, route, waiting};
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::QKEY;
use ferrule_testing::extended::{Cq, Qp, datagram};
use ferrule_testing::guest::{Guest, pattern, refused};
use ferrule_transport::roce::Gid;

pub(super) const MULTICAST: Qpn = Qpn(transport::Qpn::MULTICAST.0);
/// One of each IP version, and one more with the first one's MAC.
pub(super) const GROUPS: [Gid; 3] = [
    Ipv4Addr::new(239, 1, 2, 3).to_ipv6_mapped().octets(),
    Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 1, 2).octets(),
    Ipv4Addr::new(238, 1, 2, 3).to_ipv6_mapped().octets(),
];

/// Returns a datagram queue pair that is in `groups`, with receives to spare.
fn member<'g>(guest: &'g Guest, groups: &[Gid]) -> Qp<'g> {
    let qp = Qp::new(guest, Service::Datagram);
    qp.start(&qp, Default::default());
    for gid in groups {
        guest.must(AttachGroup {
            qpn: qp.qpn,
            gid: *gid,
        });
    }
    (0..8).for_each(|_| qp.receive(&[guest.buffer(140)]));
    qp
}

/// Sends 100 bytes to a group.
fn post(qp: &Qp<'_>, gid: Gid, to: Qpn) {
    let path = AddressVector {
        gid,
        ..qp.guest.path(Network::of(&gid))
    };
    qp.post(datagram(qp.guest, qp.guest.message(100), path, to));
}

fn copies<const N: usize>(qps: [&Qp<'_>; N]) -> [usize; N] {
    qps.map(|qp| {
        qp.poll()
            .iter()
            .filter(|entry| (entry.status, entry.length) == (Status::Success, 140))
            .count()
    })
}

#[test]
fn each_member_in_each_guest_gets_one_copy() {
    let [a, b] = guests();
    for group in [GROUPS[0], GROUPS[1]] {
        let (sender, neighbour) = (member(&a, &[group]), member(&a, &[group]));
        let (twice, other) = (member(&b, &[group, group]), member(&b, &GROUPS[2..]));
        let (last, buffer) = (Qp::new(&b, Service::Datagram), b.buffer(140));
        last.start(&last, Default::default());
        last.receive(&[buffer]);
        b.must(AttachGroup {
            qpn: last.qpn,
            gid: group,
        });

        post(&sender, group, MULTICAST);
        assert_eq!(copies([&sender, &neighbour, &twice, &other]), [1, 1, 1, 0]);
        assert_eq!(last.completion().sender.qpn, sender.qpn);
        let bytes = b.contents(buffer);
        assert_eq!(
            (&bytes[36..40], &bytes[40..]),
            (&group[12..], &pattern(100)[..])
        );

        // One member's lack of a receive is nothing to the others, and only the one number counts.
        post(&sender, group, MULTICAST);
        post(&sender, group, twice.qpn);
        assert_eq!(copies([&neighbour, &twice, &last]), [1, 1, 0]);
    }
}

#[test]
fn a_datagram_does_not_overtake_one_for_a_group() {
    let [a, b] = guests();
    let (sender, listener) = (member(&a, &[]), member(&b, &GROUPS));
    let (message, path) = (a.message(100), b.path(Network::Ipv4));
    let to_group = datagram(
        &a,
        message,
        AddressVector {
            gid: GROUPS[0],
            ..path
        },
        MULTICAST,
    );
    let to_one = datagram(&a, a.message(1), path, listener.qpn);
    [to_one, to_group, to_one]
        .into_iter()
        .for_each(|operation| sender.post(operation));
    let lengths: Vec<_> = listener.poll().iter().map(|entry| entry.length).collect();
    assert_eq!(lengths, [41, 140, 41]);
}

/// `mckey` does this.
#[test]
fn a_burst_leaves_before_the_second_command_after_it() {
    let [a, b] = guests();
    let (sender, listener) = (member(&a, &GROUPS), member(&b, &GROUPS));
    let (qpn, gid) = (sender.qpn, GROUPS[0]);
    let path = AddressVector {
        gid,
        ..a.path(Network::Ipv4)
    };
    let operation = datagram(&a, a.message(100), path, MULTICAST);
    (0..16).for_each(|_| sender.post(operation));
    a.must(DetachGroup {
        member: AttachGroup { qpn, gid },
    });
    a.must(DestroyQp { qpn });
    assert_eq!((copies([&listener]), b.stats().rx_drops), ([8], 8));
}

#[test]
fn detaching_or_destroying_ends_a_membership() {
    let [a, b] = guests();
    let (sender, gid) = (member(&a, &[]), GROUPS[0]);
    let [stays, leaves, dies] = [0; 3].map(|_| member(&b, &[gid, gid, GROUPS[1]]));
    let detach = DetachGroup {
        member: AttachGroup {
            qpn: leaves.qpn,
            gid,
        },
    };
    b.must(detach);
    assert_eq!(b.command(detach), refused(Refusal::Missing));
    b.must(DestroyQp { qpn: dies.qpn });
    let heir = Qp::with(&dies.cq, Service::Datagram, |qp| qp.base.qpn = dies.qpn);
    heir.start(&heir, Default::default());
    heir.receive(&[b.buffer(140)]);

    post(&sender, gid, MULTICAST);
    assert_eq!(copies([&stays, &leaves, &heir]), [1, 0, 0]);
    post(&sender, GROUPS[1], MULTICAST);
    assert_eq!(copies([&stays, &leaves, &heir]), [1, 1, 0]);
}

#[test]
fn plain_ports_and_uplinks_get_one_frame_and_a_functions_guest_none() {
    let [a, b] = guests();
    let (sender, _listener) = (member(&a, &[]), member(&b, &GROUPS));
    [0, UPLINK, PLAIN]
        .into_iter()
        .for_each(|port| a.switch.connect(port));
    for (group, mac) in [
        (GROUPS[0], [1, 0, 0x5e, 1, 2, 3]),
        (GROUPS[1], [0x33, 0x33, 0, 1, 0, 2]),
    ] {
        post(&member(&b, &[]), group, MULTICAST);
        assert_eq!(sender.poll(), []);
        for port in [UPLINK, PLAIN] {
            let [frame] = waiting(&a, port).try_into().unwrap();
            let decoded = roce::decode(&frame).unwrap();
            assert_eq!(
                (decoded.route.destination_mac, decoded.route.destination),
                (mac, group)
            );
            assert_eq!(frame[decoded.payload], pattern(100));
        }
        assert_eq!(waiting(&a, 0).len(), 0);
    }
    // Other multicast is the guest's own business.
    inject(
        &a,
        [&[1, 0, 0x5e, 0, 0, 1][..], &FOREIGN.mac, &[8; 48]].concat(),
    );
    assert_eq!(waiting(&a, 0).len(), 1);
}

#[test]
fn a_foreign_datagram_reaches_each_member_once() {
    let [a, b] = guests();
    let members = [&a, &a, &b].map(|guest| member(guest, &GROUPS[..1]));
    [UPLINK, PLAIN]
        .into_iter()
        .for_each(|port| a.switch.connect(port));
    let frame = |vlan, qkey| {
        let route = Route {
            destination_mac: [1, 0, 0x5e, 1, 2, 3],
            destination: GROUPS[0],
            vlan,
            ..route(&a)
        };
        let header = Header {
            destination: transport::Qpn::MULTICAST,
            psn: Psn::default(),
            solicited: false,
            ack_request: false,
            body: Body::Datagram {
                qkey,
                source: transport::Qpn(17),
                immediate: None,
            },
        };
        roce::encode(&mut [0; MAX_FRAME], &route, &header, 100, |_| {})
            .unwrap()
            .to_vec()
    };
    inject(&a, frame(None, QKEY));
    assert_eq!(copies(members.each_ref()), [1; 3]);
    assert_eq!([UPLINK, PLAIN].map(|port| waiting(&a, port).len()), [0, 1]);

    let mut corrupt = frame(None, QKEY);
    corrupt[100] ^= 1;
    let elsewhere = Some(Vlan { id: 7, priority: 0 });
    for frame in [frame(None, QKEY + 1), frame(elsewhere, QKEY), corrupt] {
        inject(&a, frame);
        assert_eq!(copies(members.each_ref()), [0; 3]);
    }
    assert_eq!(b.counters().crc_errors, 1);
}

#[test]
fn only_datagram_queue_pairs_join_and_only_groups() {
    let [a, _] = guests();
    for (qpn, gid, refusal) in [
        (
            Qp::new(&a, Service::Reliable).qpn,
            GROUPS[0],
            Refusal::Invalid,
        ),
        (
            Qp::new(&a, Service::Unreliable).qpn,
            GROUPS[0],
            Refusal::Invalid,
        ),
        (member(&a, &[]).qpn, a.gid(Network::Ipv4), Refusal::Invalid),
        (member(&a, &[]).qpn, a.gid(Network::Ipv6), Refusal::Invalid),
        (Qpn(999), GROUPS[0], Refusal::Missing),
    ] {
        assert_eq!(a.command(AttachGroup { qpn, gid }), refused(refusal));
    }
}

#[test]
fn every_advertised_group_and_member_fits_and_no_more() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 1);
    let qpns: Vec<_> = (0..65)
        .map(|_| Qp::with(&cq, Service::Datagram, |_| {}).qpn)
        .collect();
    let attach = |qpn, group| {
        let gid = Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 0, group).octets();
        a.command(AttachGroup { qpn, gid })
    };
    assert!((0..1024).all(|group| attach(qpns[0], group).is_ok()));
    assert_eq!(attach(qpns[0], 1024), refused(Refusal::Exhausted));
    assert!(qpns[..64].iter().all(|qpn| attach(*qpn, 0).is_ok()));
    assert_eq!(attach(qpns[64], 0), refused(Refusal::Exhausted));
    a.must(DestroyQp { qpn: qpns[0] });
    assert!(attach(qpns[64], 0).is_ok() && attach(qpns[64], 1024).is_ok());
}
