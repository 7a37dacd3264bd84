// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The negotiation of the extensions, and what a queue that opts in gets.

use std::time::Duration;

use ferrule_hw::cmd::{
    CreateCq, CreateQp, DestroyCq, DestroyQp, ModifyQp, Network, QpState, Service,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{
    ConnectionAttributes, CreateExtendedCq, CreateExtendedQp, Enable, FEATURE_CORE, Format,
    ModifyExtendedQp,
};
use ferrule_hw::queue::{SendQueue, Slot};
use ferrule_hw::ring::Memory;
use ferrule_hw::sqe::Operation;
use ferrule_hw::{Access, Key, Sge, regs};

use super::guest::{Guest, guests, pattern, refused};
use super::queue_pair::{FIRST_PSN, Mode, Qp, RING, read, send, signaled, write};
use crate::function::Refusal;

pub(super) const ENABLE: Enable = Enable {
    features: FEATURE_CORE,
};

/// The first page of a queue pair's send ring.
impl Memory for Qp<'_> {
    fn load(&self, index: usize) -> u64 {
        self.guest
            .load::<1>(self.created.send.addresses[0].offset(8 * index as u64))[0]
    }

    fn store(&self, index: usize, value: u64) {
        self.guest.store(
            self.created.send.addresses[0].offset(8 * index as u64),
            &[value],
        );
    }

    fn read_barrier(&self) {}
}

/// Makes a base queue pair, and destroys it to leave its memory and its numbers.
fn blueprint(guest: &Guest) -> (Qp<'_>, CreateCq, CreateQp) {
    let qp = Qp::new(guest, Service::Reliable, Mode::User);
    guest.must(DestroyQp { qpn: qp.qpn });
    guest.must(DestroyCq { cqn: qp.cq.cqn });
    let (cq, created) = (qp.cq, qp.created);
    (qp, cq, created)
}

pub(super) fn extended(guest: &Guest) -> Qp<'_> {
    let (qp, base, created) = blueprint(guest);
    guest.must(ENABLE);
    guest.must(CreateExtendedCq { base });
    guest.must(CreateExtendedQp::new(created));
    qp
}

pub(super) fn start(qp: &Qp<'_>, peer: &Qp<'_>, connection: ConnectionAttributes) {
    let (path, peer, psn) = (
        Some(peer.guest.path(Network::Ipv4)),
        Some(peer.qpn),
        Some(FIRST_PSN),
    );
    for state in [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
        let base = ModifyQp {
            path,
            peer,
            send_psn: psn,
            receive_psn: psn,
            ..qp.to(state)
        };
        qp.guest.must(ModifyExtendedQp { base, connection });
    }
}

/// Posts the first request of an extended queue pair.
pub(super) fn post_first(qp: &Qp<'_>, operation: Operation) {
    let slots = vec![Slot::default(); RING.entries() as usize / 4];
    let mut queue = SendQueue::new(qp.qpn, RING, slots)
        .unwrap()
        .in_format(Format::Extended);
    queue.post(qp, 0, &signaled(operation)).unwrap();
    qp.guest.ring(qp.pages.send.offset(), [queue.doorbell()]);
}

/// Connects two extended queue pairs, runs one request for up to a second, and returns its status.
fn outcome(
    [a, b]: &[Guest; 2],
    [ours, theirs]: [ConnectionAttributes; 2],
    operation: Operation,
) -> Option<Status> {
    let (qp, peer) = (extended(a), extended(b));
    start(&qp, &peer, ours);
    start(&peer, &qp, theirs);
    post_first(&qp, operation);
    a.run_for(Duration::from_secs(1));
    let words = a.load::<4>(qp.cq.ring);
    (words != [0; 4]).then(|| Format::Extended.decode_completion(&words).unwrap().status)
}

#[test]
fn extensions_work_only_between_enabling_and_reset() {
    let [a, _] = guests();
    let (_, base, _) = blueprint(&a);
    assert_eq!(
        a.command(CreateExtendedCq { base }),
        refused(Refusal::Invalid)
    );
    assert_eq!(
        a.command(Enable { features: 1 << 31 }),
        refused(Refusal::Invalid)
    );
    a.must(ENABLE);
    a.must(CreateExtendedCq { base });
    a.write_register(regs::CONTROL, regs::RESET);
    a.start();
    let (_, base, _) = blueprint(&a);
    assert_eq!(
        a.command(CreateExtendedCq { base }),
        refused(Refusal::Invalid)
    );
}

#[test]
fn formats_do_not_mix() {
    let [a, _] = guests();
    let (_, base, created) = blueprint(&a);
    a.must(ENABLE);
    a.must(CreateExtendedCq { base });
    assert_eq!(a.command(created), refused(Refusal::Invalid));
    for send_order in [0, 5, 255] {
        let command = CreateExtendedQp {
            send_order,
            ..CreateExtendedQp::new(created)
        };
        assert_eq!(a.command(command), refused(Refusal::Invalid));
    }
    let base = Qp::new(&a, Service::Reliable, Mode::User).to(QpState::Init);
    let connection = ConnectionAttributes::default();
    assert_eq!(
        a.command(ModifyExtendedQp { base, connection }),
        refused(Refusal::Invalid)
    );
}

#[test]
fn the_path_mtu_sets_the_size_of_packets() {
    let pair = guests();
    let small = ConnectionAttributes {
        path_mtu: Some(1),
        ..Default::default()
    };
    let target = pair[1].buffer(1000);
    let operation = write(pair[0].message(1000), target);
    assert_eq!(outcome(&pair, [small; 2], operation), Some(Status::Success));
    assert_eq!(pair[1].contents(target), pattern(1000));
    assert_eq!(pair[0].stats().tx_packets, 4);
}

#[test]
fn statuses_are_exact_and_attributes_act() {
    let pair @ [a, b] = &guests();
    let none = ConnectionAttributes::default();
    let (ours, theirs) = (a.message(8), b.buffer(8));
    let unknown = |buffer| Sge {
        key: Key(0x7777),
        ..buffer
    };
    let impatient = ConnectionAttributes {
        rnr_retries: Some(0),
        ..none
    };
    let patient = ConnectionAttributes {
        rnr_retries: Some(7),
        ..none
    };
    let read_only = ConnectionAttributes {
        access: Some(Access::REMOTE_READ),
        ..none
    };
    let no_reads = ConnectionAttributes {
        outgoing_reads: Some(0),
        ..none
    };
    for (attributes, operation, status) in [
        (
            [none; 2],
            write(unknown(ours), theirs),
            Some(Status::LocalProtection),
        ),
        (
            [none; 2],
            write(ours, unknown(theirs)),
            Some(Status::RemoteAccess),
        ),
        (
            [impatient, none],
            send(ours),
            Some(Status::RnrRetryExceeded),
        ),
        ([patient, none], send(ours), None),
        (
            [none, read_only],
            write(ours, theirs),
            Some(Status::RemoteInvalidRequest),
        ),
        (
            [no_reads, none],
            read(theirs, a.buffer(8)),
            Some(Status::LocalFormat),
        ),
    ] {
        assert_eq!(
            outcome(pair, attributes, operation),
            status,
            "{operation:?}"
        );
    }
    assert!(b.is_zero(theirs));
}
