// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The allocator of doorbell records. The driver pins whole pages, so the queues of a context share
//! pages.

use super::{Pages, UserDriver};
use crate::{
    errno::{ENOMEM, Result},
    lock::lock,
};
use ferrule_hw::{
    abi::{CQ_RECORDS_SIZE, CQ_STATUS_OFFSET, QP_RECORDS_SIZE},
    extended::SUPPRESSION_OFFSET,
    limits::PAGE_SIZE,
};
use std::{
    mem, ptr,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

/// The size of one allocation: two doorbell records, followed by their suppression flags or by a
/// CQ's status word.
const SIZE: usize = QP_RECORDS_SIZE + SUPPRESSION_OFFSET;
const _: () = assert!(CQ_RECORDS_SIZE == QP_RECORDS_SIZE && SUPPRESSION_OFFSET == QP_RECORDS_SIZE);
const _: () = assert!(CQ_STATUS_OFFSET == CQ_RECORDS_SIZE);
const WORDS: usize = SIZE / 8;
const PER_PAGE: usize = PAGE_SIZE / SIZE;

struct RecordPage {
    memory: Pages,
    /// The indices of the free records. Its capacity covers the whole page, so it never
    /// reallocates.
    free: Vec<usize>,
}

impl RecordPage {
    fn new(user_driver: Option<UserDriver>) -> Result<Self> {
        let mut free = Vec::new();
        free.try_reserve_exact(PER_PAGE)?;
        free.extend((0..PER_PAGE).rev());
        let memory = Pages::new(PAGE_SIZE, user_driver)?;
        Ok(Self { memory, free })
    }

    /// Returns true if this process may take a record. The free records of a page that is shared
    /// with a parent process are the parent's to take.
    fn has_room(&self) -> bool {
        !self.free.is_empty() && !self.memory.is_inherited()
    }

    fn take(&mut self) -> Option<*const [AtomicU64; WORDS]> {
        let words = self.memory.words().get(self.free.pop()? * WORDS..)?;
        words.first_chunk().map(ptr::from_ref)
    }

    /// Returns the index of the record at `address`, if it is in this page.
    fn index_of(&self, address: u64) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.memory.address())?).ok()?;
        (offset < PAGE_SIZE).then_some(offset / SIZE)
    }
}

/// The doorbell records of one context.
///
/// # Invariants
///
/// A page stays in the pool for as long as one of its records is in use.
pub(crate) struct RecordPool {
    pages: Mutex<Vec<RecordPage>>,
    user_driver: Option<UserDriver>,
}

impl RecordPool {
    /// Creates an empty pool, whose pages are shared with `user_driver` if there is one.
    pub(crate) fn new(user_driver: Option<UserDriver>) -> Self {
        Self {
            pages: Mutex::default(),
            user_driver,
        }
    }

    /// Allocates a zeroed record.
    pub(crate) fn allocate(&self) -> Result<DoorbellRecord<'_>> {
        let mut pages = lock(&self.pages);
        if !pages.iter().any(RecordPage::has_room) {
            pages.try_reserve(1)?;
            pages.push(RecordPage::new(self.user_driver)?);
        }
        let page = pages.iter_mut().find(|page| page.has_room());
        let words = page.and_then(RecordPage::take).ok_or(ENOMEM)?;
        // INVARIANT: `take` has marked the record as in use.
        let record = DoorbellRecord { words, pool: self };
        record.clear();
        Ok(record)
    }

    fn release(&self, address: u64) {
        lock(&self.pages).retain_mut(|page| {
            page.free.extend(page.index_of(address));
            // INVARIANT: Only a page with no record in use is dropped.
            page.free.len() < PER_PAGE
        });
    }
}

impl Drop for RecordPool {
    fn drop(&mut self) {
        // Any pages that remain belong to queues that the application did not destroy before it
        // closed the context. They can no longer be unshared, and another descriptor may keep the
        // queues alive, so they stay mapped like the rings of those queues.
        if self.user_driver.is_some() {
            lock(&self.pages).drain(..).for_each(mem::forget);
        }
    }
}

/// The doorbell records of one QP, CQ or SRQ. An SRQ uses only the first word.
///
/// # Invariants
///
/// `words` is a record in `pool` that is in use by this value.
pub(crate) struct DoorbellRecord<'a> {
    words: *const [AtomicU64; WORDS],
    pool: &'a RecordPool,
}

// SAFETY: `words` acts as a shared reference to atomics, and `pool` is a shared reference to a
// mutex. Both are `Send` and `Sync`.
unsafe impl Send for DoorbellRecord<'_> {}
// SAFETY: `words` acts as a shared reference to atomics, and `pool` is a shared reference to a
// mutex. Both are `Send` and `Sync`.
unsafe impl Sync for DoorbellRecord<'_> {}

impl DoorbellRecord<'_> {
    /// Returns the address of the record, for the driver.
    pub(crate) fn address(&self) -> u64 {
        self.words.expose_provenance() as u64
    }

    #[inline]
    pub(crate) fn words(&self) -> &[AtomicU64; WORDS] {
        // SAFETY: The record is in use, so the pool keeps its page mapped.
        unsafe { &*self.words }
    }

    pub(crate) fn clear(&self) {
        for word in self.words() {
            word.store(0, Ordering::Relaxed);
        }
    }
}

impl Drop for DoorbellRecord<'_> {
    fn drop(&mut self) {
        self.pool.release(self.address());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn records_are_distinct_aligned_and_packed() {
        let pool = RecordPool::new(None);
        let records: Vec<_> = (0..129).map(|_| pool.allocate().unwrap()).collect();
        let addresses: BTreeSet<_> = records.iter().map(DoorbellRecord::address).collect();
        assert_eq!(addresses.len(), 129);
        assert!(addresses.iter().all(|address| address % 16 == 0));
        let pages: BTreeSet<_> = addresses.iter().map(|address| address / 4096).collect();
        assert_eq!(pages.len(), 2);
    }

    #[test]
    fn a_page_is_freed_with_its_last_record() {
        let pool = RecordPool::new(None);
        let mut records: Vec<_> = (0..129).map(|_| pool.allocate().unwrap()).collect();
        records.drain(1..128);
        assert_eq!(lock(&pool.pages).len(), 2);
        records.remove(0);
        assert_eq!(lock(&pool.pages).len(), 1);
        records.clear();
        assert_eq!(lock(&pool.pages).len(), 0);
    }

    #[test]
    fn a_reused_record_is_zeroed() {
        let pool = RecordPool::new(None);
        let (_kept, used) = (pool.allocate().unwrap(), pool.allocate().unwrap());
        let address = used.address();
        used.words()[1].store(7, Ordering::Relaxed);
        drop(used);
        let again = pool.allocate().unwrap();
        assert_eq!(again.address(), address);
        assert_eq!(again.words()[1].load(Ordering::Relaxed), 0);
    }
}
