// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producers and consumers, against models.

use crate::seeded;
use ferrule_hw::{
    cmd::Service,
    cqe::{Completion, Opcode, Source, Status},
    queue::{CompletionQueue, Full, SendQueue},
    ring::{store_blocks, Depth, Memory, BLOCK_WORDS},
    sqe::{self, Extra, Operation, Payload, SendEntry},
    Cqn, Qpn,
};
use proptest::{collection::vec, prelude::*};
use std::{cell::Cell, collections::VecDeque};

pub(crate) struct Ring(Vec<Cell<u64>>);

impl Ring {
    pub(crate) fn new(depth: Depth) -> Self {
        Self(vec![Cell::new(0); BLOCK_WORDS << depth.log2()])
    }

    pub(crate) fn words(&self) -> Vec<u64> {
        self.0.iter().map(Cell::get).collect()
    }
}

impl Memory for Ring {
    fn load(&self, index: usize) -> u64 {
        self.0[index].get()
    }

    fn store(&self, index: usize, value: u64) {
        self.0[index].set(value);
    }

    fn read_barrier(&self) {}
}

fn send(length: usize, fill: u8) -> SendEntry {
    let payload = Payload::inline([&vec![fill; length][..]]).unwrap();
    SendEntry {
        operation: Operation::Send {
            payload,
            extra: Extra::None,
        },
        signaled: false,
        solicited: false,
        fence: false,
    }
}

#[test]
fn a_send_queue_outlasts_its_16_bit_index() {
    let depth = Depth::fixed::<3>();
    let ring = Ring::new(depth);
    let mut queue = SendQueue::new(Qpn(2), depth, vec![Default::default(); 2]).unwrap();
    for id in 0..30_000 {
        let index = queue.producer();
        queue.post(&ring, id, &send(70, 1)).unwrap();
        assert_eq!(queue.retire(index), Some(id));
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// Each step posts an entry, or completes an index that may or may not be pending.
    #[test]
    fn pending_sends_stay_intact_and_retire_in_order(steps in vec((any::<bool>(), 0..=96usize, any::<u8>()), 0..200)) {
        let depth = Depth::fixed::<4>();
        let ring = Ring::new(depth);
        let mut queue = SendQueue::new(Qpn(2), depth, vec![Default::default(); 4]).unwrap();
        let mut model = VecDeque::<(u16, u64, SendEntry)>::new();
        for (id, (post, length, byte)) in (0..).zip(steps) {
            if post {
                let (index, entry) = (queue.producer(), send(length, byte));
                let room = model.len() < 4;
                prop_assert_eq!(queue.post(&ring, id, &entry), room.then_some(()).ok_or(Full));
                model.extend(room.then_some((index, id, entry)));
            } else {
                let index = queue.producer().wrapping_sub((byte % 18).into());
                let age = model.iter().position(|pending| pending.0 == index);
                let ended = age.and_then(|age| model.drain(..=age).next_back());
                prop_assert_eq!(queue.retire(index), ended.map(|pending| pending.1));
            }
            for (index, _, entry) in &model {
                let mut words = ring.words();
                words.rotate_left(depth.slot((*index).into()) * BLOCK_WORDS);
                words.truncate(usize::from(sqe::blocks(words[0])) * BLOCK_WORDS);
                prop_assert_eq!(SendEntry::decode(&words, Service::Reliable), Ok(*entry));
            }
        }
    }

    #[test]
    fn purging_keeps_the_other_completions_in_order(steps in vec((0..5u8, 2..5u32), 0..200)) {
        let depth = Depth::fixed::<3>();
        let ring = Ring::new(depth);
        let mut queue = CompletionQueue::new(Cqn(1), depth);
        let (mut model, mut producer) = (VecDeque::new(), 0);
        for (action, qpn) in steps {
            match action {
                0 => {
                    let entry = queue.pop(&ring).map(|words| Completion::decode(&words).unwrap());
                    prop_assert_eq!(entry, model.pop_front());
                }
                1 => {
                    queue.purge(&ring, Qpn(qpn));
                    model.retain(|entry| entry.qpn != Qpn(qpn));
                }
                _ if model.len() < 8 => {
                    let entry = Completion {
                        qpn: Qpn(qpn), source: Source::Send, index: 0, opcode: Opcode::Send,
                        status: Status::Success, length: producer, value: 0, sender: Default::default(),
                    };
                    store_blocks(&ring, depth, producer, &entry.encode(depth.owner(producer)));
                    model.push_back(entry);
                    producer += 1;
                }
                _ => {}
            }
            prop_assert_eq!(queue.is_empty(&ring), model.is_empty());
        }
    }
}
