// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Service ID resolution and multicast.

use rustix::io::Errno;

use crate::commands::*;
use crate::network::*;

const QKEY: u32 = 0x0123_4567;

#[test]
fn sidr_finds_the_qpn_despite_loss() {
    let mut net = Network::new();
    net.listener(UDP, SERVICE);
    net.losses = vec![SIDR_REQ];
    let client = net.client(UDP, SERVICE, 0x11);
    let init = net.qp_attr(client, 1).unwrap();
    assert_eq!((word(&init, 0), word(&init, 20)), (0x71, QKEY));
    net.wait(20);
    let request = net.expect(SERVER, CONNECT_REQUEST, 0);
    assert_eq!(request.ud_data(), [&b"request"[..], &[0; 173]].concat());
    net.expect_silence();

    // The server keeps no record of its reply, so the repeated request is a new one.
    net.losses = vec![SIDR_REP];
    net.accept(Id(SERVER, request.id()), 0x22, &[]).unwrap();
    net.wait(5);
    let server = net.request();
    net.accept(server, 0x22, &[5; 136]).unwrap();
    let event = net.expect(CLIENT, ESTABLISHED, 0);
    assert_eq!(event.0[20..28], words(&[0x22, QKEY]));
    assert_eq!(event.0[38..44], [0xff, 0xff, 10, 0, 0, 2]);
    assert_eq!(event.ud_data(), [5; 136]);
    net.finish();
}

#[test]
fn sidr_failures_are_unreachable() {
    let mut net = Network::new();
    net.listener(TCP, SERVICE);
    net.client(UDP, SERVICE, 1);
    net.expect(CLIENT, UNREACHABLE, 1);

    net.listener(UDP, SERVICE);
    net.client(UDP, SERVICE, 1);
    let server = net.request();
    net.reject(server, b"no").unwrap();
    assert_eq!(net.expect(CLIENT, UNREACHABLE, 2).ud_data()[..3], *b"no\0");

    net.client(UDP, SERVICE, 1);
    net.deliver();
    net.close(SERVER);
    net.expect(CLIENT, UNREACHABLE, 2);

    net.client(UDP, "10.0.0.9:1", 1);
    net.wait(66);
    net.expect(CLIENT, UNREACHABLE, TIMED_OUT);
}

#[test]
fn a_join_gives_the_groups_address() {
    let mut net = Network::new();
    net.host.neighbour = ferrule_cm::Neighbour::Unreachable;
    let id = net.create(CLIENT, UDP);
    assert_eq!(net.join(id, "239.1.2.3:0"), Err(Errno::INVAL));
    net.resolve(id, "239.1.2.3:0").unwrap();
    net.expect(CLIENT, ADDR_RESOLVED, 0);
    let membership = net.join(id, "239.1.2.3:0").unwrap();
    let event = net.expect(CLIENT, MULTICAST_JOIN, 0);
    assert_eq!((&event.0[..8], event.id()), (&[9; 8][..], membership));
    assert_eq!(event.0[20..28], words(&[0xff_ffff, QKEY]));
    assert_eq!(event.0[38..44], [0xff, 0xff, 239, 1, 2, 3]);
    assert_eq!(net.leave(SERVER, membership), Err(Errno::INVAL));
    assert_eq!(net.leave(CLIENT, membership), Ok(1));
    assert_eq!(net.leave(CLIENT, membership), Err(Errno::NOENT));
    assert_eq!(net.destroy(id), Ok(2));
}

#[test]
fn leaving_withdraws_an_unread_event_even_after_migration() {
    let mut net = Network::new();
    let id = net.create(CLIENT, UDP);
    net.bind(id, "10.0.0.1:0").unwrap();
    let membership = net.join(id, "239.1.2.3:0").unwrap();
    net.migrate(id, SERVER).unwrap();
    assert!(net.is_readable(SERVER));
    assert_eq!(net.leave(SERVER, membership), Ok(0));
    net.expect_silence();
}
