// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rings in a process's memory.

use crate::{
    device::Ferrule,
    placement::{
        order,
        Placement, //
    },
    translation::Translation, //
};
use ferrule_hw::{
    abi::QueueRequest,
    limits::PAGE_SIZE,
    ring::Depth, //
};
use kernel::prelude::*;
use rdma::{
    mr::Access,
    umem::Umem,
    user::User, //
};

/// The page sizes of a ring: 4 KiB to 512 KiB.
const PAGE_SIZES: u64 = (1 << 20) - PAGE_SIZE as u64;

/// Reads and checks a process's request for a queue whose rings take `bytes`.
pub(crate) fn request(user: &User<'_, Ferrule<'_>>, bytes: usize) -> Result<QueueRequest> {
    let words = user.data.request::<[u64; 3]>(size_of::<[u64; 3]>())?;
    check(QueueRequest::decode(&words).map_err(|_| EINVAL)?, bytes)
}

/// Checks such a request.
pub(crate) fn check(request: QueueRequest, bytes: usize) -> Result<QueueRequest> {
    if request.reserved != 0 {
        return Err(EOPNOTSUPP);
    }
    let fits =
        request.length as usize >= bytes && request.rings.checked_add(bytes as u64).is_some();
    (fits && request.rings % PAGE_SIZE as u64 == 0)
        .then_some(request)
        .ok_or(EINVAL)
}

/// A pinned ring.
pub(crate) struct UserRing {
    pub(crate) placement: Placement,
    _translation: Translation,
    _memory: Umem,
}

impl UserRing {
    /// Pins the ring at `address`, for a command that has room for `inline` pages.
    pub(crate) fn pin(
        device: &Ferrule<'_>,
        user: &User<'_, Ferrule<'_>>,
        address: u64,
        depth: Depth,
        inline: usize,
    ) -> Result<Self> {
        // Even a ring that the adapter only reads is pinned for writes. Otherwise the process's
        // first write to a fresh page would move it.
        let mut memory = user.pin(address, depth.block_bytes() as u64, Access::LOCAL_WRITE)?;
        let pages = memory.pages(PAGE_SIZES, address)?;
        let (size, count) = (pages.page_size(), pages.len());
        let translation = Translation::flat(device.adapter.pdev(), pages, inline)?;
        Ok(Self {
            placement: Placement {
                depth,
                page_order: order(size),
                offset: (address & (size as u64).wrapping_sub(1)).try_into()?,
                pages: count.try_into()?,
                table: translation.levels != 0,
                addresses: translation.addresses,
            },
            _translation: translation,
            _memory: memory,
        })
    }

    /// Pins the ring to which `user` asks to move a completion queue or a shared receive queue.
    pub(crate) fn replacement(
        device: &Ferrule<'_>,
        user: &User<'_, Ferrule<'_>>,
        depth: Depth,
    ) -> Result<Self> {
        let request = request(user, depth.block_bytes())?;
        // The records stay where they are.
        if request.records != 0 {
            return Err(EINVAL);
        }
        Self::pin(device, user, request.rings, depth, 1)
    }
}
