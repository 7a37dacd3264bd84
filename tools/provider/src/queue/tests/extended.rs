// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the features that only extended queues have.

use super::*;
use crate::sys::ibv_qp_cap;
use ferrule_hw::{extended::decode_receive, queue::Geometry};

const FORMAT: Format = Format::Extended;

fn buffers(address: u64, count: u32) -> impl ExactSizeIterator<Item = Sge> {
    (0..count).map(move |length| Sge {
        address,
        length,
        key: Key(7),
    })
}

fn shared_geometry(requests: u32) -> Geometry {
    limits(FORMAT).shared(requests, 1).unwrap().0
}

pub(super) fn shared(doorbells: &Doorbells, requests: u32) -> SharedQueue<'_> {
    SharedQueue::new(doorbells, shared_geometry(requests), None).unwrap()
}

pub(super) fn qp_with_srq<'a>(
    doorbells: &'a Doorbells,
    qpn: u32,
    shared: &'a SharedQueue<'a>,
) -> QueuePair<'a> {
    let wanted = four_each_way(FORMAT);
    qp_with(doorbells, qpn, Service::Reliable, &wanted, Some(shared))
}

/// Posts SRQ WQEs whose buffer addresses equal their `wr_id`s.
pub(super) fn post_srq(shared: &SharedQueue<'_>, mut ids: Range<u64>) -> Result {
    shared.post(|queue, ring| ids.try_for_each(|id| Ok(queue.post(ring, id, buffers(id, 1))?)))
}

/// Returns the tag and the buffer address of the SRQ WQE at the free-running `index`.
fn taken(shared: &SharedQueue<'_>, index: usize) -> (u16, u64) {
    let place = index % shared.geometry().requests() as usize;
    let entry = decode_receive(&entry(&shared.lock().ring.ring(0), 0, place));
    (entry.tag, entry.buffers.unwrap().sges()[0].address)
}

pub(super) fn add(batch: &mut Batch<'_, '_>, ids: Range<u64>) {
    ids.for_each(|id| batch.add(|queue, ring| Ok(queue.post(ring, id, &SHORT)?)));
}

#[test]
fn a_receive_has_up_to_sixteen_buffers() {
    let doorbells = doorbells(FORMAT);
    let pair = pair(&doorbells, 5);
    let post = |count| pair.receive(|queue, ring| Ok(queue.post(ring, 1, buffers(9, count))?));
    assert_eq!((post(17), post(16)), (Err(EINVAL), Ok(())));
    let entry = decode_receive(&entry(&pair.rings.ring(4096), 4, 0));
    assert!(buffers(9, 16).eq(entry.buffers.unwrap().sges().iter().copied()));
}

#[test]
fn a_queue_of_no_requests_is_always_full() {
    let doorbells = doorbells(FORMAT);
    let room = |requests| if requests == 0 { Err(ENOMEM) } else { Ok(()) };
    for (max_send_wr, max_recv_wr) in [(0, 1), (1, 0), (0, 0)] {
        let wanted = ibv_qp_cap {
            max_send_wr,
            max_recv_wr,
            ..Default::default()
        };
        let pair = qp_with(&doorbells, 5, Service::Reliable, &wanted, None);
        assert_eq!(send(&pair, 0..1), room(max_send_wr));
        assert_eq!(receive(&pair, 0..1), room(max_recv_wr));
        assert_eq!(pair.rings.ring(0).load(2) == 0xb0ff, max_recv_wr != 0);
        assert_eq!(pair.rings.address() == 0, max_send_wr + max_recv_wr == 0);
    }
}

#[test]
fn a_batch_rings_once_and_lets_its_thread_poll() {
    let doorbells = doorbells(FORMAT);
    let pair = pair(&doorbells, 5);
    let cq = Cq::new(&doorbells, &[&pair]);
    send(&pair, 10..13).unwrap();
    assert_eq!(take_doorbell(&doorbells, &pair), Some(3));

    let mut batch = pair.batch();
    add(&mut batch, 13..14);
    cq.complete(5, Source::Send, 2);
    assert_eq!(cq.poll(8), Ok(vec![12]));
    add(&mut batch, 14..17);
    assert_eq!(take_doorbell(&doorbells, &pair), None);
    assert_eq!(
        (batch.commit(), take_doorbell(&doorbells, &pair)),
        (Ok(()), Some(7))
    );
    assert_eq!(
        (pair.batch().commit(), take_doorbell(&doorbells, &pair)),
        (Ok(()), None)
    );
}

#[test]
fn a_batch_that_fails_or_is_dropped_leaves_nothing() {
    let doorbells = doorbells(FORMAT);
    let pair = pair(&doorbells, 5);
    let cq = Cq::new(&doorbells, &[&pair]);
    send(&pair, 10..11).unwrap();
    add(&mut pair.batch(), 20..23);
    let mut batch = pair.batch();
    add(&mut batch, 30..34);
    batch.fail();
    assert_eq!(batch.commit(), Err(ENOMEM));
    assert_eq!(
        (take_doorbell(&doorbells, &pair), records(&pair)[0]),
        (Some(1), work_doorbell(5, 1))
    );

    send(&pair, 40..43).unwrap();
    (0..2).for_each(|index| cq.complete(5, Source::Send, index));
    assert_eq!(cq.poll(8), Ok(vec![10, 40]));
    pair.set_readiness(Readiness::Receives);
    assert_eq!(pair.batch().commit(), Err(EINVAL));
}

#[test]
fn qps_complete_srq_wqes_in_any_order() {
    let doorbells = doorbells(FORMAT);
    let shared = shared(&doorbells, 4);
    let pairs = [5, 6].map(|qpn| qp_with_srq(&doorbells, qpn, &shared));
    let cq = Cq::new(&doorbells, &pairs.each_ref());
    assert_eq!(receive(&pairs[0], 0..1), Err(EINVAL));
    assert_eq!(post_srq(&shared, 0..5), Err(ENOMEM));
    assert_eq!(words(&shared.record)[0], 4);

    // One QP holds the first WQE while the other goes around the ring many times.
    let (held, _) = taken(&shared, 0);
    for index in 1..100 {
        let (tag, id) = taken(&shared, index);
        cq.complete(6, Source::Srq, tag);
        assert_eq!((id, cq.poll(8)), (index as u64, Ok(vec![id])));
        post_srq(&shared, id + 3..id + 4).unwrap();
    }
    (0..2).for_each(|_| cq.complete(5, Source::Srq, held));
    assert_eq!((cq.poll(8), cq.poll(8)), (Ok(vec![0]), Err(EIO)));
}

#[test]
fn detaching_a_qp_frees_the_srq_wqes_that_it_completed() {
    let doorbells = doorbells(FORMAT);
    let shared = shared(&doorbells, 4);
    let pairs = [5, 6, 7].map(|qpn| qp_with_srq(&doorbells, qpn, &shared));
    let cq = Cq::new(&doorbells, &pairs.each_ref());
    post_srq(&shared, 0..4).unwrap();
    for (index, qpn) in [5, 6, 7, 5].into_iter().enumerate() {
        cq.complete(qpn, Source::Srq, taken(&shared, index).0);
    }
    cq.queue.detach(&pairs[0]);
    cq.queue.purge(&pairs[2]);
    assert_eq!(words(&cq.queue.record)[1], 3);
    assert_eq!(
        (post_srq(&shared, 4..7), post_srq(&shared, 7..8)),
        (Ok(()), Err(ENOMEM))
    );
    assert_eq!(cq.poll(8), Ok(vec![1]));
}

#[test]
fn an_srq_keeps_its_wqes_across_a_resize() {
    let doorbells = doorbells(FORMAT);
    let shared = shared(&doorbells, 4);
    let pair = qp_with_srq(&doorbells, 5, &shared);
    let cq = Cq::new(&doorbells, &[&pair]);
    let finish = |indices: Range<usize>| {
        indices.for_each(|index| cq.complete(5, Source::Srq, taken(&shared, index).0));
        cq.poll(16).unwrap()
    };
    post_srq(&shared, 0..3).unwrap();
    assert_eq!(finish(0..3), [0, 1, 2]);
    post_srq(&shared, 3..7).unwrap();

    assert_eq!(shared.resize(shared_geometry(2), |_| Ok(())), Err(EINVAL));
    assert_eq!(shared.resize(shared_geometry(8), |_| Err(EIO)), Err(EIO));
    assert_eq!(post_srq(&shared, 7..8), Err(ENOMEM));
    let mut told = None;
    let command = |request| {
        told = Some(request);
        Ok(())
    };
    shared.resize(shared_geometry(8), command).unwrap();
    let ring = shared.lock().ring.address();
    assert_eq!(told.map(|told| (told.records, told.rings)), Some((0, ring)));
    assert_eq!(post_srq(&shared, 7..12), Err(ENOMEM));
    assert_eq!(finish(3..11), Vec::from_iter(3..11));
}

#[test]
fn the_consumer_record_follows_each_poll() {
    let doorbells = doorbells(FORMAT);
    let pair = pair(&doorbells, 5);
    let cq = Cq::new(&doorbells, &[&pair]);
    receive(&pair, 0..3).unwrap();
    (0..3).for_each(|index| cq.complete(5, Source::Receive, index));
    let records = [2, 2, 2].map(|room| cq.poll(room).map(|_| words(&cq.queue.record)[1]));
    assert_eq!(records, [Ok(2), Ok(3), Ok(3)]);
}

#[test]
fn a_resized_completion_queue_carries_on_from_any_lap() {
    let doorbells = doorbells(FORMAT);
    let (limits, pair) = (limits(FORMAT), pair(&doorbells, 5));
    let cq = Cq::new(&doorbells, &[&pair]);
    let mut next = 0;
    for wanted in [1000, 1, 256, 1 << 20, 128] {
        let command = |entries: u32, ring: QueueRequest| {
            assert_eq!((entries, ring.records), (wanted.max(128), 0));
            assert_eq!(ring.length, entries.next_power_of_two() * 32);
            Ok(())
        };
        cq.queue.resize(&limits, wanted, command).unwrap();
        for _ in 0..333 {
            assert_eq!(cq.poll(8), Ok(vec![]));
            receive(&pair, next..next + 1).unwrap();
            cq.complete(5, Source::Receive, next.try_into().unwrap());
            assert_eq!(cq.poll(8), Ok(vec![next]));
            next += 1;
        }
    }
}

#[test]
fn a_resize_that_fails_loses_no_completion() {
    let doorbells = doorbells(FORMAT);
    let (limits, pair) = (limits(FORMAT), pair(&doorbells, 5));
    let cq = Cq::new(&doorbells, &[&pair]);
    receive(&pair, 0..3).unwrap();
    (0..3).for_each(|index| cq.complete(5, Source::Receive, index));
    for (wanted, error) in [(0, EINVAL), (2, EINVAL), ((1 << 20) + 1, EINVAL), (3, EIO)] {
        assert_eq!(
            cq.queue.resize(&limits, wanted, |_, _| Err(EIO)),
            Err(error)
        );
    }
    assert_eq!(cq.poll(8), Ok(vec![0, 1, 2]));
}
