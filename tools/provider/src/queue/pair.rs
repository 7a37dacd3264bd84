// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's send and receive queues.

use super::{
    Doorbells, Shape,
    shape::{ReceiveQueue, SendQueue},
};
use crate::{
    errno::{EINVAL, EPROTO, Result},
    lock::SpinLock,
    memory::{Doorbell, Pages, Record, Ring},
    sys,
};
use ferrule_hw::{
    Qpn,
    abi::{self, QpReply, QueueRequest},
    cmd::Service,
    cqe::Source,
    doorbell,
    queue::Slot,
};
use std::sync::atomic::AtomicU64;

/// The requests that a queue pair's state allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Nothing,
    Receives,
    Everything,
}

impl Readiness {
    /// The readiness in `state`. A failed queue pair takes requests, and the adapter flushes them.
    ///
    /// On iWARP the kernel connects a queue pair, and the process never sees it reach RTS.
    pub(crate) fn of(state: sys::ibv_qp_state, transport: sys::ibv_transport_type) -> Self {
        match state {
            sys::IBV_QPS_RESET => Self::Nothing,
            _ if transport == sys::IBV_TRANSPORT_IWARP => Self::Everything,
            sys::IBV_QPS_INIT | sys::IBV_QPS_RTR => Self::Receives,
            _ => Self::Everything,
        }
    }
}

/// The way into a work queue.
struct Gate<'ctx> {
    open: bool,
    doorbell: Doorbell<'ctx>,
}

/// A send or a receive queue.
///
/// A poster holds the gate until it has rung, which keeps doorbells in order. It lets go of the
/// requests first, so that a poller never waits for a doorbell, which may trap.
struct WorkQueue<'ctx, Q> {
    gate: SpinLock<Gate<'ctx>>,
    requests: SpinLock<Q>,
}

impl<'ctx, Q> WorkQueue<'ctx, Q> {
    fn new(requests: Q, doorbell: Doorbell<'ctx>) -> Self {
        Self {
            gate: SpinLock::new(Gate {
                open: false,
                doorbell,
            }),
            requests: SpinLock::new(requests),
        }
    }

    /// Lets `fill` add requests, then rings once for all that it added, even if it failed.
    #[inline]
    fn post(
        &self,
        record: &AtomicU64,
        doorbell: impl Fn(&Q) -> u64,
        fill: impl FnOnce(&mut Q) -> Result,
    ) -> Result {
        let gate = self.gate.lock();
        if !gate.open {
            return Err(EINVAL);
        }
        let mut requests = self.requests.lock();
        let before = doorbell(&requests);
        let result = fill(&mut requests);
        let after = doorbell(&requests);
        drop(requests);
        if after != before {
            gate.doorbell.ring(record, after);
        }
        result
    }
}

/// The memory of a queue pair that the driver has yet to create.
pub(crate) struct NewQueuePair<'ctx> {
    doorbells: &'ctx Doorbells,
    shape: Shape,
    rings: Pages,
    record: Record<'ctx>,
    send_slots: Vec<Slot>,
    receive_slots: Vec<Slot>,
}

fn slots(requests: u32) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    slots.try_reserve_exact(requests as usize)?;
    slots.resize(requests as usize, Slot::default());
    Ok(slots)
}

impl<'ctx> NewQueuePair<'ctx> {
    pub(crate) fn new(doorbells: &'ctx Doorbells, shape: Shape) -> Result<Self> {
        Ok(Self {
            doorbells,
            shape,
            rings: Pages::new(shape.bytes())?,
            record: doorbells.records.allocate()?,
            send_slots: slots(SendQueue::capacity(shape.send))?,
            receive_slots: slots(ReceiveQueue::capacity(shape.receive))?,
        })
    }

    pub(crate) fn request(&self) -> Result<QueueRequest> {
        super::request(&self.rings, &self.record)
    }

    /// The queue pair, in RESET, that the driver has made of the request.
    pub(crate) fn created(self, reply: &QpReply, service: Service) -> Result<QueuePair<'ctx>> {
        let (qpn, shape, doorbells) = (reply.qpn, self.shape, self.doorbells);
        if !shape.matches(reply) {
            return Err(EPROTO);
        }
        Ok(QueuePair {
            qpn,
            service,
            send: WorkQueue::new(
                SendQueue::new(qpn, shape.send, self.send_slots)
                    .ok_or(EINVAL)?
                    .in_format(doorbells.format),
                doorbells.send.doorbell(doorbell::send_offset(qpn)),
            ),
            receive: WorkQueue::new(
                ReceiveQueue::new(qpn, shape.receive, self.receive_slots)
                    .ok_or(EINVAL)?
                    .in_format(doorbells.format),
                doorbells.receive.doorbell(doorbell::receive_offset(qpn)),
            ),
            receive_offset: abi::receive_offset(shape.send),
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
    receive_offset: usize,
    pub(super) rings: Pages,
    pub(super) record: Record<'ctx>,
}

impl QueuePair<'_> {
    /// Lets `fill` post to the send queue, and rings its doorbell once.
    #[inline]
    pub(crate) fn send(&self, fill: impl FnOnce(&mut SendQueue, &Ring<'_>) -> Result) -> Result {
        let [record, _] = self.record.words();
        let fill = |queue: &mut _| fill(queue, &self.rings.ring(0));
        self.send.post(record, SendQueue::doorbell, fill)
    }

    /// Lets `fill` post to the receive queue, and rings its doorbell once.
    #[inline]
    pub(crate) fn receive(
        &self,
        fill: impl FnOnce(&mut ReceiveQueue, &Ring<'_>) -> Result,
    ) -> Result {
        let [_, record] = self.record.words();
        let fill = |queue: &mut _| fill(queue, &self.rings.ring(self.receive_offset));
        self.receive.post(record, ReceiveQueue::doorbell, fill)
    }

    /// Ends the request that a completion names, and returns its identifier.
    #[inline]
    pub(super) fn retire(&self, source: Source, index: u16) -> Option<u64> {
        match source {
            Source::Send => self.send.requests.lock().retire(index),
            Source::Receive => self.receive.requests.lock().retire(index),
            Source::Command => None,
        }
    }

    /// Opens or closes each queue. When this returns, nobody is posting to a closed one.
    pub(crate) fn set_readiness(&self, readiness: Readiness) {
        self.send.gate.lock().open = readiness >= Readiness::Everything;
        self.receive.gate.lock().open = readiness >= Readiness::Receives;
    }

    /// Forgets every request. The queues must be closed, and their completions purged.
    pub(crate) fn reset(&self) {
        self.send.requests.lock().reset();
        self.receive.requests.lock().reset();
        self.record.clear();
    }
}
