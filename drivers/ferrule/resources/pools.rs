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
    driver,
    Key,
    Qpn, //
};
use kernel_ext::random;

/// A device's pools of numbers.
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
    pub(super) fn new(
        capabilities: &cmd::Capabilities,
        ports: u32,
        has_random_tags: bool,
    ) -> Result<Self> {
        let mut gsi = KVec::new();
        for qpn in Qpn::GSI.0..Qpn::GSI.0 + ports {
            gsi.push(NumberPool::new(qpn..qpn + 1)?, GFP_KERNEL)?;
        }
        Ok(Self {
            pds: NumberPool::new(driver::PD_NUMBERS)?,
            ahs: NumberPool::new(capabilities.ah_numbers())?,
            keys: NumberPool::new(capabilities.key_indices())?,
            cqs: NumberPool::new(capabilities.cq_numbers())?,
            qps: NumberPool::new(capabilities.qp_numbers(ports))?,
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
