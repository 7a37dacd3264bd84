// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A limit on the memory that many connections use together.
//!
//! Each could fill a deep queue or a long buffer, but not all at once. When the budget is spent
//! nothing fails: a connection goes on more slowly, with the little that it is always allowed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The entries that a queue may always have.
const FEW: usize = 4;

/// Bytes to share. Its clones stand for the same bytes.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    /// The sum of all shares. It publishes no other memory, so relaxed accesses are enough.
    used: Arc<AtomicUsize>,
}

impl Budget {
    /// Makes a budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let used = Arc::default();
        Self { limit, used }
    }

    pub(crate) fn share(&self) -> Share {
        let budget = self.clone();
        Share { budget, bytes: 0 }
    }
}

/// What one connection uses of a budget, until it is dropped.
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

    /// Records how many bytes its owner has now.
    pub(crate) fn set(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        // The size rarely changes, so most packets do not write to the shared cache line.
        if change != 0 {
            self.budget.used.fetch_add(change, Relaxed);
        }
    }

    /// Returns whether its owner must not grow.
    pub(crate) fn is_spent(&self) -> bool {
        self.budget.used.load(Relaxed) >= self.budget.limit
    }

    /// Returns whether its owner should free what it has emptied, so that idle connections keep
    /// no more than half of the budget.
    pub(crate) fn is_scarce(&self) -> bool {
        self.budget.used.load(Relaxed) >= self.budget.limit / 2
    }

    /// Records the size of a queue that is all that its owner has.
    pub(crate) fn cover<T>(&mut self, queue: &mut VecDeque<T>) {
        if queue.is_empty() && self.is_scarce() {
            queue.shrink_to(FEW);
        }
        self.set(queue.capacity() * size_of::<T>());
    }

    /// Does the same, and returns whether the queue may have another entry.
    pub(crate) fn admits<T>(&mut self, queue: &mut VecDeque<T>) -> bool {
        self.cover(queue);
        queue.len() < queue.capacity().max(FEW) || !self.is_spent()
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
        while share.admits(queue) {
            queue.push_back(0);
        }
        queue.len()
    }

    #[test]
    fn what_one_queue_empties_or_drops_another_may_use() {
        let budget = Budget::new(1024);
        let [mut first, mut second] = [(); 2].map(|()| (budget.share(), VecDeque::new()));
        assert_eq!(fill(&mut first.0, &mut first.1), 1024);
        assert!((FEW..=2 * FEW).contains(&fill(&mut second.0, &mut second.1)));
        first.1.clear();
        first.0.cover(&mut first.1);
        assert_eq!(fill(&mut second.0, &mut second.1), 1024);
        drop(second);
        assert_eq!(fill(&mut first.0, &mut first.1), 1024);
    }
}
