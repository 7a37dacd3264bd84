// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The callbacks through which the RDMA core keeps the GID table up to date, in RoCEv2 mode.

use crate::{
    prelude::*,
    verbs::device::Ferrule, //
};
use rdma::{
    gid,
    port, //
};

impl gid::GidTable for Ferrule<'_> {
    fn add_gid(&self, entry: &gid::Entry, sleep: &MaySleep) -> Result {
        self.resources.add_gid(*entry, sleep)
    }

    fn remove_gid(&self, port: port::Number, index: u16, sleep: &MaySleep) {
        self.resources.remove_gid(port, index, sleep);
    }
}
