// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doorbells of the kernel's queues, and the doorbell pages that a process may map.

use crate::{
    prelude::*,
    resources::{
        adapter::Adapter,
        hw_object::HwObject,
        Resources, //
    }, //
};
use ferrule_hw::{
    cmd,
    limits,
    regs,
    Malformed, //
};
use kernel::page::{
    PAGE_SHIFT,
    PAGE_SIZE, //
};

/// The offsets in the BAR of the doorbells that all kernel SQs, RQs and CQs share.
pub(crate) struct KernelDoorbells {
    pub(crate) sq: usize,
    pub(crate) rq: usize,
    pub(crate) cq: usize,
}

impl KernelDoorbells {
    /// Finds the kernel's doorbells. If the adapter has doorbell pages for each context, this first
    /// tells it the CPU's page size, on which their offsets depend.
    pub(super) fn configure(
        adapter: &Adapter<'_>,
        capabilities: &cmd::Capabilities,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let mut sq = regs::KERNEL_SEND_PAGE.offset();
        if capabilities.context_doorbells {
            let page_shift = Some(PAGE_SHIFT.try_into()?);
            adapter.execute(cmd::ConfigureDevice { page_shift }, sleep)?;
            sq = regs::KERNEL_SEND_PAGE.offset_in(PAGE_SIZE);
        }
        if !adapter.registers.has_doorbell(sq) {
            dev_err!(adapter.pdev(), "the BAR is too small for this page size\n");
            return Err(ENODEV);
        }
        Ok(Self {
            sq,
            rq: regs::KERNEL_RECEIVE_PAGE.offset(),
            cq: regs::KERNEL_COMPLETION_PAGE.offset(),
        })
    }

    /// Returns whether the CPU page at `offset` holds a kernel doorbell or the control registers.
    fn is_kernel_page(&self, offset: usize) -> bool {
        [regs::CONTROL, self.sq, self.rq, self.cq]
            .iter()
            .any(|register| register / PAGE_SIZE == offset / PAGE_SIZE)
    }
}

/// The doorbell pages of a user context.
pub(crate) struct UserDoorbells<'a> {
    /// The pages to name when creating the context's queues, or `None` if it shares the kernel's.
    pub(crate) pages: Option<cmd::Doorbells>,
    /// The offsets in the BAR of the pages that the process maps for SQ, RQ and CQ doorbells.
    pub(crate) offsets: [usize; 3],
    _hw: Option<HwObject<'a, cmd::FreeDoorbells, ()>>,
}

impl<'a> UserDoorbells<'a> {
    pub(crate) fn new(resources: &Resources<'a>, sleep: &MaySleep) -> Result<Self> {
        match resources.capabilities.context_doorbells {
            true => Self::allocate(&resources.adapter, &resources.doorbells, sleep),
            false => Self::share(&resources.doorbells),
        }
    }

    /// Allocates pages that only this context uses.
    fn allocate(
        adapter: &Arc<Adapter<'a>>,
        kernel: &KernelDoorbells,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let command = cmd::AllocDoorbells {
            send: true,
            receive: true,
            completion: true,
        };
        let pages = cmd::Doorbells::decode(&adapter.allocate(command, sleep)?)
            .map_err(|error| adapter.malformed(error))?;
        let free = cmd::FreeDoorbells {
            send: Some(pages.send),
            receive: Some(pages.receive),
            completion: Some(pages.completion),
        };
        let hw = HwObject::adopt(adapter, free, ());
        let (rq, cq) = (pages.rq_doorbell_page(), pages.cq_doorbell_page());
        let offsets = [pages.send, rq, cq].map(|page| page.offset_in(PAGE_SIZE));
        if offsets.iter().any(|&offset| kernel.is_kernel_page(offset)) {
            return Err(adapter.malformed(Malformed("doorbell page")));
        }
        Ok(Self {
            pages: Some(pages),
            offsets,
            _hw: Some(hw),
        })
    }

    /// Shares the kernel's pages, on a card that lacks the `EXTEND_DB` capability.
    ///
    /// The process can then ring the doorbell of any queue, so it needs `CAP_SYS_RAWIO`.
    fn share(kernel: &KernelDoorbells) -> Result<Self> {
        // A larger page would expose the control registers too.
        if PAGE_SIZE != limits::PAGE_SIZE {
            return Err(refuse(EOPNOTSUPP, fmt!("shared doorbells need 4K pages")));
        }
        if !rdma::user::has_raw_io() {
            return Err(refuse(EPERM, fmt!("shared doorbells need CAP_SYS_RAWIO")));
        }
        Ok(Self {
            pages: None,
            offsets: [regs::KERNEL_FIRST_PAGE.offset(), kernel.rq, kernel.cq],
            _hw: None,
        })
    }
}
