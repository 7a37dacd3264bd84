// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sizes of extended entries: 16 elements, inline data, and queues that are absent.

use std::time::Duration;

use ferrule_hw::cmd::{ConfigureMtu, DestroyCq, Network, QpState, Service, WorkRing};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::ConnectionAttributes;
use ferrule_hw::ring::Memory;
use ferrule_hw::sqe::{Extra, Operation, Payload, Scatter};
use ferrule_hw::{Key, Sge};

use super::guests;
use ferrule_testing::base::{gather, remote, send, write};
use ferrule_testing::extended::{Cq, Qp, REQUESTS, connect, datagram, join, joined, scattered};
use ferrule_testing::guest::{Guest, pattern};

/// Returns 16 buffers that hold the pattern between them.
fn message(guest: &Guest, each: u32) -> Vec<Sge> {
    let (buffers, bytes) = (scattered(guest, each), pattern(16 * each));
    for (buffer, bytes) in buffers.iter().zip(bytes.chunks(each as usize)) {
        guest.write(buffer.address, bytes);
    }
    buffers
}

fn read_into(from: Sge, buffers: &[Sge]) -> Operation {
    Operation::Read {
        from: remote(from),
        into: Scatter::new(buffers.iter().copied()).unwrap(),
        invalidate: None,
    }
}

#[test]
fn sixteen_elements_are_gathered_and_scattered_in_order() {
    let [a, b] = guests();
    for guest in [&a, &b] {
        guest.must(ConfigureMtu { mtu: 4200 });
    }
    // One packet has all 32 pieces; then elements and packets end at different places.
    for each in [200, 1500] {
        let [ours, theirs] = connect(&a, &b, Service::Reliable);
        let (payload, bytes) = (gather(&message(&a, each)), pattern(16 * each));

        let buffers = scattered(&b, each + 7);
        theirs.receive(&buffers);
        let extra = Extra::None;
        assert_eq!(
            ours.execute(Operation::Send { payload, extra }),
            Status::Success
        );
        assert_eq!(theirs.completion().length, 16 * each);
        assert!(joined(&b, &buffers) == [&bytes[..], &[0; 16 * 7]].concat());

        let (target, immediate) = (b.buffer(16 * each), None);
        let to = remote(target);
        assert_eq!(
            ours.execute(Operation::Write {
                payload,
                immediate,
                to
            }),
            Status::Success
        );
        let buffers = scattered(&a, each);
        ours.post(read_into(target, &buffers));
        assert_eq!(ours.completion().length, 16 * each);
        assert!(joined(&a, &buffers) == bytes);
    }
}

#[test]
fn a_datagram_and_its_header_are_scattered_as_one() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Service::Datagram);
    let mut buffers = scattered(&b, 10);
    (buffers[2].length, buffers[2].key) = (0, Key(0x7777));
    theirs.receive(&buffers);
    ours.post(datagram(
        &a,
        a.message(110),
        b.path(Network::Ipv4),
        theirs.qpn,
    ));
    assert_eq!(theirs.completion().length, 150);
    let bytes = joined(&b, &buffers);
    assert_eq!((bytes[20], &bytes[40..]), (0x45, &pattern(110)[..]));
}

#[test]
fn inline_data_of_every_length_arrives_at_the_smallest_mtu() {
    let [a, b] = guests();
    for guest in [&a, &b] {
        guest.must(ConfigureMtu { mtu: 0 });
    }
    let ([ours, theirs], buffer) = (connect(&a, &b, Service::Reliable), b.buffer(256));
    for length in 0..=256 {
        b.write(buffer.address, &[0; 256]);
        theirs.receive(&[buffer]);
        let (mut bytes, extra) = (pattern(length), Extra::None);
        let payload = Payload::inline([&bytes[..]]).unwrap();
        assert_eq!(
            ours.execute(Operation::Send { payload, extra }),
            Status::Success
        );
        bytes.resize(256, 0);
        assert_eq!(
            (theirs.completion().length, b.contents(buffer)),
            (length, bytes)
        );
    }
}

#[test]
fn a_bad_last_element_fails_a_read_at_once_and_a_receive_when_it_is_reached() {
    let [a, b] = guests();
    let spoiled = |guest| {
        let mut buffers = scattered(guest, 200);
        buffers[15].key = Key(0x7777);
        buffers
    };
    let ([ours, _], buffers) = (connect(&a, &b, Service::Reliable), spoiled(&a));
    assert_eq!(
        ours.execute(read_into(b.message(3200), &buffers)),
        Status::LocalProtection
    );
    assert!(a.is_zero(buffers[0]));

    let ([ours, theirs], buffers) = (connect(&a, &b, Service::Reliable), spoiled(&b));
    theirs.receive(&buffers);
    assert_eq!(ours.execute(send(a.message(3200))), Status::RemoteOperation);
    assert_eq!(theirs.statuses(), [Status::LocalProtection]);

    // A receive's element that nothing is written to is not checked.
    let ([ours, theirs], buffers) = (connect(&a, &b, Service::Reliable), spoiled(&b));
    theirs.receive(&buffers);
    assert_eq!(ours.execute(send(a.message(3000))), Status::Success);
    assert_eq!(theirs.statuses(), [Status::Success]);
}

#[test]
fn an_entry_that_claims_too_much_fails() {
    let [a, b] = guests();
    let two = [a.buffer(8); 2];
    // The word, and what it becomes: 17 elements, or a first element of 2 GiB.
    for (word, value, status) in [
        (1, 17 << 32, Status::LocalFormat),
        (5, 1 << 31, Status::LocalLength),
    ] {
        let (payload, extra) = (gather(&two), Extra::None);
        for operation in [
            Operation::Send { payload, extra },
            read_into(b.buffer(16), &two),
        ] {
            let [ours, _] = connect(&a, &b, Service::Reliable);
            ours.post(operation);
            ours.send_area.store(word, value);
            assert_eq!(ours.statuses(), [status]);
        }
    }
    let [ours, theirs] = connect(&a, &b, Service::Reliable);
    theirs.receive(&[b.buffer(8)]);
    theirs.receive_area.store(0, 17 << 32);
    assert_eq!(ours.execute(send(two[0])), Status::RemoteOperation);
    assert_eq!(theirs.statuses(), [Status::LocalFormat]);
}

#[test]
fn a_queue_pair_may_lack_either_queue() {
    let [a, b] = guests();
    let sender = Qp::with(&Cq::new(&a, REQUESTS), Service::Reliable, |qp| {
        (qp.receive_order, qp.base.receive) = (
            None,
            WorkRing {
                record: qp.base.receive.record,
                ..WorkRing::default()
            },
        );
    });
    let receiver = Qp::with(&Cq::new(&b, REQUESTS), Service::Reliable, |qp| {
        (qp.send_order, qp.base.send) = (
            None,
            WorkRing {
                record: qp.base.send.record,
                ..WorkRing::default()
            },
        );
    });
    let ([sender, receiver], buffer) = (join([sender, receiver]), b.buffer(8));
    receiver.receive(&[buffer]);
    assert_eq!(sender.execute(send(a.message(8))), Status::Success);
    assert_eq!(
        (receiver.statuses(), b.contents(buffer)),
        (vec![Status::Success], pattern(8))
    );

    // Doorbells for the missing queues do nothing, and there is nothing to flush.
    let target = a.buffer(8);
    sender.receive(&[target]);
    receiver.post(write(buffer, target));
    for state in [
        QpState::ReadyToSend,
        QpState::Error,
        QpState::Reset,
        QpState::Init,
    ] {
        for qp in [&sender, &receiver] {
            qp.enter(state);
            assert_eq!(qp.poll(), []);
        }
    }
    assert!(a.is_zero(target));
    assert_eq!(a.faults() + b.faults(), 0);
}

#[test]
fn a_queue_pair_with_no_queues_serves_its_peer_and_holds_no_completion_queue() {
    let [a, b] = guests();
    let ours = Qp::new(&a, Service::Reliable);
    let theirs = Qp::with(&Cq::new(&b, REQUESTS), Service::Reliable, |qp| {
        (qp.send_order, qp.receive_order) = (None, None);
    });
    b.must(DestroyCq { cqn: theirs.cq.cqn });
    let impatient = ConnectionAttributes {
        rnr_retries: Some(1),
        ..ConnectionAttributes::default()
    };
    ours.start(&theirs, impatient);
    theirs.start(&ours, impatient);
    let (message, target) = (a.message(8), b.buffer(8));
    ours.post(write(message, target));
    ours.post(send(message));
    a.run_for(Duration::from_secs(1));
    assert_eq!(ours.statuses(), [Status::Success, Status::RnrRetryExceeded]);
    assert_eq!(b.contents(target), pattern(8));
}
