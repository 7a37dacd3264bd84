// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queues, and the interrupts that they raise.
//!
//! Vector 0 serves the queue that announces replies and the queue of asynchronous events.
//! Completion vector `n` serves event queue `n + 1`, on the MSI-X vector of that number.

use crate::{
    adapter::Adapter,
    device::Ferrule,
    live::Live,
    number::Pool,
    registers::Registers,
    ring::Ring, //
};
use ferrule_hw::{
    cmd::{
        CreateEq,
        DestroyEq,
        EqKind, //
    },
    eqe::{
        self,
        AsyncEvent,
        CompletionEvent,
        EventKind,
        RawAsyncEvent, //
    },
    queue::EventQueue,
    regs,
    ring::Depth,
    Eqn,
    Malformed, //
};
use kernel::{
    device::Bound,
    new_spinlock_irq,
    pci,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};
use kernel_ext::sync::MaySleep;
use rdma::{
    pci::Vector,
    qp,
    srq, //
};

const REPLY_DEPTH: Depth = Depth::fixed::<7>();
const DEPTH: Depth = Depth::fixed::<12>();

/// The events that one interrupt handles. Arming a queue that has more raises another.
const BUDGET: usize = 64;

/// The event queue that serves completion vector `vector`.
pub(crate) fn eqn_of(vector: u32) -> Result<Eqn> {
    Ok(Eqn(u16::try_from(vector)?.checked_add(1).ok_or(EINVAL)?))
}

#[pin_data]
struct Queue {
    ring: Ring,
    doorbell: usize,
    #[pin]
    consumer: SpinLockIrq<EventQueue>,
}

impl Queue {
    fn new(pdev: &pci::Device<Bound>, depth: Depth, doorbell: usize) -> Result<Pin<KBox<Self>>> {
        let queue = try_pin_init!(Self {
            ring: Ring::new(pdev, depth, eqe::WORDS)?,
            doorbell,
            consumer <- new_spinlock_irq!(EventQueue::new(depth)),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    /// Passes new entries to `handle`, with no lock held, and arms the queue.
    ///
    /// It does that even if there were none, since a card may disarm a queue with each interrupt.
    fn drain(&self, adapter: &Adapter<'_>, handle: impl Fn(&[u64]) -> Result<(), Malformed>) {
        for words in core::iter::from_fn(|| self.consumer.lock().pop(&self.ring)).take(BUDGET) {
            // A card's is skipped. Otherwise it may have replaced one that a consumer waits for.
            if handle(&words).is_err() && adapter.is_extended() {
                return adapter.abandon("wrote a garbled event");
            }
        }
        let doorbell = self.consumer.lock().arm();
        adapter.registers.ring(&self.ring, self.doorbell, doorbell);
    }
}

pub(crate) struct Events {
    replies: Pin<KBox<Queue>>,
    asynchronous: Pin<KBox<Queue>>,
    completions: KVec<Pin<KBox<Queue>>>,
}

impl Events {
    pub(crate) fn new(pdev: &pci::Device<Bound>, vectors: u32) -> Result<Self> {
        let mut completions = KVec::new();
        for vector in 0..vectors {
            let doorbell = regs::eq_doorbell(eqn_of(vector)?);
            completions.push(Queue::new(pdev, DEPTH, doorbell)?, GFP_KERNEL)?;
        }
        Ok(Self {
            replies: Queue::new(pdev, REPLY_DEPTH, regs::eq_doorbell(Eqn(0)))?,
            asynchronous: Queue::new(pdev, DEPTH, regs::AEQ_DOORBELL)?,
            completions,
        })
    }

    /// Tells the adapter where vector 0's queues are.
    pub(crate) fn place(&self, registers: &Registers<'_>) -> Result {
        registers.place(
            &self.replies.ring,
            regs::REPLY_EQ_RING,
            regs::REPLY_EQ_RECORD,
        )?;
        registers.write(regs::REPLY_EQ_DEPTH, REPLY_DEPTH.entries())?;
        registers.place(&self.asynchronous.ring, regs::AEQ_RING, regs::AEQ_RECORD)?;
        registers.write(regs::AEQ_DEPTH, DEPTH.entries())
    }
}

/// The completion event queues in the adapter. Their memory lasts until it has been reset.
pub(crate) type LiveQueues<'a> = KVec<Live<'a, DestroyEq, ()>>;

/// Creates the event queue of each completion vector.
pub(crate) fn create_queues<'a>(
    adapter: &Arc<Adapter<'a>>,
    sleep: &MaySleep,
) -> Result<LiveQueues<'a>> {
    let completions = &adapter.events.completions;
    let mut queues = KVec::with_capacity(completions.len(), GFP_KERNEL)?;
    for (vector, queue) in (1..=u8::MAX).zip(completions) {
        let (eqn, kind) = (Eqn(vector.into()), EqKind::Completion);
        let creation = CreateEq {
            ring: queue.ring.address(),
            vector,
            eqn,
            depth: queue.ring.depth(),
            kind,
            record: queue.ring.record_address(),
        };
        let destruction = DestroyEq { vector, eqn, kind };
        queues.push(
            Live::create(adapter, creation, destruction, (), sleep)?,
            GFP_KERNEL,
        )?;
    }
    Ok(queues)
}

/// Handles an interrupt. An event for an object that has gone is dropped.
pub(crate) fn handle(device: &rdma::Device<Ferrule<'_>>, vector: Vector) {
    let adapter = &*device.adapter;
    let events = &adapter.events;
    match vector {
        Vector::Control => {
            events.replies.drain(adapter, |_| {
                adapter.collect_replies();
                Ok(())
            });
            (events.asynchronous).drain(adapter, |words| report(device, words));
        }
        Vector::Completion(number) => {
            if let Some(queue) = events.completions.get(number as usize) {
                queue.drain(adapter, |words| notify(device, words));
            }
        }
    }
}

/// Refuses a number that no object in `pool` can ever have had.
fn known(pool: &Pool, number: u32) -> Result<u32, Malformed> {
    (pool.contains(number).then_some(number)).ok_or(Malformed("number"))
}

fn notify(device: &rdma::Device<Ferrule<'_>>, words: &[u64]) -> Result<(), Malformed> {
    let CompletionEvent { cqn, .. } = CompletionEvent::decode(words)?;
    if let Some(cq) = device.cq(known(&device.numbers.cqs, cqn.0)?) {
        cq.count_event();
        cq.notify();
    }
    Ok(())
}

fn report(device: &rdma::Device<Ferrule<'_>>, words: &[u64]) -> Result<(), Malformed> {
    let RawAsyncEvent { kind, object, .. } = RawAsyncEvent::decode(words)?;
    if kind > EventKind::Other as u8 && !device.adapter.is_extended() {
        // As upstream's driver does, this tells the consumer and leaves the queue pair as it is.
        if let Some(qp) = device.qp(object) {
            qp.report(qp::Event::Fatal);
        }
        return Ok(());
    }
    let kind = AsyncEvent::decode(words)?.kind;
    let numbers = &device.numbers;
    let on_qp = |event| {
        let number = known(&numbers.qps, object).or(known(&numbers.gsi, object))?;
        if let Some(qp) = device.qp(number).filter(|qp| qp.note(event)) {
            qp.report(event);
        }
        Ok(())
    };
    let on_srq = |event| {
        let extensions = device.extensions.as_ref().ok_or(Malformed("kind"))?;
        if let Some(srq) = device.srq(known(&extensions.srqs, object)?) {
            srq.report(event);
        }
        Ok(())
    };
    match kind {
        EventKind::CqError => {
            if let Some(cq) = device.cq(known(&numbers.cqs, object)?) {
                cq.report_error();
            }
            Ok(())
        }
        EventKind::QpRequestError => on_qp(qp::Event::InvalidRequest),
        EventKind::QpAccessError => on_qp(qp::Event::AccessViolation),
        EventKind::QpFatal | EventKind::Other => on_qp(qp::Event::Fatal),
        EventKind::Established => on_qp(qp::Event::Established),
        EventKind::SendDrained => on_qp(qp::Event::SendDrained),
        EventKind::LastReceive => on_qp(qp::Event::LastWqeReached),
        EventKind::SrqLimit => on_srq(srq::Event::LimitReached),
        EventKind::SrqError => on_srq(srq::Event::Error),
    }
}
