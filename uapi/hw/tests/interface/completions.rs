// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The consumer side of a CQ, tested against a model of the adapter.

use crate::{extended_entries::COMPLETION, queues::Ring, seeded};
use ferrule_hw::{
    cqe::{Completion, Opcode, PlainCompletion, PlainOperation, Source, Status},
    extended::Format,
    queue::CompletionQueue,
    ring::{store_blocks, Depth, Memory, BLOCK_WORDS},
    Cqn, Qpn,
};
use proptest::{collection::vec, prelude::*};
use std::collections::VecDeque;

/// Returns the CQE to write at `index`. In an extended CQ, every second one comes from an SRQ.
fn completion(format: Format, qpn: Qpn, index: u16) -> Completion {
    let shared = format == Format::Extended && index % 2 == 0;
    Completion {
        qpn,
        source: if shared { Source::Srq } else { Source::Send },
        index,
        status: Status::Success,
        sender: Default::default(),
        timestamp: 0,
        ..COMPLETION
    }
}

fn write(ring: &Ring, queue: &CompletionQueue, index: u32, entry: &Completion) {
    let words = queue
        .format()
        .encode_completion(entry, queue.depth().owner(index));
    store_blocks(ring, queue.depth(), index, &words);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_plain_completion_is_what_the_whole_decoder_finds(extended: bool, mut words: [u64; 4]) {
        let format = if extended { Format::Extended } else { Format::Base };
        let mut first = words[0].to_le_bytes();
        for (source, opcode, status) in (0..5 * 20 * 2).map(|n| (n % 5, n / 5 % 20, n / 100)) {
            match format {
                Format::Base => first[1..4].copy_from_slice(&[opcode, source, status]),
                Format::Extended => {
                    (first[0], first[1], first[7]) = ((first[0] & !7) | source, opcode, status);
                }
            }
            words[0] = u64::from_le_bytes(first);
            let whole = format.decode_completion(&words).unwrap();
            let operation = match (whole.source, whole.opcode) {
                _ if whole.status != Status::Success => None,
                (Source::Send, Opcode::Send | Opcode::SendWithInvalidate) => Some(PlainOperation::Send),
                (Source::Send, Opcode::Write) => Some(PlainOperation::Write),
                (Source::Send, Opcode::Read) => Some(PlainOperation::Read),
                (Source::Receive, Opcode::Receive) => Some(PlainOperation::Receive),
                (Source::Receive, _) => whole.invalidated().map(PlainOperation::ReceiveInvalidate),
                _ => None,
            };
            let (qpn, index, length) = (whole.qpn, whole.index, whole.length);
            let expected = operation.map(|operation| PlainCompletion { qpn, index, operation, length });
            prop_assert_eq!(format.decode_plain_completion(&words), expected);
            prop_assert_eq!(format.timestamp(&words), whole.timestamp);
        }
    }

    #[test]
    fn purging_and_resizing_keep_the_other_completions_in_order(
        extended: bool,
        steps in vec((0..12u8, 0..6u8), 0..400),
    ) {
        let format = if extended { Format::Extended } else { Format::Base };
        let mut queue = CompletionQueue::new(Cqn(1), Depth::fixed::<3>()).in_format(format);
        let mut ring = Ring::new(queue.depth());
        let (mut model, mut producer) = (VecDeque::new(), 0u16);
        for (action, number) in steps {
            let (qpn, depth) = (Qpn((number % 3).into()), Depth::from_log2(number).unwrap());
            match action {
                0..4 => {
                    let entry = queue.pop(&ring).map(|words| format.decode_completion(&words).unwrap());
                    prop_assert_eq!(entry, model.pop_front());
                }
                4 => {
                    let mut released = Vec::new();
                    queue.purge(&ring, qpn, |tag| released.push(tag));
                    released.sort_unstable();
                    let tagged = model.iter().filter(|entry| (entry.qpn, entry.source) == (qpn, Source::Srq));
                    prop_assert_eq!(released, tagged.map(|entry| entry.index).collect::<Vec<_>>());
                    model.retain(|entry| entry.qpn != qpn);
                }
                5 if extended && model.len() <= depth.entries() as usize => {
                    // The new ring need not start out zeroed.
                    ring = Ring::new(depth);
                    (0..BLOCK_WORDS << number).for_each(|word| ring.store(word, u64::MAX));
                    queue.prepare(&ring, depth);
                    queue.resized(depth);
                    for (index, entry) in (u32::try_from(queue.consumed()).unwrap()..).zip(&model) {
                        write(&ring, &queue, index, entry);
                    }
                }
                _ if model.len() < queue.depth().entries() as usize => {
                    let entry = completion(format, qpn, producer);
                    write(&ring, &queue, producer.into(), &entry);
                    model.push_back(entry);
                    producer += 1;
                }
                _ => {}
            }
            prop_assert_eq!(queue.is_empty(&ring), model.is_empty());
            prop_assert_eq!(queue.waiting(&ring) as usize, model.len());
            prop_assert_eq!(queue.consumed() + model.len() as u64, u64::from(producer));
        }
    }
}
