// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whatever one guest does, the adapter comes to rest and the other guest is unharmed.

use std::time::Duration;

use ferrule_fuzz::{Input, check};
use ferrule_hw::cmd::{
    Command, CreateAh, CreateCq, CreateQp, DeregisterRegion, DestroyCq, DestroyQp, GetStats,
    ModifyQp, Network, QpState, Reflush, RegionKind, RegisterRegion, Service,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::sqe::{Atomic, Destination, Operation, Registration};
use ferrule_hw::{Access, Ahn, Cqn, DmaAddress, Qpn, Sge};

use super::arsenal::Arsenal;
use ferrule_testing::base::{Mode, QKEY, Qp, connect, gather, read, remote, send, signaled, write};
use ferrule_testing::guest::{EVERYTHING, Guest, PD, RAM, pattern};
use ferrule_testing::setup::{Setup, guests, guests_on};

#[test]
fn a_malformed_entry_fails_and_the_rest_are_flushed() {
    let [a, b] = guests();
    let valid = signaled(send(Sge::default())).encode(Qpn(0), 0).words()[0];
    // An unknown opcode, more elements than fit, and more blocks than were posted.
    for header in [valid | (31 << 27), valid | (6 << 56), valid | (7 << 52)] {
        let [ours, _theirs] = connect(&a, &b, Mode::User);
        ours.post_words(&[header, 0, 0, 0]);
        assert_eq!(ours.statuses(), [Status::LocalFormat]);
        assert_eq!(ours.execute(send(Sge::default())), Status::Flushed);
    }
}

#[test]
fn a_doorbell_that_claims_more_than_the_ring_holds_is_ignored() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    a.ring(
        ours.pages.send.offset(),
        WorkDoorbell {
            producer: 257,
            qpn: ours.qpn,
        }
        .encode(),
    );
    assert_eq!(ours.poll(), []);
    assert_eq!(
        ours.execute(write(Sge::default(), Sge::default())),
        Status::Success
    );
}

#[test]
fn fuzz_commands() {
    check(96, |input| attack(input, 80));
}

#[test]
fn fuzz_queue_entries() {
    check(96, |input| attack(input, 5));
}

/// Lets a guest do as `input` says. This many `percent` of its acts are commands.
fn attack(input: &mut Input<'_>, percent: usize) {
    let [a, b] = guests_on(*input.pick(&[Setup::LOCAL, Setup::WIRE]));
    let [bystander, _its_peer] = connect(&b, &b, Mode::User);
    let secret = secret_of(&b);
    let (theirs, ours) = (b.buffer(5000), a.buffer(5000));
    let fast = RegisterRegion {
        kind: RegionKind::Fast,
        ..a.region(8192, EVERYTHING)
    };
    a.must(fast);
    let ah = CreateAh {
        pdn: PD,
        ahn: Ahn(1),
        path: b.path(Network::Ipv4),
    };
    a.must(ah);

    let mut qps = Vec::new();
    for mode in [Mode::User, Mode::Kernel] {
        let [near, far] = connect(&a, &b, mode);
        (0..8).for_each(|_| far.receive(theirs));
        qps.push(near);
        qps.extend(connect(&a, &a, mode));
    }
    qps.push(Qp::new(&a, Service::Datagram, Mode::User));
    qps[6].start(&qps[6]);

    let arsenal = Arsenal::new(&a, &b, secret);
    let qp = &qps[0];
    let mut commands: Vec<Command> = vec![
        a.region(20_000, EVERYTHING).into(),
        RegisterRegion {
            levels: 3,
            ..a.region(20_000, EVERYTHING)
        }
        .into(),
        DeregisterRegion { key: ours.key }.into(),
        CreateCq {
            cqn: Cqn(64),
            ..qp.cq
        }
        .into(),
        CreateQp {
            qpn: Qpn(64),
            ..qp.created
        }
        .into(),
        qp.to(QpState::Reset).into(),
        qp.to(QpState::Init).into(),
        ModifyQp {
            path: Some(ah.path),
            peer: Some(bystander.qpn),
            ..qp.to(QpState::ReadyToReceive)
        }
        .into(),
        qp.to(QpState::ReadyToSend).into(),
        qp.to(QpState::Error).into(),
        Reflush {
            qpn: qp.qpn,
            send_producer: 9,
            receive_producer: 9,
        }
        .into(),
        DestroyQp { qpn: qp.qpn }.into(),
        DestroyCq { cqn: qp.cq.cqn }.into(),
        GetStats {
            address: DmaAddress(ours.address),
            length: 256,
        }
        .into(),
        ah.into(),
    ];
    commands.extend(arsenal.commands());
    let registration = Registration {
        page_shift: None,
        key: fast.key,
        start: fast.start,
        length: 8192,
        access: EVERYTHING,
        pages: 2,
        inline: None,
    };
    let operations = [
        send(ours),
        write(ours, theirs),
        write(ours, secret),
        write(
            ours,
            Sge {
                address: fast.start,
                length: 0,
                key: fast.key,
            },
        ),
        read(theirs, ours),
        Operation::Atomic {
            atomic: Atomic::FetchAdd(1),
            target: remote(theirs),
            into: Sge { length: 8, ..ours },
        },
        Operation::Register(registration),
        Operation::Invalidate(fast.key),
        Operation::Datagram {
            payload: gather(&[Sge {
                length: 100,
                ..ours
            }]),
            immediate: None,
            to: Destination {
                ahn: ah.ahn,
                qpn: bystander.qpn,
                qkey: QKEY,
            },
        },
    ];
    let words_in_use = usize::try_from((a.allocate(0).0 - RAM) / 8).unwrap();

    while !input.is_empty() {
        match input.below(27) {
            _ if input.chance(percent) => {
                let mut words = input.pick(&commands).encode(0);
                let used = words.iter().rposition(|word| *word != 0).unwrap_or(0) + 1;
                input.damage_words(&mut words[..used]);
                a.submit_unchecked(&words);
            }
            0..8 => {
                let entry = signaled(*input.pick(&operations)).encode(Qpn(0), 0);
                let mut words = entry.words().to_vec();
                input.damage_words(&mut words);
                input.pick(&qps).post_words(&words);
            }
            8..16 => arsenal.post(input),
            16..19 => arsenal.receive(input),
            19..21 => input.pick(&qps).receive(Sge {
                address: ours.address.wrapping_add(input.word()),
                length: input.any(),
                key: ours.key,
            }),
            21 => {
                let qp = input.pick(&qps);
                let (qpn, producer) = (qp.qpn, input.any::<u16>() >> input.below(9));
                a.ring(
                    qp.pages.send.offset(),
                    WorkDoorbell { producer, qpn }.encode(),
                );
            }
            22 => {
                let offset = input.below(1 << 20) >> (11 * input.below(2));
                a.ring(offset & !3, [input.word()]);
            }
            23 => {
                let place = DmaAddress(RAM + 8 * input.below(words_in_use) as u64);
                a.store(place, &[input.word()]);
            }
            24 => arsenal.set_records(input),
            25 => input.pick(&arsenal.qps).cq.arm(input.any()),
            _ => a.run_for(Duration::from_millis(input.below(20) as u64)),
        }
        a.turn();
    }
    a.run();
    assert_unharmed(&b, secret, |request| bystander.execute(request));
}

/// Checks that a guest can still `execute` a write, and that its `secret` still holds the pattern.
pub(super) fn assert_unharmed(guest: &Guest, secret: Sge, execute: impl Fn(Operation) -> Status) {
    let copy = guest.buffer(secret.length);
    assert_eq!(execute(write(secret, copy)), Status::Success);
    assert!(guest.contents(copy) == pattern(secret.length));
    assert_eq!(guest.faults(), 0);
}

/// Returns a region that holds the pattern, and grants peers nothing.
pub(super) fn secret_of(guest: &Guest) -> Sge {
    let secret = guest.register(guest.region(5000, Access::LOCAL_WRITE));
    guest.write(secret.address, &pattern(5000));
    secret
}
