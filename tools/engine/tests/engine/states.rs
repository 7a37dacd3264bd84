// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pair states, flushing and reuse.

use std::time::Duration;

use ferrule_hw::cmd::{QpState, Reflush, Service};
use ferrule_hw::cqe::{Source, Status};
use ferrule_hw::sqe::SendEntry;

use super::guests;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{Mode, Qp, connect, send, signaled, write};
use ferrule_testing::guest::{pattern, refused};

fn flushed(qp: &Qp<'_>) -> Vec<(Source, u16)> {
    let completions = qp.poll();
    assert!(
        completions
            .iter()
            .all(|completion| completion.status == Status::Flushed)
    );
    completions
        .iter()
        .map(|completion| (completion.source, completion.index))
        .collect()
}

#[test]
fn states_cannot_be_skipped() {
    let [a, _] = guests();
    let qp = Qp::new(&a, Service::Reliable, Mode::User);
    assert_eq!(
        a.command(qp.to(QpState::ReadyToSend)),
        refused(Refusal::State)
    );
    qp.enter(QpState::Init);
    assert_eq!(
        a.command(qp.to(QpState::ReadyToReceive)),
        refused(Refusal::Invalid)
    );
    assert_eq!(qp.status().state, QpState::Init);
    qp.enter(QpState::Error);
    assert_eq!(
        a.command(qp.to(QpState::ReadyToSend)),
        refused(Refusal::State)
    );
}

#[test]
fn everything_is_flushed_exactly_once() {
    for mode in [Mode::User, Mode::Kernel] {
        let [a, b] = guests();
        let [ours, _theirs] = connect(&a, &b, mode);
        let buffer = a.buffer(8);
        let entry = SendEntry {
            signaled: false,
            ..signaled(send(buffer))
        };
        ours.post_entry(entry);
        ours.receive(buffer);
        assert_eq!(ours.poll(), []);
        let late = ours.prepare(entry);
        ours.enter(QpState::Error);
        assert_eq!(
            flushed(&ours),
            [(Source::Send, 0), (Source::Send, 1), (Source::Receive, 0)]
        );

        a.ring(ours.pages.send.offset(), late);
        ours.post_entry(entry);
        ours.receive(buffer);
        assert_eq!(flushed(&ours), [(Source::Send, 2), (Source::Receive, 1)]);

        ours.prepare(entry);
        for (producer, expected) in [(4, &[(Source::Send, 3)][..]), (4, &[]), (1, &[])] {
            a.must(Reflush {
                qpn: ours.qpn,
                send_producer: producer,
                receive_producer: 2,
            });
            assert_eq!(flushed(&ours), expected);
        }
        assert!(a.adapter_has_no_timer());
    }
}

#[test]
fn a_reflush_does_nothing_to_a_healthy_queue_pair() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::Kernel);
    a.must(Reflush {
        qpn: ours.qpn,
        send_producer: 8,
        receive_producer: 8,
    });
    assert_eq!(ours.poll(), []);
}

#[test]
fn a_reset_queue_pair_repeats_nothing_whoever_drives_it() {
    // Whether the software zeroes its indices, and whether it zeroes its records.
    for (mode, indices, records) in [
        (Mode::Kernel, true, false),
        (Mode::User, true, true),
        (Mode::User, false, false),
    ] {
        let [a, b] = guests();
        let pair @ [ours, theirs] = &connect(&a, &b, mode);
        let (message, old, new) = (a.message(8), b.buffer(8), b.buffer(8));
        (0..3).for_each(|_| theirs.receive(old));
        ours.post(send(message));
        assert_eq!((ours.poll().len(), theirs.poll().len()), (1, 1));
        b.write(old.address, &[0; 8]);

        for qp in pair {
            qp.enter(QpState::Reset);
            if indices {
                qp.sends.set(0);
                qp.receives.set(0);
            }
            for ring in [qp.created.send, qp.created.receive]
                .iter()
                .filter(|_| records)
            {
                qp.guest.store(ring.record, &[0]);
            }
        }
        ours.start(theirs);
        theirs.start(ours);
        let indices = (ours.sends.get(), theirs.receives.get());
        ours.post(send(message));
        assert_eq!((ours.poll(), theirs.poll()), (vec![], vec![]));
        theirs.receive(new);
        a.run_for(Duration::from_millis(2));
        assert_eq!(
            (ours.completion().index, theirs.completion().index),
            indices
        );
        assert!(b.is_zero(old) && b.contents(new) == pattern(8));
    }
}

#[test]
fn a_drained_send_queue_finishes_what_it_began_and_holds_the_rest() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let (message, buffer) = (a.message(8), b.buffer(8));
    ours.post(send(message));
    a.run();
    ours.enter(QpState::SendDrained);
    ours.post(write(message, buffer));
    assert!(ours.status().draining);
    theirs.receive(buffer);
    a.run_for(Duration::from_secs(1));
    assert_eq!(ours.statuses(), [Status::Success]);
    assert!(!ours.status().draining);
    ours.enter(QpState::ReadyToSend);
    assert_eq!(ours.statuses(), [Status::Success]);
}
