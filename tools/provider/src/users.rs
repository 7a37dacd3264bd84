// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Use counts, which prevent an object from being destroyed while other objects depend on it.

use crate::errno::{EBUSY, Result};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The number of objects that depend on an object.
#[derive(Default)]
pub(crate) struct UseCount(AtomicUsize);

impl UseCount {
    /// Increments the count, until the returned guard is dropped.
    pub(crate) fn add(&self) -> UseGuard<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        UseGuard(self)
    }

    /// Fails with `EBUSY` unless the count is zero.
    pub(crate) fn check_unused(&self) -> Result {
        match self.0.load(Ordering::Acquire) {
            0 => Ok(()),
            _ => Err(EBUSY),
        }
    }
}

/// A guard that holds one count of a [`UseCount`].
pub(crate) struct UseGuard<'a>(&'a UseCount);

impl Drop for UseGuard<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}
