// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A limit on the total memory that a set of connections may use.
//!
//! Any one connection may fill a deep queue or a large buffer, but they cannot all do so at once.
//! Exhausting the budget is not an error: each connection continues more slowly, within a small
//! guaranteed minimum.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The number of entries that a queue may hold even when the budget is exhausted.
const MIN_ENTRIES: usize = 4;

/// A memory limit, in bytes, that connections share. Clones refer to the same limit and may be used
/// from different threads.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    /// The sum of all shares. It publishes no other memory, so relaxed accesses are enough.
    used: Arc<AtomicUsize>,
}

impl Budget {
    /// Creates a budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let used = Arc::default();
        Self { limit, used }
    }

    pub(crate) fn share(&self) -> Share {
        let budget = self.clone();
        Share { budget, bytes: 0 }
    }
}

/// The bytes that one connection has charged to a [`Budget`]. Dropping it releases them.
#[derive(Debug)]
pub(crate) struct Share {
    budget: Budget,
    bytes: usize,
}

impl Share {
    pub(crate) fn unlimited() -> Self {
        Budget::new(usize::MAX).share()
    }

    /// Returns an empty share of the same budget.
    pub(crate) fn sibling(&self) -> Self {
        self.budget.share()
    }

    /// Sets the number of bytes that the connection currently uses.
    pub(crate) fn set(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        // The size rarely changes, so most packets do not write to the shared cache line.
        if change != 0 {
            self.budget.used.fetch_add(change, Relaxed);
        }
    }

    /// Returns true if the budget is exhausted, so that the connection must not allocate more.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.budget.used.load(Relaxed) >= self.budget.limit
    }

    /// Returns true if at least half of the budget is in use. Connections then free their empty
    /// buffers, so that idle connections hold no more than half of it.
    pub(crate) fn is_scarce(&self) -> bool {
        self.budget.used.load(Relaxed) >= self.budget.limit / 2
    }

    /// Charges the capacity of `queue`, which must be the connection's only allocation. An empty
    /// queue is shrunk first if memory is scarce.
    pub(crate) fn charge_queue<T>(&mut self, queue: &mut VecDeque<T>) {
        if queue.is_empty() && self.is_scarce() {
            queue.shrink_to(MIN_ENTRIES);
        }
        self.set(queue.capacity() * size_of::<T>());
    }

    /// Charges the capacity of `queue`, and returns true if another entry may be pushed to it.
    pub(crate) fn may_push<T>(&mut self, queue: &mut VecDeque<T>) -> bool {
        self.charge_queue(queue);
        queue.len() < queue.capacity().max(MIN_ENTRIES) || !self.is_exhausted()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(share: &mut Share, queue: &mut VecDeque<u8>) -> usize {
        while share.may_push(queue) {
            queue.push_back(0);
        }
        queue.len()
    }

    #[test]
    fn memory_that_one_queue_frees_is_available_to_another() {
        let budget = Budget::new(1024);
        let [mut first, mut second] = [(); 2].map(|()| (budget.share(), VecDeque::new()));
        assert_eq!(fill(&mut first.0, &mut first.1), 1024);
        assert!((MIN_ENTRIES..=2 * MIN_ENTRIES).contains(&fill(&mut second.0, &mut second.1)));
        first.1.clear();
        first.0.charge_queue(&mut first.1);
        assert_eq!(fill(&mut second.0, &mut second.1), 1024);
        drop(second);
        assert_eq!(fill(&mut first.0, &mut first.1), 1024);
    }
}
