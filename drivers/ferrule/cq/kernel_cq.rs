// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The completion queue of a kernel consumer.

use crate::{
    device::Ferrule,
    registers::Registers,
    ring::Ring,
    srq::KernelSrq, //
};
use ferrule_hw::{
    cmd::Network,
    cqe::{
        self,
        Completion,
        Source, //
    },
    doorbell::CompletionDoorbell,
    extended::Format,
    queue::CompletionQueue,
    ring::{
        Depth,
        BLOCK_WORDS, //
    },
    Cqn,
    Malformed,
    Qpn, //
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SpinLockIrq, //
    }, //
};
use rdma::{
    cq::Notify,
    details::DriverAttrs,
    wc::{
        self,
        Completions,
        QueueType, //
    },
    wr::ImmOrInvalidate, //
};

fn side_of(source: Source) -> Option<QueueType> {
    match source {
        Source::Send => Some(QueueType::Send),
        Source::Receive | Source::Shared => Some(QueueType::Receive),
        Source::Command => None,
    }
}

struct Consumer {
    queue: CompletionQueue,
    /// All that completes here, with its shared queue if it has one. That outlasts the lookup of
    /// the queue pair, so that no request is left pending for ever by a completion that is dropped.
    links: RBTree<(Qpn, QueueType), Option<Arc<KernelSrq>>>,
    /// Some of them may have requests that the adapter has forsaken.
    flushing: bool,
}

impl Consumer {
    /// Flushes those requests, until `out` is full.
    fn flush(&mut self, device: &rdma::Device<Ferrule<'_>>, out: &mut Completions<'_>) {
        let linked = self.links.keys();
        for (qp, side) in linked.filter_map(|(qpn, side)| Some((device.qp(qpn.0)?, *side))) {
            let forsaken = (qp.kernel().ok()).filter(|queues| queues.is_forsaken(&device.adapter));
            loop {
                if out.is_full() {
                    return;
                }
                let flushed = |place| wc::Completion::new(side, place, wc::Status::Flushed);
                let end = |place| out.push(&qp, &flushed(place));
                if !forsaken.is_some_and(|queues| queues.retire(side, None, end)) {
                    break;
                }
            }
        }
        self.flushing = false;
    }
}

/// A ring that the kernel consumes.
#[pin_data]
pub(crate) struct KernelCq {
    cqn: Cqn,
    pub(super) ring: Ring,
    /// The offset of its doorbell.
    doorbell: usize,
    #[pin]
    consumer: SpinLockIrq<Consumer>,
    events: Atomic<u32>,
}

impl KernelCq {
    pub(super) fn new(device: &Ferrule<'_>, cqn: Cqn, depth: Depth) -> Result<Arc<Self>> {
        let consumer = Consumer {
            queue: CompletionQueue::new(cqn, depth).in_format(device.format()),
            links: RBTree::new(),
            flushing: false,
        };
        let ring = Ring::new(device.adapter.pdev(), depth, BLOCK_WORDS)?;
        ring.set_record(CompletionDoorbell::before_first(cqn).encode()[0]);
        let kernel = pin_init!(Self {
            cqn,
            ring,
            doorbell: device.doorbells.completion,
            consumer <- new_spinlock_irq!(consumer),
            events: Atomic::new(0),
        });
        Arc::pin_init(kernel, GFP_KERNEL)
    }

    /// Notes an event, which the next doorbell acknowledges.
    pub(super) fn count_event(&self) {
        self.events.add(1, Relaxed);
    }

    pub(super) fn describe(&self, details: &DriverAttrs) -> Result {
        let consumed = self.consumer.lock().queue.consumed();
        details.put_u32(c"consumed", consumed as u32)?;
        details.put_u32(c"events", self.events.load(Relaxed))
    }

    /// Runs `take` on the consumer, then lets the adapter reuse the entries that it took.
    fn consume<R>(&self, take: impl FnOnce(&mut Consumer) -> R) -> R {
        let consumer = &mut *self.consumer.lock();
        let before = consumer.queue.consumed();
        let result = take(consumer);
        let after = consumer.queue.consumed();
        if after != before && consumer.queue.format() == Format::Extended {
            self.ring.set_consumed(after);
        }
        result
    }

    pub(super) fn poll(&self, device: &rdma::Device<Ferrule<'_>>, out: &mut Completions<'_>) {
        let result = self.consume(|consumer| {
            let result = self.take_entries(consumer, device, out);
            if consumer.flushing && consumer.queue.is_empty(&self.ring) {
                consumer.flush(device, out);
            }
            result
        });
        // A card's is skipped. Otherwise it may have replaced one that the consumer waits for.
        if result.is_err() && device.adapter.is_extended() {
            device.adapter.abandon("wrote a garbled completion");
        }
    }

    /// Moves the ring's entries to `out`. One that ends no pending request is dropped.
    fn take_entries(
        &self,
        Consumer { queue, links, .. }: &mut Consumer,
        device: &rdma::Device<Ferrule<'_>>,
        out: &mut Completions<'_>,
    ) -> Result<(), Malformed> {
        let mut result = Ok(());
        // One lap at most, however fast the adapter writes entries that end no request.
        for _ in 0..queue.depth().entries() {
            if out.is_full() {
                break;
            }
            let Some(words) = queue.pop(&self.ring) else {
                break;
            };
            let linked = queue.format().decode_completion(&words).ok();
            let linked = linked.and_then(|entry| {
                let side = side_of(entry.source)?;
                Some((links.get(&(entry.qpn, side))?, side, entry))
            });
            let Some((srq, side, entry)) = linked else {
                result = Err(Malformed("Completion"));
                continue;
            };
            let qp = device.qp(entry.qpn.0);
            let end = |place| {
                if let Some(qp) = &qp {
                    out.push(qp, &completion(side, place, &entry, qp.is_datagram()));
                }
            };
            match (entry.source, srq, qp.as_ref().map(|qp| qp.kernel())) {
                (Source::Shared, Some(srq), _) => srq.retire(entry.index, end),
                (Source::Shared, None, _) | (_, _, None | Some(Err(_))) => false,
                (_, _, Some(Ok(queues))) => queues.retire(side, Some(entry.index), end),
            };
        }
        result
    }

    /// Asks for the next event, and returns whether completions are waiting.
    pub(super) fn arm(&self, registers: &Registers<'_>, notify: Notify) -> bool {
        let Consumer {
            queue, flushing, ..
        } = &mut *self.consumer.lock();
        let doorbell = queue.arm(notify == Notify::Solicited, self.events.load(Relaxed) as u8);
        registers.ring(&self.ring, self.doorbell, doorbell);
        *flushing || !queue.is_empty(&self.ring)
    }
}

/// One side's use of a completion queue. It ends after the adapter has destroyed the queue pair.
pub(crate) struct Link {
    cq: Arc<KernelCq>,
    key: (Qpn, QueueType),
}

impl Link {
    /// Links a `side` of `qpn`, whose completions on `cq` may end requests of `srq`.
    pub(crate) fn new(
        cq: &Arc<KernelCq>,
        qpn: Qpn,
        side: QueueType,
        srq: Option<&Arc<KernelSrq>>,
    ) -> Result<Self> {
        let (cq, key) = (cq.clone(), (qpn, side));
        let node = RBTreeNode::new(key, srq.cloned(), GFP_KERNEL)?;
        cq.consumer.lock().links.insert(node);
        Ok(Self { cq, key })
    }

    pub(crate) fn cqn(&self) -> Cqn {
        self.cq.cqn
    }

    /// Has polling look for requests that the adapter has forsaken.
    pub(crate) fn start_flush(&self) {
        self.cq.consumer.lock().flushing = true;
    }

    /// Removes the entries of the queue pair, which the adapter has reset or destroyed.
    pub(crate) fn purge(&self) {
        let (qpn, _) = self.key;
        self.cq.consume(|Consumer { queue, links, .. }| {
            let srq = links
                .get(&(qpn, QueueType::Receive))
                .and_then(Option::as_ref);
            queue.purge(&self.cq.ring, qpn, |tag| {
                srq.map(|srq| srq.retire(tag, drop));
            });
        });
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // No entry may be left for the next queue pair with this number.
        self.purge();
        let node = self.cq.consumer.lock().links.remove_node(&self.key);
        drop(node);
    }
}

/// The consumer's form of `entry`, which ends the request in `place` on `side`.
fn completion(side: QueueType, place: u32, entry: &Completion, datagram: bool) -> wc::Completion {
    use cqe::Opcode as Op;

    let sender = wc::Sender {
        qpn: entry.sender.qpn.0,
        service_level: entry.sender.service_level,
        vlan: entry.sender.vlan,
        network: match entry.sender.network {
            Network::Ipv4 => wc::NetworkType::Ipv4,
            Network::Ipv6 => wc::NetworkType::Ipv6,
        },
    };
    wc::Completion {
        queue: side,
        slot: place,
        status: (entry.status.verbs_status().try_into()).unwrap_or(wc::Status::General),
        vendor_error: entry.status.vendor_error(),
        opcode: match entry.opcode {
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
            // The kernel's verbs have no opcode for these.
            Op::Noop | Op::Wait | Op::Enable | Op::Max | Op::Min => wc::Opcode::Send,
            Op::Receive | Op::ReceiveImmediate | Op::ReceiveInvalidate => wc::Opcode::Receive,
            Op::ReceiveWriteImmediate => wc::Opcode::ReceiveWrite,
        },
        byte_len: entry.length,
        imm_or_invalidate: (entry.immediate().map(ImmOrInvalidate::Immediate))
            .or(entry
                .invalidated()
                .map(|key| ImmOrInvalidate::Invalidate(key.0)))
            .unwrap_or(ImmOrInvalidate::None),
        sender: (datagram && entry.source != Source::Send).then_some(sender),
    }
}
