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
    doorbell,
    extended::Format,
    queue::CompletionQueue,
    regs,
    ring::{
        Depth,
        BLOCK_WORDS, //
    },
    Cqn,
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
    wc::{
        self,
        Completions, //
    },
    wr::Extra, //
};

struct Consumer {
    queue: CompletionQueue,
    /// The shared queue of each queue pair that has one. It outlasts the lookup of the queue pair,
    /// so that no request is left pending for ever by a completion that is dropped.
    shared: RBTree<Qpn, Arc<KernelSrq>>,
}

/// A ring that the kernel consumes.
#[pin_data]
pub(crate) struct KernelCq {
    cqn: Cqn,
    pub(super) ring: Ring,
    #[pin]
    consumer: SpinLockIrq<Consumer>,
    events: Atomic<u32>,
}

impl KernelCq {
    pub(super) fn new(device: &Ferrule<'_>, cqn: Cqn, depth: Depth) -> Result<Arc<Self>> {
        let consumer = Consumer {
            queue: CompletionQueue::new(cqn, depth).in_format(device.format()),
            shared: RBTree::new(),
        };
        let kernel = try_pin_init!(Self {
            cqn,
            ring: Ring::new(device.adapter.pdev(), depth, BLOCK_WORDS)?,
            consumer <- new_spinlock_irq!(consumer),
            events: Atomic::new(0),
        });
        Arc::pin_init(kernel, GFP_KERNEL)
    }

    /// Notes an event, which the next doorbell acknowledges.
    pub(super) fn count_event(&self) {
        self.events.add(1, Relaxed);
    }

    /// Runs `take` on the consumer, then lets the adapter reuse the entries that it took.
    fn consume(&self, take: impl FnOnce(&mut Consumer)) {
        let consumer = &mut *self.consumer.lock();
        let before = consumer.queue.consumed();
        take(consumer);
        let after = consumer.queue.consumed();
        if after != before && consumer.queue.format() == Format::Extended {
            self.ring.set_consumed(after);
        }
    }

    pub(super) fn poll(&self, device: &rdma::Device<Ferrule<'_>>, out: &mut Completions<'_>) {
        self.consume(|Consumer { queue, shared }| {
            // One lap at most, however fast the adapter writes entries that end no request.
            for _ in 0..queue.depth().entries() {
                if out.is_full() {
                    break;
                }
                let Some(words) = queue.pop(&self.ring) else {
                    break;
                };
                let Ok(entry) = queue.format().decode_completion(&words) else {
                    continue;
                };
                let qp = device.qp(entry.qpn.0);
                let id = match entry.source {
                    Source::Shared => shared
                        .get(&entry.qpn)
                        .and_then(|srq| srq.retire(entry.index)),
                    _ => qp.as_ref().and_then(|qp| qp.retire(self.cqn, &entry)),
                };
                if let Some((qp, id)) = qp.zip(id) {
                    out.push(&qp, &completion(id, &entry, qp.is_datagram()));
                }
            }
        });
    }

    /// Asks for the next event, and returns whether completions are waiting.
    pub(super) fn arm(&self, registers: &Registers<'_>, notify: Notify) -> bool {
        let offset = regs::KERNEL_COMPLETION_PAGE.offset() + doorbell::completion_offset(self.cqn);
        let queue = &mut self.consumer.lock().queue;
        let doorbell = queue.arm(notify == Notify::Solicited, self.events.load(Relaxed) as u8);
        registers.ring(&self.ring, offset, doorbell);
        !queue.is_empty(&self.ring)
    }
}

/// A queue pair's use of a completion queue. It ends after the adapter has destroyed the former.
pub(crate) struct Link {
    cq: Arc<KernelCq>,
    qpn: Qpn,
}

impl Link {
    /// Links `qpn`, whose completions on `cq` may end requests of `srq`.
    pub(crate) fn new(cq: &Arc<KernelCq>, qpn: Qpn, srq: Option<&Arc<KernelSrq>>) -> Result<Self> {
        if let Some(srq) = srq {
            let node = RBTreeNode::new(qpn, srq.clone(), GFP_KERNEL)?;
            cq.consumer.lock().shared.insert(node);
        }
        let cq = cq.clone();
        Ok(Self { cq, qpn })
    }

    pub(crate) fn cqn(&self) -> Cqn {
        self.cq.cqn
    }

    /// Removes the entries of the queue pair, which the adapter has reset or destroyed.
    pub(crate) fn purge(&self) {
        self.cq.consume(|Consumer { queue, shared }| {
            let srq = shared.get(&self.qpn);
            queue.purge(&self.cq.ring, self.qpn, |tag| {
                srq.and_then(|srq| srq.retire(tag));
            });
        });
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // No entry may be left for the next queue pair with this number.
        self.purge();
        let node = self.cq.consumer.lock().shared.remove_node(&self.qpn);
        drop(node);
    }
}

/// The consumer's form of `entry`, which ends the request `id`.
fn completion(id: u64, entry: &Completion, datagram: bool) -> wc::Completion {
    use cqe::Opcode as Op;

    let sender = wc::Sender {
        qpn: entry.sender.qpn.0,
        service_level: entry.sender.service_level,
        vlan: entry.sender.vlan,
        network: match entry.sender.network {
            Network::Ipv4 => wc::Network::Ipv4,
            Network::Ipv6 => wc::Network::Ipv6,
        },
    };
    wc::Completion {
        id,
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
            // No kernel consumer can post these.
            Op::Noop | Op::Wait | Op::Enable | Op::Max | Op::Min => wc::Opcode::Send,
            Op::Receive | Op::ReceiveImmediate | Op::ReceiveInvalidate => wc::Opcode::Receive,
            Op::ReceiveWriteImmediate => wc::Opcode::ReceiveWrite,
        },
        length: entry.length,
        extra: (entry.immediate().map(Extra::Immediate))
            .or(entry.invalidated().map(|key| Extra::Invalidate(key.0)))
            .unwrap_or(Extra::None),
        sender: (datagram && entry.source != Source::Send).then_some(sender),
    }
}
