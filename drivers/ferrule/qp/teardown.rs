// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The move to the error state that comes before a base queue pair is destroyed.
//!
//! Every other driver makes it, so a card is not known to destroy a queue pair in any other state.

use crate::{
    adapter::Adapter,
    device::Ferrule, //
};
use ferrule_hw::{
    cmd::{
        Command,
        IwarpState,
        ModifyIwarpQp,
        ModifyQp,
        QpState, //
    },
    Qpn, //
};
use kernel::sync::{
    atomic::{
        AtomicFlag,
        Relaxed, //
    },
    Arc, //
};
use kernel_ext::sync::MaySleep;

/// Moves a queue pair to the error state when it is dropped, which sleeps.
pub(super) struct Teardown<'a> {
    adapter: Arc<Adapter<'a>>,
    qpn: Qpn,
    is_iwarp: bool,
    is_kernel: bool,
    /// The last state that the iWARP queue pair was told to enter is ERROR.
    is_done: AtomicFlag,
}

impl<'a> Teardown<'a> {
    pub(super) fn new(device: &Ferrule<'a>, qpn: Qpn, is_kernel: bool) -> Self {
        Self {
            adapter: device.adapter.clone(),
            qpn,
            is_iwarp: device.is_iwarp(),
            is_kernel,
            is_done: AtomicFlag::new(false),
        }
    }

    /// Notes that the iWARP queue pair is being told to enter `state`.
    pub(super) fn note(&self, state: IwarpState) {
        self.is_done.store(state == IwarpState::Error, Relaxed);
    }
}

impl Drop for Teardown<'_> {
    fn drop(&mut self) {
        let qpn = self.qpn;
        let command = match self.is_iwarp {
            true if self.is_done.load(Relaxed) => return,
            true => Command::from(ModifyIwarpQp {
                qpn,
                state: IwarpState::Error,
                ..ModifyIwarpQp::default()
            }),
            false => Command::from(ModifyQp {
                qpn,
                state: Some(QpState::Error),
                ..ModifyQp::default()
            }),
        };
        // A process's buffers stay pinned by their MRs, but a kernel consumer now frees its own.
        if self.adapter.execute(command, &MaySleep::claim()).is_err() && self.is_kernel {
            self.adapter.abandon("would not stop a queue pair");
        }
    }
}
