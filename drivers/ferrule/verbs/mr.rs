// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on memory regions (MRs).

use crate::{
    objects::{
        context::Context,
        mr::Mr,
        pd::Pd, //
    },
    prelude::*,
    verbs::device::Ferrule, //
};
use ferrule_hw::limits;
use rdma::{
    mr,
    umem::Umem, //
};

impl<'a> mr::MemoryRegion<Ferrule<'a>> for Mr<'a> {
    fn new_user(
        device: &Ferrule<'a>,
        context: &Context<'a>,
        pd: &Pd,
        region: mr::UserRegion,
        access: mr::Access,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let format = context.features().format();
        Self::register_user(&device.resources, format, pd, region, access, sleep)
    }

    fn new_dma(
        device: &Ferrule<'a>,
        pd: &Pd,
        access: mr::Access,
        sleep: &MaySleep,
    ) -> Result<Self> {
        Self::register_dma(&device.resources, pd, access, sleep)
    }

    fn keys(&self) -> mr::Keys {
        let (lkey, rkey) = (self.key.0, self.key.0);
        mr::Keys { lkey, rkey }
    }

    fn has_bound_windows(&self, sleep: &MaySleep) -> bool {
        self.has_bound_mws(sleep)
    }
}

impl<'a> mr::Reregister<Ferrule<'a>> for Mr<'a> {
    fn registered(&self) -> Option<(&Umem, mr::Access)> {
        self.user_memory()
    }

    fn reregister(
        &mut self,
        device: &Ferrule<'a>,
        to: mr::Reregistration<'_, Ferrule<'a>>,
        sleep: &MaySleep,
    ) -> Result {
        self.reregister_user(&device.resources, to.pd, to.region, to.access, sleep)
    }
}

impl<'a> mr::FastRegion<Ferrule<'a>> for Mr<'a> {
    fn new_fast(device: &Ferrule<'a>, pd: &Pd, pages: u32, sleep: &MaySleep) -> Result<Self> {
        Self::allocate_fast(&device.resources, pd, pages, sleep)
    }

    fn page_size(&self, size: u32) -> u32 {
        match self.has_mr_extensions {
            true => size,
            false => limits::PAGE_SIZE as u32,
        }
    }

    fn set_page(&self, index: u32, address: u64, size: u32) -> Result {
        self.set_fast_page(index, address, size)
    }
}
