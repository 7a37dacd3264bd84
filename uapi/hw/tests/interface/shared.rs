// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer side of an SRQ, tested against a model of the adapter.

use crate::{
    queues::{buffers, slots, Ring},
    seeded,
};
use ferrule_hw::{
    extended::{decode_receive, Format},
    queue::{Geometry, PostError, SharedQueue, Slot},
    sqe::ScatterList,
};
use proptest::{collection::vec, prelude::*};
use std::collections::VecDeque;

type Queue = SharedQueue<Vec<Slot>>;

fn geometry(requests: u32, sges: u32) -> Geometry {
    Geometry::for_receives(Format::Extended, requests, sges).unwrap()
}

fn queue(geometry: Geometry) -> (Ring, Queue) {
    let queue = SharedQueue::new(geometry, slots(geometry));
    (Ring::new(geometry.depth()), queue.unwrap())
}

fn resized(ring: &Ring, queue: &Queue, geometry: Geometry) -> Option<(Ring, Queue)> {
    let (to, slots) = (
        Ring::new(geometry.depth()),
        vec![Slot::default(); queue.slots_for(geometry)],
    );
    let queue = queue.resized(ring, &to, geometry, slots)?;
    Some((to, queue))
}

#[test]
fn what_does_not_fit_is_refused() {
    let base = Geometry::for_receives(Format::Base, 2, 1).unwrap();
    assert!(SharedQueue::new(base, slots(base)).is_none());
    assert!(SharedQueue::new(geometry(2, 1), slots(geometry(4, 1))).is_none());

    let (ring, mut queue) = queue(geometry(2, 3));
    assert_eq!(queue.post(&ring, 0, buffers(0, 4)), Err(PostError::TooLong));
    assert_eq!(queue.record(), 0);
    assert!(resized(&ring, &queue, geometry(2, 4)).is_none());
    assert!(queue
        .resized(&ring, &ring, geometry(1, 3), slots(geometry(1, 3)))
        .is_none());
}

#[test]
fn the_deepest_queue_fills_and_outlasts_its_16_bit_index() {
    let geometry = geometry(1 << 15, 1);
    let (ring, mut queue) = queue(geometry);
    for lap in 0..3 {
        let ids = lap << 15..(lap + 1) << 15;
        for id in ids.clone() {
            queue.post(&ring, id, buffers(id, 1)).unwrap();
        }
        assert_eq!(queue.post(&ring, 0, buffers(0, 1)), Err(PostError::Full));
        assert_eq!(queue.record(), ids.end % (1 << 16));
        for (index, id) in (0..1 << 15).zip(ids) {
            assert_eq!(
                queue.retire(decode_receive(&ring.entry(geometry, index)).tag),
                Some(id)
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// The adapter consumes WQEs in order and completes them in any order, while the ring is
    /// resized.
    #[test]
    fn every_receive_completes_once_with_its_own_buffers(
        sges in 0..=16u32,
        steps in vec((0..12u8, any::<u16>()), 0..400),
    ) {
        let (mut ring, mut queue) = queue(geometry(4, sges));
        let (mut waiting, mut held, mut consumer) = (VecDeque::new(), Vec::new(), 0);
        for (id, (action, number)) in (0..).zip(steps) {
            let (pending, now) = (waiting.len() + held.len(), queue.geometry());
            match action {
                0..5 => {
                    let count = u32::from(number) % (now.sges() + 1);
                    let room = pending < now.requests() as usize;
                    prop_assert_eq!(queue.post(&ring, id, buffers(id, count)), room.then_some(()).ok_or(PostError::Full));
                    waiting.extend(room.then_some((id, count)));
                }
                5..8 => if let Some((id, count)) = waiting.pop_front() {
                    let receive = decode_receive(&ring.entry(now, consumer));
                    prop_assert_eq!(receive.buffers.ok(), ScatterList::new(buffers(id, count)).ok());
                    held.push((receive.tag, id));
                    consumer += 1;
                },
                8..11 if !held.is_empty() => {
                    let (tag, id) = held.swap_remove(usize::from(number) % held.len());
                    prop_assert_eq!(queue.retire(tag), Some(id));
                    prop_assert_eq!(queue.retire(tag), None);
                }
                8..11 => prop_assert_eq!(queue.retire(number.max(32)), None),
                _ => {
                    let next = geometry(1 << (number % 6), sges);
                    let moved = resized(&ring, &queue, next);
                    prop_assert_eq!(moved.is_some(), pending <= next.requests() as usize);
                    (ring, queue) = moved.unwrap_or((ring, queue));
                }
            }
            prop_assert_eq!(queue.record(), u64::from(consumer) + waiting.len() as u64);
        }
    }
}
