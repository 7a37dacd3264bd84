// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The engine's report, which the adapter prints on SIGUSR1.

use ferrule_hw::cqe::Status;
use ferrule_testing::base::{Privilege, connect};
use ferrule_testing::setup::guests;
use ferrule_testing::wr::rdma_write;

#[test]
fn qps_and_counters_are_shown_under_their_port() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    assert_eq!(
        ours.execute(rdma_write(a.pattern_mr(100), b.alloc_mr(100))),
        Status::Success
    );
    let report = a.report();
    let (first, second) = report.split_once("port 02:00:00:00:00:01").unwrap();
    assert!(first.contains("  tx_bytes_cnt: 100\n"), "{report}");
    assert!(first.ends_with("  qp 2: Reliable, ReadyToSend, to qp 2 at 02:00:00:00:00:01\n"));
    assert!(second.contains("  rx_bytes_cnt: 100\n") && !second.contains("tx_bytes_cnt"));
}
