// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ring of a CQ that a kernel consumer polls, and the SQs and RQs that complete on it.
//!
//! # Lock order
//!
//! 1. `KernelCq::consumer`.
//! 2. The lock of the SRQ whose WQE is being retired.

use crate::{
    io::{
        registers::Registers,
        ring::Ring, //
    },
    objects::cq::{
        links::{
            LinkKey,
            LinkNode,
            LinkedQueue,
            Links, //
        },
        Cq, //
    },
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    doorbell,
    extended::Format,
    queue,
    ring::{
        Depth,
        BLOCK_WORDS, //
    },
    Cqn, //
};
use rdma::{
    cq,
    wc::QueueType, //
};

/// The state that `KernelCq::consumer` protects.
pub(crate) struct CqConsumer {
    /// The position in the ring.
    pub(crate) queue: queue::CompletionQueue,
    /// The SQs and RQs that complete on this CQ.
    ///
    /// An entry remains after its QP can no longer be looked up by number. A CQE of a QP that is
    /// being destroyed therefore still frees its SRQ WQE, which would otherwise stay outstanding
    /// for ever.
    pub(crate) links: Links,
    /// True if a linked queue may have WQEs whose flush completions the driver must generate.
    pub(crate) flush_pending: bool,
}

/// The ring of a kernel CQ, and the driver's position in it.
#[pin_data]
pub(crate) struct KernelCq {
    cqn: Cqn,
    pub(crate) ring: Ring,
    /// The offset of the CQ's doorbell in the BAR.
    doorbell: usize,
    #[pin]
    consumer: IrqSaveLock<CqConsumer>,
    /// The number of completion events so far. Arming the CQ acknowledges them to the adapter.
    pub(crate) event_count: Atomic<u32>,
}

impl KernelCq {
    pub(super) fn new(resources: &Resources<'_>, cqn: Cqn, depth: Depth) -> Result<Arc<Self>> {
        let consumer = CqConsumer {
            queue: queue::CompletionQueue::new(cqn, depth).in_format(resources.format()),
            links: Links::new()?,
            flush_pending: false,
        };
        let ring = Ring::new(resources.pdev(), depth, BLOCK_WORDS)?;
        ring.write_doorbell_record(doorbell::CompletionDoorbell::before_first(cqn).encode()[0]);
        let cq = pin_init!(Self {
            cqn,
            ring,
            doorbell: resources.doorbells.cq,
            consumer <- IrqSaveLock::new(consumer, c"KernelCq::consumer", static_lock_class!()),
            event_count: Atomic::new(0),
        });
        Arc::pin_init(cq, GFP_KERNEL)
    }

    /// Calls `action` with the CQ locked. It must call [`Self::free_entries`] if it consumes extended
    /// CQEs.
    #[inline(always)]
    pub(crate) fn with_consumer<R>(&self, action: impl FnOnce(&mut CqConsumer) -> R) -> R {
        self.consumer.with(action)
    }

    /// Lets the adapter reuse the CQEs that `queue` has consumed. A base adapter needs no notice.
    #[inline]
    pub(crate) fn free_entries(&self, queue: &queue::CompletionQueue) {
        if queue.format() == Format::Extended {
            self.ring.write_consumer_index(queue.consumed());
        }
    }

    /// Requests the next completion event, and returns whether completions are already waiting.
    pub(super) fn arm(&self, registers: &Registers<'_>, notify: cq::Notify) -> bool {
        self.consumer.with(|consumer| {
            let events = self.event_count.load(Relaxed) as u8;
            let value = consumer.queue.arm(notify == cq::Notify::Solicited, events);
            registers.ring_doorbell(&self.ring, self.doorbell, value);
            consumer.flush_pending || !consumer.queue.is_empty(&self.ring)
        })
    }
}

/// The entry of an SQ or an RQ in [`CqConsumer::links`], which lasts until this value is dropped.
///
/// A QP drops its links only after the adapter has destroyed the QP.
pub(crate) struct CqLink {
    cq: Arc<KernelCq>,
    key: LinkKey,
}

impl CqLink {
    /// Links `queue`, which `key` identifies, to `cq`.
    pub(crate) fn new(cq: &Cq<'_>, key: LinkKey, queue: LinkedQueue) -> Result<Self> {
        let cq = cq.kernel()?.clone();
        let node = LinkNode::new(key, queue)?;
        cq.consumer.with(|consumer| consumer.links.insert(node));
        Ok(Self { cq, key })
    }

    pub(crate) fn cqn(&self) -> Cqn {
        self.cq.cqn
    }

    /// Makes the next poll of the CQ look for WQEs whose flush completions the driver must
    /// generate.
    pub(crate) fn start_software_flush(&self) {
        self.cq
            .consumer
            .with(|consumer| consumer.flush_pending = true);
    }

    /// Removes the QP's CQEs from the CQ, frees the SRQ WQEs that they name, and discards the
    /// queue's outstanding WRs. The adapter must have reset or destroyed the QP.
    pub(crate) fn purge(&self) {
        let qpn = self.key.qpn();
        self.cq.consumer.with(|CqConsumer { queue, links, .. }| {
            let rq = links.get_mut(LinkKey::new(qpn, QueueType::Receive));
            let srq = rq.and_then(|rq| rq.srq.as_deref());
            queue.purge(&self.cq.ring, qpn, |tag| {
                srq.inspect(|srq| srq.retire(tag, || ()));
            });
            self.cq.free_entries(queue);
            if let Some(linked) = links.get_mut(self.key) {
                linked.wrs.clear();
            }
        });
    }
}

impl Drop for CqLink {
    fn drop(&mut self) {
        // A CQE that was left behind would be attributed to the next QP that has this number.
        self.purge();
        // The node is freed after the lock has been released.
        let node = self
            .cq
            .consumer
            .with(|consumer| consumer.links.remove(self.key));
        drop(node);
    }
}
