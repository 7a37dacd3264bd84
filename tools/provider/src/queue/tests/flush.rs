// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the software flush, which the provider does once the driver has set a CQ's status word.

use super::{
    extended::{add, post_srq, qp_with_srq, shared},
    *,
};
use std::sync::atomic::Ordering;

const FLUSHED: u32 = sys::IBV_WC_WR_FLUSH_ERR;

/// Sets the CQ's status word, as the driver does when the adapter fails.
fn set_cq_status(cq: &Cq<'_, '_>) {
    let [_, _, status, _] = cq.queue.record.words();
    status.store(1, Ordering::Release);
}

/// Polls every completion, and returns the `wr_id`, QP number and status of each.
fn drain(cq: &Cq<'_, '_>) -> Vec<(u64, u32, u32)> {
    let mut found = vec![(0, 0, 0); 64];
    let put = |place: &mut _, wc: ibv_wc, _| *place = (wc.wr_id, wc.qp_num, wc.status);
    let polled = cq.queue.poll(&mut found, put).unwrap();
    found.truncate(polled);
    found
}

#[test]
fn the_adapters_last_completions_come_first_and_the_rest_are_flushed_in_order() {
    let doorbells = doorbells(Format::Base);
    let (first, second) = (pair(&doorbells, 5), pair(&doorbells, 6));
    let cq = Cq::new(&doorbells, &[&first, &second]);
    send(&first, 10..13).unwrap();
    receive(&first, 20..21).unwrap();
    receive(&second, 30..32).unwrap();
    assert_eq!(drain(&cq), []);

    cq.complete(5, Source::Send, 0);
    set_cq_status(&cq);
    let expected = [
        (10, 5, sys::IBV_WC_SUCCESS),
        (11, 5, FLUSHED),
        (12, 5, FLUSHED),
        (20, 5, FLUSHED),
        (30, 6, FLUSHED),
        (31, 6, FLUSHED),
    ];
    assert_eq!(drain(&cq), expected);
    assert_eq!(drain(&cq), []);

    send(&first, 13..14).unwrap();
    assert_eq!(drain(&cq), [(13, 5, FLUSHED)]);
}

#[test]
fn each_side_is_flushed_to_its_own_completion_queue() {
    let doorbells = doorbells(Format::Base);
    let pair = pair(&doorbells, 5);
    let (sends, receives) = (Cq::new(&doorbells, &[]), Cq::new(&doorbells, &[]));
    sends.queue.attach(&pair, &[Side::Send]).unwrap();
    receives.queue.attach(&pair, &[Side::Receive]).unwrap();
    send(&pair, 10..11).unwrap();
    receive(&pair, 20..21).unwrap();

    set_cq_status(&sends);
    set_cq_status(&receives);
    assert_eq!(drain(&receives), [(20, 5, FLUSHED)]);
    assert_eq!(drain(&sends), [(10, 5, FLUSHED)]);
}

#[test]
fn a_batch_is_not_flushed_until_it_is_complete() {
    let doorbells = doorbells(Format::Extended);
    let pair = pair(&doorbells, 5);
    let cq = Cq::new(&doorbells, &[&pair]);
    send(&pair, 10..11).unwrap();
    set_cq_status(&cq);

    let mut batch = pair.batch();
    add(&mut batch, 11..13);
    assert_eq!(drain(&cq), [(10, 5, FLUSHED)]);
    assert_eq!(batch.commit(), Ok(()));
    assert_eq!(drain(&cq), [(11, 5, FLUSHED), (12, 5, FLUSHED)]);
}

#[test]
fn srq_wqes_are_flushed_once() {
    let doorbells = doorbells(Format::Extended);
    let shared = shared(&doorbells, 4);
    let pairs = [5, 6].map(|qpn| qp_with_srq(&doorbells, qpn, &shared));
    let cq = Cq::new(&doorbells, &[&pairs[0], &pairs[1]]);
    post_srq(&shared, 10..13).unwrap();

    set_cq_status(&cq);
    let mut flushed = drain(&cq);
    flushed.sort_unstable();
    assert_eq!(flushed, [10, 11, 12].map(|id| (id, 5, FLUSHED)));
    assert_eq!(drain(&cq), []);
}
