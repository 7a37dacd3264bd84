// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doorbell records of a process's queues.
//!
//! A provider packs the doorbell records of many queues into one page. The driver pins each page
//! once, so that it counts only once against `RLIMIT_MEMLOCK`.
//!
//! # Lock order
//!
//! `DoorbellRecordPages::pages` is held while a page is pinned, so it comes before the process's
//! mmap lock.

use crate::{
    objects::process::Process,
    prelude::*, //
};
use ferrule_hw::DmaAddress;
use kernel::{
    page::PAGE_SIZE,
    rbtree::RBTree, //
};
use rdma::{
    umem::Umem,
    user, //
};

const PAGE_BYTES: u64 = PAGE_SIZE as u64;

/// The address space that maps a page, and the page's virtual address in it.
type PageKey = (user::AddressSpace, u64);

struct PinnedPage {
    memory: Arc<Umem>,
    address: DmaAddress,
    /// The number of [`DoorbellRecord`]s that refer to this entry.
    users: u64,
}

/// The pinned pages that hold the doorbell records of one user context.
#[pin_data]
pub(crate) struct DoorbellRecordPages {
    #[pin]
    pages: Mutex<RBTree<PageKey, PinnedPage>>,
}

impl DoorbellRecordPages {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let pages = pin_init!(Self {
            pages <- new_mutex!(RBTree::new()),
        });
        Arc::pin_init(pages, GFP_KERNEL)
    }
}

/// The doorbell record of a CQ or an SRQ, or the two of a QP, with any words that follow. The page
/// stays pinned until this value is dropped.
pub(crate) struct DoorbellRecord {
    /// The context's pages, or `None` after [`Self::orphan`].
    owner: Option<Arc<DoorbellRecordPages>>,
    key: PageKey,
    /// A second reference to the page, so that a write need not wait for
    /// `DoorbellRecordPages::pages`, which is held across page faults.
    memory: Arc<Umem>,
    /// The offset in bytes of the record in its page.
    offset: usize,
    pub(crate) address: DmaAddress,
}

impl DoorbellRecord {
    /// Pins `size` bytes at `address`, which must be 8-byte aligned and lie within one page.
    pub(crate) fn pin(process: Process<'_>, address: u64, size: usize) -> Result<Self> {
        let offset = address % PAGE_BYTES;
        if offset % 8 != 0 || offset + size as u64 > PAGE_BYTES {
            return Err(refuse(EINVAL, fmt!("the doorbell record is misaligned")));
        }
        let start = address - offset;
        let key = (process.memory.address_space(), start);
        let mut pages = process.record_pages.pages.lock();
        if pages.get(&key).is_none() {
            let mut memory = process.memory.pin_writable(start, PAGE_BYTES)?;
            let page = PinnedPage {
                address: DmaAddress(memory.pages(PAGE_BYTES, start)?.next().ok_or(EINVAL)?),
                memory: Arc::new(memory, GFP_KERNEL)?,
                users: 0,
            };
            pages.try_create_and_insert(key, page, GFP_KERNEL)?;
        }
        let page = pages.get_mut(&key).ok_or(EINVAL)?;
        page.users += 1;
        Ok(Self {
            owner: Some(process.record_pages.clone()),
            key,
            memory: page.memory.clone(),
            offset: offset as usize,
            address: page.address.offset(offset),
        })
    }

    /// Stores `value` in the byte at `offset` from the start of the record.
    pub(crate) fn write(&self, offset: usize, value: u8) -> Result {
        self.memory.write(self.offset + offset, &[value])
    }

    /// Keeps the page pinned for the adapter, but stops holding it in the context's table, because
    /// the process may now map another page at its address.
    pub(crate) fn orphan(&mut self) {
        let Some(owner) = self.owner.take() else {
            return;
        };
        let mut pages = owner.pages.lock();
        let is_unused = pages.get_mut(&self.key).is_some_and(|page| {
            page.users -= 1;
            page.users == 0
        });
        if is_unused {
            pages.remove(&self.key);
        }
    }
}

impl Drop for DoorbellRecord {
    fn drop(&mut self) {
        self.orphan();
    }
}
