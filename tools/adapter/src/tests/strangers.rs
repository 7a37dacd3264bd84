// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Only its peer speaks on a connection, even if a stranger knows its numbers.

use ferrule_hw::cmd::{Network, Service, SetGid};
use ferrule_hw::cqe::Status;
use ferrule_transport::roce::Route;

use super::guest::{Guest, Setup, guests, guests_on, pattern};
use super::queue_pair::{Mode, Qp, connect, send};
use super::wire::{FOREIGN, PLAIN, SEND, UPLINK, frame, route};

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
