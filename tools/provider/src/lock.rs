// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A spinlock for the data path, and a helper for the mutexes that everything else uses.

use std::{
    cell::UnsafeCell,
    hint,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

/// Locks a mutex. It cannot be poisoned, because a panic aborts the process.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a [`SpinLock`] must exclude other threads, or can be elided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Locking {
    elided: bool,
}

impl Locking {
    /// Selects locks that use no atomic read-modify-write instruction if `elided` is true.
    ///
    /// # Safety
    ///
    /// If `elided` is true, only one thread at a time may use each lock that is created with the
    /// result.
    pub(crate) const unsafe fn elided_if(elided: bool) -> Self {
        Self { elided }
    }
}

/// A lock that never makes a system call, even when it is contended.
pub(crate) struct SpinLock<T> {
    held: AtomicBool,
    locking: Locking,
    value: UnsafeCell<T>,
}

// SAFETY: Only one thread at a time can access the value, so it need only be `Send`.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T, locking: Locking) -> Self {
        Self {
            held: AtomicBool::new(false),
            locking,
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    fn try_take(&self) -> bool {
        if !self.locking.elided {
            return !self.held.swap(true, Ordering::Acquire);
        }
        // The flag still prevents the single thread from holding two guards.
        let held = self.held.load(Ordering::Relaxed);
        self.held.store(true, Ordering::Relaxed);
        !held
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        while !self.try_take() {
            while self.held.load(Ordering::Relaxed) {
                hint::spin_loop();
            }
        }
        Guard(self, PhantomData)
    }
}

/// A guard that gives access to the value in a [`SpinLock`].
///
/// # Invariants
///
/// The guard holds the lock.
pub(crate) struct Guard<'a, T>(&'a SpinLock<T>, PhantomData<&'a mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: The lock is held, so every other reference to the value borrows this guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The lock is held, and this guard is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    #[test]
    fn no_increment_is_lost() {
        let counter = SpinLock::new(0, Locking::default());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| *counter.lock() += 1));
            }
        });
        assert_eq!(*counter.lock(), 80_000);
    }

    #[test]
    fn an_elided_lock_has_one_guard_at_a_time() {
        // SAFETY: Only this thread has the lock.
        let lock = SpinLock::new((), unsafe { Locking::elided_if(true) });
        let guard = lock.lock();
        assert!(!lock.try_take());
        drop(guard);
        assert!(lock.try_take());
    }
}
