// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Traffic classes and rate limits, on both links and on simulated time.

use std::time::Duration;

use ferrule_hw::Sge;
use ferrule_hw::cmd::{AddressVector, ModifyQp, Network, Service};
use ferrule_hw::extended::{ConnectionAttributes, ModifyExtendedQp};
use ferrule_testing::base::{Privilege, Qp};
use ferrule_testing::extended;
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests, guests_on};
use ferrule_testing::wr::{rdma_read, rdma_write};

use super::roce_peer::{PEER, acknowledge, qp_to_peer, sent_packets, with_uplink};

const BULK: u32 = 3 << 20;

fn on_both_links(policy: &str) -> [[Guest; 2]; 2] {
    let policy = policy.parse().unwrap();
    [Setup::LOCAL, Setup::WIRE].map(|setup| with_uplink(guests_on(Setup { policy, ..setup })))
}

/// Returns a QP that is connected at a service level, and an MR of its peer's.
fn flow([a, b]: &[Guest; 2], service_level: u8, length: u32) -> (Qp<'_>, Sge) {
    let [ours, theirs] = [a, b].map(|guest| Qp::new(guest, Service::Reliable, Privilege::User));
    for (qp, peer) in [(&ours, &theirs), (&theirs, &ours)] {
        let path = peer.guest.path(Network::Ipv4);
        qp.connect_via(
            AddressVector {
                service_level,
                ..path
            },
            peer.qpn,
        );
    }
    (ours, b.alloc_mr(length))
}

/// Counts the pages of the pattern that have arrived in `target`.
fn pages_received(guest: &Guest, target: Sge) -> usize {
    let starts = (0..target.length).step_by(4096);
    starts
        .take_while(|start| guest.read(target.address + u64::from(*start), 1) != [0])
        .count()
}

#[test]
fn a_high_priority_class_runs_first_and_shortens_the_others_quanta() {
    for guests in on_both_links("priority") {
        let [a, b] = &guests;
        let ((bulk, large), (urgent, small)) = (flow(&guests, 0, BULK), flow(&guests, 6, 8));
        let (message, short) = (a.pattern_mr(BULK), a.pattern_mr(8));
        bulk.post_send(rdma_write(message, large));
        a.run_round();
        let before = pages_received(b, large);
        urgent.post_send(rdma_write(short, small));
        a.run_round();
        assert_eq!((urgent.peek().len(), pages_received(b, large)), (1, before));
        (0..2).for_each(|_| a.run_round());
        assert!((1..=16).contains(&(pages_received(b, large) - before)));
    }
}

#[test]
fn by_default_every_class_keeps_a_share() {
    for guests in on_both_links("priority") {
        let [a, b] = &guests;
        let flows = [0, 1, 2, 3, 4, 5, 6, 7].map(|level| flow(&guests, level, BULK));
        let message = a.pattern_mr(BULK);
        (flows.iter()).for_each(|(qp, target)| qp.post_send(rdma_write(message, *target)));
        while pages_received(b, flows[7].1) < 640 {
            a.run_round();
        }
        let shares = flows
            .each_ref()
            .map(|(_, target)| pages_received(b, *target));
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
        let (message, short) = (a.pattern_mr(BULK), a.pattern_mr(8));
        bulk.post_send(rdma_write(message, large));
        let mut outstanding = 0;
        for _ in 0..20 {
            urgent.post_send(rdma_write(short, small));
            a.run_round();
            outstanding += 1;
            outstanding -= urgent.peek().len();
        }
        assert!(
            pages_received(b, large) > 0 && outstanding <= 2,
            "{outstanding}"
        );
    }
}

#[test]
fn classes_share_a_device_by_weight() {
    for guests in on_both_links("weights=3,1,1,1,1,1,1,1") {
        let [a, b] = &guests;
        let (flows, message) = (
            [0, 1].map(|level| flow(&guests, level, BULK)),
            a.pattern_mr(BULK),
        );
        flows
            .iter()
            .for_each(|(qp, target)| qp.post_send(rdma_write(message, *target)));
        while pages_received(b, flows[0].1) < 720 {
            a.run_round();
        }
        assert!((180..=310).contains(&pages_received(b, flows[1].1)));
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
            qp_to_peer(
                &a,
                AddressVector {
                    service_level,
                    ..PEER
                },
            )
        });
        let message = a.alloc_mr(BULK);
        pairs
            .iter()
            .for_each(|qp| qp.post_send(rdma_write(message, message)));
        let mut low = 0;
        for _ in 0..24 {
            for frame in sent_packets(&a) {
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

/// This also proves that a rate-limited QP sleeps, because `run_for` panics if the engine spins.
#[test]
fn a_rate_limit_holds_for_requests_and_for_responses() {
    for [a, b] in on_both_links("priority") {
        let message = a.pattern_mr(BULK);
        for reading in [false, true] {
            let (limited, peer, target) = (extended(&a), extended(&b), b.alloc_mr(BULK));
            limited.connect_to(&peer, limit(8192));
            peer.connect_to(&limited, limit(0));
            match reading {
                false => limited.post_send(rdma_write(message, target)),
                true => peer.post_send(rdma_read(message, target)),
            }
            a.run_for(Duration::from_secs(2));
            assert!((495..=510).contains(&pages_received(&b, target)));

            let base = ModifyQp {
                qpn: limited.qpn,
                ..ModifyQp::default()
            };
            a.exec(ModifyExtendedQp {
                base,
                connection: limit(0),
                notify_drained: false,
            });
            a.run_until_idle();
            assert!(b.contents(target) == a.contents(message));
        }
        assert_eq!(a.wire_stats().timeouts + b.wire_stats().timeouts, 0);
    }
}

#[test]
fn a_rate_limit_slower_than_the_ack_timeout_causes_no_timeout() {
    let [a, b] = with_uplink(guests());
    let (limited, peer, target) = (extended(&a), extended(&b), b.alloc_mr(40_000));
    limited.connect_to(&peer, limit(100));
    peer.connect_to(&limited, limit(0));
    limited.post_send(rdma_write(a.pattern_mr(40_000), target));
    a.run_for(Duration::from_secs(4));
    assert_eq!(
        (pages_received(&b, target), a.wire_stats().timeouts),
        (10, 0)
    );
}
