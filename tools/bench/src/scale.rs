// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The time and the adapter's memory for many QPs and MRs.

use std::time::Instant;

use ferrule_hw::regs::Protocol;
use ferrule_testing::wr::rdma_write;

use crate::engine::drain;
use crate::flow::{Flow, context, guests};
use crate::measure::report;

/// The usual number of QPs, and of MRs, in each of the two devices.
const USUAL: u32 = 1000;

/// Creates `count` connections, each with an MR at both ends, and makes one RDMA write on each. Returns
/// the seconds that this takes, and the bytes of the heap that the two devices then hold for them.
fn connect_and_write(count: u32) -> (f64, f64) {
    let [a, b] = guests(Protocol::RoceV2, 0, None);
    let (ours, theirs) = (context(&a), context(&b));
    let start = Instant::now();
    let heap = allocation_counter::measure(|| {
        let flows = Vec::from_iter((0..count).map(|_| Flow::between(&ours, &theirs, 1)));
        let connections = Vec::from_iter(flows.into_iter().map(|flow| {
            let (from, to) = (a.pattern_mr(64), b.alloc_mr(64));
            flow.fill(1, |_| rdma_write(from, to));
            (flow, from, to)
        }));
        connections
            .iter()
            .for_each(|(flow, ..)| _ = flow.post_all());
        drain(&a);
        for (_, from, to) in connections {
            assert_eq!(b.contents(to), a.contents(from));
        }
    });
    (start.elapsed().as_secs_f64(), heap.bytes_current as f64)
}

pub(crate) fn run() {
    connect_and_write(USUAL);
    for (name, count) in [("1x", USUAL), ("10x", 10 * USUAL)] {
        let (time, memory) = connect_and_write(count);
        report(&format!("time-{name}"), time);
        report(&format!("memory-{name}"), memory);
        if count == USUAL {
            report("qp-bytes", memory / f64::from(2 * count));
        }
    }
}
