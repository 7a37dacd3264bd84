// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The engine with its devices on the local link.

use std::num::NonZeroUsize;
use std::time::Duration;

use ferrule_hw::regs::Protocol;
use ferrule_testing::guest::Guest;
use ferrule_testing::wr::{rdma_read, rdma_write, sub_sge};
use ferrule_testing::{subnet, tcp_socket};

use crate::flow::Layout::{self, Ordered, Scattered};
use crate::flow::{Buffer, Flow, context, guests};
use crate::measure::{MIB, Work, compare, copy, copy_scattered, rate, report};

/// The number of WQEs that a QP has outstanding, which is perftest's default.
const DEPTH: u32 = 128;
const MEDIUM: u32 = 64 << 10;
/// The number of QPs in the comparison with one.
const MANY: u32 = 1000;
/// The size of a small message, and of the buffer that small messages cycle through, as in perftest.
const SMALL: [u32; 2] = [64, 4096];

/// Runs the engine's event loop until it has no work.
pub(crate) fn drain(guest: &Guest) {
    let (_handle, inbox) = ferrule_engine::channel();
    guest.with_engine(
        |engine| while engine.deadline() == Some(Duration::ZERO) && engine.step(&inbox) {},
    );
}

/// Passes the work of running the whole SQs of `flows` to `measure`. A message counts as `weight`.
fn with_messages<T>(
    guest: &Guest,
    flows: &[Flow<'_>],
    weight: u32,
    measure: impl FnOnce(Work<'_>) -> T,
) -> T {
    let result = measure(&|| {
        let messages: u64 = flows.iter().map(Flow::post_all).sum();
        drain(guest);
        messages * u64::from(weight)
    });
    flows.iter().for_each(Flow::verify);
    result
}

/// Keeps the SQs of `flows` busy, and returns the millions of messages a second.
fn message_rate(guest: &Guest, flows: &[Flow<'_>]) -> f64 {
    with_messages(guest, flows, 1, |work| rate(work))
}

/// Passes RDMA writes or reads of `length` bytes on one QP to `measure`.
fn transfer(
    protocol: Protocol,
    length: u32,
    reading: bool,
    layout: Layout,
    measure: &dyn Fn(Work<'_>),
) {
    let [a, b] = guests(protocol, 0, None);
    let (ours, theirs) = (context(&a), context(&b));
    let (from, to) = if reading { (&b, &a) } else { (&a, &b) };
    let (from, to) = (
        Buffer::filled(from, length, layout),
        Buffer::new(to, length, layout),
    );
    let flow = match protocol {
        Protocol::RoceV2 => Flow::between(&ours, &theirs, DEPTH),
        Protocol::InfiniBand => {
            subnet::activate([&a, &b]);
            let (own, peer) = (Flow::new(&ours, DEPTH), Flow::new(&theirs, 1));
            own.connect(subnet::path_to(&b), peer.qpn);
            peer.connect(subnet::path_to(&a), own.qpn);
            own
        }
        Protocol::Iwarp => {
            let (own, peer) = (Flow::new(&ours, DEPTH), Flow::new(&theirs, 1));
            tcp_socket::link([(&a, own.qpn), (&b, peer.qpn)]);
            own
        }
    };
    let operation = if reading { rdma_read } else { rdma_write };
    flow.fill(1, |_| operation(from.sge, to.sge));
    with_messages(&a, &[flow], length, measure);
    to.verify();
}

/// Passes the work of `count` QPs with `depth` WQEs each to `measure`. Together they write each of
/// [`MANY`] buffers in turn.
fn shared_footprint(count: u32, depth: u32, measure: &dyn Fn(Work<'_>)) {
    let [a, b] = guests(Protocol::RoceV2, 0, None);
    let (ours, theirs) = (context(&a), context(&b));
    let (from, to) = (
        Buffer::filled(&a, MANY * MEDIUM, Ordered),
        Buffer::new(&b, MANY * MEDIUM, Ordered),
    );
    let flows = Vec::from_iter((0..count).map(|number| {
        let flow = Flow::between(&ours, &theirs, depth);
        flow.fill(1, |index| {
            let offset = ((number * depth + index) % MANY * MEDIUM).into();
            rdma_write(
                sub_sge(from.sge, offset, MEDIUM),
                sub_sge(to.sge, offset, MEDIUM),
            )
        });
        flow
    }));
    with_messages(&a, &flows, MEDIUM, measure);
    to.verify();
}

/// Calls `run` with a QP that has an SQ full of small writes, and returns its result.
pub(crate) fn with_small_writes<T>(
    (depth, signal_every): (u32, u32),
    run: impl FnOnce(&Guest, Flow<'_>) -> T,
) -> T {
    let ([length, cycle], [a, b]) = (SMALL, guests(Protocol::RoceV2, 0, None));
    let (ours, theirs) = (context(&a), context(&b));
    let (from, to) = (
        Buffer::filled(&a, cycle, Ordered),
        Buffer::new(&b, cycle, Ordered),
    );
    let flow = Flow::between(&ours, &theirs, depth);
    flow.fill(signal_every, |index| {
        let offset = (index * length % cycle).into();
        rdma_write(
            sub_sge(from.sge, offset, length),
            sub_sge(to.sge, offset, length),
        )
    });
    let result = run(&a, flow);
    to.verify();
    result
}

pub(crate) fn run() {
    use Protocol::{InfiniBand, Iwarp, RoceV2};
    compare(&[
        ("memcpy", &|then| copy(MIB, then)),
        ("write-1m", &|then| {
            transfer(RoceV2, MIB, false, Ordered, then)
        }),
        ("read-1m", &|then| {
            transfer(RoceV2, MIB, true, Ordered, then)
        }),
        ("memcpy-scattered", &|then| copy_scattered(MIB, then)),
        ("write-1m-scattered", &|then| {
            transfer(RoceV2, MIB, false, Scattered, then)
        }),
        ("write-64k", &|then| {
            transfer(RoceV2, MEDIUM, false, Ordered, then)
        }),
        ("iwarp-write-64k", &|then| {
            transfer(Iwarp, MEDIUM, false, Ordered, then)
        }),
        ("ib-write-64k", &|then| {
            transfer(InfiniBand, MEDIUM, false, Ordered, then)
        }),
    ]);
    // One pass over the many QPs takes about as long as a whole figure should.
    for (name, count, depth) in [
        ("one-qp", 1, 1024),
        ("many-qps", MANY, 16),
        ("many-qps-one-wqe", MANY, 1),
    ] {
        shared_footprint(count, depth, &|work| report(name, rate(work)));
    }
    let small = with_small_writes((1024, 100), |guest, flow| message_rate(guest, &[flow]));
    report("write-64", small);
}

pub(crate) fn threads() {
    let guests: [Guest; 4] = guests(Protocol::RoceV2, 0, None);
    let contexts = guests.each_ref().map(context);
    let buffers = [0, 2].map(|at| {
        (
            Buffer::filled(&guests[at], MIB, Ordered),
            Buffer::new(&guests[at + 1], MIB, Ordered),
        )
    });
    let flows = [0, 1].map(|pair| {
        let flow = Flow::between(&contexts[2 * pair], &contexts[2 * pair + 1], 2048);
        let (from, to) = &buffers[pair];
        flow.fill(1, |_| rdma_write(from.sge, to.sge));
        flow
    });
    let one = NonZeroUsize::MIN;
    for (name, threads) in [("two-threads", one.saturating_add(1)), ("one-thread", one)] {
        guests[0].with_engine(|engine| engine.set_threads(threads));
        report(name, message_rate(&guests[0], &flows) * f64::from(MIB));
        buffers.iter().for_each(|(_, to)| to.verify());
    }
}
