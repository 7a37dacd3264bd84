// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One SQ or RQ of a kernel QP: its producer index, its lock and its doorbell.
//!
//! Polling never takes this lock. It retires WQEs through the [`pending::Head`] in the CQ, and
//! posting learns of the free room through the [`pending::Tail`] here.

use crate::{
    io::{
        registers::Registers,
        ring::Ring, //
    },
    objects::wqe::{
        to_hw_sge,
        Encoder,
        SendWriter,
        WqeRing, //
    },
    prelude::*,
    resources::Resources, //
};
use core::mem;
use ferrule_hw::{
    extended::Format,
    queue::Geometry,
    ring::BLOCK_WORDS,
    Qpn, //
};
use rdma::{
    pending,
    wc::QueueType,
    wr, //
};

/// The state that `WorkQueue::producer` protects.
struct Producer {
    /// The index at which the next WQE is written.
    index: u16,
    encoder: Encoder,
    /// The outstanding WRs. The ring has room for as many of the longest WQEs as this has for WRs.
    wrs: pending::Tail,
    /// True if the adapter does not act on doorbells, because the QP is in the error state or the
    /// adapter has been stopped.
    needs_reflush: bool,
}

/// An SQ or an RQ.
#[pin_data]
pub(super) struct WorkQueue {
    wqes: WqeRing,
    /// The offset of the queue's doorbell in the BAR.
    doorbell: u32,
    #[pin]
    producer: IrqSaveLock<Producer>,
}

impl WorkQueue {
    /// Creates a queue that has `geometry`. `wrs` must have room for [`Geometry::requests`] WRs.
    pub(super) fn new(
        resources: &Resources<'_>,
        qpn: Qpn,
        queue: QueueType,
        geometry: Geometry,
        doorbell: usize,
        wrs: pending::Tail,
    ) -> Result<Pin<KBox<Self>>> {
        let ring = Ring::new(resources.pdev(), geometry.depth(), BLOCK_WORDS)?;
        let doorbell = doorbell.try_into()?;
        let producer = Producer {
            index: 0,
            encoder: Encoder::new(qpn, queue, geometry)?,
            wrs,
            needs_reflush: false,
        };
        let queue = pin_init!(Self {
            wqes: WqeRing::new(ring, qpn, geometry),
            doorbell,
            producer <- IrqSaveLock::new(producer, c"WorkQueue::producer", static_lock_class!()),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    pub(super) fn ring(&self) -> &Ring {
        &self.wqes.ring
    }

    pub(super) fn producer_index(&self) -> u16 {
        self.producer.with(|producer| producer.index)
    }

    pub(super) fn has_wqes(&self) -> bool {
        self.producer.with(|producer| !producer.wrs.is_empty())
    }

    /// Sets whether each later post calls its `reflush`.
    pub(super) fn set_needs_reflush(&self, value: bool) {
        self.producer
            .with(|producer| producer.needs_reflush = value);
    }

    /// Zeroes the producer index and the doorbell record.
    pub(super) fn reset(&self) {
        self.ring().write_doorbell_record(0);
        self.producer.with(|producer| {
            producer.index = 0;
            producer.encoder.reset();
        });
    }

    /// Calls `post` under the lock, and then `reflush` without it if the WQEs need that.
    #[inline(always)]
    fn post(&self, post: impl FnOnce(&mut Producer) -> Result, reflush: impl FnOnce()) -> Result {
        let (result, needs_reflush) = self.producer.with(
            #[inline(always)]
            |producer| (post(producer), producer.needs_reflush),
        );
        if needs_reflush {
            reflush();
        }
        result
    }

    #[inline(always)]
    fn ring_doorbell(&self, registers: &Registers<'_>, format: Format, index: u16) {
        let ([value], offset) = (self.wqes.doorbell(index).encode(), self.doorbell as usize);
        match format {
            Format::Base => registers.ring_doorbell(self.ring(), offset, value),
            Format::Extended => registers.ring_unless_suppressed(self.ring(), offset, value),
        }
    }

    /// Posts `wrs` to an SQ, up to the first that fails, and rings the doorbell once. `writer` writes
    /// their WQEs.
    #[inline(always)]
    pub(super) fn post_send<T: rdma::Provider>(
        &self,
        registers: &Registers<'_>,
        wrs: &mut wr::SendRequests<'_, T>,
        writer: &impl SendWriter<T>,
        reflush: impl FnOnce(),
    ) -> Result {
        self.post(
            #[inline(always)]
            |producer| {
                let (before, format) = (producer.index, self.wqes.format());
                let Producer {
                    index, wrs: tail, ..
                } = producer;
                let is_done = format == Format::Base
                    && writer.is_connected()
                    && wrs
                        .post_each(
                            tail,
                            #[inline(always)]
                            |wr| {
                                let next =
                                    writer.write_plain(&self.wqes, *index, wr).ok_or(EAGAIN)?;
                                Ok(mem::replace(index, next))
                            },
                        )
                        .is_ok();
                let result = match is_done {
                    true => Ok(()),
                    false => self.post_any_sends(producer, wrs, writer),
                };
                if producer.index != before {
                    self.ring_doorbell(registers, format, producer.index);
                }
                result
            },
            reflush,
        )
    }

    /// Writes the WQEs of the rest of `wrs`, up to the first that fails.
    #[inline(never)]
    fn post_any_sends<T: rdma::Provider>(
        &self,
        Producer {
            index,
            encoder,
            wrs: tail,
            ..
        }: &mut Producer,
        wrs: &mut wr::SendRequests<'_, T>,
        writer: &impl SendWriter<T>,
    ) -> Result {
        wrs.post_each(
            tail,
            #[inline(always)]
            |wr| {
                let next = writer.write(&self.wqes, encoder, *index, wr)?;
                Ok(mem::replace(index, next))
            },
        )
    }

    /// Posts `wrs` to an RQ, up to the first that fails, and rings the doorbell for them.
    #[inline(always)]
    pub(super) fn post_recv(
        &self,
        registers: &Registers<'_>,
        wrs: &mut wr::ReceiveRequests<'_>,
        reflush: impl FnOnce(),
    ) -> Result {
        self.post(
            #[inline(always)]
            |producer| match wrs.as_single() {
                Some(wr) if self.wqes.format() == Format::Base => {
                    let (index, mut next) = (&mut producer.index, 0);
                    wr.post(&mut producer.wrs, |sge| {
                        next = self.wqes.write_base_receive(*index, to_hw_sge(sge));
                        mem::replace(index, next)
                    })?;
                    self.ring_doorbell(registers, Format::Base, next);
                    Ok(())
                }
                _ => self.post_any_receives(producer, registers, wrs),
            },
            reflush,
        )
    }

    /// The general case of [`Self::post_recv`], for any number of WRs and of SGEs.
    #[inline(never)]
    fn post_any_receives(
        &self,
        Producer {
            index,
            encoder,
            wrs: tail,
            ..
        }: &mut Producer,
        registers: &Registers<'_>,
        wrs: &mut wr::ReceiveRequests<'_>,
    ) -> Result {
        let mut announced = *index;
        let result = wrs.post_each(tail, |sges| {
            let next = self.wqes.write_receive(encoder, *index, sges)?;
            Ok(mem::replace(index, next))
        });
        if self.wqes.format() == Format::Base {
            // A card may count its RQ doorbells, so a base RQ needs one for each WQE.
            while announced != *index {
                announced = announced.wrapping_add(1);
                self.ring_doorbell(registers, Format::Base, announced);
            }
        } else if announced != *index {
            self.ring_doorbell(registers, Format::Extended, *index);
        }
        result
    }
}
