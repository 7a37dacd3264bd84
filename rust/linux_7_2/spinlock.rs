// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A spinlock that disables interrupts with `spin_lock_irqsave`.
//!
//! Unlike the lock of Linux 7.3, it requires nested guards to be dropped in the reverse order of
//! locking.

use kernel::{
    bindings::{
        self,
        spinlock_t, //
    },
    ffi::{
        c_char,
        c_ulong, //
    },
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Lock, //
    }, //
};

extern "C" {
    fn rust_compat_spin_lock_irqsave(lock: *mut spinlock_t) -> c_ulong;
    fn rust_compat_spin_trylock_irqsave(lock: *mut spinlock_t, flags: *mut c_ulong) -> bool;
    fn rust_compat_spin_unlock_irqrestore(lock: *mut spinlock_t, flags: c_ulong);
}

/// A spinlock that interrupt handlers may take too.
pub type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;

/// Creates a [`SpinLockIrq`] initialiser with a new lock class.
#[macro_export]
macro_rules! new_spinlock_irq {
    ($inner:expr $(,)?) => {
        $crate::sync::SpinLockIrq::new(
            $inner,
            $crate::optional_name!(),
            $crate::static_lock_class!(),
        )
    };
}

/// The backend of a [`SpinLockIrq`].
pub struct SpinLockIrqBackend;

// SAFETY: A `spinlock_t` ensures mutual exclusion, and `relock` is the default.
unsafe impl Backend for SpinLockIrqBackend {
    type State = spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(lock: *mut spinlock_t, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The callee has the same safety requirements as this function.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut spinlock_t) -> c_ulong {
        // SAFETY: The caller guarantees that the lock has been initialised.
        unsafe { rust_compat_spin_lock_irqsave(lock) }
    }

    unsafe fn try_lock(lock: *mut spinlock_t) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller guarantees that the lock has been initialised.
        unsafe { rust_compat_spin_trylock_irqsave(lock, &mut flags) }.then_some(flags)
    }

    #[inline]
    unsafe fn unlock(lock: *mut spinlock_t, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and `flags` are from when it took it.
        unsafe { rust_compat_spin_unlock_irqrestore(lock, *flags) }
    }

    #[inline]
    unsafe fn assert_is_held(lock: *mut spinlock_t) {
        // SAFETY: The callee has the same safety requirements as this function.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}
