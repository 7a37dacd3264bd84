// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connections on a network that loses nothing.

use rustix::io::Errno;

use crate::commands::*;
use crate::network::*;

#[test]
fn events_carry_the_peers_parameters() {
    let (mut net, client) = Network::connecting();
    let request = net.expect(SERVER, CONNECT_REQUEST, 0);
    assert_eq!(request.0[..8], UID.to_ne_bytes());
    assert_eq!(request.conn_data(), [&b"request"[..], &[0; 49]].concat());
    assert_eq!(word(&request.0, 20), 0x11);
    assert_eq!(request.0[285..291], [1, 2, 4, 1, 5, 6]);
    assert_eq!(request.0[328..], words(&[0xa1_a2a3, 0xb1b2_b3b4]));

    net.accept(Id(SERVER, request.id()), 0x22, &[7; 196])
        .unwrap();
    let reply = net.expect(CLIENT, CONNECT_RESPONSE, 0);
    assert_eq!((reply.id(), word(&reply.0, 20)), (client.1, 0x22));
    assert_eq!(reply.conn_data(), [7; 196]);
    assert_eq!(reply.0[285..291], [1, 2, 4, 1, 0, 6]);
    assert_eq!(reply.0[328..], words(&[0xc1_c2c3, 0xd1d2_d3d4]));
    net.finish();
}

#[test]
fn both_ends_agree_on_qp_attributes_and_addresses() {
    let (mut net, client, server) = Network::connected();
    for (id, peer, peer_qpn, peer_host) in [(client, server, 0x22, 2), (server, client, 0x11, 1)] {
        let [init, rtr, rts] = [1, 2, 3].map(|state| net.qp_attr(id, state).unwrap());
        assert_eq!((word(&init, 0), word(&init, 36), init[133]), (0x39, 0xe, 1));
        assert_eq!(
            (word(&rtr, 0), word(&rtr, 12), word(&rtr, 32)),
            (0x12_9181, 3, peer_qpn)
        );
        assert_eq!(rtr[50..56], [0xff, 0xff, 10, 0, 0, peer_host]);
        assert_eq!((rtr[61], rtr[69], rtr[70]), (64, 1, 1));
        assert_eq!((word(&rts, 0), &rts[134..137]), (0x1_2e01, &[17, 5, 6][..]));
        let peer_rtr = net.qp_attr(peer, 2).unwrap();
        assert_eq!(word(&rts, 28), word(&peer_rtr, 24), "PSN");
        assert_eq!(rts[130], peer_rtr[131], "RDMA READ depth");
        let (route, peer_route) = (net.query(id).unwrap(), net.query(peer).unwrap());
        assert_eq!(route[136..164], peer_route[164..192]);
        assert_eq!(route[..8], [1, 2, 3, 4, 5, 6, 7, 3 - peer_host]);
        assert_eq!(
            (word(&route, 192), word(&route, 200)),
            (1, (3 - peer_host).into())
        );
    }
}

#[test]
fn connects_over_ipv6_and_to_the_same_address() {
    for (bound, destination) in [
        ("[fd00::2]:1", "[fd00::2]:1"),
        ("[::]:1", "10.0.0.2:1"),
        ("[::]:1", "[::ffff:10.0.0.2]:1"),
        ("0.0.0.0:1", "10.0.0.1:1"),
        ("127.0.0.1:1", "127.0.0.1:1"),
        ("0.0.0.0:1", "0.0.0.0:1"),
    ] {
        let mut net = Network::new();
        net.listener(TCP, bound);
        let client = net.client(TCP, destination, 0x11);
        net.complete(client, 0x22);
        net.finish();
    }
}

#[test]
fn a_request_without_a_listener_is_rejected() {
    for (bound, destination, reason) in [
        ("10.0.0.2:1", "10.0.0.2:2", 8),
        ("10.0.0.1:1", "10.0.0.2:1", 8),
        ("127.0.0.1:1", "10.0.0.1:1", 28),
        ("0.0.0.0:1", "[fd00::2]:1", 28),
    ] {
        let mut net = Network::new();
        net.listener(TCP, bound);
        net.client(TCP, destination, 0x11);
        net.expect(CLIENT, REJECTED, reason);
        assert_eq!(net.manager.id_count(), 2);
    }
}

#[test]
fn a_rejection_carries_private_data() {
    let (mut net, _) = Network::connecting();
    let server = net.request();
    assert_eq!(net.reject(server, &[1; 149]), Err(Errno::INVAL));
    net.reject(server, b"no").unwrap();
    let event = net.expect(CLIENT, REJECTED, 28);
    assert_eq!(event.conn_data(), [&b"no"[..], &[0; 146]].concat());
    assert_eq!(net.manager.deadline(), None);
}

#[test]
fn too_much_private_data_is_refused() {
    let mut net = Network::new();
    net.listener(TCP, SERVICE);
    let client = net.create(CLIENT, TCP);
    net.route(client, SERVICE);
    assert_eq!(net.connect(client, 1, &[1; 57]), Err(Errno::INVAL));
    net.connect(client, 1, &[1; 56]).unwrap();
    let server = net.request();
    assert_eq!(net.accept(server, 2, &[1; 197]), Err(Errno::INVAL));
    net.expect(CLIENT, REJECTED, 28);
}

#[test]
fn a_disconnection_ends_with_timewait() {
    let (mut net, client, server) = Network::connected();
    net.disconnect(client).unwrap();
    net.expect(SERVER, DISCONNECTED, 0);
    net.expect_silence();
    net.disconnect(server).unwrap();
    net.expect(CLIENT, DISCONNECTED, 0);
    net.expect_silence();
    net.wait(1);
    net.expect(CLIENT, TIMEWAIT_EXIT, 0);
    net.expect(SERVER, TIMEWAIT_EXIT, 0);
    assert_eq!(net.kinds(), [REQ, REP, RTU, DREQ, DREP]);
    assert_eq!(net.destroy(client), Ok(5));
    assert_eq!(net.destroy(server), Ok(3));
}

#[test]
fn simultaneous_disconnections_give_one_event_each() {
    let (mut net, client, server) = Network::connected();
    net.disconnect(client).unwrap();
    net.disconnect(server).unwrap();
    net.expect(CLIENT, DISCONNECTED, 0);
    net.expect(SERVER, DISCONNECTED, 0);
    net.destroy(client).unwrap();
    net.wait(1);
    net.expect(SERVER, TIMEWAIT_EXIT, 0);
    net.expect_silence();
}

#[test]
fn the_peer_of_a_killed_process_is_told_at_every_step() {
    let expected = [
        // The ID of a request that is not accepted gets no events.
        (None, Some((REJECTED, 28))),
        (None, Some((REJECTED, 28))),
        (Some((REJECTED, 4)), Some((CONNECT_RESPONSE, 0))),
        (Some((REJECTED, 28)), Some((REJECTED, 28))),
        (Some((DISCONNECTED, 0)), Some((DISCONNECTED, 0))),
    ];
    for (steps, (for_server, for_client)) in expected.into_iter().enumerate() {
        for (killed, survivor, wanted) in
            [(CLIENT, SERVER, for_server), (SERVER, CLIENT, for_client)]
        {
            let (mut net, client) = Network::connecting();
            net.deliver();
            let server = (steps >= 1).then(|| net.request());
            if steps >= 2 {
                net.accept(server.unwrap(), 0x22, &[]).unwrap();
            }
            if steps >= 3 {
                net.expect(CLIENT, CONNECT_RESPONSE, 0);
            }
            if steps >= 4 {
                net.establish(client).unwrap();
                net.expect(SERVER, ESTABLISHED, 0);
            }
            net.close(killed);
            net.deliver();
            if killed == CLIENT && steps < 2 {
                let server = server.unwrap_or_else(|| net.request());
                assert_eq!(net.accept(server, 0x22, &[]), Err(Errno::INVAL));
            }
            let event = net.event(survivor).map(|event| event.kind_and_status());
            assert_eq!(event, wanted, "{killed:?} after {steps} steps");
            if wanted == Some((CONNECT_RESPONSE, 0)) {
                net.expect(CLIENT, REJECTED, 28);
            }
            net.finish();
        }
    }
}

#[test]
fn a_reused_qpn_ends_the_stale_connection() {
    let (mut net, ..) = Network::connected();
    net.losses = vec![DREQ];
    net.close(CLIENT);
    net.manager.open(CLIENT);
    net.client(TCP, SERVICE, 0x11);
    net.expect(CLIENT, REJECTED, 10);
    net.expect(SERVER, DISCONNECTED, 0);
    let client = net.client(TCP, SERVICE, 0x11);
    net.complete(client, 0x23);
}

#[test]
fn the_backlog_bounds_a_flood_of_requests() {
    let mut net = Network::new();
    let listener = net.create(SERVER, TCP);
    net.bind(listener, SERVICE).unwrap();
    net.listen(listener, 2).unwrap();
    for qpn in 0..3 {
        net.client(TCP, SERVICE, qpn);
    }
    net.deliver();
    let mut req = net.last(REQ);
    for number in 100..5000u16 {
        req.mad[24..26].copy_from_slice(&number.to_be_bytes());
        req.mad[56..58].copy_from_slice(&number.to_be_bytes());
        net.receive(&req);
    }
    assert_eq!(net.manager.id_count(), 1 + 3 + 2);
    net.request();
    net.request();
    net.expect_silence();
    net.wait(5);
    net.request();
    net.finish();
}

#[test]
fn device_removal_ends_the_devices_connections() {
    let (mut net, client, _) = Network::connected();
    net.manager.remove_device(1, &mut net.host);
    net.expect(CLIENT, DEVICE_REMOVAL, 0);
    net.expect(SERVER, DISCONNECTED, 0);
    assert_eq!(net.disconnect(client), Err(Errno::NXIO));
    assert_eq!(net.destroy(client), Ok(4));
    net.finish();
}
