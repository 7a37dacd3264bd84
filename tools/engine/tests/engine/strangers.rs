// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Only its peer speaks on a connection, even if a stranger knows its numbers.

use ferrule_hw::cmd::{AddressVector, Network, Service, SetGid};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{ALL_FEATURES, Enable, SetGidWithMac};
use ferrule_transport::roce::Route;

use super::wire::{FOREIGN, PLAIN, SEND, UPLINK, frame, route};
use ferrule_testing::base::{Mode, Qp, connect, send};
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::{Setup, guests, guests_on};

/// Lets `intrude` attack a connection within a guest, which must then carry its own first message.
fn survives(guest: &Guest, intrude: impl FnOnce(&Qp<'_>)) {
    let ([peer, victim], inbox) = (connect(guest, guest, Mode::User), guest.buffer(8));
    victim.receive(inbox);
    intrude(&victim);
    assert_eq!(victim.poll(), []);
    assert!(guest.is_zero(inbox));
    assert_eq!(peer.execute(send(guest.message(8))), Status::Success);
    assert_eq!(guest.contents(inbox), pattern(8));
}

#[test]
fn another_process_or_a_guest_with_the_same_gid_is_not_heard() {
    for setup in [Setup::LOCAL, Setup::WIRE] {
        let [a, b] = guests_on(setup);
        let (network, gid) = (Network::Ipv4, b.gid(Network::Ipv4));
        a.must(SetGid {
            index: 0,
            network,
            delete: false,
            gid,
        });
        survives(&b, |victim| {
            let stranger = Qp::new(&b, Service::Reliable, Mode::User);
            stranger.start(victim);
            stranger.post(send(b.message(8)));
        });
        // A path to its own GID stays in a guest, so the victim's connection has two.
        let [peer, victim] = [(); 2].map(|()| Qp::new(&b, Service::Reliable, Mode::User));
        let other = SetGid {
            index: 2,
            network,
            delete: false,
            gid: FOREIGN.gid,
        };
        b.must(other);
        let (mut there, mut back) = (b.path(network), b.path(network));
        (there.gid, back.gid_index) = (other.gid, other.index);
        victim.start_on(back, peer.qpn);
        peer.start_on(there, victim.qpn);
        victim.receive(b.buffer(8));
        let twin = Qp::numbered(&a, Service::Reliable, Mode::User, peer.qpn);
        twin.start_on(there, victim.qpn);
        twin.post(send(a.message(8)));
        assert_eq!(victim.poll(), []);
        assert_eq!(peer.execute(send(b.message(8))), Status::Success);
    }
}

#[test]
fn a_forged_frame_is_not_heard() {
    let [_, b] = guests();
    let own = b.path(Network::Ipv4);
    for port in [0, UPLINK, PLAIN] {
        for source_mac in [own.mac, FOREIGN.mac] {
            survives(&b, |victim| {
                let forged = Route {
                    source_mac,
                    source: own.gid,
                    ..route(&b)
                };
                (b.switch).receive(port, &mut frame(forged, victim, 0, SEND, 8), b.now());
            });
        }
    }
}

/// Gives `guest` a GID at index 2 that sends from `mac`, and returns the path to it.
fn add_gid_with_mac(guest: &Guest, last_byte: u8, mac: [u8; 6]) -> AddressVector {
    let mut gid = FOREIGN.gid;
    gid[15] = last_byte;
    let base = SetGid {
        index: 2,
        network: Network::Ipv4,
        delete: false,
        gid,
    };
    guest.must(Enable {
        features: ALL_FEATURES,
    });
    let vlan = None;
    guest.must(SetGidWithMac { base, vlan, mac });
    AddressVector {
        gid,
        mac,
        ..FOREIGN
    }
}

/// Returns whether a message from the GID at index 2 of `from`, which `back` leads to, reaches `to`.
fn is_heard(from: &Guest, back: AddressVector, to: &Guest) -> bool {
    let [sender, receiver] = [from, to].map(|guest| Qp::new(guest, Service::Reliable, Mode::User));
    let there = AddressVector {
        gid_index: 2,
        ..to.path(Network::Ipv4)
    };
    sender.start_on(there, receiver.qpn);
    receiver.start_on(back, sender.qpn);
    let inbox = to.buffer(8);
    receiver.receive(inbox);
    sender.post(send(from.message(8)));
    let acknowledged = sender.poll().iter().any(|it| it.status == Status::Success);
    assert_eq!(acknowledged, to.contents(inbox) == pattern(8));
    acknowledged
}

#[test]
fn a_secondary_mac_address_belongs_to_the_first_guest_that_asks_until_it_lets_go() {
    const POD: [u8; 6] = [2, 0, 0, 0, 7, 7];
    for setup in [Setup::LOCAL, Setup::WIRE] {
        let [a, b] = guests_on(setup);
        let (first, second) = (add_gid_with_mac(&b, 77, POD), add_gid_with_mac(&a, 78, POD));
        assert!(is_heard(&b, first, &a));
        assert!(!is_heard(&a, second, &b));
        // It replaces the entry, and so lets go. A port's own address is never another's.
        let stolen = add_gid_with_mac(&b, 77, a.path(Network::Ipv4).mac);
        assert!(is_heard(&a, second, &b));
        assert!(!is_heard(&b, stolen, &a));
    }
}
