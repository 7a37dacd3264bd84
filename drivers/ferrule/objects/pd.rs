// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains (PDs). No command creates one: to the adapter, a PD is only a number that
//! objects have in common.

use crate::{
    prelude::*,
    resources::{
        number::Number,
        Resources, //
    }, //
};
use ferrule_hw::Pdn;

struct PdData {
    number: Number,
    mw_count: Atomic<i32>,
}

/// A reference to a PD.
///
/// Each MR and QP holds one. If a card refuses to destroy such an object, the PD's number stays
/// allocated, so the object never becomes a member of a new PD.
#[derive(Clone)]
pub(crate) struct Pd(Arc<PdData>);

impl Pd {
    pub(crate) fn allocate(resources: &Resources<'_>) -> Result<Self> {
        let number = Number::allocate(&resources.pools.pds)?;
        let mw_count = Atomic::new(0);
        Ok(Self(Arc::new(PdData { number, mw_count }, GFP_KERNEL)?))
    }

    pub(super) fn pdn(&self) -> Pdn {
        Pdn(self.0.number.get())
    }

    /// Adds `delta` to the count of the MWs in the PD.
    pub(super) fn add_to_mw_count(&self, delta: i32) {
        self.0.mw_count.add(delta, Relaxed);
    }

    pub(super) fn has_mws(&self) -> bool {
        self.0.mw_count.load(Relaxed) != 0
    }
}
