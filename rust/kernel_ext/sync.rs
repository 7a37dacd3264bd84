// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sleeping.

use crate::bindings;
use kernel::{
    prelude::*,
    time::{
        msecs_to_jiffies,
        Msecs, //
    },
    types::{
        NotThreadSafe,
        Opaque, //
    }, //
};

/// Evidence that the current context may sleep.
///
/// Callbacks that the RDMA core runs in process context are given one, and whatever waits asks
/// for one, so an atomic callback cannot wait by accident.
pub struct MaySleep(NotThreadSafe);

impl MaySleep {
    /// Claims that the current context may sleep, as a destructor must do for itself.
    ///
    /// A kernel with `CONFIG_DEBUG_ATOMIC_SLEEP` checks the claim. It is safe for the same reason
    /// as `Mutex::lock` and `fsleep` are: the kernel crate leaves the rules for sleeping to that
    /// check. No `unsafe` code here relies on the claim being true.
    #[track_caller]
    pub fn claim() -> Self {
        kernel::task::might_sleep();
        Self(NotThreadSafe)
    }
}

/// A completion that can be used again, and waited for with a timeout.
///
/// # Invariants
///
/// `inner` is an initialised `struct completion`.
#[pin_data]
pub struct TimedCompletion {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A `struct completion` is not tied to a thread.
unsafe impl Send for TimedCompletion {}

// SAFETY: A `struct completion` has its own lock.
unsafe impl Sync for TimedCompletion {}

impl TimedCompletion {
    /// A signal that has not been raised.
    pub fn new() -> impl PinInit<Self> {
        // INVARIANT: `init_completion` initialises it.
        pin_init!(Self {
            inner <- Opaque::ffi_init(|slot: *mut bindings::completion| {
                // SAFETY: `slot` is valid for writes, and pinned.
                unsafe { bindings::init_completion(slot) }
            }),
        })
    }

    /// Ends one wait, present or future. It may be called from an interrupt.
    pub fn complete(&self) {
        // SAFETY: `inner` is initialised, by the type invariant.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Waits, uninterruptibly, and returns whether the signal was raised within `timeout`.
    pub fn wait_timeout(&self, timeout: Msecs, _: &MaySleep) -> bool {
        let jiffies = msecs_to_jiffies(timeout);
        // SAFETY: `inner` is initialised, by the type invariant.
        unsafe { bindings::wait_for_completion_timeout(self.inner.get(), jiffies) != 0 }
    }
}
