// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rings of the queues that a process allocates in its own memory.

use crate::{
    io::{
        mtt::Mtt,
        ring_pages::{
            page_order_of,
            RingPages, //
        }, //
    },
    objects::process::{
        bad_request,
        Process, //
    },
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    abi,
    limits,
    ring::Depth, //
};
use rdma::umem::Umem;

/// The mask of the page sizes that a ring may have: 4 KiB to 512 KiB.
const PAGE_SIZES: u64 = (1 << 20) - limits::PAGE_SIZE as u64;

/// Reads and checks the request that locates a CQ or an SRQ whose ring has `depth` blocks.
pub(crate) fn read_queue_request(process: Process<'_>, depth: Depth) -> Result<abi::QueueRequest> {
    let words = process.udata.request::<[u64; 3]>(size_of::<[u64; 3]>())?;
    abi::QueueRequest::parse(&words, depth).map_err(bad_request)
}

/// A ring in a process's memory, which stays pinned and mapped for DMA until this value is dropped.
pub(crate) struct UserRing {
    pub(crate) pages: RingPages,
    _mtt: Mtt,
    _memory: Umem,
}

impl UserRing {
    /// Pins the ring at `address`, for a command that has room for `inline` page addresses.
    pub(crate) fn pin(
        resources: &Resources<'_>,
        process: Process<'_>,
        address: u64,
        depth: Depth,
        inline: usize,
    ) -> Result<Self> {
        let mut memory = (process.memory).pin_writable(address, depth.block_bytes() as u64)?;
        let pages = memory.pages(PAGE_SIZES, address)?;
        let (page_size, count) = (pages.page_size(), pages.len());
        let mtt = Mtt::flat(resources.pdev(), pages, inline)?;
        Ok(Self {
            pages: RingPages {
                depth,
                page_order: page_order_of(page_size),
                offset: (address & (page_size as u64).wrapping_sub(1)).try_into()?,
                count: count.try_into()?,
                has_mtt: mtt.levels != 0,
                addresses: mtt.addresses,
            },
            _mtt: mtt,
            _memory: memory,
        })
    }

    /// Pins the new ring that `process` supplies when it resizes a CQ or an SRQ.
    pub(crate) fn pin_for_resize(
        resources: &Resources<'_>,
        process: Process<'_>,
        depth: Depth,
    ) -> Result<Self> {
        let words = process.udata.request::<[u64; 3]>(size_of::<[u64; 3]>())?;
        let request = abi::QueueRequest::parse_resize(&words, depth).map_err(bad_request)?;
        Self::pin(resources, process, request.rings, depth, 1)
    }
}
