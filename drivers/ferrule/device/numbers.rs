// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers by which the driver names a device's objects.

use super::power;
use crate::number::{
    Number,
    Pool, //
};
use ferrule_hw::{
    cmd::Capabilities,
    limits,
    Key,
    Qpn, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::random;

/// The pools of numbers. Zero is never one, so that a zeroed entry names nothing.
pub(crate) struct Numbers {
    pub(crate) pds: Arc<Pool>,
    pub(crate) ahs: Arc<Pool>,
    /// For windows too.
    pub(super) regions: Arc<Pool>,
    pub(crate) cqs: Arc<Pool>,
    pub(crate) qps: Arc<Pool>,
    /// Just [`Qpn::GSI`].
    pub(crate) gsi: Arc<Pool>,
    /// No other driver creates a region on a card with any tag but zero.
    has_random_tags: bool,
}

impl Numbers {
    /// Commands have 20 bits for a number.
    pub(super) const BITS: u8 = 20;

    pub(super) fn new(capabilities: &Capabilities, has_random_tags: bool) -> Result<Self> {
        let below = |limit: u32| limit.min(1 << Self::BITS);
        let after_gsi = Qpn::GSI.0 + 1;
        Ok(Self {
            pds: Pool::new(1..limits::MAX_PD)?,
            // An adapter in iWARP mode may report none, and no pool is empty.
            ahs: Pool::new(1..power(capabilities.log2_address_handles.max(1), Self::BITS))?,
            regions: Pool::new(1..below(capabilities.regions()))?,
            cqs: Pool::new(1..below(capabilities.completion_queues()))?,
            qps: Pool::new(after_gsi..below(capabilities.queue_pairs()))?,
            gsi: Pool::new(Qpn::GSI.0..after_gsi)?,
            has_random_tags,
        })
    }

    /// Takes the index of a new region or window, and makes its first key. The index is random.
    pub(crate) fn take_key(&self) -> Result<(Number, Key)> {
        let number = Number::take(&self.regions)?;
        let tag = if self.has_random_tags {
            random::u32() as u8
        } else {
            0
        };
        let key = Key::new(number.get(), tag);
        Ok((number, key))
    }
}
