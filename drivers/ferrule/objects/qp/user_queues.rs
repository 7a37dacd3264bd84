// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The SQ and the RQ of a QP to which a process posts.

use crate::{
    io::ring_pages::RingLocation,
    objects::{
        process::{
            bad_request,
            doorbell_record::DoorbellRecord,
            user_ring::UserRing,
            Process, //
        },
        qp::PerQueue, //
    },
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    abi,
    cmd::Service,
    driver::QpGeometry,
    extended,
    limits,
    queue::Geometry,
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

impl UserQueues {
    /// Pins the memory that the request of `process` names, and tells the provider the QP's number
    /// and layout. Both rings are in one buffer, with the SQ first.
    pub(super) fn pin(
        resources: &Resources<'_>,
        process: Process<'_>,
        qpn: Qpn,
        service: Service,
        geometry: QpGeometry,
    ) -> Result<Self> {
        let words = process.udata.request::<[u64; 4]>(size_of::<[u64; 3]>())?;
        let abi::QpRequest { queues, managed } =
            abi::QpRequest::parse(&words, process.features, service, geometry)
                .map_err(bad_request)?;
        let pin = |queue: Option<Geometry>, offset: usize| {
            let pin = |depth| {
                let address = queues.rings + offset as u64;
                UserRing::pin(resources, process, address, depth, limits::INLINE_PAGES)
            };
            queue.map(Geometry::depth).map(pin).transpose()
        };
        let records_size = process.features.qp_records_size();
        let pinned = Self {
            rings: PerQueue {
                sq: pin(geometry.sq, 0)?,
                rq: pin(geometry.rq, geometry.rq_offset())?,
            },
            records: DoorbellRecord::pin(process, queues.records, records_size)?,
            managed,
        };
        process.respond(geometry.reply(qpn).encode())?;
        Ok(pinned)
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
