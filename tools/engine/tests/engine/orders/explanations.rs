// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sentences that explain failed requests.

use ferrule_hw::cqe::Status;
use ferrule_hw::regs::Protocol;
use ferrule_hw::{Access, Key, Sge};
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::guests;
use ferrule_testing::wr::{rdma_write, send, sub_sge};

use super::{connect, in_both_modes, timed, write};

#[track_caller]
fn assert_explained(guest: &Guest, port: &str, sentence: &str) {
    let errors = guest.status().errors;
    let is_it = |error: &&ferrule_control::status::Error| {
        error.port.to_string() == port && error.message == sentence
    };
    assert_eq!(
        errors.iter().filter(is_it).count(),
        1,
        "{sentence} {errors:#?}"
    );
}

#[test]
fn a_write_beyond_an_mr_names_the_key_and_both_ranges() {
    in_both_modes(|ours, theirs| {
        let there = theirs.guest.alloc_mr(100);
        ours.execute(rdma_write(ours.guest.pattern_mr(8), sub_sge(there, 96, 8)));
        let (qpn, start, key) = (theirs.qpn.0, there.address, there.key.0);
        let sentence = format!(
            "QP {qpn}: the peer's RDMA WRITE of 8 bytes at {:#x} with R_Key {key:#x} was refused: \
             the key covers only the 100 bytes at {start:#x}.",
            start + 96
        );
        assert_explained(ours.guest, "b:1", &sentence);
    });
}

#[test]
fn a_missing_access_flag_is_named() {
    in_both_modes(|ours, theirs| {
        let b = theirs.guest;
        let there = b.reg_mr(b.mr_command(8, Access::LOCAL_READ));
        ours.execute(rdma_write(ours.guest.pattern_mr(8), there));
        let errors = b.status().errors;
        let cause = "the key was made without IBV_ACCESS_REMOTE_WRITE.";
        assert!(
            errors.iter().any(|it| it.message.ends_with(cause)),
            "{errors:#?}"
        );
    });
}

#[test]
fn a_stale_local_key_names_the_request_the_sge_and_the_current_key() {
    in_both_modes(|ours, _| {
        let good = ours.guest.pattern_mr(8);
        let key = Key::new(good.key.index(), good.key.tag() ^ 1);
        assert_ne!(ours.execute(send(Sge { key, ..good })), Status::Success);
        let sentence = format!(
            "QP {}: a SEND of 8 bytes (WQE 0) failed: SGE 0 is the 8 bytes at {:#x} with L_Key \
             {:#x}, but no MR or MW has that key, although one has the key {:#x}.",
            ours.qpn.0, good.address, key.0, good.key.0
        );
        assert_explained(ours.guest, "a:1", &sentence);
    });
}

#[test]
fn a_short_receive_names_both_lengths() {
    in_both_modes(|ours, theirs| {
        theirs.post_recv(theirs.guest.alloc_mr(10));
        ours.execute(send(ours.guest.pattern_mr(64)));
        let sentence = format!(
            "QP {}: a receive failed: it has 10 bytes, and the message has at least 64.",
            theirs.qpn.0
        );
        assert_explained(ours.guest, "b:1", &sentence);
    });
}

#[test]
fn only_the_latest_errors_are_kept_and_flushed_requests_add_none() {
    let [a, b] = guests();
    a.order("link b down");
    for count in 1..=20 {
        let [ours, theirs] = connect(&a, &b, Protocol::RoceV2);
        let operation = write(&ours, &theirs, 8);
        assert_eq!(timed(&ours, operation).0, Status::RetryExceeded);
        assert_eq!(ours.execute(operation), Status::Flushed);
        let errors = a.status().errors;
        let latest = &errors.last().unwrap().message;
        assert!(
            latest.starts_with(&format!("QP {}: an RDMA WRITE", ours.qpn.0)),
            "{latest}"
        );
        assert!(latest.contains("the peer did not answer"), "{latest}");
        assert_eq!(errors.len(), count.min(16));
    }
}
