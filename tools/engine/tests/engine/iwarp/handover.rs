// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The states of an iWARP QP, the two handover commands, and the choice of link.

use std::time::Duration;

use ferrule_hw::cmd::{
    CommandError, ConfigureMtu, CreateQp, IwarpState, Network, QpState, Reflush, Service, SetGid,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{ConnectIwarpQp, Start};
use ferrule_hw::regs::{self, Protocol};
use ferrule_hw::{Qpn, Sge};
use ferrule_testing::base::{self, Privilege};
use ferrule_testing::guest::{ENABLE_EXTENSIONS, pattern, refused};
use ferrule_testing::setup::{guests, guests_on};
use ferrule_testing::wr::{rdma_read, rdma_write, send};

use super::{LOCAL, connect, connect_pair, new_qp, on_both_links, to};
use crate::tcp_socket::{Address, Socket};

#[test]
fn each_mode_refuses_what_only_the_other_has() {
    let ([a, _], [roce, _]) = (guests_on(LOCAL), guests());
    assert_eq!(a.read_register(regs::PROTOCOL), Protocol::Iwarp as u32);
    let invalid = refused(CommandError::Invalid);
    let qp = base::Qp::new(&a, Service::Reliable, Privilege::User);
    let handover = ConnectIwarpQp {
        qpn: qp.qpn,
        ..ConnectIwarpQp::default()
    };
    assert_eq!(a.try_exec(handover), invalid, "it is an extension");
    let (qpn, service) = (Qpn(99), Service::Datagram);
    assert_eq!(
        a.try_exec(CreateQp {
            qpn,
            service,
            ..qp.created
        }),
        invalid
    );
    let (network, gid) = (Network::Ipv4, a.gid(Network::Ipv4));
    assert_eq!(
        a.try_exec(SetGid {
            index: 0,
            network,
            delete: false,
            gid
        }),
        invalid
    );
    a.exec(ConfigureMtu { mtu: 1500 });
    a.exec(ENABLE_EXTENSIONS);
    assert_eq!(
        a.try_exec(ConnectIwarpQp {
            incoming_reads: 129,
            ..handover
        }),
        invalid
    );
    assert_eq!(qp.query().state, QpState::Init);

    let qpn = new_qp(&roce).qpn;
    assert_eq!(roce.try_exec(ConnectIwarpQp { qpn, ..handover }), invalid);
}

#[test]
fn wqes_wait_in_an_idle_qp_until_it_is_connected() {
    on_both_links(|a, b| {
        let (pair, inbox) = ([a, b].map(new_qp), a.alloc_mr(100));
        pair[0].post_recv(&[inbox]);
        pair[1].post_send(send(b.pattern_mr(100)));
        b.exec(to(pair[1].qpn, IwarpState::ReadyToReceive));
        assert_eq!(pair[1].poll(), []);
        let [socket, _] = connect_pair(&pair);
        assert_eq!(
            pair.each_ref().map(|qp| qp.poll_one().status),
            [Status::Success; 2]
        );
        assert_eq!(a.contents(inbox), pattern(100));
        let again = socket.handover(pair[0].qpn, false);
        assert_eq!(a.try_exec(again), refused(CommandError::State));
    });
}

#[test]
fn a_qp_flushes_once_stopped_and_connects_again_from_idle() {
    on_both_links(|a, b| {
        let ours = base::Qp::new(a, Service::Reliable, Privilege::User);
        for state in [
            IwarpState::Closing,
            IwarpState::Terminate,
            IwarpState::Error,
        ] {
            crate::tcp_socket::link([(a, ours.qpn), (b, new_qp(b).qpn)]);
            assert_eq!(
                ours.execute(rdma_write(a.pattern_mr(9), b.alloc_mr(9))),
                Status::Success
            );
            ours.post_recv(Sge::default());
            a.exec(to(ours.qpn, state));
            assert_eq!(ours.poll_statuses(), [Status::Flushed]);
            ours.write_recv_wqe(Sge::default());
            a.exec(Reflush {
                qpn: ours.qpn,
                send_producer: ours.sq_producer.get(),
                receive_producer: ours.rq_producer.get(),
            });
            assert_eq!(ours.poll_statuses(), [Status::Flushed]);
            a.exec(to(ours.qpn, IwarpState::Idle));
        }
    });
}

#[test]
fn the_extended_handover_supports_ipv6_crcs_read_limits_and_ready_to_receive() {
    for start in [Start::Write, Start::Read] {
        on_both_links(|a, b| {
            let [ours, theirs] = [a, b].map(new_qp);
            let [from, to] = [a, b].map(|guest| Address::of(guest, Network::Ipv6));
            let [active, passive] = Socket::pair(a, from, to);
            b.exec(ConnectIwarpQp {
                crc: true,
                start: Start::Wait,
                outgoing_reads: 0,
                incoming_reads: 1,
                ..passive.handover(theirs.qpn, true)
            });
            passive.reply(&active);
            let (here, there) = (a.alloc_mr(9000), b.pattern_mr(9000));
            theirs.post_send(rdma_write(there, here));
            assert!(theirs.poll().is_empty() && b.stats().tx_packets == 0);

            a.exec(ConnectIwarpQp {
                crc: true,
                start,
                outgoing_reads: 1,
                ..active.handover(ours.qpn, false)
            });
            assert_eq!(theirs.poll_statuses(), [Status::Success]);
            assert!(a.contents(here) == pattern(9000));
            (0..8).for_each(|_| ours.post_send(rdma_read(there, here)));
            assert_eq!(ours.poll_statuses(), [Status::Success; 8]);
            assert_eq!(theirs.execute(rdma_read(here, there)), Status::LocalFormat);
        });
    }
}

#[test]
fn the_local_link_sends_no_segment_and_sets_no_timer() {
    let [a, b] = guests_on(LOCAL);
    let ([ours, _theirs], sockets) = connect(&a, &b);
    sockets.iter().for_each(|socket| drop(socket.take()));
    assert_eq!(
        ours.execute(rdma_write(a.pattern_mr(9), b.alloc_mr(9))),
        Status::Success
    );
    assert!(sockets.iter().all(|socket| socket.take().is_empty()));
    a.run_for(Duration::from_millis(10));
    assert!(a.engine_is_idle());
}

#[test]
fn a_peer_that_is_never_offloaded_is_reached_on_the_wire_link() {
    let [a, b] = guests_on(LOCAL);
    let ours = new_qp(&a);
    let [from, to] = [&b, &a].map(|guest| Address::of(guest, Network::Ipv4));
    let [active, passive] = Socket::pair(&a, from, to);
    a.exec(passive.handover(ours.qpn, true));
    passive.reply(&active);
    ours.post_send(send(a.pattern_mr(100)));
    a.run_for(Duration::from_millis(10_100));
    assert!(
        active
            .take()
            .iter()
            .any(|segment| segment.payload.get(20..120) == Some(&pattern(100)))
    );
}

#[test]
fn a_guest_cannot_claim_a_connection_that_it_has_not_made() {
    on_both_links(|a, b| {
        // The connection is within one guest, and the other guest guesses its ports and sequence
        // numbers.
        let [victim, thief] = [a, b].map(new_qp);
        let [from, to] = [a, a].map(|guest| Address::of(guest, Network::Ipv4));
        let [active, passive] = Socket::pair(a, from, to);
        a.exec(passive.handover(victim.qpn, true));
        passive.reply(&active);
        b.exec(active.handover(thief.qpn, false));
        let target = a.alloc_mr(9);
        thief.post_send(rdma_write(b.pattern_mr(9), target));
        a.run_for(Duration::from_millis(10_100));
        assert_eq!(thief.poll_statuses(), [Status::Flushed]);
        assert_eq!(b.async_events(), [(EventKind::QpFatal, thief.qpn.0)]);
        assert!(a.is_zero(target));
    });
}
