// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows (MWs). They share their key indices, and their destroy command, with MRs.

use crate::{
    objects::pd::Pd,
    prelude::*,
    resources::{
        hw_object::HwObject,
        number::Number,
        Resources, //
    }, //
};
use ferrule_hw::{
    cmd,
    extended, //
};

/// The driver's part of an `ib_mw`.
pub(crate) struct Mw<'a> {
    _hw: HwObject<'a, cmd::DeregisterRegion, Number>,
    pd: Pd,
}

impl<'a> Mw<'a> {
    /// Allocates an MW in the adapter, and returns it with its first rkey.
    pub(crate) fn allocate(
        resources: &Resources<'a>,
        pd: &Pd,
        kind: extended::MwType,
        sleep: &MaySleep,
    ) -> Result<(Self, u32)> {
        let (index, key) = resources.pools.allocate_key()?;
        let (pd, pdn) = (pd.clone(), pd.pdn());
        let create = extended::AllocWindow { key, pdn, kind };
        let destroy = cmd::DeregisterRegion { key };
        let _hw = HwObject::create(&resources.adapter, create, destroy, index, sleep)?;
        pd.add_to_mw_count(1);
        Ok((Self { _hw, pd }, key.0))
    }
}

impl Drop for Mw<'_> {
    fn drop(&mut self) {
        self.pd.add_to_mw_count(-1);
    }
}
