// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every way in which a connection can end, with each of its frames lost in turn.

use ferrule_transport::tcp::{Offload, Status};

use crate::network::{Host, Network};

/// Runs a scenario without loss, then losing each frame and each pair of frames.
fn with_each_loss(scenario: impl Fn(&mut Network)) {
    let run = |frames_to_lose: Vec<usize>| {
        println!("losing {frames_to_lose:?}");
        let mut network = Network::plain(5);
        network.frames_to_lose = frames_to_lose;
        scenario(&mut network);
        let frames = network.frames;
        network.assert_forgotten();
        frames
    };
    for first in 0..run(Vec::new()) {
        for second in first + 1..run(vec![first]) {
            run(vec![first, second]);
        }
    }
}

fn assert_orderly(network: &mut Network) {
    assert!(network.run(2, |host| host.kernel.is_done()));
}

/// Checks that the connection was reset. If a RST is lost, the next keep-alive probe triggers
/// another.
fn assert_reset(network: &mut Network) {
    assert!(network.run(13, |host| host.kernel.is_reset));
}

#[test]
fn either_side_disconnects() {
    for side in 0..2 {
        with_each_loss(|network| {
            network.load([100; 2]);
            network.deliver(2);
            network.disconnect(side);
            assert_orderly(network);
        });
    }
}

#[test]
fn both_sides_disconnect_at_once() {
    with_each_loss(|network| {
        network.deliver(2);
        network.disconnect(0);
        network.disconnect(1);
        assert_orderly(network);
    });
}

#[test]
fn written_data_arrives_before_the_fin() {
    type Close = fn(&mut Network, usize);
    let ways: [Close; 3] = [
        Network::disconnect,
        |network, side| network.hosts[side].stop(network.now),
        |network, side| network.hosts[side].kernel.close(network.now),
    ];
    for (close, side) in ways.into_iter().flat_map(|way| [(way, 0), (way, 1)]) {
        with_each_loss(|network| {
            network.load([[2000, 0], [0, 2000]][side]);
            // The responder closes the connection before the initiator has handed it over.
            let ends = network.hosts[side].ends;
            assert!(network.run(2, |host| host.ends != ends || host.id.is_some()));
            close(network, side);
            assert_orderly(network);
            network.assert_arrived(side);
        });
    }
}

#[test]
fn a_kernel_resets_the_connection() {
    for side in 0..2 {
        with_each_loss(|network| {
            network.deliver(2);
            network.hosts[side].kernel.abort(network.now);
            assert_reset(network);
        });
    }
}

#[test]
fn an_abort_with_data_in_flight_resets_both_kernels() {
    with_each_loss(|network| {
        network.deliver(2);
        network.load([2000; 2]);
        network.wait(0);
        let host = &mut network.hosts[0];
        host.offload.abort(host.id.take().unwrap(), network.now);
        assert_reset(network);
    });
}

#[test]
fn a_peer_that_has_lost_its_state_is_detected() {
    with_each_loss(|network| {
        network.deliver(2);
        let host = &mut network.hosts[1];
        host.offload = Offload::new(usize::MAX);
        (host.id, host.kernel.is_reset) = (None, true);
        assert_reset(network);
    });
}

#[test]
fn the_kernel_gets_the_fin_after_the_data_is_consumed() {
    let mut network = Network::plain(6);
    network.hosts[1].is_reading = false;
    network.load([100, 0]);
    network.wait(1);
    network.disconnect(0);
    network.wait(4);
    assert_eq!(network.hosts[1].status, Status::PeerClosed);
    assert!(!network.hosts[1].kernel.peer_closed);
    network.hosts[1].is_reading = true;
    assert_orderly(&mut network);
    network.assert_arrived(0);
}

#[test]
fn a_peer_that_never_closes_is_reset() {
    let mut network = Network::plain(7);
    network.hosts[1].is_reading = false;
    network.load([1 << 20, 0]);
    network.wait(1);
    network.disconnect(0);
    assert!(network.run(61, |host| host.kernel.is_reset));
    network.assert_forgotten();
}

#[test]
fn the_same_ports_can_be_reused_at_once() {
    let mut network = Network::plain(8);
    for round in 0..200 {
        network.load([5000; 2]);
        network.deliver(1);
        if round % 3 == 2 {
            network.hosts[round % 2].kernel.abort(network.now);
            assert_reset(&mut network);
        } else {
            network.disconnect(round % 2);
            assert_orderly(&mut network);
        }
        network.reconnect();
    }
}

#[test]
fn a_stream_without_keep_alive_has_no_timer_and_still_closes() {
    let mut network = Network::plain(9);
    network.load([1, 1]);
    network.deliver(1);
    assert!(!network.run(1, |_| false));
    for Host { offload, id, .. } in &mut network.hosts {
        offload.set_keep_alive(id.unwrap(), false, network.now);
        offload.poll(network.now, |_, _| {});
        assert_eq!(offload.deadline(), None);
    }
    network.disconnect(1);
    assert_orderly(&mut network);
}
