// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The callbacks of the iWARP connection manager (`iw_cm`).

use crate::{
    objects::{
        cm::listener::Listener,
        qp::Qp, //
    },
    prelude::*,
    verbs::device::Ferrule, //
};
use kernel_ext::task::{
    Deadline,
    Job,
    Task,
    Waker, //
};
use rdma::iw;

/// Returns whether the `mpa_crc` module parameter asks for CRC32c on new connections.
fn wants_crc() -> bool {
    crate::module_parameters::mpa_crc.value()
}

impl iw::Manager for Ferrule<'_> {
    type Listener = Option<Task<Listener>>;

    fn listen(&self, call: iw::Listen, sleep: &MaySleep) -> Result<Self::Listener> {
        let requests = self.connect_requests.clone().ok_or(EINVAL)?;
        Listener::start(&self.resources, requests, call, sleep)
    }

    fn reject(&self, id: iw::RequestId, private_data: &[u8], sleep: &MaySleep) -> Result {
        let (socket, request) = self.connect_requests.as_ref().ok_or(EINVAL)?.take(id)?;
        socket.reject(&request, private_data, sleep)
    }
}

impl Job for Qp<'_> {
    fn run(&self, _: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        self.lock_iwarp(sleep)?.poll_connection()
    }
}

impl<'a> iw::Endpoint<Ferrule<'a>> for Qp<'a> {
    fn connect(&self, _: &Ferrule<'a>, call: iw::Connect<'_>, sleep: &MaySleep) -> Result {
        (self.lock_iwarp(sleep).ok_or(EINVAL)?).connect(call, wants_crc())
    }

    fn accept(&self, device: &Ferrule<'a>, call: iw::Accept<'_>, sleep: &MaySleep) -> Result {
        let requests = device.connect_requests.as_ref().ok_or(EINVAL)?;
        (self.lock_iwarp(sleep).ok_or(EINVAL)?).accept(requests, call, wants_crc())
    }

    fn abandon(&self, sleep: &MaySleep) {
        if let Some(mut qp) = self.lock_iwarp(sleep) {
            qp.abandon();
        }
    }
}
