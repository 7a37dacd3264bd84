// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands and MADs in any order, valid or not. Nothing may panic, and nothing may be left.

use ferrule_cm::Neighbour;
use ferrule_fuzz::{Input, check};

use crate::commands::*;
use crate::network::*;

const ADDRESSES: [&str; 7] = [
    SERVICE,
    "0.0.0.0:7471",
    "[::]:7471",
    "[fd00::2]:7471",
    "10.0.0.1:0",
    "10.0.0.9:1",
    "239.1.1.1:0",
];

/// Reads an event and usually reacts to it as an application would, so that connections progress.
fn react(net: &mut Network, ids: &mut Vec<Id>, input: &mut Input<'_>) {
    let file = *input.pick(&[CLIENT, SERVER]);
    let Some(event) = net.event(file) else {
        return;
    };
    let (id, qpn) = (Id(file, event.id()), input.any::<u8>().into());
    ids.push(id);
    _ = match event.kind_and_status().0 {
        _ if input.chance(10) => return,
        ADDR_RESOLVED => net.run(file, 4, &[&words(&[id.1, 1])], 0),
        ROUTE_RESOLVED => net.connect(id, qpn, input.bytes(8)),
        CONNECT_REQUEST => net.accept(id, qpn, input.bytes(8)),
        CONNECT_RESPONSE => net.establish(id),
        _ => net.disconnect(id),
    };
}

fn command(net: &mut Network, id: Id, input: &mut Input<'_>) {
    let address = *input.pick(&ADDRESSES);
    match input.below(14) {
        0 => _ = net.bind(id, address),
        1 => _ = net.resolve(id, address),
        2 => _ = net.listen(id, *input.pick(&[0, 1, 2])),
        3 => _ = net.reject(id, input.bytes(255)),
        4 => _ = net.disconnect(id),
        5 => _ = net.destroy(id),
        6 => _ = net.set_option(id, *input.pick(&[0, 1, 2, 3]), input.word()),
        7 => _ = net.qp_attr(id, *input.pick(&[1, 2, 3, 7])),
        8 => _ = net.join(id, address),
        9 => _ = net.leave(id.0, *input.pick(&[1, 2, 3])),
        10 => _ = net.migrate(id, *input.pick(&[CLIENT, SERVER])),
        11 => _ = net.notify_established(id),
        12 => _ = net.query(id),
        _ => {
            // Most fields that matter are an ID or a null pointer.
            let body: Vec<_> = (0..20).map(|_| *input.pick(&[0, id.1])).collect();
            let number = input.below(26).try_into().unwrap();
            let mut bytes = encode(number, &words(&body.repeat(4)), 336);
            input.damage(&mut bytes);
            let length = if input.chance(10) {
                input.below(bytes.len())
            } else {
                bytes.len()
            };
            _ = net.write(id.0, &bytes[..length]);
        }
    }
}

/// Delivers, loses, duplicates or damages one MAD in flight.
fn carry(net: &mut Network, input: &mut Input<'_>) {
    let index = input.below(net.host.in_flight.len());
    let Some(mut packet) = net.host.in_flight.remove(index) else {
        return;
    };
    net.log.push(packet.clone());
    match input.below(10) {
        9 => return,
        8 => net.host.in_flight.push_back(packet.clone()),
        7 => input.damage(&mut packet.mad),
        6 => {
            packet.mad[17] = *input.pick(&[REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP])
        }
        _ => {}
    }
    net.receive(&packet);
}

/// Returns the kinds of the MADs that were sent.
fn exercise(input: &mut Input<'_>) -> Vec<u8> {
    let mut net = Network::new();
    let mut ids = vec![net.listener(TCP, "[::]:7471"), net.listener(UDP, SERVICE)];
    while !input.is_empty() {
        match input.below(32) {
            0..12 => react(&mut net, &mut ids, input),
            12..22 => carry(&mut net, input),
            22..25 => {
                let id = net.create(CLIENT, *input.pick(&[TCP, TCP, UDP]));
                if input.chance(80) {
                    _ = net.resolve(id, SERVICE);
                }
                ids.push(id);
            }
            25..30 => command(&mut net, *input.pick(&ids), input),
            30 => {
                net.host.now += std::time::Duration::from_millis(input.any::<u16>().into());
                net.manager.run_timers(&mut net.host);
            }
            _ => match input.below(16) {
                0 => net
                    .manager
                    .remove_device(*input.pick(&[1, 2]), &mut net.host),
                1 => {
                    net.close(CLIENT);
                    net.manager.open(CLIENT);
                }
                2 => net.host.neighbour = Neighbour::Pending,
                _ => net.host.neighbour = Neighbour::Reachable,
            },
        }
    }
    let kinds = net.kinds();
    net.finish();
    kinds
}

#[test]
fn random_operations_leave_nothing_behind() {
    let mut kinds = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let mut bytes = vec![0; 4096];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        kinds.extend(exercise(&mut Input::new(&bytes)));
    }
    assert!(kinds.into_iter().eq(REQ..=SIDR_REP));
}

#[test]
fn fuzz_cm_commands_and_mads() {
    check(100, |input| _ = exercise(input));
}
