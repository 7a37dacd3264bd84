// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows. They share the regions' indices, and end by the same command.

use crate::{
    device::Ferrule,
    live::Live,
    number::Number,
    pd::Pd, //
};
use ferrule_hw::{
    cmd::DeregisterRegion,
    extended::{
        AllocWindow,
        WindowKind, //
    }, //
};
use kernel::prelude::*;
use kernel_ext::sync::MaySleep;
use rdma::mw::{
    Kind,
    Windows, //
};

pub(crate) struct Mw<'a> {
    _live: Live<'a, DeregisterRegion, Number>,
    pd: Pd,
}

impl Drop for Mw<'_> {
    fn drop(&mut self) {
        self.pd.count_windows(-1);
    }
}

impl<'a> Windows for Ferrule<'a> {
    type Window = Mw<'a>;

    fn create_window(&self, pd: &Pd, kind: Kind, sleep: &MaySleep) -> Result<(Mw<'a>, u32)> {
        let (number, key) = self.numbers.take_key()?;
        let command = AllocWindow {
            key,
            pdn: pd.pdn(),
            kind: match kind {
                Kind::Type1 => WindowKind::Type1,
                Kind::Type2 => WindowKind::Type2,
            },
        };
        let window = Mw {
            _live: Live::create(
                &self.adapter,
                command,
                DeregisterRegion { key },
                number,
                sleep,
            )?,
            pd: pd.clone(),
        };
        pd.count_windows(1);
        Ok((window, key.0))
    }
}
