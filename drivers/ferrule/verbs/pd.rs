// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on protection domains (PDs).

use crate::{
    objects::pd::Pd,
    prelude::*,
    verbs::device::Ferrule, //
};

impl<'a> rdma::pd::ProtectionDomain<Ferrule<'a>> for Pd {
    fn new(device: &Ferrule<'a>, _: &MaySleep) -> Result<Self> {
        Self::allocate(&device.resources)
    }
}
