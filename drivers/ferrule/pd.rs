// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains. The adapter knows one only as a number that objects have in common.

use crate::{
    device::Ferrule,
    number::Number, //
};
use ferrule_hw::Pdn;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    pd::ProtectionDomain,
    sync::MaySleep, //
};

/// Each MR and QP has a clone, so that one that a card has kept never joins a new domain.
#[derive(Clone)]
pub(crate) struct Pd(Arc<Number>);

impl Pd {
    pub(crate) fn pdn(&self) -> Pdn {
        Pdn(self.0.get())
    }
}

impl<'a> ProtectionDomain<Ferrule<'a>> for Pd {
    fn new(device: &Ferrule<'a>, _: &MaySleep) -> Result<Self> {
        let number = Number::take(&device.numbers.pds)?;
        Ok(Self(Arc::new(number, GFP_KERNEL)?))
    }
}
