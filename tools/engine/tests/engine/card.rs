// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `erdma` profile, which reports whatever the upstream driver and the stock provider would not
//! do, and its variations.

use ferrule_device::{Profile, Variation};
use ferrule_engine::Request;
use ferrule_hw::cmd::{
    Capabilities, CommandError, ConfigureDevice, DeregisterRegion, DestroyQp, Doorbells,
    IwarpState, ModifyIwarpQp, MrType, QpState, QueryDevice, QueryFirmware, Reflush,
    RegisterRegion, Reply, Service,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::doorbell::{self, CompletionDoorbell};
use ferrule_hw::regs::{self, Protocol};
use ferrule_hw::sqe::{FastRegistration, Operation};
use ferrule_hw::{Key, Sge};
use ferrule_testing::base::{ALLOC_DOORBELLS, Privilege, Qp, connect};
use ferrule_testing::guest::{ACCESS_ALL, ENABLE_EXTENSIONS, Guest, pattern, refused};
use ferrule_testing::setup::{Setup, guests, guests_on};
use ferrule_testing::wr::{send, signaled};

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

/// Rings a receive doorbell at the address that the stock provider uses with the upstream driver.
fn ring_receive(qp: &Qp<'_>, word: [u64; 1]) {
    let offset = qp.pages.rq_doorbell_page().offset() + doorbell::receive_offset(qp.qpn);
    qp.guest.ring_doorbell(offset, word);
}

fn ring_arm(qp: &Qp<'_>, word: [u64; 1]) {
    let offset = qp.pages.cq_doorbell_page().offset() + doorbell::completion_offset(qp.cq.cqn);
    qp.guest.ring_doorbell(offset, word);
}

/// Sends a message between two user QPs, with the doorbells that the stock provider would use.
fn exchange(ours: &Qp<'_>, theirs: &Qp<'_>) {
    let sink = theirs.guest.alloc_mr(100);
    ring_receive(theirs, theirs.write_recv_wqe(sink));
    ours.post_send(send(ours.guest.pattern_mr(100)));
    ours.guest.run_until_idle();
    assert_eq!(theirs.guest.contents(sink), pattern(100));
}

#[test]
fn the_upstream_drivers_behaviour_is_no_violation() {
    let [a, b] = guests_on(CARD);
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    ring_arm(&theirs, theirs.write_arm_record(false));
    exchange(&ours, &theirs);
    assert_eq!(b.completion_events(0), [theirs.cq.cqn]);
    ours.modify_to(QpState::Error);
    a.exec(DestroyQp { qpn: ours.qpn });
    assert_eq!(violations(&a), [""; 0]);
}

#[test]
fn a_cq_doorbell_on_the_completion_page_works_except_on_a_card() {
    for (setup, events) in [(CARD, 0), (Setup::LOCAL, 1)] {
        let [a, b] = guests_on(setup);
        let [ours, theirs] = connect(&a, &b, Privilege::User);
        theirs.arm(false);
        exchange(&ours, &theirs);
        assert_eq!(b.completion_events(0).len(), events);
        assert_eq!(violations(&b).len(), 1 - events);
    }
}

#[test]
fn each_wrong_doorbell_is_reported() {
    type Action = fn(&Qp<'_>);
    let cases: [(Action, &str); 6] = [
        (
            |qp| qp.post_recv(Sge::default()),
            "page that does not serve",
        ),
        (
            |qp| qp.guest.ring_doorbell(0x400, [1]),
            "page that does not serve",
        ),
        (
            |qp| {
                qp.write_recv_wqe(Sge::default());
                ring_receive(qp, qp.write_recv_wqe(Sge::default()));
            },
            "exactly one WQE",
        ),
        (
            |qp| (0..2).for_each(|_| ring_arm(qp, qp.write_arm_record(false))),
            "did not count on",
        ),
        (
            |qp| {
                qp.guest.ring_doorbell(
                    qp.pages.cq_doorbell_page().offset() + 4088,
                    qp.write_arm_record(false),
                )
            },
            "wrong offset",
        ),
        (
            |qp| {
                let word = qp.write_arm_record(false);
                qp.guest.store(qp.cq.record, &[0]);
                ring_arm(qp, word);
            },
            "before its record",
        ),
    ];
    for (action, text) in cases {
        let [a, b] = guests_on(CARD);
        action(&connect(&a, &b, Privilege::User)[0]);
        assert_violation(&a, text);
    }
}

#[test]
fn each_wrong_command_is_reported() {
    type Action = fn(&Guest);
    let cases: [(Action, &str); 6] = [
        (|a| _ = a.try_exec(ENABLE_EXTENSIONS), "unknown to a card"),
        (
            |a| _ = a.try_exec_raw(&[0xff << 16; 16]),
            "unknown to a card",
        ),
        (
            |a| {
                a.init_device();
                a.exec(QueryFirmware);
            },
            "before QUERY_DEVICE",
        ),
        (
            |a| {
                a.init_device();
                a.exec(QueryDevice);
                a.exec(ALLOC_DOORBELLS);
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
                let qpn = Qp::new(a, Service::Reliable, Privilege::Kernel).qpn;
                a.exec(DestroyQp { qpn });
            },
            "before it had been moved to ERROR",
        ),
    ];
    for (action, text) in cases {
        let [a, _] = guests_on(CARD);
        action(&a);
        assert_violation(&a, text);
    }
}

#[test]
fn a_new_doorbell_record_must_be_zero_or_hold_the_initial_counters() {
    let [a, _] = guests_on(CARD);
    let qp = Qp::new(&a, Service::Reliable, Privilege::Kernel);
    let create_another = |record: [u64; 1]| {
        a.store(qp.cq.record, &record);
        let mut another = qp.created;
        another.qpn.0 = a.next_id();
        a.exec(another);
    };
    create_another(CompletionDoorbell::before_first(qp.cq.cqn).encode());
    assert_eq!(violations(&a), [""; 0]);
    create_another([0xff << 56]);
    assert_violation(&a, "record of a new queue");
}

#[test]
fn an_iwarp_qp_never_returns_to_idle_and_closes_only_a_connection() {
    for state in [IwarpState::Idle, IwarpState::Closing] {
        let [a, _] = guests_on(Setup {
            protocol: Protocol::Iwarp,
            ..CARD
        });
        let qpn = Qp::new(&a, Service::Reliable, Privilege::Kernel).qpn;
        a.exec(ModifyIwarpQp {
            qpn,
            state,
            ..Default::default()
        });
        assert_violation(&a, "iWARP");
    }
}

#[test]
fn a_fast_reg_mr_is_deregistered_with_its_current_key() {
    for (tag, expected) in [(0x42, 1), (0x50, 0), (0x51, 0)] {
        let [a, b] = guests_on(CARD);
        let [qp, _] = connect(&a, &b, Privilege::Kernel);
        let region = RegisterRegion {
            kind: MrType::Fast,
            ..a.mr_command(8, ACCESS_ALL)
        };
        a.exec(region);
        let registration = FastRegistration {
            page_shift: None,
            key: Key::new(region.key.index(), 0x50),
            start: region.start,
            length: 8,
            access: ACCESS_ALL,
            pages: 1,
            inline: None,
        };
        assert_eq!(
            qp.execute(Operation::Register(registration)),
            Status::Success
        );
        a.exec(DeregisterRegion {
            key: Key::new(region.key.index(), tag),
        });
        assert_eq!(violations(&a).len(), expected);
    }
}

#[test]
fn wqes_posted_in_the_error_state_wait_for_reflush() {
    let [a, b] = guests_on(CARD);
    let [qp, _] = connect(&a, &b, Privilege::Kernel);
    qp.modify_to(QpState::Error);
    qp.post_send(send(a.pattern_mr(8)));
    assert_eq!(qp.poll_statuses(), []);
    a.exec(Reflush {
        qpn: qp.qpn,
        send_producer: qp.sq_producer.get(),
        receive_producer: 0,
    });
    assert_eq!(qp.poll_statuses(), [Status::Flushed]);
}

#[test]
fn doorbell_pages_are_counted_in_the_size_that_the_driver_gives() {
    for page_shift in [14, 16] {
        let [a, b] = guests();
        a.exec(ConfigureDevice {
            page_shift: Some(page_shift),
        });
        for privilege in [Privilege::Kernel, Privilege::User] {
            let [ours, theirs] = connect(&a, &b, privilege);
            theirs.post_recv(b.alloc_mr(8));
            let word = ours.write_send_wqe(signaled(send(a.pattern_mr(8))));
            a.ring_doorbell(ours.pages.send.offset_in(1 << page_shift), word);
            assert_eq!(ours.poll_statuses(), [Status::Success]);
        }
        let smaller = ConfigureDevice {
            page_shift: Some(12),
        };
        assert_eq!(a.try_exec(smaller), refused(CommandError::Busy));
    }
}

fn card_with(variation: Variation) -> [Guest; 2] {
    let variations = [variation].into_iter().collect();
    guests_on(Setup { variations, ..CARD })
}

#[test]
fn a_card_without_extend_db_rejects_doorbell_allocation() {
    let [a, _] = card_with(Variation::NoExtendDb);
    assert!(
        !Capabilities::decode(&a.exec(QueryDevice))
            .unwrap()
            .context_doorbells
    );
    assert_eq!(a.try_exec(ALLOC_DOORBELLS), refused(CommandError::Invalid));
    assert_violation(&a, "EXTEND_DB");
}

#[test]
fn shared_doorbells_are_the_same_for_every_context() {
    let [a, _] = card_with(Variation::SharedDoorbells);
    let pages = || Doorbells::decode(&a.exec(ALLOC_DOORBELLS)).unwrap();
    assert_eq!(pages(), pages());
}

#[test]
fn the_index_of_a_reply_may_wrap_at_the_size_of_the_ring() {
    let [a, _] = card_with(Variation::WrappedIndices);
    let Reply { index, .. } = a.reply_to(QueryDevice);
    // The five commands of the probe have wrapped the queue of four once.
    assert_eq!(index, 4);
}

#[test]
fn the_first_cqe_is_followed_by_a_duplicate_or_stray_cqe() {
    for (variation, is_same) in [
        (Variation::DuplicateCompletions, true),
        (Variation::StrayCompletions, false),
    ] {
        let [a, b] = card_with(variation);
        let [ours, theirs] = connect(&a, &b, Privilege::User);
        exchange(&ours, &theirs);
        let [first, second] = ours.poll()[..] else {
            panic!("{variation:?} added no completion");
        };
        assert_eq!((first.qpn, first == second), (ours.qpn, is_same));
        exchange(&ours, &theirs);
        assert_eq!(ours.poll_statuses(), [Status::Success]);
    }
}

#[test]
fn a_destroy_command_succeeds_at_the_third_attempt() {
    let [a, _] = card_with(Variation::RefusedDestroy);
    let key = a.alloc_mr(8).key;
    let outcomes = [(); 4].map(|()| a.try_exec(DeregisterRegion { key }));
    let busy = refused(CommandError::Busy);
    assert_eq!(
        outcomes,
        [busy, busy, Ok([0; 2]), refused(CommandError::Missing)]
    );
}

#[test]
fn a_stale_card_claims_to_run_until_it_is_reset() {
    let [a, _] = card_with(Variation::StaleStatus);
    a.write_register(regs::CONTROL, regs::RESET);
    a.probe();
    a.request(Request::BusMaster(false));
    assert_eq!(a.read_register(regs::STATUS), regs::INIT);
    assert_eq!(a.read_register(regs::VERSION), regs::VERSION_NEEDING_RESET);
    a.write_register(regs::CONTROL, regs::RESET);
    assert_eq!(a.read_register(regs::STATUS), regs::RESET);
}
