// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on memory windows (MWs).

use crate::{
    objects::{
        mw::Mw,
        pd::Pd, //
    },
    prelude::*,
    verbs::device::Ferrule, //
};
use ferrule_hw::extended;
use rdma::mw;

impl<'a> mw::Windows for Ferrule<'a> {
    type Window = Mw<'a>;

    fn create_window(&self, pd: &Pd, kind: mw::Kind, sleep: &MaySleep) -> Result<(Mw<'a>, u32)> {
        let kind = match kind {
            mw::Kind::Type1 => extended::MwType::Type1,
            mw::Kind::Type2 => extended::MwType::Type2,
        };
        Mw::allocate(&self.resources, pd, kind, sleep)
    }
}
