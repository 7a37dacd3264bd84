// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP states, flushing and reuse.

use std::time::Duration;

use ferrule_hw::cmd::{CommandError, QpState, Reflush, Service};
use ferrule_hw::cqe::{Source, Status};
use ferrule_hw::sqe::SendWqe;
use ferrule_testing::base::{Privilege, Qp, connect};
use ferrule_testing::guest::{pattern, refused};
use ferrule_testing::wr::{rdma_write, send, signaled};

use super::guests;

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
    let qp = Qp::new(&a, Service::Reliable, Privilege::User);
    assert_eq!(
        a.try_exec(qp.modify_command(QpState::ReadyToSend)),
        refused(CommandError::State)
    );
    qp.modify_to(QpState::Init);
    assert_eq!(
        a.try_exec(qp.modify_command(QpState::ReadyToReceive)),
        refused(CommandError::Invalid)
    );
    assert_eq!(qp.query().state, QpState::Init);
    qp.modify_to(QpState::Error);
    assert_eq!(
        a.try_exec(qp.modify_command(QpState::ReadyToSend)),
        refused(CommandError::State)
    );
}

#[test]
fn everything_is_flushed_exactly_once() {
    for privilege in [Privilege::User, Privilege::Kernel] {
        let [a, b] = guests();
        let [ours, _theirs] = connect(&a, &b, privilege);
        let buffer = a.alloc_mr(8);
        let wqe = SendWqe {
            signaled: false,
            ..signaled(send(buffer))
        };
        ours.post_wqe(wqe);
        ours.post_recv(buffer);
        assert_eq!(ours.poll(), []);
        let late = ours.write_send_wqe(wqe);
        ours.modify_to(QpState::Error);
        assert_eq!(
            flushed(&ours),
            [(Source::Send, 0), (Source::Send, 1), (Source::Receive, 0)]
        );

        a.ring_doorbell(ours.pages.send.offset(), late);
        ours.post_wqe(wqe);
        ours.post_recv(buffer);
        assert_eq!(flushed(&ours), [(Source::Send, 2), (Source::Receive, 1)]);

        ours.write_send_wqe(wqe);
        for (producer, expected) in [(4, &[(Source::Send, 3)][..]), (4, &[]), (1, &[])] {
            a.exec(Reflush {
                qpn: ours.qpn,
                send_producer: producer,
                receive_producer: 2,
            });
            assert_eq!(flushed(&ours), expected);
        }
        assert!(a.engine_is_idle());
    }
}

#[test]
fn a_reflush_does_nothing_to_a_healthy_qp() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::Kernel);
    a.exec(Reflush {
        qpn: ours.qpn,
        send_producer: 8,
        receive_producer: 8,
    });
    assert_eq!(ours.poll(), []);
}

#[test]
fn a_reset_qp_repeats_no_wqe_whether_or_not_software_zeroes_its_indices() {
    // Each case says whether software zeroes its queue indices, and whether it zeroes its doorbell
    // records.
    for (privilege, indices, records) in [
        (Privilege::Kernel, true, false),
        (Privilege::User, true, true),
        (Privilege::User, false, false),
    ] {
        let [a, b] = guests();
        let pair @ [ours, theirs] = &connect(&a, &b, privilege);
        let (message, old, new) = (a.pattern_mr(8), b.alloc_mr(8), b.alloc_mr(8));
        (0..3).for_each(|_| theirs.post_recv(old));
        ours.post_send(send(message));
        assert_eq!((ours.poll().len(), theirs.poll().len()), (1, 1));
        b.write(old.address, &[0; 8]);

        for qp in pair {
            qp.modify_to(QpState::Reset);
            if indices {
                qp.sq_producer.set(0);
                qp.rq_producer.set(0);
            }
            for ring in [qp.created.send, qp.created.receive]
                .iter()
                .filter(|_| records)
            {
                qp.guest.store(ring.record, &[0]);
            }
        }
        ours.connect_to(theirs);
        theirs.connect_to(ours);
        let indices = (ours.sq_producer.get(), theirs.rq_producer.get());
        ours.post_send(send(message));
        assert_eq!((ours.poll(), theirs.poll()), (vec![], vec![]));
        theirs.post_recv(new);
        a.run_for(Duration::from_millis(2));
        assert_eq!((ours.poll_one().index, theirs.poll_one().index), indices);
        assert!(b.is_zero(old) && b.contents(new) == pattern(8));
    }
}

#[test]
fn sqd_finishes_the_started_wqes_and_holds_the_rest() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let (message, buffer) = (a.pattern_mr(8), b.alloc_mr(8));
    ours.post_send(send(message));
    a.run_until_idle();
    ours.modify_to(QpState::SendDrained);
    ours.post_send(rdma_write(message, buffer));
    assert!(ours.query().draining);
    theirs.post_recv(buffer);
    a.run_for(Duration::from_secs(1));
    assert_eq!(ours.poll_statuses(), [Status::Success]);
    assert!(!ours.query().draining);
    ours.modify_to(QpState::ReadyToSend);
    assert_eq!(ours.poll_statuses(), [Status::Success]);
}
