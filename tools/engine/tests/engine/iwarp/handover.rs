// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's states, the two handover commands, and the choice of link.

use std::time::Duration;

use ferrule_hw::cmd::{
    ConfigureMtu, CreateQp, IwarpState, Network, QpState, Reflush, Service, SetGid,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{ConnectIwarpQp, Start};
use ferrule_hw::regs::{self, Protocol};
use ferrule_hw::{Qpn, Sge};

use super::{LOCAL, connect, join, new_qp, on_both_links, to};
use crate::socket::{ACK, Address, Socket};
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{self, Mode, read, send, write};
use ferrule_testing::guest::ENABLE;
use ferrule_testing::guest::{pattern, refused};
use ferrule_testing::setup::{guests, guests_on};

#[test]
fn each_mode_refuses_what_only_the_other_has() {
    let ([a, _], [roce, _]) = (guests_on(LOCAL), guests());
    assert_eq!(a.read_register(regs::PROTOCOL), Protocol::Iwarp as u32);
    let invalid = refused(Refusal::Invalid);
    let qp = base::Qp::new(&a, Service::Reliable, Mode::User);
    let handover = ConnectIwarpQp {
        qpn: qp.qpn,
        ..ConnectIwarpQp::default()
    };
    assert_eq!(a.command(handover), invalid, "it is an extension");
    let (qpn, service) = (Qpn(99), Service::Datagram);
    assert_eq!(
        a.command(CreateQp {
            qpn,
            service,
            ..qp.created
        }),
        invalid
    );
    let (network, gid) = (Network::Ipv4, a.gid(Network::Ipv4));
    assert_eq!(
        a.command(SetGid {
            index: 0,
            network,
            delete: false,
            gid
        }),
        invalid
    );
    a.must(ConfigureMtu { mtu: 1500 });
    a.must(ENABLE);
    assert_eq!(
        a.command(ConnectIwarpQp {
            incoming_reads: 129,
            ..handover
        }),
        invalid
    );
    assert_eq!(qp.status().state, QpState::Init);

    let qpn = new_qp(&roce).qpn;
    assert_eq!(roce.command(ConnectIwarpQp { qpn, ..handover }), invalid);
}

#[test]
fn requests_wait_in_an_idle_queue_pair_until_it_is_connected() {
    on_both_links(|a, b| {
        let (pair, inbox) = ([a, b].map(new_qp), a.buffer(100));
        pair[0].receive(&[inbox]);
        pair[1].post(send(b.message(100)));
        b.must(to(pair[1].qpn, IwarpState::ReadyToReceive));
        assert_eq!(pair[1].poll(), []);
        let [socket, _] = join(&pair);
        assert_eq!(
            pair.each_ref().map(|qp| qp.completion().status),
            [Status::Success; 2]
        );
        assert_eq!(a.contents(inbox), pattern(100));
        let again = socket.handover(pair[0].qpn, false);
        assert_eq!(a.command(again), refused(Refusal::State));
    });
}

#[test]
fn a_queue_pair_flushes_once_stopped_and_connects_again_from_idle() {
    on_both_links(|a, b| {
        let ours = base::Qp::new(a, Service::Reliable, Mode::User);
        for state in [
            IwarpState::Closing,
            IwarpState::Terminate,
            IwarpState::Error,
        ] {
            crate::socket::link([(a, ours.qpn), (b, new_qp(b).qpn)]);
            assert_eq!(
                ours.execute(write(a.message(9), b.buffer(9))),
                Status::Success
            );
            ours.receive(Sge::default());
            a.must(to(ours.qpn, state));
            assert_eq!(ours.statuses(), [Status::Flushed]);
            ours.prepare_receive(Sge::default());
            a.must(Reflush {
                qpn: ours.qpn,
                send_producer: ours.sends.get(),
                receive_producer: ours.receives.get(),
            });
            assert_eq!(ours.statuses(), [Status::Flushed]);
            a.must(to(ours.qpn, IwarpState::Idle));
        }
    });
}

#[test]
fn the_extended_handover_has_ipv6_crcs_read_depths_and_a_start() {
    for start in [Start::Write, Start::Read] {
        on_both_links(|a, b| {
            let [ours, theirs] = [a, b].map(new_qp);
            let [from, to] = [a, b].map(|guest| Address::of(guest, Network::Ipv6));
            let [active, passive] = Socket::pair(a, from, to);
            b.must(ConnectIwarpQp {
                crc: true,
                start: Start::Wait,
                outgoing_reads: 0,
                incoming_reads: 1,
                ..passive.handover(theirs.qpn, true)
            });
            passive.reply(&active);
            let (here, there) = (a.buffer(9000), b.message(9000));
            theirs.post(write(there, here));
            assert!(theirs.poll().is_empty() && b.stats().tx_packets == 0);

            a.must(ConnectIwarpQp {
                crc: true,
                start,
                outgoing_reads: 1,
                ..active.handover(ours.qpn, false)
            });
            assert_eq!(theirs.statuses(), [Status::Success]);
            assert!(a.contents(here) == pattern(9000));
            (0..8).for_each(|_| ours.post(read(there, here)));
            assert_eq!(ours.statuses(), [Status::Success; 8]);
            assert_eq!(theirs.execute(read(here, there)), Status::LocalFormat);
        });
    }
}

#[test]
fn the_local_link_leaves_tcp_to_the_kernels_and_sets_no_timer() {
    let [a, b] = guests_on(LOCAL);
    let ([ours, _theirs], [near, far]) = connect(&a, &b);
    assert_eq!(
        ours.execute(write(a.message(9), b.buffer(9))),
        Status::Success
    );
    near.tell(&far, ACK, b"untouched");
    a.run_for(Duration::from_millis(10));
    assert!(a.adapter_has_no_timer());
}

#[test]
fn a_guest_whose_kernel_keeps_its_end_is_reached_by_the_wire() {
    let [a, b] = guests_on(LOCAL);
    let ours = new_qp(&a);
    let [from, to] = [&b, &a].map(|guest| Address::of(guest, Network::Ipv4));
    let [active, passive] = Socket::pair(&a, from, to);
    a.must(passive.handover(ours.qpn, true));
    passive.reply(&active);
    ours.post(send(a.message(100)));
    a.run_for(Duration::from_millis(10_100));
    assert!(
        active
            .take()
            .iter()
            .any(|it| it.payload.get(20..120) == Some(&pattern(100)))
    );
}

#[test]
fn a_guest_cannot_claim_a_connection_that_it_has_not_made() {
    on_both_links(|a, b| {
        // The connection is within one guest, and the other guesses all its numbers.
        let [victim, thief] = [a, b].map(new_qp);
        let [from, to] = [a, a].map(|guest| Address::of(guest, Network::Ipv4));
        let [active, passive] = Socket::pair(a, from, to);
        a.must(passive.handover(victim.qpn, true));
        passive.reply(&active);
        b.must(active.handover(thief.qpn, false));
        let target = a.buffer(9);
        thief.post(write(b.message(9), target));
        a.run_for(Duration::from_millis(10_100));
        assert_eq!(thief.statuses(), [Status::Flushed]);
        assert_eq!(b.async_events(), [(EventKind::QpFatal, thief.qpn.0)]);
        assert!(a.is_zero(target));
    });
}
