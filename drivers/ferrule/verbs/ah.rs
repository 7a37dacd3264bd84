// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on address handles (AHs).

use crate::{
    objects::{
        ah::Ah,
        pd::Pd, //
    },
    prelude::*,
    verbs::{
        context::process_of,
        device::Ferrule, //
    }, //
};
use rdma::{
    ah,
    user::User, //
};

impl ah::AddressHandles for Ferrule<'_> {
    type Ah = Ah;

    fn create_ah(
        &self,
        pd: &Pd,
        path: &ah::Path,
        user: Option<&User<'_, Self>>,
        sleep: Option<&MaySleep>,
    ) -> Result<Ah> {
        Ah::create(&self.resources, pd, path, user.map(process_of), sleep)
    }

    fn destroy_ah(&self, ah: &Ah, sleep: Option<&MaySleep>) {
        ah.destroy(&self.resources, sleep);
    }
}
