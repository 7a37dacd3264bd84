// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A reference count that delays the removal of a device.
//!
//! Safe code can leak a task or a socket, whose callback would then outlive the module's code. It
//! can also keep pinned memory until the DMA mapping can no longer be undone. Each of these
//! therefore holds a [`ScopeRef`], and the removal of the device waits until all are dropped.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

/// Counts the outstanding work items, sockets and pinned memory of a [`Scope`], plus one for the
/// scope itself.
///
/// It cannot be incremented from zero. [`Refcount`](kernel::sync::Refcount) has neither that
/// conditional increment nor a conditional decrement.
#[derive(Clone)]
pub struct ScopeRefcount(Arc<Atomic<u32>>);

impl ScopeRefcount {
    /// Takes a reference, or fails with `ENODEV` if the scope has ended.
    pub fn get(&self) -> Result<ScopeRef> {
        let mut count = self.0.load(Relaxed);
        while count != 0 {
            match (self.0).cmpxchg(count, count.checked_add(1).ok_or(EOVERFLOW)?, Relaxed) {
                Ok(_) => return Ok(ScopeRef(self.clone())),
                Err(newer) => count = newer,
            }
        }
        Err(ENODEV)
    }

    /// Ends the scope if it has no references, and returns true if it has ended.
    fn try_end(&self) -> bool {
        matches!(self.0.cmpxchg(1, 0, Full), Ok(_) | Err(0))
    }
}

/// A reference that keeps a [`Scope`] from ending.
pub struct ScopeRef(ScopeRefcount);

impl Drop for ScopeRef {
    fn drop(&mut self) {
        (self.0).0.fetch_sub(1, Full);
    }
}

/// The period for which a device is bound. Dropping it waits until every [`ScopeRef`] is dropped.
pub struct Scope(ScopeRefcount);

impl Scope {
    /// Creates a scope that has no references.
    ///
    /// # Safety
    ///
    /// The scope must be dropped before the module is unloaded.
    pub unsafe fn new() -> Result<Self> {
        Ok(Self(ScopeRefcount(Arc::new(Atomic::new(1), GFP_KERNEL)?)))
    }

    /// Returns the reference count of the scope.
    pub fn refcount(&self) -> &ScopeRefcount {
        &self.0
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        while !self.0.try_end() {
            pr_err!("waiting for a task, a socket or pinned memory that the driver has kept\n");
            fsleep(Delta::from_secs(10));
        }
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(kernel_ext_scope)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_ends_only_with_no_references_and_then_gives_none() -> Result {
        // SAFETY: The scope is dropped before the test returns.
        let scope = unsafe { Scope::new() }?;
        let refcount = scope.refcount().clone();
        let reference = refcount.get()?;
        assert!(!refcount.try_end());
        drop(reference);
        drop(scope);
        assert_eq!(refcount.get().err(), Some(ENODEV));
        Ok(())
    }
}
