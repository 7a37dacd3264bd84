// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queues, and the interrupts that they raise.
//!
//! Vector 0 serves the queue that announces replies and the queue of asynchronous events.
//! Completion vector `n` serves event queue `n + 1`, on the MSI-X vector of that number.

use crate::{
    device::Ferrule,
    registers::Registers,
    ring::Ring, //
};
use ferrule_hw::{
    cmd::{
        CreateEq,
        EqKind, //
    },
    eqe::{
        self,
        AsyncEvent,
        CompletionEvent,
        EventKind, //
    },
    queue::EventQueue,
    regs,
    ring::Depth,
    Eqn, //
};
use kernel::{
    device::Bound,
    new_spinlock_irq,
    pci,
    prelude::*,
    sync::SpinLockIrq, //
};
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

    /// Passes new entries to `handle`, with no lock held, and arms the queue if there were any.
    fn drain(&self, registers: &Registers<'_>, handle: impl Fn(&[u64])) {
        let entries = core::iter::from_fn(|| self.consumer.lock().pop(&self.ring));
        if entries.take(BUDGET).map(|words| handle(&words)).count() != 0 {
            let doorbell = self.consumer.lock().arm();
            registers.ring(&self.ring, self.doorbell, doorbell);
        }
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

    /// The commands that create the other queues. Only a reset ends them.
    pub(crate) fn creations(&self) -> impl Iterator<Item = CreateEq> + '_ {
        (1..=u8::MAX)
            .zip(&self.completions)
            .map(|(vector, queue)| CreateEq {
                ring: queue.ring.address(),
                vector,
                eqn: Eqn(vector.into()),
                depth: queue.ring.depth(),
                kind: EqKind::Completion,
                record: queue.ring.record_address(),
            })
    }
}

/// Handles an interrupt. An event for an object that has gone is dropped.
pub(crate) fn handle(device: &rdma::Device<Ferrule<'_>>, vector: Vector) {
    let adapter = &*device.adapter;
    let (events, registers) = (&adapter.events, &adapter.registers);
    match vector {
        Vector::Control => {
            events
                .replies
                .drain(registers, |_| adapter.commands.arm(registers));
            events
                .asynchronous
                .drain(registers, |words| _ = report(device, words));
        }
        Vector::Completion(number) => {
            if let Some(queue) = events.completions.get(number as usize) {
                queue.drain(registers, |words| _ = notify(device, words));
            }
        }
    }
}

fn notify(device: &rdma::Device<Ferrule<'_>>, words: &[u64]) -> Option<()> {
    let cq = device.cq(CompletionEvent::decode(words).ok()?.cqn.0)?;
    cq.count_event();
    cq.notify();
    Some(())
}

fn report(device: &rdma::Device<Ferrule<'_>>, words: &[u64]) -> Option<()> {
    let AsyncEvent { kind, object, .. } = AsyncEvent::decode(words).ok()?;
    let on_qp = |event| device.qp(object).map(|qp| qp.report(event));
    let on_srq = |event| device.srq(object).map(|srq| srq.report(event));
    let failure = |event| {
        let qp = device.qp(object)?;
        qp.failed();
        qp.report(event);
        Some(())
    };
    match kind {
        EventKind::CqError => device.cq(object).map(|cq| cq.report_error()),
        EventKind::QpRequestError => failure(qp::Event::InvalidRequest),
        EventKind::QpAccessError => failure(qp::Event::AccessViolation),
        EventKind::QpFatal | EventKind::Other => failure(qp::Event::Fatal),
        EventKind::Established => on_qp(qp::Event::Established),
        EventKind::SendDrained => on_qp(qp::Event::SendDrained),
        EventKind::LastReceive => on_qp(qp::Event::LastReceive),
        EventKind::SrqLimit => on_srq(srq::Event::LimitReached),
        EventKind::SrqError => on_srq(srq::Event::Error),
    }
}
