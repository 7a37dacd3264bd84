// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whatever a driver and a foreign peer do, the adapter comes to rest, forgets their connections,
//! and harms no other.

use std::time::Duration;

use ferrule_hw::cmd::{Command, DestroyQp, IwarpState};
use ferrule_hw::cqe::Status;
use ferrule_hw::{Access, Qpn, regs};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::foreign::{first_send, tagged, towards};
use super::{LOCAL, WIRE, connect, new_qp, to};
use crate::tests::guest::{guests_on, pattern};
use crate::tests::hostile::flip;
use crate::tests::queue_pair::{read, send, write};
use crate::tests::socket::{ACK, FIN, RST, SYN, base};

#[derive(Clone, Debug)]
enum Act {
    Command(Index, Vec<Index>),
    Post(Index, Index),
    Receive(Index),
    /// A segment with these flags from one of the sockets, with one of the FPDUs or none.
    Segment(Index, u8, Index, Option<Index>),
    Wait(u64),
}

fn act() -> impl Strategy<Value = Act> {
    let index = any::<Index>;
    let flags = prop::sample::select(&[ACK, ACK, ACK, FIN | ACK, RST, SYN][..]);
    prop_oneof![
        4 => (index(), prop::collection::vec(index(), 0..3)).prop_map(|(which, flips)| Act::Command(which, flips)),
        4 => (index(), index()).prop_map(|(qp, which)| Act::Post(qp, which)),
        1 => index().prop_map(Act::Receive),
        2 => (index(), flags, index(), any::<Option<Index>>()).prop_map(|(from, flags, which, bit)| Act::Segment(from, flags, which, bit)),
        1 => (0..3000u64).prop_map(Act::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_hostile_guest_harms_only_itself(wire: bool, acts in prop::collection::vec(act(), 1..60)) {
        let [a, b] = guests_on(if wire { WIRE } else { LOCAL });
        let ([bystander, _its_peer], [_, private]) = connect(&b, &b);
        let secret = b.register(b.region(5000, Access::LOCAL_WRITE));
        b.write(secret.address, &pattern(5000));
        let (ours, theirs) = (a.buffer(9000), b.buffer(9000));

        let ([active, _], [first, _]) = connect(&a, &b);
        let ([_, passive], [_, second]) = connect(&b, &a);
        let ([near, far], [third, fourth]) = connect(&a, &a);
        let (outward, [kernel, device]) = towards(&a, false);
        let qps = [active, passive, near, far, outward, new_qp(&a)];
        let sockets = [first, second, third, fourth, kernel, device];

        let mut commands: Vec<Command> = Vec::new();
        for (qp, socket) in qps.iter().zip(sockets[..5].iter().chain([&private])) {
            commands.extend::<[Command; 7]>([
                to(qp.qpn, IwarpState::Idle).into(),
                to(qp.qpn, IwarpState::Closing).into(),
                DestroyQp { qpn: qp.qpn }.into(),
                qp.created.into(),
                socket.handover(qp.qpn, false).into(),
                base(socket.handover(qps[5].qpn, false)).into(),
                socket.handover(Qpn(u32::MAX), false).into(),
            ]);
        }
        let operations = [send(ours), write(ours, theirs), write(ours, secret), read(theirs, ours), read(ours, ours)];
        let fpdus = [vec![], first_send(&[1; 50]), tagged(ours, &[2; 50])];

        for act in acts {
            match act {
                Act::Command(which, flips) => {
                    let mut words = which.get(&commands).encode(0);
                    flip(&mut words[..8], &flips);
                    a.submit_unchecked(&words);
                }
                Act::Post(qp, which) => drop(qp.get(&qps).try_post(*which.get(&operations))),
                Act::Receive(qp) => drop(qp.get(&qps).try_receive(&[ours])),
                Act::Segment(from, flags, which, bit) => {
                    let mut bytes = which.get(&fpdus).clone();
                    if let Some(bit) = bit.filter(|_| !bytes.is_empty()).map(|bit| bit.index(160)) {
                        bytes[bit / 8] ^= 1 << (bit % 8);
                    }
                    from.get(&sockets).send(flags, &bytes);
                }
                Act::Wait(millis) => a.run_for(Duration::from_millis(millis)),
            }
            a.turn();
        }
        a.run();
        a.write_register(regs::CONTROL, regs::RESET);
        a.run_for(Duration::from_secs(200));
        prop_assert!(a.adapter_has_no_timer());

        let copy = b.buffer(5000);
        prop_assert_eq!(bystander.execute(write(secret, copy)), Status::Success);
        prop_assert!(b.contents(copy) == pattern(5000));
        prop_assert_eq!(b.faults(), 0);
    }
}
