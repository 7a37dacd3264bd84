// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's send and receive queues.

use super::{
    Batch, Doorbells, QpSizes, SharedQueue,
    work::{ReceiveQueue, SendQueue, WorkQueue},
};
use crate::{
    errno::{EINVAL, EIO, EPROTO, Result},
    lock::Locking,
    memory::{Allocator, DoorbellRecord, Pages, Resource, Ring},
    sys,
};
use ferrule_hw::{
    Qpn, Sge,
    abi::{QpReply, QpRequest},
    cmd::Service,
    cqe::Source,
    doorbell::{self, WorkDoorbell},
    extended::{Format, Managed, Side},
    queue::{Geometry, Slot},
};
use std::sync::atomic::{AtomicU64, Ordering};

/// Which kinds of work request a QP accepts in its current state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    /// A base QP is in the error state, where a card may never flush a newly posted WQE.
    Failed,
    Nothing,
    Receives,
    Everything,
}

impl Readiness {
    /// Returns what a QP accepts in `state`. An extended QP in the error state accepts work
    /// requests, and the adapter flushes them. A QP in SQD accepts sends, and the adapter holds
    /// them.
    ///
    /// On iWARP the kernel connects the QP, so the process never sees it reach RTS.
    pub(crate) fn of(
        state: sys::ibv_qp_state,
        transport: sys::ibv_transport_type,
        format: Format,
    ) -> Self {
        let is_iwarp = transport == sys::IBV_TRANSPORT_IWARP;
        match state {
            sys::IBV_QPS_RESET => Self::Nothing,
            sys::IBV_QPS_ERR if format == Format::Base => Self::Failed,
            // `rdma_disconnect` ends an iWARP connection by moving the QP to SQD.
            sys::IBV_QPS_SQD if format == Format::Base && is_iwarp => Self::Failed,
            _ if is_iwarp => Self::Everything,
            sys::IBV_QPS_INIT | sys::IBV_QPS_RTR => Self::Receives,
            _ => Self::Everything,
        }
    }
}

/// Which of a QP's locks can be elided.
#[derive(Clone, Copy, Default)]
pub(crate) struct QpLocking {
    /// For the post locks, which serialise the threads that post.
    pub(crate) posting: Locking,
    /// For the SQ's WQE lock, which posting shares with polling the send CQ.
    pub(crate) sends: Locking,
    /// For the RQ's WQE lock, which posting shares with polling the receive CQ.
    pub(crate) receives: Locking,
}

/// The memory of a QP that the driver has not created yet.
pub(crate) struct NewQueuePair<'ctx> {
    doorbells: &'ctx Doorbells,
    shape: QpSizes,
    managed: Managed,
    rings: Pages,
    record: DoorbellRecord<'ctx>,
    send_slots: Vec<Slot>,
    receive_slots: Vec<Slot>,
}

fn slots(geometry: Option<Geometry>) -> Result<Vec<Slot>> {
    super::slots(geometry.map_or(0, Geometry::requests) as usize)
}

impl<'ctx> NewQueuePair<'ctx> {
    pub(crate) fn new(
        doorbells: &'ctx Doorbells,
        shape: QpSizes,
        allocator: Option<Allocator>,
    ) -> Result<Self> {
        Ok(Self {
            doorbells,
            shape,
            managed: Managed::default(),
            rings: Pages::for_ring(
                shape.bytes(),
                doorbells.ring_source(allocator),
                Resource::QueuePair,
            )?,
            record: doorbells.records.allocate()?,
            send_slots: slots(shape.send)?,
            receive_slots: slots(shape.receive)?,
        })
    }

    pub(crate) fn managing(self, managed: Managed) -> Self {
        Self { managed, ..self }
    }

    pub(crate) fn request(&self) -> Result<QpRequest> {
        Ok(QpRequest {
            queues: super::request(&self.rings, Some(&self.record))?,
            managed: self.managed,
        })
    }

    /// Validates the driver's reply, and returns the finished QP, which is in RESET.
    pub(crate) fn created(
        self,
        reply: &QpReply,
        service: Service,
        shared: Option<&'ctx SharedQueue<'ctx>>,
        locking: QpLocking,
    ) -> Result<QueuePair<'ctx>> {
        let (qpn, shape, doorbells) = (reply.qpn, self.shape, self.doorbells);
        let managed = self.managed;
        if !shape.matches(reply) {
            return Err(EPROTO);
        }
        let sends = |geometry| SendQueue::new(qpn, geometry, self.send_slots).ok_or(EINVAL);
        let receives =
            |geometry| ReceiveQueue::new(qpn, geometry, self.receive_slots).ok_or(EINVAL);
        let send_offset = (doorbells.shared_send_offset).unwrap_or(doorbell::send_offset(qpn));
        Ok(QueuePair {
            qpn,
            service,
            send: WorkQueue::new(
                shape.send.map(sends).transpose()?,
                (!managed.send).then(|| doorbells.send.doorbell(send_offset)),
                doorbells.format,
                locking.posting,
                locking.sends,
            ),
            receive: WorkQueue::new(
                shape.receive.map(receives).transpose()?,
                (!managed.receive)
                    .then(|| doorbells.receive.doorbell(doorbell::receive_offset(qpn))),
                doorbells.format,
                locking.posting,
                locking.receives,
            ),
            shared,
            managed,
            receive_offset: shape.receive_offset(),
            rings: self.rings,
            record: self.record,
        })
    }
}

/// A QP's two work queues.
pub(crate) struct QueuePair<'ctx> {
    pub(super) qpn: Qpn,
    pub(crate) service: Service,
    send: WorkQueue<'ctx, SendQueue>,
    receive: WorkQueue<'ctx, ReceiveQueue>,
    /// The SRQ, if the QP uses one instead of an RQ.
    pub(super) shared: Option<&'ctx SharedQueue<'ctx>>,
    managed: Managed,
    receive_offset: usize,
    pub(super) rings: Pages,
    pub(super) record: DoorbellRecord<'ctx>,
}

impl<'ctx> QueuePair<'ctx> {
    /// Takes the SQ's post lock, and starts a batch of work requests.
    #[inline]
    pub(crate) fn batch(&self) -> Batch<'_, 'ctx> {
        let [record @ .., _] = self.record.words();
        Batch::new(&self.send, self.rings.ring(0), record)
    }

    /// Calls `fill` to post to the SQ, and then rings the doorbell once.
    #[inline(always)]
    pub(crate) fn send(&self, fill: impl FnOnce(&mut SendQueue, &Ring<'_>) -> Result) -> Result {
        let [record @ .., _] = self.record.words();
        self.send.post(
            Side::Send,
            record,
            SendQueue::doorbell,
            #[inline(always)]
            |queue| fill(queue, &self.rings.ring(0)),
        )
    }

    /// Calls `fill` to post to the RQ, and then rings the doorbell.
    #[inline]
    pub(crate) fn receive(
        &self,
        fill: impl FnOnce(&mut ReceiveQueue, &Ring<'_>) -> Result,
    ) -> Result {
        let [_, record @ ..] = self.record.words();
        let fill = |queue: &mut _| fill(queue, &self.rings.ring(self.receive_offset));
        self.receive
            .post(Side::Receive, record, ReceiveQueue::doorbell, fill)
    }

    /// Posts one WQE with the `wr_id` `id` and one SGE to the RQ, and rings the doorbell.
    #[inline(always)]
    pub(crate) fn receive_single(&self, id: u64, sge: Sge) -> Result {
        let [_, record @ ..] = self.record.words();
        let ring = self.rings.ring(self.receive_offset);
        self.receive.post_single(record, &ring, id, sge)
    }

    /// Returns the address and the sizes of a work queue's ring, or `None` if the QP has no such
    /// ring.
    pub(crate) fn ring(&self, side: Side) -> Option<(usize, Geometry)> {
        let (offset, geometry) = match side {
            Side::Send => (0, self.send.with_requests(|queue| queue.geometry())),
            Side::Receive => (
                self.receive_offset,
                self.receive.with_requests(|queue| queue.geometry()),
            ),
        };
        let start = usize::try_from(self.rings.address()).ok()?;
        Some((start + offset, geometry?))
    }

    /// Retires the WQE that a CQE names, and returns its `wr_id`. The WQEs of a managed queue are
    /// never retired.
    #[inline(always)]
    pub(super) fn retire(&self, source: Source, index: u16) -> Option<u64> {
        match source {
            Source::Send if self.managed.send => {
                self.send.with_requests(|queue| queue.wr_id_at(index))?
            }
            Source::Receive if self.managed.receive => {
                self.receive.with_requests(|queue| queue.wr_id_at(index))?
            }
            Source::Send => self.send.with_requests(|queue| queue.retire(index))?,
            Source::Receive => self.receive.with_requests(|queue| queue.retire(index))?,
            Source::Srq => self.shared?.lock().retire(index),
            Source::Command | Source::XrcSrq => None,
        }
    }

    /// Retires the oldest WQE of a work queue for a software flush, and returns its `wr_id`. As in
    /// the adapter, a managed queue is not flushed.
    pub(super) fn flush_one(&self, side: Side) -> Option<u64> {
        // Skip a WQE that the doorbell record does not cover, because its batch may still be
        // aborted.
        let announced = |oldest: Option<u16>, record: &AtomicU64| {
            let record = WorkDoorbell::decode(&[u64::from_le(record.load(Ordering::Relaxed))]);
            oldest.filter(|oldest| record.is_ok_and(|record| record.producer != *oldest))
        };
        let [sends, receives, ..] = self.record.words();
        match (side, self.shared) {
            (Side::Send, _) if !self.managed.send => (self.send)
                .with_requests(|queue| queue.retire(announced(queue.oldest(), sends)?))?,
            (Side::Receive, None) if !self.managed.receive => (self.receive)
                .with_requests(|queue| queue.retire(announced(queue.oldest(), receives)?))?,
            (Side::Receive, Some(shared)) => shared.lock().flush_one(),
            _ => None,
        }
    }

    /// Opens or closes each work queue for posting. When this returns, no thread is posting to a
    /// closed queue.
    pub(crate) fn set_readiness(&self, readiness: Readiness) {
        let open_if = |open: bool| match readiness {
            Readiness::Failed => Err(EIO),
            _ => open.then_some(()).ok_or(EINVAL),
        };
        let receives = readiness >= Readiness::Receives && self.shared.is_none();
        self.send
            .set_open(open_if(readiness >= Readiness::Everything));
        self.receive.set_open(open_if(receives));
    }

    /// Discards every WQE. The work queues must be closed, and their CQEs must have been purged.
    pub(crate) fn reset(&self) {
        self.send.with_requests(SendQueue::reset);
        self.receive.with_requests(ReceiveQueue::reset);
        self.record.clear();
    }
}
