// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extended CQs: overruns, resizing, moderation and timestamps.

use std::rc::Rc;
use std::time::Duration;

use ferrule_engine::Request;
use ferrule_hw::cmd::{CommandError, DestroyCq, DestroyQp, QpState, Service};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::doorbell::{EventDoorbell, WorkDoorbell};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{CLOCK_OFFSET, ModerateCq, PagedRing, ResizeCq};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress, Sge, regs};
use ferrule_testing::extended::{Cq, Qp, QueueBuffer, connect_pair};
use ferrule_testing::guest::{CEQ, refused};
use ferrule_testing::setup::{Setup, guests, guests_on};
use ferrule_testing::wr::{rdma_write, send};

use super::sabotage::{REFUSE, order};

/// A QP in the error state, which generates a flush CQE for each receive WQE that a doorbell
/// announces.
struct CqeSource<'g> {
    qp: Qp<'g>,
    producer: u16,
}

impl<'g> CqeSource<'g> {
    const DEPTH: u16 = 8192;

    fn new(cq: &Rc<Cq<'g>>) -> Self {
        let qp = Qp::with(cq, Service::Reliable, |qp| {
            qp.receive_order = Some(0);
            qp.base.receive.depth = Depth::fixed::<13>();
            qp.base.receive.pages = 64;
        });
        qp.modify_to(QpState::Error);
        Self { qp, producer: 0 }
    }

    fn ring_doorbell(&mut self, count: u16) {
        self.producer = self.producer.wrapping_add(count);
        let (qpn, producer) = (self.qp.qpn, self.producer);
        let doorbell = WorkDoorbell { qpn, producer }.encode();
        (self.qp.guest).ring_doorbell(self.qp.cq.pages.receive.offset(), doorbell);
    }

    fn complete(&mut self, count: u16) {
        self.ring_doorbell(count);
        self.qp.guest.run_until_idle();
    }
}

fn indices(completions: Vec<Completion>) -> Vec<u16> {
    completions.iter().map(|cqe| cqe.index).collect()
}

#[test]
fn a_cq_holds_a_million_cqes_and_no_more() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 1 << 20);
    let mut source = CqeSource::new(&cq);
    (0..(1 << 20) / u32::from(CqeSource::DEPTH)).for_each(|_| source.complete(CqeSource::DEPTH));
    assert_eq!(a.async_events(), []);
    source.complete(1);
    assert_eq!(a.async_events(), [(EventKind::CqError, cq.cqn.0)]);
    assert_eq!(indices(cq.poll_up_to(2)), [0, 1]);
}

#[test]
fn a_full_cq_does_not_overrun_if_it_is_polled_in_time() {
    let [a, _] = guests();
    for entries in [1, 4] {
        let cq = Cq::new(&a, entries.into());
        let mut source = CqeSource::new(&cq);
        source.complete(entries);
        for index in 0..20 {
            assert_eq!(indices(cq.poll_up_to(1)), [index]);
            source.complete(1);
        }
    }
    assert_eq!(a.async_events(), []);
}

#[test]
fn an_overrun_keeps_the_cqes_and_fails_every_active_qp() {
    let [a, b] = guests();
    let cq = Cq::new(&b, 2);
    let on_cq = || Qp::with(&cq, Service::Reliable, |_| {});
    let [[ours, busy], [_, idle]] =
        [0; 2].map(|_| connect_pair([Qp::new(&a, Service::Reliable), on_cq()]));
    let unused = on_cq();
    for _ in 0..4 {
        busy.post_recv(&[]);
        ours.post_send(send(Sge::default()));
    }
    let expected = [
        (EventKind::CqError, cq.cqn.0),
        (EventKind::QpFatal, busy.qpn.0),
        (EventKind::QpFatal, idle.qpn.0),
    ];
    assert_eq!(b.async_events(), expected);
    assert_eq!(
        [&busy, &idle, &unused].map(|qp| qp.query().state),
        [QpState::Error, QpState::Error, QpState::Reset]
    );
    assert_eq!((indices(cq.poll()), cq.poll()), (vec![0, 1], vec![]));
    // A message whose CQE was lost is not acknowledged.
    assert_eq!(ours.poll_statuses(), [Status::Success; 2]);
    assert_eq!(cq.resize(8), refused(CommandError::State));

    let [_, late] = connect_pair([Qp::new(&a, Service::Reliable), unused]);
    late.post_send(rdma_write(Sge::default(), Sge::default()));
    assert_eq!(b.async_events()[3..], [(EventKind::QpFatal, late.qpn.0)]);
}

#[test]
fn a_consumer_index_ahead_of_the_producer_frees_nothing() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 4);
    cq.set_consumer_record(5);
    assert_eq!(cq.resize(8), refused(CommandError::Invalid));
    CqeSource::new(&cq).complete(5);
    assert_eq!(a.async_events(), [(EventKind::CqError, cq.cqn.0)]);
}

#[test]
fn a_cq_that_ignores_overruns_overwrites_old_cqes() {
    let [a, _] = guests();
    let cq = Cq::with(&a, 4, |cq| cq.ignore_overrun = true);
    CqeSource::new(&cq).complete(12);
    assert_eq!(
        (indices(cq.poll()), a.async_events()),
        (vec![8, 9, 10, 11], vec![])
    );
}

#[test]
fn resizing_keeps_the_unpolled_cqes_in_order() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 8);
    let (mut source, mut expected) = (CqeSource::new(&cq), 0..);
    for (completed, entries, taken) in [
        (7, 32, 3),
        (28, 32, 30),
        (0, 2, 1),
        (1, 4, 2),
        (0, 1, 0),
        (1, 1, 1),
    ] {
        source.complete(completed);
        cq.resize(entries).unwrap();
        assert_eq!(
            indices(cq.poll_up_to(taken)),
            Vec::from_iter(expected.by_ref().take(taken))
        );
    }
    assert_eq!((cq.poll(), a.async_events()), (vec![], vec![]));
    source.complete(2);
    assert_eq!(a.async_events(), [(EventKind::CqError, cq.cqn.0)]);
}

#[test]
fn a_long_resize_keeps_the_cqes_that_arrive_meanwhile() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 8192);
    let mut source = CqeSource::new(&cq);
    source.complete(4000);
    // The CQEs fit in the new size when the command starts, but not when it would end.
    source.ring_doorbell(200);
    assert_eq!(cq.resize(4096), refused(CommandError::Invalid));
    source.ring_doorbell(1000);
    cq.resize(16_384).unwrap();
    assert_eq!(indices(cq.poll()), Vec::from_iter(0..5200));
}

#[test]
fn sabotage_counts_a_long_resize_as_one_command() {
    let [a, _] = guests_on(Setup {
        sabotage: true,
        ..Setup::LOCAL
    });
    let cq = Cq::new(&a, 8192);
    let mut source = CqeSource::new(&cq);
    source.complete(4000);
    order(&a, REFUSE, 1);
    cq.resize(16_384).unwrap();
    assert_eq!(cq.resize(4096), refused(CommandError::Exhausted));
    assert_eq!(indices(cq.poll()), Vec::from_iter(0..4000));
}

#[test]
fn a_refused_resize_changes_nothing() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 8);
    let (mut source, ring) = (
        CqeSource::new(&cq),
        QueueBuffer::new(&a, Depth::fixed::<8>()).ring,
    );
    source.complete(5);
    assert_eq!(cq.resize(4), refused(CommandError::Invalid));
    for (cqn, ring, refusal) in [
        (Cqn(999), ring, CommandError::Missing),
        (
            cq.cqn,
            PagedRing { pages: 1, ..ring },
            CommandError::Invalid,
        ),
        (
            cq.cqn,
            PagedRing {
                depth: Depth::fixed::<21>(),
                pages: u16::MAX,
                ..ring
            },
            CommandError::Invalid,
        ),
        (
            cq.cqn,
            PagedRing {
                address: DmaAddress(8),
                ..ring
            },
            CommandError::Fault,
        ),
    ] {
        assert_eq!(a.try_exec(ResizeCq { cqn, ring }), refused(refusal));
    }
    source.complete(3);
    assert_eq!(indices(cq.poll()), Vec::from_iter(0..8));
}

#[test]
fn arming_before_polling_does_not_repeat_an_event() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 16);
    let mut source = CqeSource::new(&cq);
    source.complete(1);
    for events in [1, 1] {
        cq.arm(false);
        assert_eq!(a.completion_events(0).len(), events);
    }
    source.complete(1);
    assert_eq!(a.completion_events(0).len(), 2);
}

#[test]
fn a_moderated_event_waits_for_the_count_or_the_period() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 64);
    let (mut source, cqn) = (CqeSource::new(&cq), cq.cqn);
    let events_after = |micros| {
        a.run_for(Duration::from_micros(micros));
        a.completion_events(0).len()
    };
    a.exec(ModerateCq {
        cqn,
        count: 3,
        period: 100,
    });
    cq.arm(false);
    assert_eq!(events_after(1000), 0);
    source.complete(2);
    assert_eq!(events_after(99), 0);
    source.complete(1);
    assert_eq!((events_after(0), events_after(1000)), (1, 1));

    cq.poll();
    cq.arm(false);
    source.complete(1);
    assert_eq!(events_after(60), 1);
    source.complete(1);
    assert_eq!((events_after(39), events_after(1)), (1, 2));

    // CQEs that arrived before the CQ was armed count too.
    source.complete(2);
    cq.arm(false);
    assert_eq!(events_after(0), 2);
    source.complete(1);
    assert_eq!((events_after(0), a.interrupts(1)), (3, 1));
    assert!(a.engine_is_idle());
}

#[test]
fn adaptive_moderation_batches_a_stream_and_rarely_delays_a_single_cqe() {
    const ENTRIES: u32 = 1000;
    for streams in [true, false] {
        let [a, _] = guests();
        let cq = Cq::with(&a, 64, |cq| cq.adaptive = true);
        let mut source = CqeSource::new(&cq);
        let (mut events, mut delayed) = (0, 0);
        let has_event = |events| !a.completion_events(events).is_empty();
        cq.arm(false);
        for _ in 0..ENTRIES {
            source.complete(1);
            if !streams && !has_event(events) {
                delayed += 1;
                a.run_for(Duration::from_millis(4));
                assert!(has_event(events));
            }
            a.run_for(Duration::from_micros(100));
            if has_event(events) {
                events += 1;
                let (consumer, arm) = (events.try_into().unwrap(), false);
                a.ring_doorbell(
                    regs::eq_doorbell(CEQ),
                    EventDoorbell { consumer, arm }.encode(),
                );
                cq.poll();
                cq.arm(false);
            }
        }
        match streams {
            true => assert!(events < ENTRIES / 5, "{events}"),
            false => assert!((1..12).contains(&delayed), "{delayed}"),
        }
    }
}

#[test]
fn a_delayed_event_is_raised_by_new_moderation_and_dropped_with_its_cq() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 64);
    let (mut source, cqn) = (CqeSource::new(&cq), cq.cqn);
    let mut events_with = |count, period| {
        a.exec(ModerateCq { cqn, count, period });
        cq.poll();
        cq.arm(false);
        source.complete(1);
        a.completion_events(0).len()
    };
    assert_eq!(
        [
            events_with(0, 9),
            events_with(9, 0),
            events_with(9, 9),
            events_with(8, 8)
        ],
        [1, 2, 2, 3]
    );
    a.exec(DestroyQp { qpn: source.qp.qpn });
    a.exec(DestroyCq { cqn });
    assert!(a.engine_is_idle());
    assert_eq!(
        a.try_exec(ModerateCq {
            cqn,
            count: 0,
            period: 0
        }),
        refused(CommandError::Missing)
    );
}

#[test]
fn cqe_timestamps_use_the_clock_that_a_context_reads() {
    let [a, _] = guests();
    let (stamped, plain) = (Cq::with(&a, 4, |cq| cq.timestamps = true), Cq::new(&a, 4));
    let mut sources = [&stamped, &plain].map(CqeSource::new);
    for nanos in [5_000_000_001, 10_000_000_002] {
        a.run_for(Duration::from_nanos(5_000_000_001));
        sources.iter_mut().for_each(|source| source.complete(1));
        assert_eq!(
            [&stamped, &plain].map(|cq| cq.poll()[0].timestamp),
            [nanos, 0]
        );
        for page in [
            stamped.pages.send,
            stamped.pages.receive,
            stamped.pages.completion,
        ] {
            let read = |byte| a.request(Request::Read(page.offset() + CLOCK_OFFSET + byte));
            assert_eq!([0, 4, 8].map(read), [nanos, nanos >> 32, 0]);
        }
    }
}
