// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A connected QP accepts packets only from its peer, even if another sender knows its QPN and PSN.

use ferrule_hw::cmd::{AddressVector, Network, Service, SetGid};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{ALL_FEATURES, Enable, SetGidWithMac};
use ferrule_testing::base::{Privilege, Qp, connect};
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::{Setup, guests, guests_on};
use ferrule_testing::wr::send;
use ferrule_transport::roce::Route;

use super::roce_peer::{PEER, PLAIN, SEND, UPLINK, frame, route};

/// Lets `intrude` attack a connection within a guest, and asserts that the connection's own first
/// message still arrives.
fn assert_unaffected(guest: &Guest, intrude: impl FnOnce(&Qp<'_>)) {
    let ([peer, victim], inbox) = (connect(guest, guest, Privilege::User), guest.alloc_mr(8));
    victim.post_recv(inbox);
    intrude(&victim);
    assert_eq!(victim.poll(), []);
    assert!(guest.is_zero(inbox));
    assert_eq!(peer.execute(send(guest.pattern_mr(8))), Status::Success);
    assert_eq!(guest.contents(inbox), pattern(8));
}

#[test]
fn packets_from_another_process_or_guest_with_the_same_gid_are_dropped() {
    for setup in [Setup::LOCAL, Setup::WIRE] {
        let [a, b] = guests_on(setup);
        let (network, gid) = (Network::Ipv4, b.gid(Network::Ipv4));
        a.exec(SetGid {
            index: 0,
            network,
            delete: false,
            gid,
        });
        assert_unaffected(&b, |victim| {
            let impostor = Qp::new(&b, Service::Reliable, Privilege::User);
            impostor.connect_to(victim);
            impostor.post_send(send(b.pattern_mr(8)));
        });
        // Packets to a guest's own source GID never leave its device. The victim's connection
        // therefore uses two GIDs, so that the other guest can address it.
        let [peer, victim] = [(); 2].map(|()| Qp::new(&b, Service::Reliable, Privilege::User));
        let other = SetGid {
            index: 2,
            network,
            delete: false,
            gid: PEER.gid,
        };
        b.exec(other);
        let (mut there, mut back) = (b.path(network), b.path(network));
        (there.gid, back.gid_index) = (other.gid, other.index);
        victim.connect_via(back, peer.qpn);
        peer.connect_via(there, victim.qpn);
        victim.post_recv(b.alloc_mr(8));
        let twin = Qp::with_qpn(&a, Service::Reliable, Privilege::User, peer.qpn);
        twin.connect_via(there, victim.qpn);
        twin.post_send(send(a.pattern_mr(8)));
        assert_eq!(victim.poll(), []);
        assert_eq!(peer.execute(send(b.pattern_mr(8))), Status::Success);
    }
}

#[test]
fn a_forged_frame_is_dropped() {
    let [_, b] = guests();
    let own = b.path(Network::Ipv4);
    for port in [0, UPLINK, PLAIN] {
        for source_mac in [own.mac, PEER.mac] {
            assert_unaffected(&b, |victim| {
                let forged = Route {
                    source_mac,
                    source: own.gid,
                    ..route(&b)
                };
                (b.switch).receive(port, &frame(forged, victim, 0, SEND, 8), b.now());
            });
        }
    }
}

/// Adds a GID at index 2 with the source address `mac`, and returns the path to that GID.
fn add_gid_with_mac(guest: &Guest, last_byte: u8, mac: [u8; 6]) -> AddressVector {
    let mut gid = PEER.gid;
    gid[15] = last_byte;
    let base = SetGid {
        index: 2,
        network: Network::Ipv4,
        delete: false,
        gid,
    };
    guest.exec(Enable {
        features: ALL_FEATURES,
    });
    let vlan = None;
    guest.exec(SetGidWithMac { base, vlan, mac });
    AddressVector { gid, mac, ..PEER }
}

/// Returns whether a SEND from the GID at index 2 of `from` reaches `to`. `back` is the path to
/// that GID.
fn is_delivered(from: &Guest, back: AddressVector, to: &Guest) -> bool {
    let [sender, receiver] =
        [from, to].map(|guest| Qp::new(guest, Service::Reliable, Privilege::User));
    let there = AddressVector {
        gid_index: 2,
        ..to.path(Network::Ipv4)
    };
    sender.connect_via(there, receiver.qpn);
    receiver.connect_via(back, sender.qpn);
    let inbox = to.alloc_mr(8);
    receiver.post_recv(inbox);
    sender.post_send(send(from.pattern_mr(8)));
    let acknowledged = sender
        .poll()
        .iter()
        .any(|cqe| cqe.status == Status::Success);
    assert_eq!(acknowledged, to.contents(inbox) == pattern(8));
    acknowledged
}

#[test]
fn a_secondary_mac_belongs_to_the_first_guest_that_asks_until_it_is_released() {
    const POD: [u8; 6] = [2, 0, 0, 0, 7, 7];
    for setup in [Setup::LOCAL, Setup::WIRE] {
        let [a, b] = guests_on(setup);
        let (first, second) = (add_gid_with_mac(&b, 77, POD), add_gid_with_mac(&a, 78, POD));
        assert!(is_delivered(&b, first, &a));
        assert!(!is_delivered(&a, second, &b));
        // Replacing the GID releases its MAC address. Another port's configured address is never
        // granted.
        let stolen = add_gid_with_mac(&b, 77, a.path(Network::Ipv4).mac);
        assert!(is_delivered(&a, second, &b));
        assert!(!is_delivered(&b, stolen, &a));
    }
}
