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
        key: Key(sge.key),
    })
}

/// The error for a request that was not posted.
pub(crate) fn unposted(why: Unposted) -> Error {
    match why {
        Unposted::Full => ENOMEM,
        Unposted::TooLong => EINVAL,
        Unposted::Unsupported => EOPNOTSUPP,
    }
}
