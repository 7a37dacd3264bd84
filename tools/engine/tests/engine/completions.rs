// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extended completion queues: overruns, resizing, moderation and timestamps.

use std::rc::Rc;
use std::time::Duration;

use ferrule_hw::cmd::{DestroyCq, DestroyQp, QpState, Service};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::doorbell::{EventDoorbell, WorkDoorbell};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::{CLOCK_OFFSET, ModerateCq, PagedRing, ResizeCq};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress, Sge, regs};

use super::sabotage::{REFUSE, order};
use ferrule_engine::Request;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{send, write};
use ferrule_testing::extended::{Area, Cq, Qp, join};
use ferrule_testing::guest::{CEQ, refused};
use ferrule_testing::setup::{Setup, guests, guests_on};

/// A failed queue pair, which turns each receive that it is told of into a completion.
struct Source<'g> {
    qp: Qp<'g>,
    producer: u16,
}

impl<'g> Source<'g> {
    const DEPTH: u16 = 8192;

    fn new(cq: &Rc<Cq<'g>>) -> Self {
        let qp = Qp::with(cq, Service::Reliable, |qp| {
            qp.receive_order = Some(0);
            qp.base.receive.depth = Depth::fixed::<13>();
            qp.base.receive.pages = 64;
        });
        qp.enter(QpState::Error);
        Self { qp, producer: 0 }
    }

    fn announce(&mut self, count: u16) {
        self.producer = self.producer.wrapping_add(count);
        let (qpn, producer) = (self.qp.qpn, self.producer);
        let doorbell = WorkDoorbell { qpn, producer }.encode();
        (self.qp.guest).ring(self.qp.cq.pages.receive.offset(), doorbell);
    }

    fn complete(&mut self, count: u16) {
        self.announce(count);
        self.qp.guest.run();
    }
}

fn indices(completions: Vec<Completion>) -> Vec<u16> {
    completions.iter().map(|entry| entry.index).collect()
}

#[test]
fn a_queue_holds_a_million_entries_and_no_more() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 1 << 20);
    let mut source = Source::new(&cq);
    (0..(1 << 20) / u32::from(Source::DEPTH)).for_each(|_| source.complete(Source::DEPTH));
    assert_eq!(a.async_events(), []);
    source.complete(1);
    assert_eq!(a.async_events(), [(EventKind::CqError, cq.cqn.0)]);
    assert_eq!(indices(cq.take(2)), [0, 1]);
}

#[test]
fn a_queue_that_is_polled_in_time_may_be_full_on_every_lap() {
    let [a, _] = guests();
    for entries in [1, 4] {
        let cq = Cq::new(&a, entries.into());
        let mut source = Source::new(&cq);
        source.complete(entries);
        for index in 0..20 {
            assert_eq!(indices(cq.take(1)), [index]);
            source.complete(1);
        }
    }
    assert_eq!(a.async_events(), []);
}

#[test]
fn an_overrun_keeps_the_entries_and_fails_every_queue_pair_in_use() {
    let [a, b] = guests();
    let cq = Cq::new(&b, 2);
    let on_cq = || Qp::with(&cq, Service::Reliable, |_| {});
    let [[ours, busy], [_, idle]] = [0; 2].map(|_| join([Qp::new(&a, Service::Reliable), on_cq()]));
    let unused = on_cq();
    for _ in 0..4 {
        busy.receive(&[]);
        ours.post(send(Sge::default()));
    }
    let expected = [
        (EventKind::CqError, cq.cqn.0),
        (EventKind::QpFatal, busy.qpn.0),
        (EventKind::QpFatal, idle.qpn.0),
    ];
    assert_eq!(b.async_events(), expected);
    assert_eq!(
        [&busy, &idle, &unused].map(|qp| qp.status().state),
        [QpState::Error, QpState::Error, QpState::Reset]
    );
    assert_eq!((indices(cq.poll()), cq.poll()), (vec![0, 1], vec![]));
    // No message is acknowledged whose completion was lost.
    assert_eq!(ours.statuses(), [Status::Success; 2]);
    assert_eq!(cq.resize(8), refused(Refusal::State));

    let [_, late] = join([Qp::new(&a, Service::Reliable), unused]);
    late.post(write(Sge::default(), Sge::default()));
    assert_eq!(b.async_events()[3..], [(EventKind::QpFatal, late.qpn.0)]);
}

#[test]
fn a_consumer_record_ahead_of_the_producer_frees_nothing() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 4);
    cq.set_consumer_record(5);
    assert_eq!(cq.resize(8), refused(Refusal::Invalid));
    Source::new(&cq).complete(5);
    assert_eq!(a.async_events(), [(EventKind::CqError, cq.cqn.0)]);
}

#[test]
fn a_queue_that_ignores_overruns_overwrites() {
    let [a, _] = guests();
    let cq = Cq::with(&a, 4, |cq| cq.ignore_overrun = true);
    Source::new(&cq).complete(12);
    assert_eq!(
        (indices(cq.poll()), a.async_events()),
        (vec![8, 9, 10, 11], vec![])
    );
}

#[test]
fn resizing_keeps_the_unread_entries_in_order() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 8);
    let (mut source, mut expected) = (Source::new(&cq), 0..);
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
            indices(cq.take(taken)),
            Vec::from_iter(expected.by_ref().take(taken))
        );
    }
    assert_eq!((cq.poll(), a.async_events()), (vec![], vec![]));
    source.complete(2);
    assert_eq!(a.async_events(), [(EventKind::CqError, cq.cqn.0)]);
}

#[test]
fn a_long_resize_takes_the_entries_that_come_meanwhile() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 8192);
    let mut source = Source::new(&cq);
    source.complete(4000);
    // They fit when the command starts, but not when it would end.
    source.announce(200);
    assert_eq!(cq.resize(4096), refused(Refusal::Invalid));
    source.announce(1000);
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
    let mut source = Source::new(&cq);
    source.complete(4000);
    order(&a, REFUSE, 1);
    cq.resize(16_384).unwrap();
    assert_eq!(cq.resize(4096), refused(Refusal::Exhausted));
    assert_eq!(indices(cq.poll()), Vec::from_iter(0..4000));
}

#[test]
fn a_refused_resize_changes_nothing() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 8);
    let (mut source, ring) = (Source::new(&cq), Area::new(&a, Depth::fixed::<8>()).ring);
    source.complete(5);
    assert_eq!(cq.resize(4), refused(Refusal::Invalid));
    for (cqn, ring, refusal) in [
        (Cqn(999), ring, Refusal::Missing),
        (cq.cqn, PagedRing { pages: 1, ..ring }, Refusal::Invalid),
        (
            cq.cqn,
            PagedRing {
                depth: Depth::fixed::<21>(),
                pages: u16::MAX,
                ..ring
            },
            Refusal::Invalid,
        ),
        (
            cq.cqn,
            PagedRing {
                address: DmaAddress(8),
                ..ring
            },
            Refusal::Fault,
        ),
    ] {
        assert_eq!(a.command(ResizeCq { cqn, ring }), refused(refusal));
    }
    source.complete(3);
    assert_eq!(indices(cq.poll()), Vec::from_iter(0..8));
}

#[test]
fn arming_before_polling_does_not_repeat_an_event() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 16);
    let mut source = Source::new(&cq);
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
    let (mut source, cqn) = (Source::new(&cq), cq.cqn);
    let events_after = |micros| {
        a.run_for(Duration::from_micros(micros));
        a.completion_events(0).len()
    };
    a.must(ModerateCq {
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

    // Entries that came before it was armed count too.
    source.complete(2);
    cq.arm(false);
    assert_eq!(events_after(0), 2);
    source.complete(1);
    assert_eq!((events_after(0), a.interrupts(1)), (3, 1));
    assert!(a.adapter_has_no_timer());
}

#[test]
fn an_adaptive_queue_gathers_a_stream_and_hardly_delays_a_lone_request() {
    const ENTRIES: u32 = 1000;
    for streams in [true, false] {
        let [a, _] = guests();
        let cq = Cq::with(&a, 64, |cq| cq.adaptive = true);
        let mut source = Source::new(&cq);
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
                a.ring(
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
fn a_held_event_is_raised_by_a_change_and_dropped_with_its_queue() {
    let [a, _] = guests();
    let cq = Cq::new(&a, 64);
    let (mut source, cqn) = (Source::new(&cq), cq.cqn);
    let mut events_with = |count, period| {
        a.must(ModerateCq { cqn, count, period });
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
    a.must(DestroyQp { qpn: source.qp.qpn });
    a.must(DestroyCq { cqn });
    assert!(a.adapter_has_no_timer());
    assert_eq!(
        a.command(ModerateCq {
            cqn,
            count: 0,
            period: 0
        }),
        refused(Refusal::Missing)
    );
}

#[test]
fn timestamps_are_on_the_clock_that_a_context_reads() {
    let [a, _] = guests();
    let (stamped, plain) = (Cq::with(&a, 4, |cq| cq.timestamps = true), Cq::new(&a, 4));
    let mut sources = [&stamped, &plain].map(Source::new);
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
