// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The pools of numbers for each kind of object, sized from the adapter's capabilities.

use crate::{
    prelude::*,
    resources::number::{
        Number,
        NumberPool, //
    }, //
};
use ferrule_hw::{
    cmd,
    limits,
    Key,
    Qpn, //
};
use kernel_ext::random;

/// Returns `2^log2` for a `log2` that the adapter has reported, but at most `2^max_log2`.
pub(super) fn capped_pow2(log2: u8, max_log2: u8) -> u32 {
    1 << log2.min(max_log2)
}

/// A device's pools of numbers. No pool contains zero, so that a zeroed entry names no object.
pub(crate) struct Pools {
    pub(crate) pds: Arc<NumberPool>,
    pub(crate) ahs: Arc<NumberPool>,
    /// The index parts of memory keys, which MRs and MWs share.
    pub(super) keys: Arc<NumberPool>,
    pub(crate) cqs: Arc<NumberPool>,
    pub(crate) qps: Arc<NumberPool>,
    /// For each port, a pool whose only number is that of the port's GSI QP.
    pub(crate) gsi: KVec<Arc<NumberPool>>,
    /// True if the 8-bit tag of a new key is random. No other ERDMA driver creates an MR on a card
    /// with any tag but zero.
    has_random_tags: bool,
}

impl Pools {
    /// The width of an object's number in a command.
    pub(super) const NUMBER_BITS: u8 = 20;

    pub(super) fn new(
        capabilities: &cmd::Capabilities,
        ports: u32,
        has_random_tags: bool,
    ) -> Result<Self> {
        let capped = |limit: u32| limit.min(1 << Self::NUMBER_BITS);
        let (after_gsi, mut gsi) = (Qpn::GSI.0 + ports, KVec::new());
        for qpn in Qpn::GSI.0..after_gsi {
            gsi.push(NumberPool::new(qpn..qpn + 1)?, GFP_KERNEL)?;
        }
        // An adapter in iWARP mode may report no AHs, but a pool cannot be empty.
        let log2_ahs = capabilities.log2_address_handles.max(1);
        Ok(Self {
            pds: NumberPool::new(1..limits::MAX_PD)?,
            ahs: NumberPool::new(1..capped_pow2(log2_ahs, Self::NUMBER_BITS))?,
            keys: NumberPool::new(1..capped(capabilities.regions()))?,
            cqs: NumberPool::new(1..capped(capabilities.completion_queues()))?,
            qps: NumberPool::new(after_gsi..capped(capabilities.queue_pairs()))?,
            gsi,
            has_random_tags,
        })
    }

    /// Allocates the index of a new MR or MW, and returns it with the object's first key.
    pub(crate) fn allocate_key(&self) -> Result<(Number, Key)> {
        let index = Number::allocate(&self.keys)?;
        let tag = self.has_random_tags.then(random::u32).unwrap_or(0);
        let key = Key::new(index.get(), tag as u8);
        Ok((index, key))
    }
}
