// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An engine that runs independent pairs of devices on several threads.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use ferrule_control::Scenario;
use ferrule_engine::{Config, Engine, Handle, Nic, Request};
use ferrule_hw::cqe::Status;
use ferrule_hw::{Sge, regs};
use ferrule_testing::base::{Privilege, Qp, connect};
use ferrule_testing::guest::{Guest, mac};
use ferrule_testing::wr::{rdma_write, signaled};

/// Each pair has `WRITES` writes of this length to do. A write takes 32 rounds.
const LENGTH: u32 = 4 << 20;
const WRITES: usize = 24;
const THREADS: usize = 3;

fn six_guests() -> [Guest; 6] {
    let mut engine = Engine::new(Config::default(), || {});
    for port in 0..6 {
        let nics = [Nic::Rdma(vec![mac(port)])];
        engine.add_guest(&format!("guest{port}"), &nics).unwrap();
    }
    Guest::attach(engine)
}

/// A connection, with a buffer at each end.
struct Transfer<'g> {
    qps: [Qp<'g>; 2],
    buffers: [Sge; 2],
}

impl<'g> Transfer<'g> {
    fn new(from: &'g Guest, to: &'g Guest) -> Self {
        let buffers = [from.pattern_mr(LENGTH), to.alloc_mr(LENGTH)];
        let qps = connect(from, to, Privilege::User);
        Self { qps, buffers }
    }

    fn start(&self) {
        (0..WRITES)
            .for_each(|_| self.qps[0].post_send(rdma_write(self.buffers[0], self.buffers[1])));
    }

    fn assert_done(&self, writes: usize) {
        assert_eq!(self.qps[0].poll_statuses(), vec![Status::Success; writes]);
        let [from, to] = [0, 1].map(|end| self.qps[end].guest.contents(self.buffers[end]));
        assert!(from == to);
    }
}

fn pairs(guests: &[Guest; 6]) -> [Transfer<'_>; 3] {
    [0, 2, 4].map(|first| Transfer::new(&guests[first], &guests[first + 1]))
}

/// Starts the transfers, and steps the engine until it has no work and `meanwhile`, on another thread,
/// has returned. That starts just before the engine divides itself. Returns the number of steps.
fn run(transfers: &[Transfer<'_>], meanwhile: impl FnOnce(&Handle) + Send) -> usize {
    transfers.iter().for_each(Transfer::start);
    let ((handle, inbox), is_done) = (ferrule_engine::channel(), AtomicBool::new(false));
    transfers[0].qps[0].guest.with_engine(|engine| {
        // The engine observes 64 rounds before it divides itself.
        engine.set_threads(NonZeroUsize::new(THREADS).unwrap());
        let mut steps = (0..63).filter(|_| engine.step(&inbox)).count();
        thread::scope(|scope| {
            scope.spawn(|| {
                let result = catch_unwind(AssertUnwindSafe(|| meanwhile(&handle)));
                is_done.store(true, Release);
                handle.wake();
                result.unwrap();
            });
            while !is_done.load(Acquire) || engine.deadline() == Some(Duration::ZERO) {
                steps += usize::from(engine.step(&inbox));
            }
        });
        steps
    })
}

/// A step of an undivided engine is one round.
#[test]
fn independent_pairs_run_in_a_divided_engine() {
    let guests = six_guests();
    let transfers = pairs(&guests);
    assert!(run(&transfers, |_| {}) < 32 * WRITES);
    transfers.iter().for_each(|it| it.assert_done(WRITES));
}

#[test]
fn pairs_that_share_a_device_stay_on_one_thread() {
    let guests = six_guests();
    let transfers = [0, 2].map(|from| Transfer::new(&guests[from], &guests[1]));
    assert!(run(&transfers, |_| {}) >= 32 * WRITES);
    transfers.iter().for_each(|it| it.assert_done(WRITES));
}

#[test]
fn requests_and_tasks_reach_every_device() {
    let guests = six_guests();
    let (transfers, mut statuses, mut qps) = (pairs(&guests), Vec::new(), Vec::new());
    run(&transfers, |handle| {
        for _ in 0..20 {
            statuses.extend((0..6).map(|dev| handle.call(dev, Request::Read(regs::STATUS)) & 0xff));
            let status = handle.with(|engine, now| engine.status(now)).unwrap();
            qps.extend((status.ports.into_iter()).map(|port| port.device.unwrap().qps.len()));
        }
    });
    assert_eq!(
        (statuses, qps),
        (vec![regs::INIT.into(); 120], vec![1; 120])
    );
    transfers.iter().for_each(|it| it.assert_done(WRITES));
}

#[test]
fn a_qp_between_two_parts_keeps_the_local_link() {
    let guests = six_guests();
    let (transfers, across) = (pairs(&guests), Transfer::new(&guests[2], &guests[1]));
    let write = signaled(rdma_write(across.buffers[0], across.buffers[1]));
    let ([value], page) = (
        across.qps[0].write_send_wqe(write),
        across.qps[0].pages.send,
    );
    run(&transfers, |handle| {
        handle.post(2, Request::Write64(page.offset(), value))
    });
    across.assert_done(1);
    transfers.iter().for_each(|it| it.assert_done(WRITES));
    assert!(guests.iter().all(|it| it.wire_stats().retransmissions == 0));
}

#[test]
fn a_fault_on_a_link_applies_at_once() {
    let guests = six_guests();
    let transfers = pairs(&guests);
    run(&transfers, |handle| {
        let order = Scenario::parse("order".into(), b"0 link guest3 down").unwrap();
        let action = order.timeline().next().unwrap().1.clone();
        let applied = handle.with(move |engine, now| {
            (engine.apply(&action, now)).map(|()| engine.status(now).ports[3].rx.bytes)
        });
        let later = handle.with(|engine, now| engine.status(now).ports[3].rx.bytes);
        assert_eq!(applied, later.map(Ok));
    });
    [0, 2]
        .iter()
        .for_each(|pair| transfers[*pair].assert_done(WRITES));
}

#[test]
fn a_guest_that_disconnects_harms_no_other_pair() {
    let guests = six_guests();
    let transfers = pairs(&guests);
    run(&transfers, |handle| _ = handle.call(3, Request::Disconnect));
    [0, 2]
        .iter()
        .for_each(|pair| transfers[*pair].assert_done(WRITES));
    assert_eq!(guests[3].read_register(regs::STATUS) & regs::INIT, 0);
}
