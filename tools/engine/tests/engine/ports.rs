// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device with several ports.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferrule_device::Profile;
use ferrule_engine::{Config, Engine, LinkKind, Nic};
use ferrule_hw::cmd::{
    AddressVector, Command, ConfigureMtu, CreateAh, GetStats, Network, QpState, Service, SetGid,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{
    AttachGroup, ConfigurePort, ConnectionAttributes, Enable, FEATURE_CORE, FEATURE_PORTS,
    FEATURE_SOURCE_MAC, GetPortStats, PortInfo, QueryPort, SetGidWithMac, gid_index,
};
use ferrule_hw::{Ahn, DmaAddress, Sge};
use ferrule_testing::base::{self, Privilege};
use ferrule_testing::extended::Qp;
use ferrule_testing::guest::{Guest, PD, mac, pattern};
use ferrule_testing::wr::rdma_write;

use super::multicast::{GROUPS, MULTICAST};

/// Returns the last byte of the MAC and IPv4 addresses of a guest's port.
fn host(guest: u8, port: u8) -> u8 {
    guest + 10 * port
}

/// Returns the address vector from a port to the same port of `to`.
fn path(to: &Guest, port: u8) -> AddressVector {
    let host = host(to.port, port);
    AddressVector {
        gid_index: gid_index(port, 0),
        mac: mac(host).0,
        gid: Ipv4Addr::new(192, 0, 2, host + 1).to_ipv6_mapped().octets(),
        ..to.path(Network::Ipv4)
    }
}

/// Returns two guests, each with a device of two ports. Their drivers know of only the first.
pub(super) fn guests(link: LinkKind) -> [Guest; 2] {
    let mut engine = Engine::new(
        Config {
            link,
            ..Config::default()
        },
        || {},
    );
    for (index, name) in (0..).zip(["a", "b"]) {
        let macs = [0, 1].map(|port| mac(host(index, port)));
        engine.add_guest(name, &[Nic::Rdma(macs.into())]).unwrap();
    }
    Guest::attach(engine)
}

fn second_gid(guest: &Guest) -> SetGid {
    SetGid {
        index: gid_index(1, 0),
        network: Network::Ipv4,
        delete: false,
        gid: path(guest, 1).gid,
    }
}

pub(super) fn enable_ports(guest: &Guest) {
    guest.exec(Enable {
        features: FEATURE_CORE | FEATURE_PORTS,
    });
    guest.exec(second_gid(guest));
}

/// Returns a valid command of each kind that names the second port, for the guest fuzzer.
pub(super) fn commands(qp: &Qp<'_>, peer: &Guest, buffer: Sge) -> [Command; 6] {
    let (port, path) = (1, path(peer, 1));
    let mut change = qp.modify_command(QpState::ReadyToSend);
    (change.base.path, change.connection.port) = (Some(path), Some(port));
    let base = GetStats {
        address: DmaAddress(buffer.address),
        length: 256,
    };
    [
        QueryPort { port }.into(),
        ConfigurePort { port, mtu: 1500 }.into(),
        GetPortStats {
            base,
            port,
            wire: true,
        }
        .into(),
        second_gid(qp.guest).into(),
        CreateAh {
            pdn: PD,
            ahn: Ahn(1),
            path,
        }
        .into(),
        change.into(),
    ]
}

fn connect([a, b]: &[Guest; 2], port: u8) -> [Qp<'_>; 2] {
    let pair = [a, b].map(|guest| Qp::new(guest, Service::Reliable));
    let attributes = ConnectionAttributes {
        port: Some(port),
        ..Default::default()
    };
    for (qp, peer) in [(&pair[0], &pair[1]), (&pair[1], &pair[0])] {
        qp.connect_via(path(peer.guest, port), peer.qpn, attributes);
    }
    pair
}

#[test]
fn the_other_ports_exist_only_for_a_driver_that_asks() {
    let [a, _b] = guests(LinkKind::Local);
    a.exec(Enable {
        features: FEATURE_CORE,
    });
    assert!(a.try_exec(QueryPort { port: 0 }).is_err() && a.try_exec(second_gid(&a)).is_err());
    enable_ports(&a);
    let info = PortInfo::decode(&a.exec(QueryPort { port: 1 })).unwrap();
    assert_eq!((info.mac, info.ports), (mac(10).0, 2));
    assert!(a.try_exec(QueryPort { port: 2 }).is_err());
    assert!(
        a.try_exec(ConfigurePort {
            port: 255,
            mtu: 1500
        })
        .is_err()
    );
}

#[test]
fn each_port_has_its_own_cable_and_counters() {
    for link in [LinkKind::Local, LinkKind::Wire] {
        let guests = guests(link);
        guests.iter().for_each(enable_ports);
        let ([a, b], pairs) = (&guests, [0, 1].map(|port| connect(&guests, port)));
        a.order("link b:1 down");
        let targets = [b.alloc_mr(5000), b.alloc_mr(5000)];
        for ([ours, _], target) in pairs.iter().zip(targets) {
            ours.post_send(rdma_write(a.pattern_mr(5000), target));
        }
        a.run_for(Duration::from_secs(5));
        assert_eq!(pairs[0][0].poll_statuses(), [Status::RetryExceeded]);
        assert_eq!(pairs[1][0].poll_statuses(), [Status::Success]);
        assert!(b.is_zero(targets[0]) && b.contents(targets[1]) == pattern(5000));
        let received = a.status().ports.into_iter().map(|port| port.rx.bytes);
        assert_eq!(Vec::from_iter(received), [0, 0, 0, 5000]);
    }
}

#[test]
fn an_address_follows_a_bond_to_another_port_but_not_to_another_guest() {
    for link in [LinkKind::Local, LinkKind::Wire] {
        let [a, b] = guests(link);
        [&a, &b].into_iter().for_each(enable_ports);
        b.exec(Enable {
            features: FEATURE_SOURCE_MAC,
        });
        let bond = SetGid {
            index: gid_index(1, 1),
            gid: b.gid(Network::Ipv4),
            ..second_gid(&b)
        };
        b.exec(SetGidWithMac {
            base: bond,
            vlan: None,
            mac: mac(1).0,
        });
        a.order("link b:1 down");
        // The switch ports of `a` are 0 and 1, and those of `b` are 2 and 3.
        let announcement = [&[0xff; 6][..], &mac(1).0, &[8, 6], &[0; 46]].concat();
        // Only the first of these frames is from a port of `b` that is plugged in.
        for port in [3, 1, 2] {
            a.switch.receive(port, &announcement, a.now());
        }

        let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable));
        ours.connect_to(&theirs, ConnectionAttributes::default());
        let back = AddressVector {
            gid_index: bond.index,
            ..a.path(Network::Ipv4)
        };
        theirs.connect_via(
            back,
            ours.qpn,
            ConnectionAttributes {
                port: Some(1),
                ..Default::default()
            },
        );
        let target = b.alloc_mr(5000);
        assert_eq!(
            ours.execute(rdma_write(a.pattern_mr(5000), target)),
            Status::Success
        );
        assert!(b.contents(target) == pattern(5000));
    }
}

#[test]
fn a_multicast_burst_reaches_a_member_among_many_ports() {
    let mut engine = Engine::new(Config::default(), || {});
    for index in 0..40 {
        engine
            .add_guest(&format!("g{index}"), &[Nic::Rdma(vec![mac(index)])])
            .unwrap();
    }
    let [a, b] = Guest::attach(engine);
    for guest in [&a, &b] {
        guest.exec(ConfigureMtu { mtu: 4200 });
    }
    let ours = base::Qp::new(&a, Service::Datagram, Privilege::User);
    let theirs = Qp::new(&b, Service::Datagram);
    ours.connect_to(&ours);
    theirs.connect_to(&theirs, ConnectionAttributes::default());
    b.exec(AttachGroup {
        qpn: theirs.qpn,
        gid: GROUPS[0],
    });
    let path = AddressVector {
        gid: GROUPS[0],
        ..a.path(Network::Ipv4)
    };
    let datagram = base::ud_send(&a, a.pattern_mr(4096), path, MULTICAST);
    (0..64).for_each(|_| ours.post_send(datagram));
    a.run_until_idle();
    // The member has no receive, so it counts each copy that it gets as a drop.
    assert_eq!(b.stats().rx_drops, 64);
}

#[test]
fn a_guest_that_cannot_be_attached_changes_nothing() {
    let mut config = Config::default();
    config.device.profile = Profile::Erdma;
    let mut engine = Engine::new(config, || {});
    engine.add_guest("a", &[Nic::Ethernet(mac(0))]).unwrap();
    for (name, second, cause) in [
        ("a", Nic::Ethernet(mac(2)), "has a a already"),
        ("b", Nic::Ethernet(mac(0)), "two ports have the address"),
        (
            "b",
            Nic::Rdma(vec![mac(2), mac(3)]),
            "only on the extended profile",
        ),
        ("b", Nic::Rdma(Vec::new()), "from 1 to 4 ports"),
    ] {
        let error = engine
            .add_guest(name, &[Nic::Rdma(vec![mac(1)]), second])
            .unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(engine.status(Duration::ZERO).ports.len(), 1);
    }
}
