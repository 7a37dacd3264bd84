// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An allocator for the numbers that identify objects to the adapter, such as QPNs and CQNs.

use crate::prelude::*;
use core::ops::Range;
use ferrule_hw::driver::QUARANTINE_SIZE;
use kernel::bitmap::BitmapVec;
use kernel_ext::random;

struct State {
    /// Bit `n` is set if the number `range.start + n` is in use or in quarantine.
    taken: BitmapVec,
    /// A circular buffer of the bits that are in quarantine.
    quarantine: [Option<u32>; QUARANTINE_SIZE],
    /// The index in `quarantine` to write next. The oldest bit is the first at or after it.
    oldest: usize,
}

impl State {
    /// Takes the first free bit from `start` on, wrapping round, or else the oldest in quarantine.
    fn take(&mut self, start: usize) -> Option<usize> {
        let free = (self.taken.next_zero_bit(start)).or_else(|| self.taken.next_zero_bit(0));
        let bit = free.or_else(|| {
            let (newer, older) = self.quarantine.split_at_mut(self.oldest);
            let mut by_age = Iterator::chain(older.iter_mut(), newer);
            Some(by_age.find_map(Option::take)? as usize)
        })?;
        self.taken.set_bit(bit);
        Some(bit)
    }

    /// Puts `bit` in quarantine, and frees the bit that it displaces.
    fn release(&mut self, bit: u32) {
        if let Some(oldest) = self.quarantine[self.oldest].replace(bit) {
            self.taken.clear_bit(oldest as usize);
        }
        self.oldest = (self.oldest + 1) % QUARANTINE_SIZE;
    }
}

/// A range of numbers for one kind of object.
///
/// Numbers are allocated at random, so that one QPN or rkey does not reveal the next. A freed
/// number is not reused at once, so that a late packet or event does not reach a new object. The
/// kernel's `IdPool` does neither, and rounds its size up to a whole word.
#[pin_data]
pub(crate) struct NumberPool {
    range: Range<u32>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl NumberPool {
    /// Creates a pool. Fails with `EINVAL` if `range` is empty.
    pub(super) fn new(range: Range<u32>) -> Result<Arc<Self>> {
        if range.is_empty() {
            return Err(EINVAL);
        }
        let state = State {
            taken: BitmapVec::new(range.len(), GFP_KERNEL)?,
            quarantine: [None; QUARANTINE_SIZE],
            oldest: 0,
        };
        let pool = pin_init!(Self {
            range,
            state <- new_spinlock_irq!(state),
        });
        Arc::pin_init(pool, GFP_KERNEL)
    }

    /// Returns whether `number` is in the pool's range, whether or not it is allocated.
    pub(crate) fn contains(&self, number: u32) -> bool {
        self.range.contains(&number)
    }

    /// Returns how many numbers the pool has, including those that are allocated.
    pub(super) fn size(&self) -> u32 {
        self.range.end - self.range.start
    }
}

/// A number that is allocated until this value is dropped. Neither allocating nor freeing sleeps.
pub(crate) struct Number {
    pool: Arc<NumberPool>,
    bit: u32,
    /// True if [`Self::transfer`] has made another value responsible for freeing the number.
    transferred: AtomicFlag,
}

impl Number {
    /// Allocates a number. Fails with `ENOMEM` if there is none left, as verbs do at a device
    /// limit.
    pub(crate) fn allocate(pool: &Arc<NumberPool>) -> Result<Self> {
        let start = random::u32().checked_rem(pool.size()).ok_or(ENOMEM)?;
        let bit = pool.state.lock().take(start as usize).ok_or(ENOMEM)? as u32;
        Ok(Self {
            pool: pool.clone(),
            bit,
            transferred: AtomicFlag::new(false),
        })
    }

    /// Moves the ownership of the number to a new value, for a caller that has only a reference.
    pub(crate) fn transfer(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            bit: self.bit,
            transferred: AtomicFlag::new(self.transferred.xchg(true, Relaxed)),
        }
    }

    pub(crate) fn get(&self) -> u32 {
        self.pool.range.start + self.bit
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        if !self.transferred.load(Relaxed) {
            self.pool.state.lock().release(self.bit);
        }
    }
}
