// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doorbell records of a process's queues.
//!
//! Providers pack many records into a page. It is pinned once, so that it counts once against
//! `RLIMIT_MEMLOCK`.

use crate::device::Ferrule;
use ferrule_hw::DmaAddress;
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        Mutex, //
    }, //
};
use rdma::{
    mr::Access,
    umem::Umem,
    user::{
        AddressSpace,
        User, //
    }, //
};

const PAGE: u64 = PAGE_SIZE as u64;

struct Page {
    memory: Arc<Umem>,
    address: DmaAddress,
    users: u64,
}

/// A context's pinned pages of records, by their process and their address in it.
#[pin_data]
pub(crate) struct Records {
    #[pin]
    pages: Mutex<RBTree<(AddressSpace, u64), Page>>,
}

impl Records {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let records = pin_init!(Self {
            pages <- new_mutex!(RBTree::new()),
        });
        Arc::pin_init(records, GFP_KERNEL)
    }
}

/// One queue's records, pinned until this value is dropped.
pub(crate) struct Record {
    /// `None` once the process may have reused the address.
    records: Option<Arc<Records>>,
    page: (AddressSpace, u64),
    /// The page again, so that a write need not wait for the lock, which is held across page faults.
    memory: Arc<Umem>,
    offset: usize,
    pub(crate) address: DmaAddress,
}

impl Record {
    /// Pins `words` records at `address`, which must be aligned and within one page.
    pub(crate) fn pin(user: &User<'_, Ferrule<'_>>, address: u64, words: u64) -> Result<Self> {
        let offset = address % PAGE;
        if offset % 8 != 0 || offset + words * 8 > PAGE {
            return Err(EINVAL);
        }
        let (records, start) = (&user.context.records, address - offset);
        let key = (user.address_space(), start);
        let mut pages = records.pages.lock();
        if pages.get(&key).is_none() {
            // Pinning for writes keeps a later write by the process from moving the page.
            let mut memory = user.pin(start, PAGE, Access::LOCAL_WRITE)?;
            let page = Page {
                address: DmaAddress(memory.pages(PAGE, start)?.next().ok_or(EINVAL)?),
                memory: Arc::new(memory, GFP_KERNEL)?,
                users: 0,
            };
            pages.try_create_and_insert(key, page, GFP_KERNEL)?;
        }
        let page = pages.get_mut(&key).ok_or(EINVAL)?;
        page.users += 1;
        Ok(Self {
            records: Some(records.clone()),
            page: key,
            memory: page.memory.clone(),
            offset: offset as usize,
            address: page.address.offset(offset),
        })
    }

    /// Stores `value` in the byte at `offset` from the first record.
    pub(crate) fn write(&self, offset: usize, value: u8) -> Result {
        self.memory.write(self.offset + offset, &[value])
    }

    /// Keeps the page pinned for the adapter, but no longer offers it to new queues: the process may
    /// map another page at its address.
    pub(crate) fn orphan(&mut self) {
        let Some(records) = self.records.take() else {
            return;
        };
        let mut pages = records.pages.lock();
        let unused = pages.get_mut(&self.page).is_some_and(|page| {
            page.users -= 1;
            page.users == 0
        });
        if unused {
            pages.remove(&self.page);
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.orphan();
    }
}
