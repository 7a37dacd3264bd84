// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on user contexts, and the handle through which objects reach the calling process.

use crate::{
    objects::{
        context::Context,
        process::{
            Process,
            UserMemory, //
        }, //
    },
    prelude::*,
    verbs::device::Ferrule, //
};
use rdma::{
    mmap::Mapper,
    mr,
    umem::Umem,
    user::{
        self,
        User, //
    }, //
};

impl UserMemory for User<'_, Ferrule<'_>> {
    fn address_space(&self) -> user::AddressSpace {
        User::address_space(self)
    }

    fn pin_writable(&self, address: u64, length: u64) -> Result<Umem> {
        self.pin(address, length, mr::Access::LOCAL_WRITE)
    }
}

/// Returns the handle on `user` that objects take, which does not name the device's type.
pub(super) fn process_of<'u>(user: &'u User<'_, Ferrule<'_>>) -> Process<'u> {
    Process {
        memory: user,
        udata: &user.data,
        features: user.context.features(),
        doorbell_pages: user.context.doorbells.pages,
        record_pages: &user.context.record_pages,
    }
}

impl<'a> rdma::context::Context<Ferrule<'a>> for Context<'a> {
    fn new(
        device: &Ferrule<'a>,
        udata: &user::Udata<'_>,
        mapper: Mapper<'_>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        Self::create(&device.resources, udata, mapper, sleep)
    }

    fn describe(&self, udata: &user::Udata<'_>) -> Result {
        udata.expect_empty()?;
        udata.reply(&self.response.encode(), 0)
    }
}
