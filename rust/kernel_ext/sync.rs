// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A token for contexts that may sleep, a completion with a timeout, and a spinlock for hot paths.
//!
//! C header: [`include/linux/completion.h`](srctree/include/linux/completion.h)

mod irqsave;

pub use irqsave::IrqSaveLock;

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

/// A token that shows that the current context may sleep.
///
/// Callbacks that run in process context receive one, and functions that sleep require one, so an
/// atomic callback cannot sleep by accident.
pub struct MaySleep(NotThreadSafe);

impl MaySleep {
    /// Asserts that the current context may sleep, and returns a token. This is for code that is
    /// given no token, such as a destructor.
    ///
    /// A kernel with `CONFIG_DEBUG_ATOMIC_SLEEP` checks the assertion. The function is safe for the
    /// same reason as `Mutex::lock` and `fsleep`: the `kernel` crate leaves the rules for sleeping
    /// to that check. No `unsafe` code relies on the assertion.
    ///
    /// Corresponds to the C `might_sleep`.
    #[track_caller]
    pub fn check() -> Self {
        kernel::task::might_sleep();
        Self(NotThreadSafe)
    }
}

/// A completion that can be reused, and waited for with a timeout.
///
/// The `kernel` crate's [`Completion`](kernel::sync::Completion) can do neither: it has only
/// `complete_all` and an unbounded wait.
///
/// Corresponds to the C `struct completion`.
///
/// # Invariants
///
/// `inner` is an initialised `struct completion`.
///
/// # Examples
///
/// ```
/// use kernel_ext::sync::{MaySleep, TimedCompletion};
///
/// let sleep = MaySleep::check();
/// let done = KBox::pin_init(TimedCompletion::new(), GFP_KERNEL)?;
///
/// // Each `complete` ends exactly one wait.
/// done.complete();
/// assert!(done.wait_timeout(1, &sleep));
/// assert!(!done.wait_timeout(1, &sleep));
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "completion")]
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
    /// Creates a completion that has not been completed.
    pub fn new() -> impl PinInit<Self> {
        // INVARIANT: `init_completion` initialises it.
        pin_init!(Self {
            inner <- Opaque::ffi_init(|slot: *mut bindings::completion| {
                // SAFETY: `slot` is valid for writes, and pinned.
                unsafe { bindings::init_completion(slot) }
            }),
        })
    }

    /// Wakes one waiter, or lets the next wait return at once. It may be called from an interrupt.
    pub fn complete(&self) {
        // SAFETY: `inner` is initialised, by the type invariant.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Waits uninterruptibly for [`Self::complete`], and returns false if `timeout` expires first.
    ///
    /// Corresponds to the C `wait_for_completion_timeout`.
    pub fn wait_timeout(&self, timeout: Msecs, _: &MaySleep) -> bool {
        let jiffies = msecs_to_jiffies(timeout);
        // SAFETY: `inner` is initialised, by the type invariant.
        unsafe { bindings::wait_for_completion_timeout(self.inner.get(), jiffies) != 0 }
    }
}
