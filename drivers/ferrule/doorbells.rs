// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the kernel's doorbells are, and which pages of them a process gets.

use crate::{
    adapter::Adapter,
    device::{
        garbled,
        Ferrule, //
    },
    live::Live, //
};
use ferrule_hw::{
    cmd::{
        AllocDoorbells,
        Capabilities,
        ConfigureDevice,
        Doorbells,
        FreeDoorbells, //
    },
    limits,
    regs, //
};
use kernel::{
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*, //
};
use kernel_ext::sync::MaySleep;
use rdma::user::has_raw_io;

/// The offsets in the BAR at which all of the kernel's queues ring.
pub(crate) struct KernelDoorbells {
    pub(crate) send: usize,
    pub(crate) receive: usize,
    pub(crate) completion: usize,
}

impl KernelDoorbells {
    /// Tells an adapter that has context doorbells how large the CPU's pages are.
    pub(crate) fn configure(
        adapter: &Adapter<'_>,
        capabilities: &Capabilities,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let mut send = regs::KERNEL_SEND_PAGE.offset();
        if capabilities.context_doorbells {
            let page_shift = Some(PAGE_SHIFT.try_into()?);
            adapter.execute(ConfigureDevice { page_shift }, sleep)?;
            send = regs::KERNEL_SEND_PAGE.offset_in(PAGE_SIZE);
        }
        if !adapter.registers.has_doorbell(send) {
            dev_err!(adapter.pdev(), "the BAR is too small for this page size\n");
            return Err(ENODEV);
        }
        Ok(Self {
            send,
            receive: regs::KERNEL_RECEIVE_PAGE.offset(),
            completion: regs::KERNEL_COMPLETION_PAGE.offset(),
        })
    }

    /// Whether the CPU's page at `offset` has one of these doorbells, or the control registers.
    fn are_in(&self, offset: usize) -> bool {
        [regs::CONTROL, self.send, self.receive, self.completion]
            .iter()
            .any(|register| register / PAGE_SIZE == offset / PAGE_SIZE)
    }
}

/// The doorbell pages of a user context.
pub(crate) struct UserDoorbells<'a> {
    /// The pages that its queues are created with. With none, they share the kernel's.
    pub(crate) own: Option<Doorbells>,
    /// The offsets in the BAR of the pages on which it rings for sends, receives and completions.
    pub(crate) offsets: [usize; 3],
    _live: Option<Live<'a, FreeDoorbells, ()>>,
}

impl<'a> UserDoorbells<'a> {
    pub(crate) fn new(device: &Ferrule<'a>, sleep: &MaySleep) -> Result<Self> {
        match device.capabilities.context_doorbells {
            true => Self::allocate(device, sleep),
            false => Self::share(device),
        }
    }

    fn allocate(device: &Ferrule<'a>, sleep: &MaySleep) -> Result<Self> {
        let all = AllocDoorbells {
            send: true,
            receive: true,
            completion: true,
        };
        let own = Doorbells::decode(&device.adapter.reserve(all, sleep)?).map_err(garbled)?;
        let free = FreeDoorbells {
            send: Some(own.send),
            receive: Some(own.receive),
            completion: Some(own.completion),
        };
        let live = Live::adopt(&device.adapter, free, ());
        let pages = [
            own.send,
            own.rung_for_receives(),
            own.rung_for_completions(),
        ];
        let offsets = pages.map(|page| page.offset_in(PAGE_SIZE));
        if offsets.iter().any(|page| device.doorbells.are_in(*page)) {
            return Err(EIO);
        }
        Ok(Self {
            own: Some(own),
            offsets,
            _live: Some(live),
        })
    }

    /// On a card without EXTEND_DB, a process can ring for every queue, the kernel's too.
    fn share(device: &Ferrule<'a>) -> Result<Self> {
        // A larger page would have the control registers in it too.
        if PAGE_SIZE != limits::PAGE_SIZE {
            return Err(EOPNOTSUPP);
        }
        if !has_raw_io() {
            return Err(EPERM);
        }
        let kernel = &device.doorbells;
        Ok(Self {
            own: None,
            offsets: [
                regs::KERNEL_FIRST_PAGE.offset(),
                kernel.receive,
                kernel.completion,
            ],
            _live: None,
        })
    }
}
