// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The handling of WQEs that kernel SQs, RQs and SRQs have in common.
//!
//! Each outstanding WQE has a *slot*, an index below the capacity of its queue. The `rdma` crate
//! stores the work request's `wr_id` under that slot, and a completion names the slot.

use crate::prelude::*;
use ferrule_hw::{
    queue::{
        self,
        Geometry, //
    },
    Key,
    Sge, //
};
use rdma::wr;

/// Allocates the slots of a queue that has `geometry`.
pub(super) fn allocate_slots(geometry: Geometry) -> Result<KVVec<queue::Slot>> {
    let count = geometry.requests().try_into()?;
    Ok(KVVec::from_elem(queue::Slot::default(), count, GFP_KERNEL)?)
}

/// Converts the SGEs of a work request to the adapter's.
pub(crate) fn to_hw_sges(sg_list: &[wr::Sge]) -> impl ExactSizeIterator<Item = Sge> + '_ {
    sg_list.iter().map(|sge| Sge {
        address: sge.address,
        length: sge.length,
        key: Key(sge.lkey),
    })
}

/// Posts a WQE by calling `post` with `slot` as its identifier, and returns that slot.
pub(super) fn post_wqe(
    slot: u16,
    post: impl FnOnce(u64) -> Result<(), queue::PostError>,
) -> Result<u32> {
    match post(slot.into()) {
        Ok(()) => Ok(slot.into()),
        Err(queue::PostError::Full) => Err(ENOMEM),
        Err(queue::PostError::TooLong) => Err(EINVAL),
        Err(queue::PostError::Unsupported) => Err(EOPNOTSUPP),
    }
}

/// Calls `complete` with the slot of the WQE that has been `retired`. Returns false if none has.
///
/// The queue must still be locked, so that no new WQE takes the slot in the meantime.
pub(super) fn complete_wqe(retired: Option<u64>, complete: impl FnOnce(u32)) -> bool {
    retired.map(|slot| complete(slot as u32)).is_some()
}
