// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A spinlock that is taken with `spin_lock_irqsave`.
//!
//! C header: [`include/linux/spinlock.h`](srctree/include/linux/spinlock.h)

use crate::bindings;
use kernel::{
    prelude::*,
    sync::{
        lock::{
            spinlock::SpinLockBackend,
            Backend,
            Lock, //
        },
        LockClassKey, //
    }, //
};

/// A spinlock that disables interrupts, and that is held for the duration of a closure.
///
/// The guards of the `kernel` crate's `SpinLockIrq` may be dropped in any order, so that lock counts
/// how often interrupts have been disabled. Closures always nest, so this lock only has to restore
/// the previous state, which takes fewer instructions.
///
/// Corresponds to the C `spin_lock_irqsave` and `spin_unlock_irqrestore`.
///
/// # Examples
///
/// ```
/// use kernel::static_lock_class;
/// use kernel_ext::sync::IrqSaveLock;
///
/// let counter = IrqSaveLock::new(1, c"counter", static_lock_class!());
/// let counter = KBox::pin_init(counter, GFP_KERNEL)?;
/// counter.with(|value| *value += 1);
/// assert_eq!(counter.with(|value| *value), 2);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "spin_lock_irqsave")]
#[pin_data]
pub struct IrqSaveLock<T> {
    #[pin]
    inner: Lock<T, IrqSaveBackend>,
}

impl<T: Unpin> IrqSaveLock<T> {
    /// Creates a lock of the class `key`, which lockdep calls `name`.
    pub fn new(
        data: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            inner <- Lock::new(data, name, key),
        })
    }

    /// Calls `action` with the lock held and with interrupts disabled. `action` must not drop or
    /// return the guard of another lock that disables interrupts.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.inner.lock())
    }
}

struct IrqSaveBackend;

// SAFETY: A `spinlock_t` ensures mutual exclusion, and `relock` is the default.
unsafe impl Backend for IrqSaveBackend {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    #[inline]
    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut bindings::lock_class_key,
    ) {
        // SAFETY: The callee has the same safety requirements as this function.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The caller guarantees that the lock has been initialised.
        unsafe { bindings::spin_lock_irqsave(lock) }
    }

    /// Always fails, which is allowed. [`IrqSaveLock`] never calls this.
    unsafe fn try_lock(_: *mut Self::State) -> Option<c_ulong> {
        None
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and `flags` are from when it took it.
        unsafe { bindings::spin_unlock_irqrestore(lock, *flags) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The callee has the same safety requirements as this function.
            unsafe { SpinLockBackend::assert_is_held(lock) }
        }
    }
}
