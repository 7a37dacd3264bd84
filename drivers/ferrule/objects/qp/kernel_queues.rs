// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The SQ and the RQ of a QP to which a kernel consumer posts.
//!
//! # Lock order
//!
//! 1. The lock of a CQ, which polling holds while it retires a WQE.
//! 2. `WorkQueue::producer`, of the SQ or of the RQ.

use crate::{
    io::{
        ring::Ring,
        ring_pages::RingLocation, //
    },
    objects::{
        cq::{
            kernel_cq::CqLink,
            Cq, //
        },
        qp::PerQueue,
        srq::Srq,
        wqe::{
            allocate_slots,
            complete_wqe,
            post_wqe,
            to_hw_sges, //
        }, //
    },
    prelude::*,
    resources::{
        adapter::Adapter,
        Resources, //
    }, //
};
use ferrule_hw::{
    cmd,
    doorbell,
    driver::QpGeometry,
    extended::Format,
    queue::{
        self,
        Geometry, //
    },
    ring::BLOCK_WORDS,
    sqe,
    Qpn, //
};
use rdma::{
    qp,
    wc::QueueType,
    wr, //
};

/// The time that the adapter has to flush a QP in the error state, counted in runs of the monitor.
/// After that, the driver generates the flush completions.
const FLUSH_TIMEOUT_RUNS: u32 = 3;

type SqProducer = queue::SendQueue<KVVec<queue::Slot>>;
type RqProducer = queue::ReceiveQueue<KVVec<queue::Slot>>;

/// An SQ or an RQ: its ring, and the producer `P` that writes and tracks its WQEs.
#[pin_data]
struct WorkQueue<P> {
    ring: Ring,
    /// The offset of the queue's doorbell in the BAR.
    doorbell: usize,
    #[pin]
    producer: SpinLockIrq<P>,
}

/// An SQ or an RQ, or `None` if the QP does not have that queue.
type OptionalQueue<P> = Option<Pin<KBox<WorkQueue<P>>>>;

impl<P: Unpin> WorkQueue<P> {
    fn new(
        resources: &Resources<'_>,
        qpn: Qpn,
        geometry: Option<Geometry>,
        doorbell: usize,
        new_producer: fn(Qpn, Geometry, KVVec<queue::Slot>) -> Option<P>,
    ) -> Result<OptionalQueue<P>> {
        let Some(geometry) = geometry else {
            return Ok(None);
        };
        let producer = new_producer(qpn, geometry, allocate_slots(geometry)?).ok_or(EINVAL)?;
        let queue = try_pin_init!(Self {
            ring: Ring::new(resources.pdev(), geometry.depth(), BLOCK_WORDS)?,
            doorbell,
            producer <- new_spinlock_irq!(producer),
        });
        KBox::pin_init(queue, GFP_KERNEL).map(Some)
    }

    /// Clears the doorbell record, and empties the producer by calling `reset`.
    fn reset(&self, reset: fn(&mut P)) {
        self.ring.write_doorbell_record(0);
        reset(&mut self.producer.lock());
    }
}

/// The SQ and the RQ of a kernel QP.
pub(crate) struct KernelQueues {
    qpn: Qpn,
    format: Format,
    links: PerQueue<CqLink>,
    sq: OptionalQueue<SqProducer>,
    rq: OptionalQueue<RqProducer>,
    has_srq: bool,
    /// The QP's own Q_Key, for UD sends that ask for it.
    pub(crate) qkey: Atomic<u32>,
    /// True if the consumer has moved the QP to the error state.
    flushing: AtomicFlag,
    /// The number of runs of the monitor for which `flushing` has been set.
    flush_age: Atomic<u32>,
}

impl KernelQueues {
    /// Allocates the rings, and links them to `cqs`. Fails with `EINVAL` if a CQ or the SRQ belongs
    /// to a process.
    pub(super) fn new(
        resources: &Resources<'_>,
        qpn: Qpn,
        geometry: QpGeometry,
        cqs: PerQueue<&Cq<'_>>,
        srq: Option<&Srq<'_>>,
    ) -> Result<Self> {
        let (doorbells, srq) = (&resources.doorbells, srq.map(Srq::kernel).transpose()?);
        Ok(Self {
            qpn,
            format: resources.format(),
            links: PerQueue {
                sq: CqLink::new(cqs.sq, qpn, QueueType::Send, None)?,
                rq: CqLink::new(cqs.rq, qpn, QueueType::Receive, srq)?,
            },
            sq: WorkQueue::new(resources, qpn, geometry.sq, doorbells.sq, SqProducer::new)?,
            rq: WorkQueue::new(resources, qpn, geometry.rq, doorbells.rq, RqProducer::new)?,
            has_srq: srq.is_some(),
            qkey: Atomic::new(0),
            flushing: AtomicFlag::new(false),
            flush_age: Atomic::new(0),
        })
    }

    pub(super) fn locate(&self) -> Result<PerQueue<Option<RingLocation>>> {
        Ok(PerQueue {
            sq: (self.sq.as_ref().map(|sq| sq.ring.locate_for_qp())).transpose()?,
            rq: (self.rq.as_ref().map(|rq| rq.ring.locate_for_qp())).transpose()?,
        })
    }

    /// Returns whether the consumer has moved the QP to the error state.
    pub(crate) fn is_flushing(&self) -> bool {
        self.flushing.load(Relaxed)
    }

    /// Updates the queues once the adapter has moved the QP to `state`. A reset discards their WQEs
    /// and CQEs.
    pub(super) fn after_transition(
        &self,
        adapter: &Adapter<'_>,
        state: qp::State,
        qkey: Option<u32>,
    ) {
        if let Some(qkey) = qkey {
            self.qkey.store(qkey, Relaxed);
        }
        // The flag changes before the purge, which waits for any poll that is flushing this QP.
        self.flushing.store(state == qp::State::Error, Relaxed);
        if state == qp::State::Reset {
            self.flush_age.store(0, Relaxed);
            self.links.sq.purge();
            self.links.rq.purge();
            if let Some(sq) = &self.sq {
                sq.reset(SqProducer::reset);
            }
            if let Some(rq) = &self.rq {
                rq.reset(RqProducer::reset);
            }
        }
        self.reflush(adapter);
    }

    /// Arranges for all posted WQEs to be flushed, if the QP is in the error state or the adapter
    /// has been stopped.
    ///
    /// A thread that posts calls this after it has released the queue's lock, and
    /// `after_transition` takes that lock after it has set `flushing`. So either the posting thread
    /// sees the flag, or `after_transition` sees that thread's WQEs.
    fn reflush(&self, adapter: &Adapter<'_>) {
        if adapter.is_stopped() {
            return adapter.monitor.wake();
        }
        if !self.is_flushing() {
            return;
        }
        let indices = self.producer_indices();
        let command = cmd::Reflush {
            qpn: self.qpn,
            send_producer: indices.sq,
            receive_producer: indices.rq,
        };
        // This fails only if the adapter has been stopped since, and then the monitor flushes the
        // QP.
        let _ = adapter.post(command);
    }

    /// Calls `write_wqes` with `queue` locked, and rings the doorbell for the WQEs that it wrote,
    /// even if it then failed. The doorbell is rung once, or once for each WQE if `ring_each` is
    /// true.
    fn post<P: Unpin>(
        &self,
        adapter: &Adapter<'_>,
        queue: &OptionalQueue<P>,
        doorbell_value: impl Fn(&P) -> u64,
        ring_each: bool,
        write_wqes: impl FnOnce(&mut P, &Ring) -> Result,
    ) -> Result {
        // A queue that was created with room for no WQEs is always full.
        let queue = queue.as_ref().ok_or(ENOMEM)?;
        let mut producer = queue.producer.lock();
        let before = doorbell_value(&producer);
        let result = write_wqes(&mut producer, &queue.ring);
        let after = doorbell_value(&producer);
        let ring = |value| (adapter.registers).ring_doorbell(&queue.ring, queue.doorbell, value);
        if ring_each {
            doorbell::one_per_wqe(before, after).for_each(ring);
        } else if after != before {
            ring(after);
        }
        drop(producer);
        self.reflush(adapter);
        result
    }

    /// Posts the WQE that `build_wqe` returns for each of `wrs`, up to the first that fails.
    pub(crate) fn post_send<T: rdma::Provider>(
        &self,
        adapter: &Adapter<'_>,
        wrs: &mut wr::SendRequests<'_, T>,
        build_wqe: impl Fn(&wr::SendRequest<'_, T>) -> Result<sqe::SendWqe>,
    ) -> Result {
        let write_wqes = |sq: &mut SqProducer, ring: &Ring| {
            wrs.post_each(|wr| {
                let wqe = build_wqe(wr)?;
                post_wqe(sq.next_slot(), |id| sq.post(ring, id, &wqe))
            })
        };
        self.post(adapter, &self.sq, SqProducer::doorbell, false, write_wqes)
    }

    /// Posts a WQE to the RQ for each of `wrs`, up to the first that fails.
    pub(crate) fn post_recv(
        &self,
        adapter: &Adapter<'_>,
        wrs: &mut wr::ReceiveRequests<'_>,
    ) -> Result {
        if self.has_srq {
            return Err(EINVAL);
        }
        let write_wqes = |rq: &mut RqProducer, ring: &Ring| {
            wrs.post_each(|sges| post_wqe(rq.next_slot(), |id| rq.post(ring, id, to_hw_sges(sges))))
        };
        // A card may count its RQ doorbells, so a base RQ needs one for each WQE.
        let is_base = self.format == Format::Base;
        self.post(adapter, &self.rq, RqProducer::doorbell, is_base, write_wqes)
    }

    /// Retires the WQE at ring index `index`, or the oldest if that is `None`, and calls `complete`
    /// with its slot. Returns false if no such WQE is outstanding.
    pub(crate) fn retire(
        &self,
        queue: QueueType,
        index: Option<u16>,
        complete: impl FnOnce(u32),
    ) -> bool {
        match (queue, &self.sq, &self.rq) {
            (QueueType::Send, Some(sq), _) => {
                let mut producer = sq.producer.lock();
                let index = index.or(producer.oldest());
                complete_wqe(index.and_then(|index| producer.retire(index)), complete)
            }
            (QueueType::Receive, _, Some(rq)) => {
                let mut producer = rq.producer.lock();
                let index = index.or(producer.oldest());
                complete_wqe(index.and_then(|index| producer.retire(index)), complete)
            }
            _ => false,
        }
    }

    /// Returns the producer index of each queue, or zero for a queue that the QP does not have.
    pub(crate) fn producer_indices(&self) -> PerQueue<u16> {
        PerQueue {
            sq: (self.sq.as_ref()).map_or(0, |sq| sq.producer.lock().producer()),
            rq: (self.rq.as_ref()).map_or(0, |rq| rq.producer.lock().producer()),
        }
    }

    /// Returns the CQ links of the queues that have outstanding WQEs.
    pub(crate) fn links_with_wqes(&self) -> impl Iterator<Item = &CqLink> {
        let sq = (self.sq.as_ref()).filter(|sq| !sq.producer.lock().is_empty());
        let rq = (self.rq.as_ref()).filter(|rq| !rq.producer.lock().is_empty());
        let links = [sq.map(|_| &self.links.sq), rq.map(|_| &self.links.rq)];
        links.into_iter().flatten()
    }

    /// Counts one run of the monitor towards the timeout of a flush that is in progress.
    pub(crate) fn age_flush(&self) {
        if self.is_flushing() && self.flush_age.load(Relaxed) < FLUSH_TIMEOUT_RUNS {
            self.flush_age.add(1, Relaxed);
        }
    }

    /// Returns true if the driver must generate the `IB_WC_WR_FLUSH_ERR` completions itself. The
    /// adapter has then finished with the WQEs' buffers, but cannot be relied on to write their
    /// CQEs.
    pub(crate) fn needs_software_flush(&self, adapter: &Adapter<'_>) -> bool {
        adapter.is_stopped()
            || (self.is_flushing() && self.flush_age.load(Relaxed) >= FLUSH_TIMEOUT_RUNS)
    }
}
