// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `erdma` profile reports what no reference does, and plays its variations.

use ferrule_hw::cmd::{
    Capabilities, ConfigureDevice, DeregisterRegion, DestroyQp, Doorbells, IwarpState,
    ModifyIwarpQp, QpState, QueryDevice, QueryFirmware, Reflush, RegionKind, RegisterRegion, Reply,
    Service,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::{self, CompletionDoorbell};
use ferrule_hw::regs::{self, Protocol};
use ferrule_hw::sqe::{Operation, Registration};
use ferrule_hw::{Key, Sge};

use ferrule_device::Profile;
use ferrule_device::Variation;
use ferrule_engine::Request;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{ALLOC, Mode, Qp, connect, send, signaled};
use ferrule_testing::guest::ENABLE;
use ferrule_testing::guest::{EVERYTHING, Guest, pattern, refused};
use ferrule_testing::setup::{Setup, guests, guests_on};

const CARD: Setup = Setup {
    profile: Profile::Erdma,
    ..Setup::LOCAL
};

fn violations(guest: &Guest) -> Vec<String> {
    let report = guest.report();
    let lines = report
        .lines()
        .filter_map(|line| line.strip_prefix("  violation: "));
    lines.map(Into::into).collect()
}

#[track_caller]
fn assert_violation(guest: &Guest, text: &str) {
    let seen = violations(guest);
    assert!(seen.len() == 1 && seen[0].contains(text), "{seen:?}");
}

/// Rings for a receive where upstream's driver has the stock provider ring.
fn ring_receive(qp: &Qp<'_>, word: [u64; 1]) {
    let offset = qp.pages.rung_for_receives().offset() + doorbell::receive_offset(qp.qpn);
    qp.guest.ring(offset, word);
}

fn ring_arm(qp: &Qp<'_>, word: [u64; 1]) {
    let offset = qp.pages.rung_for_completions().offset() + doorbell::completion_offset(qp.cq.cqn);
    qp.guest.ring(offset, word);
}

/// Sends a message between two queue pairs of a process, as the references would.
fn exchange(ours: &Qp<'_>, theirs: &Qp<'_>) {
    let sink = theirs.guest.buffer(100);
    ring_receive(theirs, theirs.prepare_receive(sink));
    ours.post(send(ours.guest.message(100)));
    ours.guest.run();
    assert_eq!(theirs.guest.contents(sink), pattern(100));
}

#[test]
fn what_the_references_do_is_no_violation() {
    let [a, b] = guests_on(CARD);
    let [ours, theirs] = connect(&a, &b, Mode::User);
    ring_arm(&theirs, theirs.prepare_arm(false));
    exchange(&ours, &theirs);
    assert_eq!(b.completion_events(0), [theirs.cq.cqn]);
    ours.enter(QpState::Error);
    a.must(DestroyQp { qpn: ours.qpn });
    assert_eq!(violations(&a), [""; 0]);
}

#[test]
fn a_doorbell_on_the_page_that_has_its_name_is_lost_on_a_card_and_works_otherwise() {
    for (setup, events) in [(CARD, 0), (Setup::LOCAL, 1)] {
        let [a, b] = guests_on(setup);
        let [ours, theirs] = connect(&a, &b, Mode::User);
        theirs.arm(false);
        exchange(&ours, &theirs);
        assert_eq!(b.completion_events(0).len(), events);
        assert_eq!(violations(&b).len(), 1 - events);
    }
}

#[test]
fn each_wrong_doorbell_is_reported() {
    type Act = fn(&Qp<'_>);
    let cases: [(Act, &str); 6] = [
        (|qp| qp.receive(Sge::default()), "page that does not serve"),
        (|qp| qp.guest.ring(0x400, [1]), "page that does not serve"),
        (
            |qp| {
                qp.prepare_receive(Sge::default());
                ring_receive(qp, qp.prepare_receive(Sge::default()));
            },
            "exactly one WQE",
        ),
        (
            |qp| (0..2).for_each(|_| ring_arm(qp, qp.prepare_arm(false))),
            "did not count on",
        ),
        (
            |qp| {
                qp.guest.ring(
                    qp.pages.rung_for_completions().offset() + 4088,
                    qp.prepare_arm(false),
                )
            },
            "wrong offset",
        ),
        (
            |qp| {
                let word = qp.prepare_arm(false);
                qp.guest.store(qp.cq.record, &[0]);
                ring_arm(qp, word);
            },
            "before its record",
        ),
    ];
    for (act, text) in cases {
        let [a, b] = guests_on(CARD);
        act(&connect(&a, &b, Mode::User)[0]);
        assert_violation(&a, text);
    }
}

#[test]
fn each_wrong_command_is_reported() {
    type Act = fn(&Guest);
    let cases: [(Act, &str); 6] = [
        (|a| _ = a.command(ENABLE), "unknown to a card"),
        (|a| _ = a.submit(&[0xff << 16; 16]), "unknown to a card"),
        (
            |a| {
                a.init();
                a.must(QueryFirmware);
            },
            "before QUERY_DEVICE",
        ),
        (
            |a| {
                a.init();
                a.must(QueryDevice);
                a.must(ALLOC);
            },
            "before CONF_DEVICE",
        ),
        (
            |a| {
                a.write_register(regs::CONTROL, regs::RESET);
                a.write_register(regs::CONTROL, regs::INIT);
            },
            "INIT came before",
        ),
        (
            |a| {
                let qpn = Qp::new(a, Service::Reliable, Mode::Kernel).qpn;
                a.must(DestroyQp { qpn });
            },
            "before it had been moved to ERROR",
        ),
    ];
    for (act, text) in cases {
        let [a, _] = guests_on(CARD);
        act(&a);
        assert_violation(&a, text);
    }
}

#[test]
fn a_first_record_is_zero_or_has_the_counters_before_the_first_doorbell() {
    let [a, _] = guests_on(CARD);
    let qp = Qp::new(&a, Service::Reliable, Mode::Kernel);
    let create_another = |record: [u64; 1]| {
        a.store(qp.cq.record, &record);
        let mut another = qp.created;
        another.qpn.0 = a.number();
        a.must(another);
    };
    create_another(CompletionDoorbell::before_first(qp.cq.cqn).encode());
    assert_eq!(violations(&a), [""; 0]);
    create_another([0xff << 56]);
    assert_violation(&a, "record of a new queue");
}

#[test]
fn an_iwarp_queue_pair_never_returns_to_idle_and_closes_only_a_connection() {
    for state in [IwarpState::Idle, IwarpState::Closing] {
        let [a, _] = guests_on(Setup {
            protocol: Protocol::Iwarp,
            ..CARD
        });
        let qpn = Qp::new(&a, Service::Reliable, Mode::Kernel).qpn;
        a.must(ModifyIwarpQp {
            qpn,
            state,
            ..Default::default()
        });
        assert_violation(&a, "iWARP");
    }
}

#[test]
fn a_fast_region_is_deregistered_with_its_current_key() {
    for (tag, expected) in [(0x42, 1), (0x50, 0), (0x51, 0)] {
        let [a, b] = guests_on(CARD);
        let [qp, _] = connect(&a, &b, Mode::Kernel);
        let region = RegisterRegion {
            kind: RegionKind::Fast,
            ..a.region(8, EVERYTHING)
        };
        a.must(region);
        let registration = Registration {
            page_shift: None,
            key: Key::new(region.key.index(), 0x50),
            start: region.start,
            length: 8,
            access: EVERYTHING,
            pages: 1,
            inline: None,
        };
        assert_eq!(
            qp.execute(Operation::Register(registration)),
            Status::Success
        );
        a.must(DeregisterRegion {
            key: Key::new(region.key.index(), tag),
        });
        assert_eq!(violations(&a).len(), expected);
    }
}

#[test]
fn what_is_posted_to_a_failed_queue_pair_waits_for_reflush() {
    let [a, b] = guests_on(CARD);
    let [qp, _] = connect(&a, &b, Mode::Kernel);
    qp.enter(QpState::Error);
    qp.post(send(a.message(8)));
    assert_eq!(qp.statuses(), []);
    a.must(Reflush {
        qpn: qp.qpn,
        send_producer: qp.sends.get(),
        receive_producer: 0,
    });
    assert_eq!(qp.statuses(), [Status::Flushed]);
}

#[test]
fn doorbell_pages_are_counted_in_the_size_that_the_driver_gives() {
    for page_shift in [14, 16] {
        let [a, b] = guests();
        a.must(ConfigureDevice {
            page_shift: Some(page_shift),
        });
        for mode in [Mode::Kernel, Mode::User] {
            let [ours, theirs] = connect(&a, &b, mode);
            theirs.receive(b.buffer(8));
            let word = ours.prepare(signaled(send(a.message(8))));
            a.ring(ours.pages.send.offset_in(1 << page_shift), word);
            assert_eq!(ours.statuses(), [Status::Success]);
        }
        let smaller = ConfigureDevice {
            page_shift: Some(12),
        };
        assert_eq!(a.command(smaller), refused(Refusal::Busy));
    }
}

fn card_with(variation: Variation) -> [Guest; 2] {
    let variations = [variation].into_iter().collect();
    guests_on(Setup { variations, ..CARD })
}

#[test]
fn a_card_without_extend_db_says_so_and_refuses_its_commands() {
    let [a, _] = card_with(Variation::NoExtendDb);
    assert!(
        !Capabilities::decode(&a.must(QueryDevice))
            .unwrap()
            .context_doorbells
    );
    assert_eq!(a.command(ALLOC), refused(Refusal::Invalid));
    assert_violation(&a, "EXTEND_DB");
}

#[test]
fn shared_doorbells_are_the_same_for_every_context() {
    let [a, _] = card_with(Variation::SharedDoorbells);
    let pages = || Doorbells::decode(&a.must(ALLOC)).unwrap();
    assert_eq!(pages(), pages());
}

#[test]
fn the_index_of_a_reply_may_wrap_at_the_size_of_the_ring() {
    let [a, _] = card_with(Variation::WrappedIndices);
    let Reply { index, .. } = a.reply_to(QueryDevice);
    // The five commands of the probe have filled the ring of four once.
    assert_eq!(index, 4);
}

#[test]
fn the_first_completion_is_followed_by_a_duplicate_or_a_stray() {
    for (variation, is_same) in [
        (Variation::DuplicateCompletions, true),
        (Variation::StrayCompletions, false),
    ] {
        let [a, b] = card_with(variation);
        let [ours, theirs] = connect(&a, &b, Mode::User);
        exchange(&ours, &theirs);
        let [first, second] = ours.poll()[..] else {
            panic!("{variation:?} added no completion");
        };
        assert_eq!((first.qpn, first == second), (ours.qpn, is_same));
        exchange(&ours, &theirs);
        assert_eq!(ours.statuses(), [Status::Success]);
    }
}

#[test]
fn a_destruction_works_at_the_third_attempt() {
    let [a, _] = card_with(Variation::RefusedDestroy);
    let key = a.buffer(8).key;
    let outcomes = [(); 4].map(|()| a.command(DeregisterRegion { key }));
    let busy = refused(Refusal::Busy);
    assert_eq!(
        outcomes,
        [busy, busy, Ok([0; 2]), refused(Refusal::Missing)]
    );
}

#[test]
fn a_stale_card_claims_to_run_until_it_is_reset() {
    let [a, _] = card_with(Variation::StaleStatus);
    a.write_register(regs::CONTROL, regs::RESET);
    a.start();
    a.request(Request::BusMaster(false));
    assert_eq!(a.read_register(regs::STATUS), regs::INIT);
    assert_eq!(a.read_register(regs::VERSION), regs::VERSION_NEEDING_RESET);
    a.write_register(regs::CONTROL, regs::RESET);
    assert_eq!(a.read_register(regs::STATUS), regs::RESET);
}
