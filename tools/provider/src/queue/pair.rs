// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's send and receive queues.

use super::{
    Batch, Doorbells, Shape, SharedQueue,
    work::{ReceiveQueue, SendQueue, WorkQueue},
};
use crate::{
    errno::{EINVAL, EIO, EPROTO, Result},
    lock::Locking,
    memory::{Allocator, Pages, Record, Resource, Ring},
    sys,
};
use ferrule_hw::{
    Qpn,
    abi::{QpReply, QpRequest},
    cmd::Service,
    cqe::Source,
    doorbell::{self, WorkDoorbell},
    extended::{Format, Managed, Side},
    queue::{Geometry, Slot},
};
use std::sync::atomic::{AtomicU64, Ordering};

/// The requests that a queue pair's state allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    /// A base queue pair is in the error state, in which a card may never see a new request.
    Failed,
    Nothing,
    Receives,
    Everything,
}

impl Readiness {
    /// The readiness in `state`. A failed extended queue pair takes requests, and the adapter
    /// flushes them. One in SQD takes sends, and the adapter holds them.
    ///
    /// On iWARP the kernel connects a queue pair, and the process never sees it reach RTS.
    pub(crate) fn of(
        state: sys::ibv_qp_state,
        transport: sys::ibv_transport_type,
        format: Format,
    ) -> Self {
        let is_iwarp = transport == sys::IBV_TRANSPORT_IWARP;
        match state {
            sys::IBV_QPS_RESET => Self::Nothing,
            sys::IBV_QPS_ERR if format == Format::Base => Self::Failed,
            // This is how `rdma_disconnect` ends a connection.
            sys::IBV_QPS_SQD if format == Format::Base && is_iwarp => Self::Failed,
            _ if is_iwarp => Self::Everything,
            sys::IBV_QPS_INIT | sys::IBV_QPS_RTR => Self::Receives,
            _ => Self::Everything,
        }
    }
}

/// Which of a queue pair's locks have to keep threads apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct PairLocking {
    /// Between those who post.
    pub(crate) posting: Locking,
    /// Between them and those who poll the send queue's completions.
    pub(crate) sends: Locking,
    /// The same for the receive queue.
    pub(crate) receives: Locking,
}

/// The memory of a queue pair that the driver has yet to create.
pub(crate) struct NewQueuePair<'ctx> {
    doorbells: &'ctx Doorbells,
    shape: Shape,
    managed: Managed,
    rings: Pages,
    record: Record<'ctx>,
    send_slots: Vec<Slot>,
    receive_slots: Vec<Slot>,
}

fn slots(geometry: Option<Geometry>) -> Result<Vec<Slot>> {
    super::slots(geometry.map_or(0, Geometry::requests) as usize)
}

impl<'ctx> NewQueuePair<'ctx> {
    pub(crate) fn new(
        doorbells: &'ctx Doorbells,
        shape: Shape,
        allocator: Option<Allocator>,
    ) -> Result<Self> {
        Ok(Self {
            doorbells,
            shape,
            managed: Managed::default(),
            rings: Pages::for_ring(shape.bytes(), allocator, Resource::QueuePair)?,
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

    /// The queue pair, in RESET, that the driver has made of the request.
    pub(crate) fn created(
        self,
        reply: &QpReply,
        service: Service,
        shared: Option<&'ctx SharedQueue<'ctx>>,
        locking: PairLocking,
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

/// A queue pair's two work queues.
pub(crate) struct QueuePair<'ctx> {
    pub(super) qpn: Qpn,
    pub(crate) service: Service,
    send: WorkQueue<'ctx, SendQueue>,
    receive: WorkQueue<'ctx, ReceiveQueue>,
    /// The queue from which it receives instead.
    pub(super) shared: Option<&'ctx SharedQueue<'ctx>>,
    managed: Managed,
    receive_offset: usize,
    pub(super) rings: Pages,
    pub(super) record: Record<'ctx>,
}

impl<'ctx> QueuePair<'ctx> {
    /// Waits for the send queue, and starts a batch of requests for it.
    #[inline]
    pub(crate) fn batch(&self) -> Batch<'_, 'ctx> {
        let [record @ .., _] = self.record.words();
        Batch::new(&self.send, self.rings.ring(0), record)
    }

    /// Lets `fill` post to the send queue, and rings its doorbell once.
    #[inline]
    pub(crate) fn send(&self, fill: impl FnOnce(&mut SendQueue, &Ring<'_>) -> Result) -> Result {
        let [record @ .., _] = self.record.words();
        let fill = |queue: &mut _| fill(queue, &self.rings.ring(0));
        self.send
            .post(Side::Send, record, SendQueue::doorbell, fill)
    }

    /// Lets `fill` post to the receive queue, and rings its doorbell.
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

    /// The address and the sizes of a ring, if it has that one.
    pub(crate) fn ring(&self, side: Side) -> Option<(usize, Geometry)> {
        let (offset, geometry) = match side {
            Side::Send => (0, self.send.with_requests(|queue| queue.geometry())),
            Side::Receive => (
                self.receive_offset,
                self.receive.with_requests(|queue| queue.geometry()),
            ),
        };
        Some((
            usize::try_from(self.rings.address()).ok()? + offset,
            geometry?,
        ))
    }

    /// Ends the request that a completion names, and returns its identifier. That of a managed
    /// queue stays.
    #[inline]
    pub(super) fn retire(&self, source: Source, index: u16) -> Option<u64> {
        match source {
            Source::Send if self.managed.send => {
                self.send.with_requests(|queue| queue.recall(index))?
            }
            Source::Receive if self.managed.receive => {
                self.receive.with_requests(|queue| queue.recall(index))?
            }
            Source::Send => self.send.with_requests(|queue| queue.retire(index))?,
            Source::Receive => self.receive.with_requests(|queue| queue.retire(index))?,
            Source::Shared => self.shared?.lock().retire(index),
            Source::Command => None,
        }
    }

    /// Ends the oldest request on `side` in place of an adapter that has gone, and returns its
    /// identifier. As in the adapter, a managed queue is not flushed.
    pub(super) fn flush_one(&self, side: Side) -> Option<u64> {
        // A request that no record has announced belongs to a batch that may yet be taken back.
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

    /// Opens or closes each queue. When this returns, nobody is posting to a closed one.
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

    /// Forgets every request. The queues must be closed, and their completions purged.
    pub(crate) fn reset(&self) {
        self.send.with_requests(SendQueue::reset);
        self.receive.with_requests(ReceiveQueue::reset);
        self.record.clear();
    }
}
