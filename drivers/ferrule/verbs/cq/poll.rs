// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling a kernel CQ: finding the QP and the WQE of each CQE, and making a work completion of it.
//!
//! # Lock order
//!
//! 1. `KernelCq::consumer`, which is held for the whole poll.
//! 2. The lock of the SRQ whose WQE is being retired.

use crate::{
    objects::cq::{
        kernel_cq::{
            CqConsumer,
            KernelCq, //
        },
        links::{
            LinkKey,
            LinkedQueue,
            Links, //
        }, //
    },
    verbs::{
        cq::completion::{
            to_receive_wc,
            to_wc, //
        },
        device::Ferrule, //
    }, //
};
use ferrule_hw::{
    cqe::{
        self,
        PlainOperation, //
    },
    extended::Format,
    ring::BLOCK_WORDS,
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
#[inline(always)]
pub(super) fn poll_cq(device: &Device<Ferrule<'_>>, cq: &KernelCq, out: &mut wc::Completions<'_>) {
    let is_malformed = cq.with_consumer(
        #[inline(always)]
        |consumer| !poll_plain(cq, consumer, out) && poll_any(device, cq, consumer, out).is_err(),
    );
    if is_malformed {
        device.resources.adapter.tolerate_entry(Malformed("CQE"));
    }
}

/// Moves the commonest base CQEs to `out`. Returns false if [`poll_any`] must go on from there.
///
/// This calls nothing that the common case does not need, so that it stays in registers.
#[inline(always)]
fn poll_plain(cq: &KernelCq, consumer: &mut CqConsumer, out: &mut wc::Completions<'_>) -> bool {
    let CqConsumer {
        queue,
        links,
        flush_pending,
    } = consumer;
    if queue.format() != Format::Base || *flush_pending {
        return false;
    }
    // An unsignaled WR adds nothing to `out`, but the loop ends because each CQE retires a WQE.
    while !out.is_full() {
        let block = cq.ring.block(queue.consumed() as u32);
        match queue.pop_if(
            &block,
            #[inline(always)]
            |words| complete_plain(words, links, out),
        ) {
            Some(true) => {}
            Some(false) => return false,
            None => break,
        }
    }
    true
}

/// Completes the WQE that a [`cqe::PlainCompletion`] names. Returns `None`, having done nothing, for
/// any other CQE, for a datagram, and if the WQE is not outstanding.
#[inline(always)]
fn complete_plain(
    words: &[u64; BLOCK_WORDS],
    links: &mut Links,
    out: &mut wc::Completions<'_>,
) -> Option<()> {
    let cqe = Format::Base.decode_plain_completion(words)?;
    let success = |opcode| wc::Completion {
        opcode,
        byte_len: cqe.length,
        ..wc::Completion::new(cqe.index, wc::Status::Success)
    };
    // Each use has its own copy of `push`, which the compiler reduces to that kind of completion.
    macro_rules! push {
        ($queue:ident, $completion:expr) => {{
            let linked = links.get_mut(LinkKey::new(cqe.qpn, QueueType::$queue))?;
            (!linked.receives_datagrams && out.push(&mut linked.wrs, $completion)).then_some(())
        }};
    }
    match cqe.operation {
        PlainOperation::Send => push!(Send, success(wc::Opcode::Send)),
        PlainOperation::Write => push!(Send, success(wc::Opcode::Write)),
        PlainOperation::Read => push!(Send, success(wc::Opcode::Read)),
        PlainOperation::Receive => push!(Receive, success(wc::Opcode::Receive)),
        PlainOperation::ReceiveInvalidate(key) => push!(
            Receive,
            wc::Completion {
                imm_or_invalidate: ImmOrInvalidate::Invalidate(key.0),
                ..success(wc::Opcode::Receive)
            }
        ),
    }
}

/// Moves any CQEs to `out`, and then the flush completions that the driver must generate. A CQE that
/// matches no outstanding WQE is dropped. Fails, after handling the rest, if a CQE is malformed or
/// names a queue of another CQ.
#[inline(never)]
fn poll_any(
    device: &Device<Ferrule<'_>>,
    cq: &KernelCq,
    consumer: &mut CqConsumer,
    out: &mut wc::Completions<'_>,
) -> Result<(), Malformed> {
    let CqConsumer { queue, links, .. } = consumer;
    let mut is_malformed = false;
    // One pass round the ring is the limit, however fast the adapter writes CQEs that are dropped.
    let start = queue.consumed() as u32;
    while !out.is_full() && (queue.consumed() as u32).wrapping_sub(start) < queue.depth().entries()
    {
        let Some(words) = queue.pop(&cq.ring.block(queue.consumed() as u32)) else {
            break;
        };
        // This comes before the WQE is retired. Otherwise another CPU could post again, and overrun a
        // CQ that has room for every outstanding WQE.
        cq.free_entries(queue);
        is_malformed |= complete_any(queue.format(), words, links, out).is_none();
    }

    // Completions must stay in order, so the adapter's CQEs come before any software flush.
    if consumer.flush_pending && consumer.queue.is_empty(&cq.ring) {
        flush_in_software(device, consumer, out);
    }
    match is_malformed {
        true => Err(Malformed("CQE")),
        false => Ok(()),
    }
}

/// Completes the WQE that the CQE in `words` names, if it is outstanding. Returns `None` if the CQE
/// is malformed, or names none of `links`.
#[inline(always)]
fn complete_any(
    format: Format,
    words: [u64; BLOCK_WORDS],
    links: &mut Links,
    out: &mut wc::Completions<'_>,
) -> Option<()> {
    let cqe = format.decode_completion(&words).ok()?;
    let key = |queue| LinkKey::new(cqe.qpn, queue);
    match cqe.source {
        cqe::Source::Send => {
            let sq = links.get_mut(key(QueueType::Send))?;
            out.push(&mut sq.wrs, to_wc(&cqe));
        }
        cqe::Source::Receive => {
            let rq = links.get_mut(key(QueueType::Receive))?;
            out.push(&mut rq.wrs, to_receive_wc(&cqe, rq.receives_datagrams));
        }
        cqe::Source::Srq => {
            let rq = links.get_mut(key(QueueType::Receive))?;
            if let Some(srq) = &rq.srq {
                let completion = to_receive_wc(&cqe, rq.receives_datagrams);
                srq.retire(cqe.index, || out.push_from_srq(&rq.wrs, completion));
            }
        }
        cqe::Source::Command | cqe::Source::XrcSrq => return None,
    }
    Some(())
}

/// Generates an `IB_WC_WR_FLUSH_ERR` completion for each WQE that the adapter will not complete. If
/// `out` fills up first, the next poll continues the flush.
#[cold]
#[inline(never)]
fn flush_in_software(
    device: &Device<Ferrule<'_>>,
    consumer: &mut CqConsumer,
    out: &mut wc::Completions<'_>,
) {
    let adapter = &device.resources.adapter;
    for (key, LinkedQueue { wrs, .. }) in consumer.links.iter_mut() {
        let Some(qp) = device.qp(key.qpn().0) else {
            continue;
        };
        if !(qp.kernel()).is_ok_and(|queues| queues.needs_software_flush(adapter)) {
            continue;
        }
        while let Some(index) = wrs.oldest() {
            if out.is_full() {
                return;
            }
            out.push(wrs, wc::Completion::new(index, wc::Status::Flushed));
        }
    }
    consumer.flush_pending = false;
}
