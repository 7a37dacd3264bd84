// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of what base queues do because a physical card may need it.

use super::*;
use ferrule_hw::abi::ContextReply;

#[test]
fn a_new_completion_queue_has_the_record_that_a_card_expects() {
    let doorbells = doorbells(Format::Base);
    let cq = Cq::new(&doorbells, &[]);
    assert_eq!(words(&cq.queue.record)[0], 0xff00_0003_3000_0000);
}

#[test]
fn a_qp_in_the_error_state_rejects_wqes_that_a_card_might_never_flush() {
    let doorbells = doorbells(Format::Base);
    for (state, transport) in [
        (sys::IBV_QPS_ERR, sys::IBV_TRANSPORT_IB),
        (sys::IBV_QPS_ERR, sys::IBV_TRANSPORT_IWARP),
        (sys::IBV_QPS_SQD, sys::IBV_TRANSPORT_IWARP),
    ] {
        let pair = pair(&doorbells, 5);
        pair.set_readiness(Readiness::of(state, transport, Format::Base));
        assert_eq!(
            (send(&pair, 0..1), receive(&pair, 0..1)),
            (Err(EIO), Err(EIO))
        );
        assert_eq!(records(&pair), [0, 0]);
    }
}

#[test]
fn duplicate_and_stray_completions_are_skipped() {
    let doorbells = doorbells(Format::Base);
    let pair = pair(&doorbells, 5);
    let cq = Cq::new(&doorbells, &[&pair]);
    send(&pair, 10..12).unwrap();
    for (qpn, index) in [(5, 0), (5, 0), (6, 1), (5, 9), (5, 1)] {
        cq.complete(qpn, Source::Send, index);
    }
    assert_eq!((cq.poll(8), cq.poll(8)), (Ok(vec![10, 11]), Ok(vec![])));
}

#[test]
fn the_index_of_a_receive_may_wrap_at_the_size_of_the_ring() {
    let doorbells = doorbells(Format::Base);
    let pair = pair(&doorbells, 5);
    let cq = Cq::new(&doorbells, &[&pair]);
    for lap in 0..3 {
        receive(&pair, 4 * lap..4 * lap + 4).unwrap();
        (0..4).for_each(|index| cq.complete(5, Source::Receive, index));
        assert_eq!(cq.poll(8), Ok(Vec::from_iter(4 * lap..4 * lap + 4)));
    }
}

#[test]
fn each_kind_of_send_doorbell_is_rung_where_the_stock_provider_rings_it() {
    for (kind, offset) in [(0, 5 * 128), (1, 3 * 256), (2, 5 * 128)] {
        let reply = ContextReply::decode(&[0, (3 << 32) | kind]).unwrap();
        let doorbells = Doorbells {
            shared_send_offset: reply.shared_send_offset(),
            ..doorbells(Format::Base)
        };
        send(&pair(&doorbells, 37), 0..1).unwrap();
        assert_eq!(doorbells.send.take(offset), work_doorbell(37, 1));
    }
}
