// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains. The adapter knows one only as a number that objects have in common.

use crate::{
    device::Ferrule,
    number::Number, //
};
use ferrule_hw::Pdn;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};
use kernel_ext::sync::MaySleep;
use rdma::pd::ProtectionDomain;

struct Domain {
    number: Number,
    windows: Atomic<i32>,
}

/// Each MR and QP has a clone, so that one that a card has kept never joins a new domain.
#[derive(Clone)]
pub(crate) struct Pd(Arc<Domain>);

impl Pd {
    pub(crate) fn pdn(&self) -> Pdn {
        Pdn(self.0.number.get())
    }

    /// Adds `change` to the number of its memory windows.
    pub(crate) fn count_windows(&self, change: i32) {
        self.0.windows.add(change, Relaxed);
    }

    pub(crate) fn has_windows(&self) -> bool {
        self.0.windows.load(Relaxed) != 0
    }
}

impl<'a> ProtectionDomain<Ferrule<'a>> for Pd {
    fn new(device: &Ferrule<'a>, _: &MaySleep) -> Result<Self> {
        let number = Number::take(&device.numbers.pds)?;
        let windows = Atomic::new(0);
        Ok(Self(Arc::new(Domain { number, windows }, GFP_KERNEL)?))
    }
}
