// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The SQ and the RQ of a QP to which a process posts.

use crate::{
    io::ring_pages::RingLocation,
    objects::{
        process::{
            bad_request,
            doorbell_record::DoorbellRecord,
            user_ring::{
                check_queue_request,
                UserRing, //
            },
            Process, //
        },
        qp::{
            PerQueue,
            QpGeometry, //
        }, //
    },
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    abi,
    extended,
    limits,
    queue::Geometry,
    ring::Depth,
    Qpn, //
};

/// The pinned rings and doorbell records of a user QP.
pub(super) struct UserQueues {
    rings: PerQueue<Option<UserRing>>,
    /// The SQ's doorbell record, followed by the RQ's.
    pub(super) records: DoorbellRecord,
    /// The queues that have no doorbell, and run only as far as a chain's ENABLE WQEs allow.
    pub(super) managed: extended::Managed,
}

/// Reads the request that locates a QP's memory. Fails with `EOPNOTSUPP` if it has a flag that is
/// unknown, or that the context has not negotiated.
fn read_qp_request(process: Process<'_>) -> Result<abi::QpRequest> {
    let words = process.udata.request::<[u64; 4]>(size_of::<[u64; 3]>())?;
    let request = abi::QpRequest::decode(&words).map_err(bad_request)?;
    let is_managed = request.managed != extended::Managed::default();
    if (is_managed && !process.features.has(abi::FEATURE_CHAINS)) || request.encode() != words {
        return Err(refuse(EOPNOTSUPP, fmt!("a QP flag was not negotiated")));
    }
    Ok(request)
}

impl UserQueues {
    /// Pins the memory that the request of `process` names, and tells the provider the QP's number
    /// and layout. Both rings are in one buffer, with the SQ first.
    pub(super) fn pin(
        resources: &Resources<'_>,
        process: Process<'_>,
        qpn: Qpn,
        geometry: QpGeometry,
    ) -> Result<Self> {
        let sq_depth = geometry.sq.map(Geometry::depth);
        let rq_depth = geometry.rq.map(Geometry::depth);
        let rq_offset = sq_depth.map_or(0, abi::receive_offset);
        let size = match rq_depth {
            Some(depth) => rq_offset + depth.block_bytes(),
            None => sq_depth.map_or(0, Depth::block_bytes),
        };
        let abi::QpRequest { queues, managed } = read_qp_request(process)?;
        check_queue_request(&queues, size)?;
        let pin = |offset: usize, depth| {
            let address = queues.rings + offset as u64;
            UserRing::pin(resources, process, address, depth, limits::INLINE_PAGES)
        };
        let records_size = match process.features.has(abi::FEATURE_DB_SUPPRESSION) {
            true => abi::QP_RECORDS_SIZE + extended::SUPPRESSION_OFFSET,
            false => abi::QP_RECORDS_SIZE,
        };
        let pinned = Self {
            rings: PerQueue {
                sq: sq_depth.map(|depth| pin(0, depth)).transpose()?,
                rq: rq_depth.map(|depth| pin(rq_offset, depth)).transpose()?,
            },
            records: DoorbellRecord::pin(process, queues.records, records_size)?,
            managed,
        };
        let response = abi::QpReply {
            qpn,
            send_blocks: sq_depth.map_or(0, Depth::entries),
            receive_entries: geometry.rq.map_or(0, Geometry::requests),
            receive_offset: rq_offset.try_into()?,
        };
        process.respond(response.encode()).map(|()| pinned)
    }

    pub(super) fn locate(&self) -> PerQueue<Option<RingLocation>> {
        let locate = |ring: &Option<UserRing>, record_offset| {
            (ring.as_ref()).map(|ring| (ring.pages, self.records.address.offset(record_offset)))
        };
        PerQueue {
            sq: locate(&self.rings.sq, 0),
            rq: locate(&self.rings.rq, 8),
        }
    }
}
