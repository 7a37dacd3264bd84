// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains. The adapter knows one only as a number that objects have in common.

use crate::{
    device::Ferrule,
    number::Number, //
};
use ferrule_hw::Pdn;
use kernel::prelude::*;
use rdma::{
    pd::ProtectionDomain,
    sync::MaySleep, //
};

pub(crate) struct Pd(Number);

impl Pd {
    pub(crate) fn pdn(&self) -> Pdn {
        Pdn(self.0.get())
    }
}

impl<'a> ProtectionDomain<Ferrule<'a>> for Pd {
    fn new(device: &Ferrule<'a>, _: &MaySleep) -> Result<Self> {
        Number::take(&device.numbers.pds).map(Self)
    }
}
