// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lost, late and duplicated MADs.

use rustix::io::Errno;

use crate::commands::*;
use crate::network::*;

#[test]
fn a_connection_survives_the_loss_of_any_mad() {
    for lost in [REQ, MRA, REP, RTU, DREQ, DREP] {
        let (mut net, client) = Network::connecting();
        net.losses = vec![lost; 2];
        net.wait(20);
        let server = net.request();
        net.accept(server, 0x22, &[]).unwrap();
        net.wait(10);
        net.expect(CLIENT, CONNECT_RESPONSE, 0);
        net.establish(client).unwrap();
        net.wait(200);
        net.expect(SERVER, ESTABLISHED, 0);
        net.disconnect(client).unwrap();
        net.wait(10);
        net.expect(SERVER, DISCONNECTED, 0);
        net.disconnect(server).unwrap();
        net.wait(20);
        net.expect(CLIENT, DISCONNECTED, 0);
        net.expect(CLIENT, TIMEWAIT_EXIT, 0);
        net.expect(SERVER, TIMEWAIT_EXIT, 0);
        net.expect_silence();
        assert_eq!(net.losses, []);
        assert_eq!(net.manager.deadline(), None);
    }
}

#[test]
fn a_lost_rej_is_repeated() {
    let mut net = Network::new();
    net.losses = vec![REJ];
    net.client(TCP, SERVICE, 0x11);
    net.wait(5);
    net.expect(CLIENT, REJECTED, 8);
}

#[test]
fn an_unanswered_req_is_sent_sixteen_times() {
    let mut net = Network::new();
    net.client(TCP, "10.0.0.9:1", 0x11);
    net.wait(73);
    net.expect_silence();
    net.wait(1);
    net.expect(CLIENT, UNREACHABLE, TIMED_OUT);
    assert_eq!(net.kinds(), [REQ; 16]);
}

#[test]
fn an_unanswered_rep_times_out() {
    let (mut net, _) = Network::connecting();
    let server = net.request();
    net.losses = vec![REP; 16];
    net.accept(server, 0x22, &[]).unwrap();
    net.wait(66);
    net.expect(SERVER, UNREACHABLE, TIMED_OUT);
}

#[test]
fn an_unanswered_dreq_disconnects() {
    let (mut net, client, _) = Network::connected();
    net.losses = vec![DREQ; 16];
    net.disconnect(client).unwrap();
    net.wait(80);
    net.expect(CLIENT, DISCONNECTED, TIMED_OUT);
    net.expect(CLIENT, TIMEWAIT_EXIT, 0);
}

#[test]
fn an_mra_gives_a_slow_server_time() {
    let (mut net, client) = Network::connecting();
    net.wait(600);
    net.complete(client, 0x22);
    net.expect_silence();
}

#[test]
fn a_notification_stands_in_for_the_rtu() {
    let (mut net, client) = Network::connecting();
    let server = net.request();
    net.accept(server, 0x22, &[]).unwrap();
    net.expect(CLIENT, CONNECT_RESPONSE, 0);
    net.establish(client).unwrap();
    net.notify_established(server).unwrap();
    net.expect(SERVER, ESTABLISHED, 0);
    assert_eq!(net.notify_established(server), Err(Errno::ISCONN));
    net.expect_silence();
}

#[test]
fn duplicates_cause_no_events() {
    let (mut net, ..) = Network::connected();
    for packet in net.log.clone() {
        net.receive(&packet);
    }
    net.expect_silence();
    assert_eq!(net.manager.id_count(), 3);
}

#[test]
fn a_dreq_from_another_address_is_ignored() {
    let (mut net, client, _) = Network::connected();
    net.disconnect(client).unwrap();
    let mut dreq = net.host.in_flight.pop_front().unwrap();
    dreq.from = "10.0.0.9".parse().unwrap();
    net.receive(&dreq);
    net.expect_silence();
}
