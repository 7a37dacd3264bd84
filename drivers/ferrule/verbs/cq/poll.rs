// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling a kernel CQ: finding the QP and the WQE of each CQE, and making a work completion of it.
//!
//! # Lock order
//!
//! 1. `KernelCq::consumer`, which is held for the whole poll.
//! 2. The lock of the SQ, RQ or SRQ whose WQE is being retired.

use crate::{
    objects::cq::kernel_cq::{
        CqConsumer,
        KernelCq, //
    },
    prelude::*,
    verbs::device::Ferrule, //
};
use ferrule_hw::{
    cmd,
    cqe,
    Malformed, //
};
use rdma::{
    wc::{
        self,
        QueueType, //
    },
    wr::ImmOrInvalidate,
    Device, //
};

/// Moves completions from `cq` to `out`, until the CQ is empty or `out` is full.
pub(super) fn poll_cq(device: &Device<Ferrule<'_>>, cq: &KernelCq, out: &mut wc::Completions<'_>) {
    let result = cq.consume(|consumer| {
        let result = poll_cqes(device, cq, consumer, out);
        // Completions must stay in order, so the adapter's CQEs come before any software flush.
        if consumer.flush_pending && consumer.queue.is_empty(&cq.ring) {
            flush_in_software(device, consumer, out);
        }
        result
    });
    if let Err(error) = result {
        device.resources.adapter.tolerate_entry(error);
    }
}

/// Moves the CQEs that the adapter has written to `out`, and drops any that matches no outstanding
/// WQE. Fails, after handling the rest, if a CQE is malformed or names a queue of another CQ.
fn poll_cqes(
    device: &Device<Ferrule<'_>>,
    cq: &KernelCq,
    CqConsumer { queue, links, .. }: &mut CqConsumer,
    out: &mut wc::Completions<'_>,
) -> Result<(), Malformed> {
    let mut result = Ok(());
    // One pass round the ring is the limit, however fast the adapter writes CQEs that are dropped.
    for _ in 0..queue.depth().entries() {
        if out.is_full() {
            break;
        }
        let Some(words) = queue.pop(&cq.ring) else {
            break;
        };
        let decoded = queue.format().decode_completion(&words).ok();
        let linked = decoded.and_then(|cqe| {
            let queue_type = match cqe.source {
                cqe::Source::Send => QueueType::Send,
                cqe::Source::Receive | cqe::Source::Srq => QueueType::Receive,
                cqe::Source::Command => return None,
            };
            Some((links.get(&(cqe.qpn, queue_type))?, queue_type, cqe))
        });
        let Some((srq, queue_type, cqe)) = linked else {
            result = Err(Malformed("CQE"));
            continue;
        };
        let qp = device.qp(cqe.qpn.0);
        let complete = |slot| {
            if let Some(qp) = &qp {
                out.push(qp, &to_wc(&cqe, queue_type, slot, qp.is_datagram()));
            }
        };
        match (cqe.source, srq, qp.as_ref().map(|qp| qp.kernel())) {
            (cqe::Source::Srq, Some(srq), _) => srq.retire(cqe.index, complete),
            (cqe::Source::Srq, None, _) | (_, _, None | Some(Err(_))) => false,
            (_, _, Some(Ok(queues))) => queues.retire(queue_type, Some(cqe.index), complete),
        };
    }
    result
}

/// Generates an `IB_WC_WR_FLUSH_ERR` completion for each WQE that the adapter will not complete. If
/// `out` fills up first, the next poll continues the flush.
fn flush_in_software(
    device: &Device<Ferrule<'_>>,
    consumer: &mut CqConsumer,
    out: &mut wc::Completions<'_>,
) {
    let (adapter, linked) = (&device.resources.adapter, consumer.links.keys());
    for (qp, queue) in linked.filter_map(|(qpn, queue)| Some((device.qp(qpn.0)?, *queue))) {
        let to_flush = (qp.kernel().ok()).filter(|queues| queues.needs_software_flush(adapter));
        loop {
            if out.is_full() {
                return;
            }
            let flushed = |slot| wc::Completion::new(queue, slot, wc::Status::Flushed);
            let complete = |slot| out.push(&qp, &flushed(slot));
            if !to_flush.is_some_and(|queues| queues.retire(queue, None, complete)) {
                break;
            }
        }
    }
    consumer.flush_pending = false;
}

/// Converts `cqe`, which completes the WQE in `slot` of `queue`, to a work completion.
fn to_wc(cqe: &cqe::Completion, queue: QueueType, slot: u32, is_datagram: bool) -> wc::Completion {
    use cqe::Opcode as Op;

    let sender = wc::Sender {
        qpn: cqe.sender.qpn.0,
        service_level: cqe.sender.service_level,
        vlan: cqe.sender.vlan,
        network: match cqe.sender.network {
            cmd::Network::Ipv4 => wc::NetworkType::Ipv4,
            cmd::Network::Ipv6 => wc::NetworkType::Ipv6,
        },
    };
    wc::Completion {
        queue,
        slot,
        status: (cqe.status.verbs_status().try_into()).unwrap_or(wc::Status::General),
        vendor_error: cqe.status.vendor_error(),
        opcode: match cqe.opcode {
            Op::Send | Op::SendWithImmediate | Op::SendWithInvalidate => wc::Opcode::Send,
            Op::Write | Op::WriteWithImmediate => wc::Opcode::Write,
            Op::Read | Op::ReadWithInvalidate => wc::Opcode::Read,
            Op::CompareSwap => wc::Opcode::CompareSwap,
            Op::FetchAdd => wc::Opcode::FetchAdd,
            Op::RegisterRegion => wc::Opcode::Register,
            Op::LocalInvalidate => wc::Opcode::Invalidate,
            Op::BindWindow => wc::Opcode::Bind,
            Op::AtomicWrite => wc::Opcode::AtomicWrite,
            Op::Flush => wc::Opcode::Flush,
            // `enum ib_wc_opcode` has no value for the operations of chains.
            Op::Noop | Op::Wait | Op::Enable | Op::Max | Op::Min => wc::Opcode::Send,
            Op::Receive | Op::ReceiveImmediate | Op::ReceiveInvalidate => wc::Opcode::Receive,
            Op::ReceiveWriteImmediate => wc::Opcode::ReceiveWrite,
        },
        byte_len: cqe.length,
        imm_or_invalidate: (cqe.immediate().map(ImmOrInvalidate::Immediate))
            .or((cqe.invalidated()).map(|key| ImmOrInvalidate::Invalidate(key.0)))
            .unwrap_or(ImmOrInvalidate::None),
        sender: (is_datagram && cqe.source != cqe::Source::Send).then_some(sender),
    }
}
