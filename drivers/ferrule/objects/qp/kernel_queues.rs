// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The SQ and the RQ of a QP to which a kernel consumer posts.

use crate::{
    io::ring_pages::RingLocation,
    objects::{
        cq::{
            kernel_cq::CqLink,
            links::{
                LinkKey,
                LinkedQueue, //
            },
            Cq, //
        },
        qp::{
            work_queue::WorkQueue,
            PerQueue, //
        },
        srq::Srq,
        wqe::SendWriter, //
    },
    prelude::*,
    resources::{
        adapter::Adapter,
        Resources, //
    }, //
};
use ferrule_hw::{
    cmd,
    driver::QpGeometry,
    extended::Format,
    queue::Geometry,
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

/// The SQ and the RQ of a kernel QP.
pub(crate) struct KernelQueues {
    qpn: Qpn,
    links: PerQueue<CqLink>,
    /// The SQ, or `None` if the QP has none.
    sq: Option<Pin<KBox<WorkQueue>>>,
    /// The RQ, or `None` if the QP has none.
    rq: Option<Pin<KBox<WorkQueue>>>,
    has_srq: bool,
    /// The QP's own Q_Key, for UD sends that ask for it.
    pub(crate) qkey: Atomic<u32>,
    /// True if the consumer has moved the QP to the error state.
    flushing: AtomicFlag,
    /// The number of runs of the monitor for which `flushing` has been set.
    flush_age: Atomic<u32>,
}

impl KernelQueues {
    /// Allocates the rings, and links them to their CQs. Fails with `EINVAL` if a CQ or the SRQ
    /// belongs to a process.
    pub(super) fn new<'a, T: rdma::Provider<Cq = Cq<'a>, Srq = Srq<'a>>>(
        resources: &Resources<'_>,
        init: &qp::Init<'_, T>,
        qpn: Qpn,
        geometry: QpGeometry,
    ) -> Result<Self> {
        let (doorbells, srq) = (&resources.doorbells, init.srq.map(Srq::kernel).transpose()?);
        let track = |queue, geometry: Option<Geometry>| {
            init.track_wrs(qpn.0, queue, geometry.map_or(0, Geometry::requests))
        };
        let (sq_tail, sq_head) = track(QueueType::Send, geometry.sq)?;
        let (rq_tail, mut rq_head) = track(QueueType::Receive, geometry.rq)?;
        if let Some(rq) = geometry.rq.filter(|rq| rq.format() == Format::Base) {
            // A card may report the index of a receive WQE modulo the ring size.
            rq_head.allow_wrapped_index(rq.depth().log2().into());
        }
        let sends = LinkedQueue {
            wrs: sq_head,
            srq: None,
            receives_datagrams: false,
        };
        let receives = LinkedQueue {
            wrs: rq_head,
            srq: srq.cloned(),
            receives_datagrams: init.kind.is_datagram(),
        };
        let key = |queue| LinkKey::new(qpn, queue);
        let new_sq =
            |sq| WorkQueue::new(resources, qpn, QueueType::Send, sq, doorbells.sq, sq_tail);
        let new_rq = |rq| {
            WorkQueue::new(
                resources,
                qpn,
                QueueType::Receive,
                rq,
                doorbells.rq,
                rq_tail,
            )
        };
        Ok(Self {
            qpn,
            links: PerQueue {
                sq: CqLink::new(init.send_cq, key(QueueType::Send), sends)?,
                rq: CqLink::new(init.receive_cq, key(QueueType::Receive), receives)?,
            },
            sq: geometry.sq.map(new_sq).transpose()?,
            rq: geometry.rq.map(new_rq).transpose()?,
            has_srq: srq.is_some(),
            qkey: Atomic::new(0),
            flushing: AtomicFlag::new(false),
            flush_age: Atomic::new(0),
        })
    }

    pub(super) fn locate(&self) -> Result<PerQueue<Option<RingLocation>>> {
        Ok(PerQueue {
            sq: (self.sq.as_ref().map(|sq| sq.ring().locate_for_qp())).transpose()?,
            rq: (self.rq.as_ref().map(|rq| rq.ring().locate_for_qp())).transpose()?,
        })
    }

    fn queues(&self) -> impl Iterator<Item = &WorkQueue> {
        [self.sq.as_deref(), self.rq.as_deref()]
            .into_iter()
            .flatten()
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
            self.queues().for_each(WorkQueue::reset);
        }
        self.set_needs_reflush(state == qp::State::Error);
        self.reflush(adapter);
    }

    /// Sets whether each post calls [`Self::reflush`].
    ///
    /// This takes the lock of each queue. So either a thread that posts sees the new value, or the
    /// caller sees that thread's WQEs afterwards.
    pub(crate) fn set_needs_reflush(&self, value: bool) {
        self.queues()
            .for_each(|queue| queue.set_needs_reflush(value));
    }

    /// Arranges for all posted WQEs to be flushed, if the QP is in the error state or the adapter
    /// has been stopped.
    #[cold]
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

    /// Posts a WQE to the SQ for each of `wrs`, up to the first that fails.
    #[inline(always)]
    pub(crate) fn post_send<T: rdma::Provider>(
        &self,
        adapter: &Adapter<'_>,
        wrs: &mut wr::SendRequests<'_, T>,
        writer: &impl SendWriter<T>,
    ) -> Result {
        // A queue that was created with room for no WQEs is always full.
        let sq = self.sq.as_ref().ok_or(ENOMEM)?;
        sq.post_send(&adapter.registers, wrs, writer, || self.reflush(adapter))
    }

    /// Posts a WQE to the RQ for each of `wrs`, up to the first that fails.
    #[inline(always)]
    pub(crate) fn post_recv(
        &self,
        adapter: &Adapter<'_>,
        wrs: &mut wr::ReceiveRequests<'_>,
    ) -> Result {
        let Some(rq) = &self.rq else {
            return Err(if self.has_srq { EINVAL } else { ENOMEM });
        };
        rq.post_recv(&adapter.registers, wrs, || self.reflush(adapter))
    }

    /// Returns the producer index of each queue, or zero for a queue that the QP does not have.
    pub(crate) fn producer_indices(&self) -> PerQueue<u16> {
        PerQueue {
            sq: (self.sq.as_ref()).map_or(0, |sq| sq.producer_index()),
            rq: (self.rq.as_ref()).map_or(0, |rq| rq.producer_index()),
        }
    }

    /// Returns the CQ links of the queues that have outstanding WQEs.
    pub(crate) fn links_with_wqes(&self) -> impl Iterator<Item = &CqLink> {
        let sq = (self.sq.as_ref()).filter(|sq| sq.has_wqes());
        let rq = (self.rq.as_ref()).filter(|rq| rq.has_wqes());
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
