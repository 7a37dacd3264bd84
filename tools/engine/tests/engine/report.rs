// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the adapter says about itself on request.

use ferrule_hw::cqe::Status;

use ferrule_testing::base::{Mode, connect, write};
use ferrule_testing::setup::guests;

#[test]
fn queue_pairs_and_counters_are_shown_under_their_port() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    assert_eq!(
        ours.execute(write(a.message(100), b.buffer(100))),
        Status::Success
    );
    let report = a.report();
    let (first, second) = report.split_once("port 02:00:00:00:00:01").unwrap();
    assert!(first.contains("  tx_bytes_cnt: 100\n"), "{report}");
    assert!(first.ends_with("  qp 2: Reliable, ReadyToSend, to qp 2 at 02:00:00:00:00:01\n"));
    assert!(second.contains("  rx_bytes_cnt: 100\n") && !second.contains("tx_bytes_cnt"));
}
