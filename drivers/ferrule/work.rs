// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the kernel's send, receive and shared receive queues have in common.

use ferrule_hw::{
    queue::{
        Geometry,
        Slot,
        Unposted, //
    },
    Key,
    Sge, //
};
use kernel::prelude::*;
use rdma::wr;

/// Room to remember the requests of a queue of `geometry`.
pub(crate) fn slots(geometry: Geometry) -> Result<KVVec<Slot>> {
    let count = geometry.requests().try_into()?;
    Ok(KVVec::from_elem(Slot::default(), count, GFP_KERNEL)?)
}

/// The adapter's form of `list`.
pub(crate) fn elements(list: &[wr::Sge]) -> impl ExactSizeIterator<Item = Sge> + '_ {
    list.iter().map(|sge| Sge {
        address: sge.address,
        length: sge.length,
        key: Key(sge.lkey),
    })
}

/// Has `post` add a request, whose identifier in its queue is its `place`. Returns that.
pub(crate) fn placed(place: u16, post: impl FnOnce(u64) -> Result<(), Unposted>) -> Result<u32> {
    match post(place.into()) {
        Ok(()) => Ok(place.into()),
        Err(Unposted::Full) => Err(ENOMEM),
        Err(Unposted::TooLong) => Err(EINVAL),
        Err(Unposted::Unsupported) => Err(EOPNOTSUPP),
    }
}

/// Gives `end` the place of a request that has been `retired`, and returns whether one has.
///
/// Its queue must still be locked, so that no new request takes that place meanwhile.
pub(crate) fn ended(retired: Option<u64>, end: impl FnOnce(u32)) -> bool {
    retired.map(|place| end(place as u32)).is_some()
}
