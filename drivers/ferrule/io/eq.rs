// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rings of the event queues (EQs).
//!
//! MSI-X vector 0 serves EQ 0, which announces command replies, and the asynchronous EQ (AEQ).
//! Completion vector `n` is MSI-X vector `n + 1`, and serves the completion EQ (CEQ) numbered
//! `n + 1`.

use crate::{
    io::{
        registers::Registers,
        ring::Ring, //
    },
    prelude::*, //
};
use ferrule_hw::{
    eqe,
    queue,
    regs,
    ring::Depth,
    Eqn, //
};
use kernel::{
    device::Bound,
    pci, //
};

/// The depth of the EQ that announces command replies.
const REPLY_EQ_DEPTH: Depth = Depth::fixed::<7>();
/// The depth of the AEQ and of each CEQ.
const EQ_DEPTH: Depth = Depth::fixed::<12>();

/// The most EQEs that one interrupt takes from an EQ. If more EQEs remain, arming the EQ raises
/// another interrupt.
const BUDGET: usize = 64;

/// Returns the number of the CEQ that serves completion vector `vector`.
pub(crate) fn eqn_of(vector: u32) -> Result<Eqn> {
    Ok(Eqn(u16::try_from(vector)?.checked_add(1).ok_or(EINVAL)?))
}

/// The ring of one EQ, and the driver's position in it.
#[pin_data]
pub(crate) struct EventRing {
    pub(crate) ring: Ring,
    /// The offset of the EQ's doorbell in the BAR.
    doorbell: usize,
    #[pin]
    consumer: SpinLockIrq<queue::EventQueue>,
}

impl EventRing {
    fn new(pdev: &pci::Device<Bound>, depth: Depth, doorbell: usize) -> Result<Pin<KBox<Self>>> {
        let eq = try_pin_init!(Self {
            ring: Ring::new(pdev, depth, eqe::WORDS)?,
            doorbell,
            consumer <- new_spinlock_irq!(queue::EventQueue::new(depth)),
        });
        KBox::pin_init(eq, GFP_KERNEL)
    }

    /// Passes each new EQE to `handle`, with no lock held, and then arms the EQ. If `handle`
    /// returns false, this stops at once and leaves the EQ disarmed. `has_suppression` tells whether
    /// the adapter may be polling the doorbell record.
    ///
    /// The EQ is armed even if it was empty, because a card may disarm it with each interrupt.
    pub(crate) fn drain(
        &self,
        registers: &Registers<'_>,
        has_suppression: bool,
        handle: impl Fn(&[u64]) -> bool,
    ) {
        let mut consumer = self.consumer.lock();
        for _ in 0..BUDGET {
            let Some(words) = consumer.pop(&self.ring) else {
                break;
            };
            drop(consumer);
            if !handle(&words) {
                return;
            }
            consumer = self.consumer.lock();
        }
        let value = consumer.arm();
        drop(consumer);
        match has_suppression {
            true => registers.ring_unless_suppressed(&self.ring, self.doorbell, value),
            false => registers.ring_doorbell(&self.ring, self.doorbell, value),
        }
    }
}

/// The rings of all of an adapter's EQs.
pub(crate) struct EventRings {
    /// EQ 0, which announces command replies.
    pub(crate) replies: Pin<KBox<EventRing>>,
    pub(crate) aeq: Pin<KBox<EventRing>>,
    /// The CEQs, indexed by completion vector.
    pub(crate) ceqs: KVec<Pin<KBox<EventRing>>>,
}

impl EventRings {
    /// Allocates the rings for an adapter that has `vectors` completion vectors.
    pub(crate) fn new(pdev: &pci::Device<Bound>, vectors: u32) -> Result<Self> {
        let mut ceqs = KVec::new();
        for vector in 0..vectors {
            let doorbell = regs::eq_doorbell(eqn_of(vector)?);
            ceqs.push(EventRing::new(pdev, EQ_DEPTH, doorbell)?, GFP_KERNEL)?;
        }
        Ok(Self {
            replies: EventRing::new(pdev, REPLY_EQ_DEPTH, regs::eq_doorbell(Eqn(0)))?,
            aeq: EventRing::new(pdev, EQ_DEPTH, regs::AEQ_DOORBELL)?,
            ceqs,
        })
    }

    /// Gives the adapter the addresses and depths of EQ 0 and of the AEQ. The CEQs are created
    /// later, by commands.
    pub(crate) fn configure(&self, registers: &Registers<'_>) -> Result {
        let (replies, aeq) = (&self.replies.ring, &self.aeq.ring);
        registers.set_ring(replies, regs::REPLY_EQ_RING, regs::REPLY_EQ_RECORD)?;
        registers.write(regs::REPLY_EQ_DEPTH, REPLY_EQ_DEPTH.entries())?;
        registers.set_ring(aeq, regs::AEQ_RING, regs::AEQ_RECORD)?;
        registers.write(regs::AEQ_DEPTH, EQ_DEPTH.entries())
    }
}
