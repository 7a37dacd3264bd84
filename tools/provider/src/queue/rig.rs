// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Test helpers that create queues in ordinary memory, and play the adapter's part.

use super::*;
use crate::{
    lock::Locking,
    sys::{self, ibv_qp_cap},
};
use ferrule_hw::{
    Cqn, Qpn,
    abi::{CqReply, QpReply},
    cmd::Service,
    cqe::{Completion, DatagramSource, Opcode, Source, Status},
    doorbell::{self, WorkDoorbell},
    extended,
    queue::Geometry,
    ring::{self, BLOCK_WORDS, Depth, Memory},
    sqe::SendWqe,
};
use std::sync::atomic::Ordering;

pub(crate) fn doorbells(format: Format) -> Doorbells {
    Doorbells {
        send: DoorbellPage::in_memory(),
        shared_send_offset: None,
        receive: DoorbellPage::in_memory(),
        completion: DoorbellPage::in_memory(),
        records: RecordPool::new(None),
        format,
        user_driver: None,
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

/// Returns capabilities for four WQEs in each work queue, each as large as `format` allows.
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

/// Returns the driver's reply for a QP of `shape`.
pub(super) fn reply(qpn: u32, shape: QpSizes) -> QpReply {
    QpReply {
        qpn: Qpn(qpn),
        send_blocks: shape.send.map_or(0, |send| send.depth().entries()),
        receive_entries: shape.receive.map_or(0, Geometry::requests),
        receive_offset: shape.receive_offset().try_into().unwrap(),
    }
}

/// Creates a QP in RTS.
pub(crate) fn qp_with<'ctx>(
    doorbells: &'ctx Doorbells,
    qpn: u32,
    service: Service,
    wanted: &ibv_qp_cap,
    shared: Option<&'ctx SharedQueue<'ctx>>,
) -> QueuePair<'ctx> {
    let shape = limits(doorbells.format).shape(wanted, shared.is_some());
    let shape = shape.unwrap();
    let new = NewQueuePair::new(doorbells, shape, None).unwrap();
    let pair = new.created(&reply(qpn, shape), service, shared, QpLocking::default());
    let pair = pair.unwrap();
    pair.set_readiness(Readiness::Everything);
    pair
}

/// Creates CQ number 3, with 128 CQEs.
pub(crate) fn completion_queue<P>(doorbells: &Doorbells) -> CompletionQueue<'_, P> {
    let (cqn, entries) = (Cqn(3), 128);
    let new = NewCompletionQueue::new(doorbells, &limits(doorbells.format), 1, None).unwrap();
    (new.created(&CqReply { cqn, entries }, Locking::default())).unwrap()
}

/// Returns a successful CQE for a send, or for a zero-length receive.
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
        sender: DatagramSource::default(),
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

pub(super) fn words(record: &DoorbellRecord<'_>) -> [u64; 2] {
    [0, 1].map(|index| record.words()[index].load(Ordering::Relaxed))
}

/// Returns the words of the extended WQE of `order` at position `place` in `ring`.
pub(super) fn entry(ring: &impl Memory, order: u8, place: usize) -> Vec<u64> {
    let size = BLOCK_WORDS << order;
    (0..size)
        .map(|word| ring.load(place * size + word))
        .collect()
}

/// Returns the producer index in the SQ doorbell of `pair`, if it has been rung since the last
/// call.
pub(crate) fn take_doorbell(doorbells: &Doorbells, pair: &QueuePair<'_>) -> Option<u16> {
    let word = doorbells.send.take(doorbell::send_offset(pair.qpn));
    (word != 0).then(|| WorkDoorbell::decode(&[word]).unwrap().producer)
}

/// Decodes the send WQE at position `place` of an extended QP that was created with
/// [`four_each_way`].
pub(crate) fn sent(pair: &QueuePair<'_>, place: usize) -> SendWqe {
    extended::decode_send(&entry(&pair.rings.ring(0), 4, place), pair.service).unwrap()
}
