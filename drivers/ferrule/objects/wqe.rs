// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writing WQEs into the ring of a kernel SQ or RQ.

use crate::{
    io::ring::Ring,
    prelude::*, //
};
use ferrule_hw::{
    doorbell::WorkDoorbell,
    extended::Format,
    queue::{
        self,
        Geometry, //
    },
    rqe::ReceiveWqe,
    sqe::{
        self,
        OperationOf as Operation, //
    },
    Key,
    Qpn,
    Sge, //
};
use rdma::{
    wc::QueueType,
    wr, //
};

/// Converts an SGE of a work request to the adapter's.
#[inline]
pub(crate) fn to_hw_sge(sge: &wr::Sge) -> Sge {
    Sge {
        address: sge.address,
        length: sge.length,
        key: Key(sge.lkey),
    }
}

/// Converts the SGEs of a work request to the adapter's.
#[inline]
pub(crate) fn to_hw_sges(sg_list: &[wr::Sge]) -> impl ExactSizeIterator<Item = Sge> + '_ {
    sg_list.iter().map(to_hw_sge)
}

/// The encoder of a queue's WQEs, and any state that it has.
///
/// `ferrule_hw`'s queues write the extended formats. The `rdma` crate tracks which WQEs are
/// outstanding, so each is retired from such a queue as soon as it has been written.
pub(crate) enum Encoder {
    Base,
    ExtendedSq(queue::SendQueue<KVVec<queue::Slot>>),
    ExtendedRq(queue::ReceiveQueue<KVVec<queue::Slot>>),
}

impl Encoder {
    pub(super) fn new(qpn: Qpn, queue: QueueType, geometry: Geometry) -> Result<Self> {
        if geometry.format() == Format::Base {
            return Ok(Self::Base);
        }
        let count = geometry.requests().try_into()?;
        let slots = KVVec::from_elem(queue::Slot::default(), count, GFP_KERNEL)?;
        match queue {
            QueueType::Send => queue::SendQueue::new(qpn, geometry, slots).map(Self::ExtendedSq),
            QueueType::Receive => {
                queue::ReceiveQueue::new(qpn, geometry, slots).map(Self::ExtendedRq)
            }
        }
        .ok_or(EINVAL)
    }

    /// Makes the next WQE the one at index zero.
    pub(super) fn reset(&mut self) {
        match self {
            Self::Base => {}
            Self::ExtendedSq(sq) => sq.reset(),
            Self::ExtendedRq(rq) => rq.reset(),
        }
    }
}

/// The conversion of a QP's send WRs to WQEs. Each method that writes a WQE does so at `index` of
/// `sq`, and returns the next index.
pub(crate) trait SendWriter<T: rdma::Provider> {
    /// Returns false if the QP sends datagrams.
    fn is_connected(&self) -> bool;

    /// Writes a base WQE of a connected QP, if `wr` is of one of the commonest kinds. Otherwise it
    /// writes nothing, and returns `None`.
    fn write_plain(&self, sq: &WqeRing, index: u16, wr: &wr::SendRequest<'_, T>) -> Option<u16>;

    /// Writes the WQE of any WR.
    fn write(
        &self,
        sq: &WqeRing,
        encoder: &mut Encoder,
        index: u16,
        wr: &wr::SendRequest<'_, T>,
    ) -> Result<u16>;
}

/// The ring of an SQ or an RQ.
///
/// Each method that writes a WQE does so at the index `producer`, where the ring must have room for
/// it, and returns the next producer index. It fails with `EINVAL` if the queue's WQEs cannot hold
/// the SGEs or the inline data.
pub(crate) struct WqeRing {
    pub(super) ring: Ring,
    qpn: Qpn,
    geometry: Geometry,
}

impl WqeRing {
    pub(super) fn new(ring: Ring, qpn: Qpn, geometry: Geometry) -> Self {
        Self {
            ring,
            qpn,
            geometry,
        }
    }

    #[inline]
    pub(crate) fn format(&self) -> Format {
        self.geometry.format()
    }

    /// Returns the doorbell that announces the WQEs before `producer`.
    #[inline]
    pub(super) fn doorbell(&self, producer: u16) -> WorkDoorbell {
        let qpn = self.qpn;
        WorkDoorbell { producer, qpn }
    }

    /// Fails with `EINVAL` unless a base WQE can hold `operation`.
    #[inline(always)]
    fn check_size(&self, operation: &Operation<impl sqe::Data, impl sqe::Buffers>) -> Result {
        let (count, limit) = match operation {
            Operation::Send { payload, .. }
            | Operation::Datagram { payload, .. }
            | Operation::Write { payload, .. } => match payload.shape() {
                (bytes, true) => (bytes.into(), self.geometry.inline()),
                (sges, false) => (sges.into(), self.geometry.sges()),
            },
            Operation::Read { into, .. } => (into.buffers().len(), 1),
            _ => return Ok(()),
        };
        (count <= limit as usize).then_some(()).ok_or(EINVAL)
    }

    /// Writes a WQE to a base SQ.
    #[inline(always)]
    pub(crate) fn write_base_send(
        &self,
        producer: u16,
        wqe: &sqe::SendWqeOf<impl sqe::Data, impl sqe::Buffers>,
    ) -> Result<u16> {
        self.check_size(&wqe.operation)?;
        let encoded = wqe.encode(self.qpn, producer);
        self.ring.write_blocks(producer.into(), encoded.words());
        Ok(producer.wrapping_add(encoded.blocks()))
    }

    /// Writes a WQE to an SQ of either format.
    pub(crate) fn write_send(
        &self,
        encoder: &mut Encoder,
        producer: u16,
        wqe: &sqe::SendWqeOf<impl sqe::Data, impl sqe::Buffers>,
    ) -> Result<u16> {
        let Encoder::ExtendedSq(sq) = encoder else {
            return self.write_base_send(producer, wqe);
        };
        sq.post(&self.ring, 0, wqe).map_err(|_| EINVAL)?;
        sq.retire(producer);
        Ok(sq.producer())
    }

    /// Writes a WQE to an RQ of either format.
    pub(super) fn write_receive(
        &self,
        encoder: &mut Encoder,
        producer: u16,
        sges: &[wr::Sge],
    ) -> Result<u16> {
        match (encoder, sges) {
            (Encoder::ExtendedRq(rq), _) => {
                (rq.post(&self.ring, 0, to_hw_sges(sges))).map_err(|_| EINVAL)?;
                rq.retire(producer);
                Ok(rq.producer())
            }
            (_, []) => Ok(self.write_base_receive(producer, Sge::default())),
            (_, [sge]) => Ok(self.write_base_receive(producer, to_hw_sge(sge))),
            _ => Err(EINVAL),
        }
    }

    /// Writes a WQE to a base RQ.
    #[inline(always)]
    pub(super) fn write_base_receive(&self, producer: u16, buffer: Sge) -> u16 {
        let next = producer.wrapping_add(1);
        let wqe = ReceiveWqe {
            doorbell: self.doorbell(next),
            buffer,
        };
        self.ring.write_block(producer.into(), wqe.encode());
        next
    }
}
