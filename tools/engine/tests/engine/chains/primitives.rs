// SPDX-License-Identifier: GPL-2.0 OR MIT

//! WAIT, ENABLE, NOOP, MAX, MIN and managed queues.

use std::time::Duration;

use ferrule_hw::cmd::{AddressVector, DestroyCq, DestroyQp, Network, QpState, Service};
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::extended::{Control, Enable, Extreme, FEATURE_CORE, Managed, Side, field};
use ferrule_hw::sqe::{Atomic, Operation};
use ferrule_hw::{Access, DmaAddress, Pdn, Sge};

use super::machine::{enable, register};
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{ALLOC, remote, send, write};
use ferrule_testing::extended::{Cq, Qp, REQUESTS, connect, part, region};
use ferrule_testing::guest::{EVERYTHING, Guest, refused};
use ferrule_testing::setup::{Setup, guests, guests_on};

const NOOP: Operation = Operation::Control(Control::Noop);
const ENTRY: u64 = 512;

fn wait(cq: &Cq<'_>, count: u64) -> Operation {
    Operation::Control(Control::Wait { cqn: cq.cqn, count })
}

fn add(word: Sge, value: u64, into: Sge) -> Operation {
    Operation::Atomic {
        atomic: Atomic::FetchAdd(value),
        target: remote(word),
        into,
    }
}

fn word(guest: &Guest, at: Sge) -> u64 {
    guest.load::<1>(DmaAddress(at.address))[0]
}

/// Returns a queue pair that is connected to itself.
fn looped(guest: &Guest, managed: u64, pdn: Option<Pdn>) -> Qp<'_> {
    let cq = Cq::with(guest, 128, |cq| cq.ignore_overrun = true);
    let qp = Qp::with(&cq, Service::Reliable, |qp| {
        qp.managed = Managed::from_bits(managed);
        qp.base.pdn = pdn.unwrap_or(qp.base.pdn);
    });
    qp.start(&qp, Default::default());
    qp
}

/// Returns a field of an entry, in a new region over the ring.
fn field_of(qp: &Qp<'_>, entry: u64, field: usize) -> Sge {
    let length = ENTRY * u64::from(REQUESTS);
    Sge {
        address: entry * ENTRY + field as u64,
        length: 8,
        key: register(qp.guest, qp.send_area.start, length, EVERYTHING),
    }
}

fn statuses(qp: &Qp<'_>) -> Vec<Status> {
    qp.cq.poll().iter().map(|entry| entry.status).collect()
}

/// Fills the rest of a managed ring with NOOPs that do not complete.
fn pad(qp: &Qp<'_>) {
    while let Some(entry) = qp.try_post(NOOP) {
        qp.guest.store(entry, &[Opcode::Noop as u64]);
    }
}

#[test]
fn a_managed_queue_ignores_its_doorbell_and_runs_as_far_as_it_is_enabled() {
    let [a, _] = guests();
    let (worker, control) = (looped(&a, 1, None), looped(&a, 0, None));
    (0..REQUESTS).for_each(|_| worker.post(NOOP));
    assert_eq!(worker.cq.poll(), []);
    let indices = |count| {
        assert_eq!(
            control.execute(enable(&worker, Side::Send, count)),
            Status::Success
        );
        Vec::from_iter(worker.cq.poll().iter().map(|entry| entry.index))
    };
    assert_eq!(indices(2), [0, 1]);
    assert!(indices(1).is_empty());
    assert_eq!(indices(40), Vec::from_iter(2..40));
    worker.enter(QpState::Reset);
    worker.start(&worker, Default::default());
    assert_eq!(indices(1), [0]);
}

#[test]
fn a_managed_receive_queue_takes_only_what_it_is_enabled_for() {
    let [a, _] = guests();
    let (qp, control, buffer) = (looped(&a, 2, None), looped(&a, 0, None), a.buffer(64));
    qp.receive(&[buffer]);
    qp.post(send(a.message(64)));
    a.run_for(Duration::from_millis(100));
    assert!(a.is_zero(buffer));
    assert_eq!(
        control.execute(enable(&qp, Side::Receive, 1)),
        Status::Success
    );
    a.run_for(Duration::from_millis(100));
    assert_eq!(statuses(&qp), [Status::Success; 2]);
    assert_eq!(a.contents(buffer), a.contents(a.message(64)));
}

#[test]
fn a_wait_holds_its_queue_until_the_count_is_reached() {
    let [a, b] = guests();
    let ([server, client], waiter) = (connect(&a, &b, Service::Reliable), looped(&a, 0, None));
    let (buffer, message) = (a.buffer(8), b.message(8));
    // The counts go past the size of the ring.
    for round in 1..=20 {
        waiter.post(wait(&server.cq, 2 * round));
        waiter.post(NOOP);
        for expected in [0, 2] {
            server.receive(&[buffer]);
            assert_eq!(client.execute(send(message)), Status::Success);
            assert_eq!((server.poll().len(), waiter.poll().len()), (1, expected));
        }
    }
    assert!(a.adapter_has_no_timer());
}

#[test]
fn a_compare_and_swap_turns_the_next_noop_into_a_write_only_if_the_operand_matches() {
    for (operand, written) in [(0xffff_ffff_ffff, true), (0x7fff_ffff_ffff, false)] {
        for setup in [Setup::LOCAL, Setup::WIRE] {
            let [a, _] = guests_on(setup);
            let (worker, target) = (looped(&a, 1, None), a.buffer(8));
            worker.post(Operation::Atomic {
                atomic: Atomic::CompareSwap {
                    compare: Opcode::Noop as u64 | (u64::MAX << 16),
                    swap: Opcode::Write as u64,
                },
                target: remote(field_of(&worker, 1, field::HEADER)),
                into: a.buffer(8),
            });
            let entry = worker.try_post(write(a.message(8), target)).unwrap();
            a.store(entry, &[Opcode::Noop as u64 | (operand << 16)]);
            looped(&a, 0, None).execute(enable(&worker, Side::Send, 2));
            assert_eq!(a.is_zero(target), !written);
        }
    }
}

#[test]
fn a_ring_recycles_itself_by_a_wait_and_an_enable_that_it_advances() {
    let [a, _] = guests();
    let (worker, control) = (looped(&a, 1, None), looped(&a, 0, None));
    let (laps, sink, ring) = (a.buffer(8), a.buffer(8), u64::from(REQUESTS));
    worker.post(add(laps, 1, sink));
    worker.post(add(field_of(&worker, 3, field::COUNT), 1, sink));
    worker.post(add(field_of(&worker, 4, field::COUNT), ring, sink));
    worker.post(wait(&control.cq, 1));
    worker.post(enable(&worker, Side::Send, ring));
    pad(&worker);
    control.execute(enable(&worker, Side::Send, ring));
    // More requests than a ring's 16-bit indices count.
    for lap in 1..=4200 {
        assert_eq!(word(&a, laps), lap);
        control.execute(NOOP);
    }
}

#[test]
fn max_and_min_are_unsigned_and_return_the_old_value() {
    let [a, _] = guests();
    let (qp, at, old) = (looped(&a, 0, None), a.buffer(8), a.buffer(8));
    let keep = |extreme, at, value, into| {
        let word = remote(at);
        Operation::Control(Control::Keep {
            extreme,
            word,
            value,
            into,
        })
    };
    for (extreme, value, expected) in [
        (Extreme::Max, 7, (7, 0)),
        (Extreme::Max, 3, (7, 7)),
        (Extreme::Min, u64::MAX, (7, 7)),
        (Extreme::Max, 1 << 63, (1 << 63, 7)),
        (Extreme::Min, 5, (5, 1 << 63)),
    ] {
        assert_eq!(qp.execute(keep(extreme, at, value, old)), Status::Success);
        assert_eq!((word(&a, at), word(&a, old)), expected);
    }
    let (_, read_only) = region(&a, 8, Access::LOCAL_READ);
    for (at, into, status) in [
        (at, Sge::default(), Status::Success),
        (at, part(old, 0, 4), Status::LocalLength),
        (at, read_only, Status::LocalProtection),
        (read_only, old, Status::LocalProtection),
        (part(at, 8, 8), old, Status::LocalProtection),
        (part(a.buffer(16), 4, 8), old, Status::LocalProtection),
    ] {
        assert_eq!(
            looped(&a, 0, None).execute(keep(Extreme::Max, at, 1, into)),
            status
        );
    }
    assert_eq!((word(&a, at), word(&a, read_only)), (5, 0));
}

#[test]
fn a_chain_reaches_nothing_outside_its_domain() {
    let [a, _] = guests();
    let (worker, plain, secret) = (looped(&a, 1, None), looped(&a, 0, None), a.buffer(8));
    worker.post(NOOP);
    let intruder = || looped(&a, 0, Some(Pdn(6)));
    let keep = Operation::Control(Control::Keep {
        extreme: Extreme::Max,
        word: remote(secret),
        value: 1,
        into: Sge::default(),
    });
    for request in [enable(&worker, Side::Send, 1), wait(&worker.cq, 0), keep] {
        assert_eq!(intruder().execute(request), Status::LocalProtection);
    }
    // Nor does its own domain's ENABLE reach a queue that is not managed.
    for request in [
        enable(&worker, Side::Receive, 1),
        enable(&plain, Side::Send, 1),
    ] {
        assert_eq!(
            looped(&a, 0, None).execute(request),
            Status::LocalProtection
        );
    }
    assert!(worker.cq.poll().is_empty() && a.is_zero(secret));

    // A request that is edited to have another domain's key.
    let (mut foreign, own) = (a.region(8, EVERYTHING), a.buffer(8));
    foreign.pdn = Pdn(6);
    let foreign = a.register(foreign);
    let patch = a.buffer(16);
    a.store(
        DmaAddress(patch.address),
        &[foreign.address, foreign.key.0.into()],
    );
    worker.post(write(patch, field_of(&worker, 2, field::ADDRESS)));
    worker.post(write(a.message(8), own));
    plain.execute(enable(&worker, Side::Send, u64::MAX));
    assert_eq!(
        statuses(&worker),
        [Status::Success, Status::Success, Status::RemoteAccess]
    );
    assert_eq!(worker.status().state, QpState::Error);
    assert!(a.is_zero(foreign) && a.is_zero(own) && a.adapter_has_no_timer());
}

#[test]
fn an_endless_chain_starves_no_class_and_can_be_stopped() {
    for policy in ["priority", "weights=1,1,1,1,1,1,1,255"] {
        let policy = policy.parse().unwrap();
        let [a, b] = guests_on(Setup {
            policy,
            ..Setup::LOCAL
        });
        let spinners = [(); 2].map(|()| {
            let cq = Cq::new(&a, 16);
            let qp = Qp::with(&cq, Service::Reliable, |qp| qp.managed.send = true);
            let path = AddressVector {
                service_level: 7,
                ..a.path(Network::Ipv4)
            };
            qp.start_on(path, qp.qpn, Default::default());
            pad(&qp);
            qp
        });
        let control = looped(&a, 0, None);
        let flows = [0, 1].map(|service_level| {
            let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable));
            let path = AddressVector {
                service_level,
                ..b.path(Network::Ipv4)
            };
            ours.start_on(path, theirs.qpn, Default::default());
            theirs.start(&ours, Default::default());
            (ours, b.buffer(1 << 20))
        });
        for spinner in &spinners {
            control.post(enable(spinner, Side::Send, u64::MAX));
        }
        (0..10).for_each(|_| a.turn());
        let (message, before) = (a.message(1 << 20), a.stats().tx_requests);
        (flows.iter()).for_each(|(qp, target)| qp.post(write(message, *target)));
        (0..700).for_each(|_| a.turn());
        assert!((flows.iter()).all(|(_, target)| b.contents(*target) == a.contents(message)));
        assert!(a.stats().tx_requests > before + 2000);

        spinners[0].enter(QpState::Error);
        a.must(DestroyQp {
            qpn: spinners[1].qpn,
        });
        assert_eq!(spinners[0].cq.poll(), []);
        assert!(a.adapter_has_no_timer());
    }
}

#[test]
fn a_stalled_wait_is_flushed_and_one_for_a_queue_that_has_gone_fails() {
    let [a, _] = guests();
    let [first, second, other] = [(); 3].map(|()| looped(&a, 0, None));
    for qp in [&first, &second] {
        qp.post(wait(&other.cq, 1));
        qp.post(NOOP);
        assert_eq!(qp.statuses(), []);
    }
    first.enter(QpState::Error);
    assert_eq!(first.statuses(), [Status::Flushed; 2]);
    a.must(DestroyQp { qpn: other.qpn });
    a.must(DestroyCq { cqn: other.cq.cqn });
    assert_eq!(
        second.statuses(),
        [Status::LocalProtection, Status::Flushed]
    );
}

#[test]
fn only_a_reliable_queue_pair_that_has_asked_has_chains() {
    let [a, _] = guests();
    let mut command = Qp::new(&a, Service::Reliable).created;
    (command.base.qpn.0, command.managed.send) = (a.number(), true);
    let mut unreliable = command;
    unreliable.base.service = Service::Unreliable;
    let mut ringless = command;
    ringless.send_order = None;
    for command in [unreliable, ringless] {
        assert_eq!(a.command(command), refused(Refusal::Invalid));
    }

    // After a reset, the same objects are made by a driver that does not know of chains.
    let qp = looped(&a, 1, None);
    a.start();
    let features = FEATURE_CORE;
    a.must(Enable { features });
    a.must(ALLOC);
    a.must(ALLOC);
    a.must(qp.cq.created);
    a.must(qp.created);
    qp.start(&qp, Default::default());
    assert_eq!(qp.execute(NOOP), Status::LocalFormat);
}
