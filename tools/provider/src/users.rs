// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts of the objects that depend on another, which cannot be destroyed before them.

use crate::errno::{EBUSY, Result};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The number of an object's dependents.
#[derive(Default)]
pub(crate) struct Users(AtomicUsize);

impl Users {
    /// Counts one more, until the result is dropped.
    pub(crate) fn add(&self) -> Use<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Use(self)
    }

    /// Fails with `EBUSY` unless every dependent has finished with the object.
    pub(crate) fn check_none(&self) -> Result {
        match self.0.load(Ordering::Acquire) {
            0 => Ok(()),
            _ => Err(EBUSY),
        }
    }
}

/// One of the [`Users`].
pub(crate) struct Use<'a>(&'a Users);

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}
