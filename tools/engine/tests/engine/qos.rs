// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Classes and rate limits, on both links and on a simulated clock.

use std::time::Duration;

use ferrule_hw::Sge;
use ferrule_hw::cmd::{AddressVector, ModifyQp, Network, Service};
use ferrule_hw::extended::{ConnectionAttributes, ModifyExtendedQp};

use super::wire::{FOREIGN, acknowledge, sent, towards, with_uplink};
use ferrule_testing::base::{Mode, Qp, read, write};
use ferrule_testing::extended;
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests, guests_on};

const BULK: u32 = 3 << 20;

fn on_both_links(policy: &str) -> [[Guest; 2]; 2] {
    let policy = policy.parse().unwrap();
    [Setup::LOCAL, Setup::WIRE].map(|setup| with_uplink(guests_on(Setup { policy, ..setup })))
}

/// Returns a queue pair that is connected at a service level, and a buffer of its peer's.
fn flow([a, b]: &[Guest; 2], service_level: u8, length: u32) -> (Qp<'_>, Sge) {
    let [ours, theirs] = [a, b].map(|guest| Qp::new(guest, Service::Reliable, Mode::User));
    for (qp, peer) in [(&ours, &theirs), (&theirs, &ours)] {
        let path = peer.guest.path(Network::Ipv4);
        qp.start_on(
            AddressVector {
                service_level,
                ..path
            },
            peer.qpn,
        );
    }
    (ours, b.buffer(length))
}

/// Counts the pages of a [`Guest::message`] that have arrived in `target`.
fn pages(guest: &Guest, target: Sge) -> usize {
    let starts = (0..target.length).step_by(4096);
    starts
        .take_while(|start| guest.read(target.address + u64::from(*start), 1) != [0])
        .count()
}

#[test]
fn an_urgent_class_goes_first_and_shortens_the_others_turns() {
    for guests in on_both_links("priority") {
        let [a, b] = &guests;
        let ((bulk, large), (urgent, small)) = (flow(&guests, 0, BULK), flow(&guests, 6, 8));
        let (message, short) = (a.message(BULK), a.message(8));
        bulk.post(write(message, large));
        a.turn();
        let before = pages(b, large);
        urgent.post(write(short, small));
        a.turn();
        assert_eq!((urgent.peek().len(), pages(b, large)), (1, before));
        (0..2).for_each(|_| a.turn());
        assert!((1..=16).contains(&(pages(b, large) - before)));
    }
}

#[test]
fn by_default_every_class_keeps_a_share() {
    for guests in on_both_links("priority") {
        let [a, b] = &guests;
        let flows = [0, 1, 2, 3, 4, 5, 6, 7].map(|level| flow(&guests, level, BULK));
        let message = a.message(BULK);
        (flows.iter()).for_each(|(qp, target)| qp.post(write(message, *target)));
        while pages(b, flows[7].1) < 640 {
            a.turn();
        }
        let shares = flows.each_ref().map(|(_, target)| pages(b, *target));
        assert!(
            shares[..7].iter().all(|share| (30..=110).contains(share)),
            "{shares:?}"
        );
    }
}

#[test]
fn small_messages_of_a_high_class_do_not_starve_a_low_one() {
    for guests in on_both_links("priority") {
        let [a, b] = &guests;
        let ((bulk, large), (urgent, small)) = (flow(&guests, 0, BULK), flow(&guests, 7, 8));
        let (message, short) = (a.message(BULK), a.message(8));
        bulk.post(write(message, large));
        let mut outstanding = 0;
        for _ in 0..20 {
            urgent.post(write(short, small));
            a.turn();
            outstanding += 1;
            outstanding -= urgent.peek().len();
        }
        assert!(pages(b, large) > 0 && outstanding <= 2, "{outstanding}");
    }
}

#[test]
fn classes_share_a_function_by_weight() {
    for guests in on_both_links("weights=3,1,1,1,1,1,1,1") {
        let [a, b] = &guests;
        let (flows, message) = (
            [0, 1].map(|level| flow(&guests, level, BULK)),
            a.message(BULK),
        );
        flows
            .iter()
            .for_each(|(qp, target)| qp.post(write(message, *target)));
        while pages(b, flows[0].1) < 720 {
            a.turn();
        }
        assert!((180..=310).contains(&pages(b, flows[1].1)));
    }
}

#[test]
fn classes_share_a_congested_port_by_priority_or_by_weight() {
    for (policy, expected) in [("priority", 16..=48), ("weights=1,3,1,1,1,1,1,1", 80..=112)] {
        let policy = policy.parse().unwrap();
        let [a, _] = with_uplink(guests_on(Setup {
            policy,
            ..Setup::LOCAL
        }));
        let pairs = [0, 1].map(|service_level| {
            towards(
                &a,
                AddressVector {
                    service_level,
                    ..FOREIGN
                },
            )
        });
        let message = a.buffer(BULK);
        pairs.iter().for_each(|qp| qp.post(write(message, message)));
        let mut low = 0;
        for _ in 0..24 {
            for frame in sent(&a) {
                let class = usize::from(frame.header.destination.0 == pairs[1].qpn.0);
                low += 1 - class;
                acknowledge(&pairs[class], frame.header.psn);
            }
        }
        assert!(expected.contains(&low), "{policy:?}: {low}");
    }
}

fn extended(guest: &Guest) -> extended::Qp<'_> {
    extended::Qp::new(guest, Service::Reliable)
}

fn limit(rate: u32) -> ConnectionAttributes {
    ConnectionAttributes {
        rate_limit: Some(rate),
        timeout: Some(12),
        ..ConnectionAttributes::default()
    }
}

/// The simulation fails if the adapter polls instead of sleeping.
#[test]
fn a_rate_limit_holds_for_requests_and_for_responses() {
    for [a, b] in on_both_links("priority") {
        let message = a.message(BULK);
        for reading in [false, true] {
            let (limited, peer, target) = (extended(&a), extended(&b), b.buffer(BULK));
            limited.start(&peer, limit(8192));
            peer.start(&limited, limit(0));
            match reading {
                false => limited.post(write(message, target)),
                true => peer.post(read(message, target)),
            }
            a.run_for(Duration::from_secs(2));
            assert!((495..=510).contains(&pages(&b, target)));

            let base = ModifyQp {
                qpn: limited.qpn,
                ..ModifyQp::default()
            };
            a.must(ModifyExtendedQp {
                base,
                connection: limit(0),
                notify_drained: false,
            });
            a.run();
            assert!(b.contents(target) == a.contents(message));
        }
        assert_eq!(a.counters().timeouts + b.counters().timeouts, 0);
    }
}

#[test]
fn a_limit_that_spaces_packets_beyond_the_timeout_causes_none() {
    let [a, b] = with_uplink(guests());
    let (limited, peer, target) = (extended(&a), extended(&b), b.buffer(40_000));
    limited.start(&peer, limit(100));
    peer.start(&limited, limit(0));
    limited.post(write(a.message(40_000), target));
    a.run_for(Duration::from_secs(4));
    assert_eq!((pages(&b, target), a.counters().timeouts), (10, 0));
}
