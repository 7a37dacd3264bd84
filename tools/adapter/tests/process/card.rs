// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options of the `erdma` profile.

use ferrule_hw::regs;
use vfio_user::Client;

use crate::Adapter;
use crate::pci::{Guest, read};

#[test]
fn a_trace_has_what_the_guest_did_and_a_violation_is_logged_once() {
    let mut adapter = Adapter::with(&["--trace", "trace"]);
    // This guest starts its device twice, and gives it no doorbell records.
    Guest::boot(&adapter, "pci0").assert_works();
    adapter.stop("TERM");

    let trace = std::fs::read_to_string(adapter.socket("trace")).unwrap();
    let count = |line| (trace.matches(&format!("02:00:00:00:00:00 {line}"))).count();
    assert_eq!(count("write/CMDQ_SQ_ADDR_L\n"), 2, "{trace}");
    assert_eq!(count("write/DEV_CTRL value=INIT\n"), 2, "{trace}");
    assert_eq!(count("command/QUERY_DEVICE"), 1, "{trace}");
    let violation = "violation: INIT came before each ring and record had an address";
    assert_eq!(adapter.log().matches(violation).count(), 1);
}

#[test]
fn a_variation_applies_only_on_request() {
    for (arguments, status) in [
        (["--profile", "erdma"], regs::RESET),
        (["--variation", "wrapped-indices,stale-status"], regs::INIT),
    ] {
        let adapter = Adapter::with(&arguments);
        let client = &mut Client::new(&adapter.socket("pci0")).unwrap();
        assert_eq!(read(client, regs::REGISTER_BAR, regs::STATUS), status);
    }
}
