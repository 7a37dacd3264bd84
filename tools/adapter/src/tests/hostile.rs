// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whatever one guest does, the adapter comes to rest and the other guest is unharmed.
//!
//! Random words would nearly always be refused at once, so these tests flip bits in valid ones.

use std::time::Duration;

use ferrule_hw::cmd::{
    Command, CreateAh, CreateCq, CreateQp, DeregisterRegion, DestroyCq, DestroyQp, GetStats,
    ModifyQp, Network, QpState, Reflush, RegionKind, RegisterRegion, Service,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::sqe::{Atomic, Destination, Operation, Registration};
use ferrule_hw::{Access, Ahn, Cqn, DmaAddress, Qpn, Sge};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::arsenal::Arsenal;
use super::guest::{EVERYTHING, PD, RAM, guests, pattern};
use super::queue_pair::{Mode, QKEY, Qp, connect, gather, read, remote, send, signaled, write};

#[derive(Clone, Debug)]
enum Act {
    Command(Index, Vec<Index>),
    Post(Index, Index, Vec<Index>),
    Receive(Index, u64, u32),
    Doorbell(Index, u16),
    Register(usize, u64),
    Scribble(Index, u64),
    Wait(u64),
    /// A request on an extended queue pair, of which the entry's first words are flipped.
    PostExtended(Index, Index, Vec<Index>),
    /// The same for a receive, on the queue pair or on the shared queue.
    ReceiveExtended(Option<Index>, Vec<Index>),
    /// A value for the shared queue's record, and for a completion queue's consumer record.
    Records(Index, u64),
    Arm(Index, bool),
}

fn flips() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 0..4)
}

pub(super) fn flip(words: &mut [u64], flips: &[Index]) {
    for bit in flips
        .iter()
        .map(|flip| flip.index(64 * words.len()))
        .collect::<Vec<_>>()
    {
        words[bit / 64] ^= 1 << (bit % 64);
    }
}

fn act() -> impl Strategy<Value = Act> {
    let index = any::<Index>;
    let word = || prop_oneof![any::<u64>(), 0..64u64, (0..64u64).prop_map(|small| !small)];
    prop_oneof![
        8 => (index(), flips()).prop_map(|(which, flips)| Act::Command(which, flips)),
        8 => (index(), index(), flips()).prop_map(|(qp, which, flips)| Act::Post(qp, which, flips)),
        2 => (index(), word(), any::<u32>()).prop_map(|(qp, offset, length)| Act::Receive(qp, offset, length)),
        1 => (index(), prop_oneof![0..300u16, any::<u16>()]).prop_map(|(qp, producer)| Act::Doorbell(qp, producer)),
        1 => (prop_oneof![0x18..0x200usize, 0x208..1usize << 20], word()).prop_map(|(offset, value)| Act::Register(offset & !3, value)),
        1 => (index(), word()).prop_map(|(place, value)| Act::Scribble(place, value)),
        8 => (index(), index(), flips()).prop_map(|(qp, which, flips)| Act::PostExtended(qp, which, flips)),
        4 => (any::<Option<Index>>(), flips()).prop_map(|(qp, flips)| Act::ReceiveExtended(qp, flips)),
        1 => (index(), word()).prop_map(|(qp, value)| Act::Records(qp, value)),
        1 => (index(), any::<bool>()).prop_map(|(qp, solicited)| Act::Arm(qp, solicited)),
        1 => (0..20u64).prop_map(Act::Wait),
    ]
}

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

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_hostile_guest_harms_only_itself(acts in prop::collection::vec(act(), 1..120)) {
        let [a, b] = guests();
        let [bystander, _its_peer] = connect(&b, &b, Mode::User);
        let secret = b.register(b.region(5000, Access::LOCAL_WRITE));
        b.write(secret.address, &pattern(5000));
        let (theirs, ours) = (b.buffer(5000), a.buffer(5000));
        let fast = RegisterRegion { kind: RegionKind::Fast, ..a.region(8192, EVERYTHING) };
        a.must(fast);
        let ah = CreateAh { pdn: PD, ahn: Ahn(1), path: b.path(Network::Ipv4) };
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
            RegisterRegion { levels: 3, ..a.region(20_000, EVERYTHING) }.into(),
            DeregisterRegion { key: ours.key }.into(),
            CreateCq { cqn: Cqn(64), ..qp.cq }.into(),
            CreateQp { qpn: Qpn(64), ..qp.created }.into(),
            qp.to(QpState::Reset).into(),
            qp.to(QpState::Init).into(),
            ModifyQp { path: Some(ah.path), peer: Some(bystander.qpn), ..qp.to(QpState::ReadyToReceive) }.into(),
            qp.to(QpState::ReadyToSend).into(),
            qp.to(QpState::Error).into(),
            Reflush { qpn: qp.qpn, send_producer: 9, receive_producer: 9 }.into(),
            DestroyQp { qpn: qp.qpn }.into(),
            DestroyCq { cqn: qp.cq.cqn }.into(),
            GetStats { address: DmaAddress(ours.address), length: 256 }.into(),
            ah.into(),
        ];
        commands.extend(arsenal.commands());
        let registration = Registration { key: fast.key, start: fast.start, length: 8192, access: EVERYTHING, pages: 2, inline: None };
        let operations = [
            send(ours),
            write(ours, theirs),
            write(ours, secret),
            write(ours, Sge { address: fast.start, length: 0, key: fast.key }),
            read(theirs, ours),
            Operation::Atomic { atomic: Atomic::FetchAdd(1), target: remote(theirs), into: Sge { length: 8, ..ours } },
            Operation::Register(registration),
            Operation::Invalidate(fast.key),
            Operation::Datagram {
                payload: gather(&[Sge { length: 100, ..ours }]),
                immediate: None,
                to: Destination { ahn: ah.ahn, qpn: bystander.qpn, qkey: QKEY },
            },
        ];
        let words_in_use = usize::try_from((a.allocate(0).0 - RAM) / 8).unwrap();

        for act in acts {
            match act {
                Act::Command(which, flips) => {
                    let mut words = which.get(&commands).encode(0);
                    let used = words.iter().rposition(|word| *word != 0).unwrap_or(0) + 1;
                    flip(&mut words[..used], &flips);
                    a.submit_unchecked(&words);
                }
                Act::Post(qp, which, flips) => {
                    let mut words = signaled(*which.get(&operations)).encode(Qpn(0), 0).words().to_vec();
                    flip(&mut words, &flips);
                    qp.get(&qps).post_words(&words);
                }
                Act::Receive(qp, offset, length) => {
                    qp.get(&qps).receive(Sge { address: ours.address.wrapping_add(offset), length, key: ours.key });
                }
                Act::Doorbell(qp, producer) => {
                    let qp = qp.get(&qps);
                    a.ring(qp.pages.send.offset(), WorkDoorbell { producer, qpn: qp.qpn }.encode());
                }
                Act::Register(offset, value) => a.ring(offset, [value]),
                Act::Scribble(place, value) => a.store(DmaAddress(RAM + 8 * place.index(words_in_use) as u64), &[value]),
                Act::PostExtended(qp, which, flips) => arsenal.post(qp, which, &flips),
                Act::ReceiveExtended(qp, flips) => arsenal.receive(qp, &flips),
                Act::Records(qp, value) => arsenal.set_records(qp, value),
                Act::Arm(qp, solicited) => qp.get(&arsenal.qps).cq.arm(solicited),
                Act::Wait(millis) => a.run_for(Duration::from_millis(millis)),
            }
            a.turn();
        }
        a.run();

        let copy = b.buffer(5000);
        prop_assert_eq!(bystander.execute(write(secret, copy)), Status::Success);
        prop_assert!(b.contents(copy) == pattern(5000));
        prop_assert_eq!(b.faults(), 0);
    }
}
