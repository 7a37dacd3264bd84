// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The recognition of multicast GIDs and packets.

use std::net::Ipv6Addr;

use ferrule_transport::datagram::{Endpoint, WorkRequest};
use ferrule_transport::roce::{self, Gid, Route};
use ferrule_transport::{Body, Header, Mtu, Psn, Qpn};

use crate::frames::ROUTE;

fn gid(text: &str) -> Gid {
    text.parse::<Ipv6Addr>().unwrap().octets()
}

#[test]
fn only_a_multicast_gid_has_a_multicast_mac() {
    for (text, mac) in [
        ("::ffff:224.0.0.1", Some([1, 0, 0x5e, 0, 0, 1])),
        ("::ffff:239.255.2.3", Some([1, 0, 0x5e, 0x7f, 2, 3])),
        ("ff0e::1:203:405", Some([0x33, 0x33, 2, 3, 4, 5])),
        ("ff0e::ffff:224.1.2.3", Some([0x33, 0x33, 224, 1, 2, 3])),
        ("::ffff:223.255.255.255", None),
        ("::ffff:240.0.0.0", None),
        ("::224.0.0.1", None),
        ("fe80::1", None),
    ] {
        assert_eq!(roce::multicast_mac(gid(text)), mac, "{text}");
    }
}

#[test]
fn multicast_needs_a_multicast_gid_and_qpn_and_a_datagram() {
    let mut endpoint = Endpoint {
        qpn: Qpn(2),
        qkey: 7,
        psn: Psn::new(0),
    };
    let work = WorkRequest {
        destination: Qpn::MULTICAST,
        qkey: 7,
        immediate: None,
        length: 0,
        solicited: false,
    };
    let header = endpoint.send(&work, Mtu::MIN).unwrap();
    let destination = gid("::ffff:239.1.2.3");
    let route = Route {
        destination,
        ..ROUTE
    };
    assert_eq!(roce::group(&route, &header), Some(destination));
    assert!(endpoint.accept(&header).is_some());

    let (destination, body) = (Qpn(2), Body::Cnp);
    assert_eq!(roce::group(&ROUTE, &header), None);
    assert_eq!(
        roce::group(
            &route,
            &Header {
                destination,
                ..header
            }
        ),
        None
    );
    assert_eq!(roce::group(&route, &Header { body, ..header }), None);
}
