// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A device misbehaves only if sabotage is enabled, and only for the guest that orders it.

use ferrule_engine::Request;
use ferrule_hw::cmd::{CommandError, DeregisterRegion, QueryDevice, QueryFirmware, Service};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::regs;
use ferrule_testing::extended::{Qp, Srq};
use ferrule_testing::guest::{Guest, PD, refused};
use ferrule_testing::paging::PagedMr;
use ferrule_testing::setup::{Setup, guests, guests_on};

const BEHAVE: u32 = 0;
pub(super) const REFUSE: u32 = 1;
const DIE: u32 = 3;
const INVENT_EVENTS: u32 = 8;

pub(super) fn order(guest: &Guest, what: u32, argument: u32) -> u64 {
    guest.request(Request::Sabotage(Some((argument << 8) | what)))
}

#[test]
fn orders_are_ignored_unless_sabotage_is_enabled() {
    let [a, _] = guests();
    for what in 0..=0xff {
        assert_eq!(order(&a, what, 0), 0);
        a.exec(QueryDevice);
    }
    assert_eq!(a.async_events(), []);
    assert_eq!(a.read_register(regs::STATUS), regs::INIT);
}

#[test]
fn one_command_is_refused_and_a_heartbeat_does_not_count() {
    let [a, b] = guests_on(Setup {
        sabotage: true,
        ..Setup::LOCAL
    });
    a.exec(QueryFirmware);
    assert_eq!(order(&a, REFUSE, 1), 1 << 31);
    a.exec(QueryDevice);
    a.exec(QueryFirmware);
    b.exec(QueryDevice);
    assert_eq!(a.try_exec(QueryDevice), refused(CommandError::Exhausted));
    assert_eq!(a.request(Request::Sabotage(None)), 0);
    a.exec(QueryDevice);
}

#[test]
fn objects_are_counted() {
    let [a, _] = guests_on(Setup {
        sabotage: true,
        ..Setup::LOCAL
    });
    let in_device = crate::device_memory::register(&a, 0, 8).1;
    let mrs = [a.alloc_mr(8), PagedMr::new(&a).sge(0, 8), in_device];
    assert_eq!(a.request(Request::Sabotage(None)), 3);
    for mr in mrs {
        a.exec(DeregisterRegion { key: mr.key });
    }
    assert_eq!(a.request(Request::Sabotage(None)), 0);
}

#[test]
fn a_dead_device_does_not_affect_the_others() {
    let [a, b] = guests_on(Setup {
        sabotage: true,
        ..Setup::LOCAL
    });
    order(&a, DIE, 0);
    assert_eq!(a.read_register(regs::STATUS), u32::MAX);
    b.exec(QueryDevice);
    order(&a, BEHAVE, 0);
    assert_eq!(a.read_register(regs::STATUS), regs::RESET);
}

#[test]
fn spurious_events_match_the_kinds_of_their_queues() {
    let [a, _] = guests_on(Setup {
        sabotage: true,
        ..Setup::LOCAL
    });
    let srq = Srq::new(&a, PD);
    let qp = Qp::with_srq(&srq, Service::Reliable);
    order(&a, INVENT_EVENTS, 0);
    let expected = [
        (EventKind::QpFatal, qp.qpn.0),
        (EventKind::Established, qp.qpn.0),
        (EventKind::SendDrained, qp.qpn.0),
        (EventKind::LastWqeReached, qp.qpn.0),
        (EventKind::SrqLimit, srq.srqn.0),
        (EventKind::SrqError, srq.srqn.0),
        (EventKind::CqError, qp.cq.cqn.0),
    ];
    assert_eq!(a.async_events(), expected);
}
