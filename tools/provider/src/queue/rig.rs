// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queues in ordinary memory, and the adapter's side of them, for tests.

use super::*;
use crate::{
    lock::Locking,
    sys::{self, ibv_qp_cap},
};
use ferrule_hw::{
    Cqn, Qpn,
    abi::{CqReply, QpReply},
    cmd::Service,
    cqe::{Completion, Opcode, Sender, Source, Status},
    doorbell::{self, WorkDoorbell},
    extended,
    queue::Geometry,
    ring::{self, BLOCK_WORDS, Depth, Memory},
    sqe::SendEntry,
};
use std::sync::atomic::Ordering;

pub(crate) fn doorbells(format: Format) -> Doorbells {
    Doorbells {
        send: DoorbellPage::in_memory(),
        shared_send_offset: None,
        receive: DoorbellPage::in_memory(),
        completion: DoorbellPage::in_memory(),
        records: RecordPool::default(),
        format,
    }
}

pub(crate) fn limits(format: Format) -> Limits {
    let device = sys::ibv_device_attr {
        max_qp_wr: 8192,
        max_srq_wr: 8192,
        max_sge: 1,
        max_cqe: 1 << 20,
        ..Default::default()
    };
    Limits::new(&device, format)
}

/// Room for four requests each way, as large as `format` allows.
pub(crate) fn four_each_way(format: Format) -> ibv_qp_cap {
    let (max_send_sge, max_recv_sge, max_inline_data) = match format {
        Format::Base => (6, 1, 96),
        Format::Extended => (16, 16, 256),
    };
    ibv_qp_cap {
        max_send_wr: 4,
        max_recv_wr: 4,
        max_send_sge,
        max_recv_sge,
        max_inline_data,
    }
}

/// What a driver answers for a queue pair of `shape`.
pub(super) fn reply(qpn: u32, shape: Shape) -> QpReply {
    QpReply {
        qpn: Qpn(qpn),
        send_blocks: shape.send.map_or(0, |send| send.depth().entries()),
        receive_entries: shape.receive.map_or(0, Geometry::requests),
        receive_offset: shape.receive_offset().try_into().unwrap(),
    }
}

/// A queue pair in RTS.
pub(crate) fn pair_with<'ctx>(
    doorbells: &'ctx Doorbells,
    qpn: u32,
    service: Service,
    wanted: &ibv_qp_cap,
    shared: Option<&'ctx SharedQueue<'ctx>>,
) -> QueuePair<'ctx> {
    let shape = limits(doorbells.format).shape(wanted, shared.is_some());
    let shape = shape.unwrap();
    let new = NewQueuePair::new(doorbells, shape, None).unwrap();
    let pair = new.created(&reply(qpn, shape), service, shared, PairLocking::default());
    let pair = pair.unwrap();
    pair.set_readiness(Readiness::Everything);
    pair
}

/// Completion queue 3, of 128 entries.
pub(crate) fn completion_queue<P>(doorbells: &Doorbells) -> CompletionQueue<'_, P> {
    let (cqn, entries) = (Cqn(3), 128);
    let new = NewCompletionQueue::new(doorbells, &limits(doorbells.format), 1, None).unwrap();
    (new.created(&CqReply { cqn, entries }, Locking::default())).unwrap()
}

/// The success of a send, or of a receive of no bytes.
pub(crate) fn success(qpn: u32, source: Source, index: u16) -> Completion {
    Completion {
        qpn: Qpn(qpn),
        source,
        index,
        opcode: match source {
            Source::Send => Opcode::Send,
            _ => Opcode::Receive,
        },
        status: Status::Success,
        length: 0,
        value: 0,
        sender: Sender::default(),
        timestamp: 0,
    }
}

/// Writes `completion` at the free-running `index` of `queue`.
pub(crate) fn complete<P>(
    queue: &CompletionQueue<'_, P>,
    format: Format,
    index: u32,
    completion: &Completion,
) {
    let pages = &queue.consumer.lock().ring;
    let depth = Depth::exactly((pages.length() / 32).try_into().unwrap()).unwrap();
    let words = format.encode_completion(completion, depth.owner(index));
    ring::store_blocks(&pages.ring(0), depth, index, &words);
}

pub(super) fn words(record: &Record<'_>) -> [u64; 2] {
    [0, 1].map(|index| record.words()[index].load(Ordering::Relaxed))
}

/// The words of the extended entry of `order` that is `place` entries into `ring`.
pub(super) fn entry(ring: &impl Memory, order: u8, place: usize) -> Vec<u64> {
    let size = BLOCK_WORDS << order;
    (0..size)
        .map(|word| ring.load(place * size + word))
        .collect()
}

/// The producer in the send doorbell of `pair`, if that has rung since the last call.
pub(crate) fn rung(doorbells: &Doorbells, pair: &QueuePair<'_>) -> Option<u16> {
    let word = doorbells.send.take(doorbell::send_offset(pair.qpn));
    (word != 0).then(|| WorkDoorbell::decode(&[word]).unwrap().producer)
}

/// The send entry at `place` of an extended queue pair of [`four_each_way`].
pub(crate) fn sent(pair: &QueuePair<'_>, place: usize) -> SendEntry {
    extended::decode_send(&entry(&pair.rings.ring(0), 4, place), pair.service).unwrap()
}
