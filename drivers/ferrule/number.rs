// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers that the driver chooses for the adapter's objects.

use core::ops::Range;
use kernel::{
    bitmap::BitmapVec,
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SpinLockIrq, //
    }, //
};
use kernel_ext::random;

/// How many of the numbers that were released last are kept out of use, while there are others.
const QUARANTINE: usize = 64;

struct State {
    /// Bit `n` is set if the number `first + n` is in use, or in quarantine.
    taken: BitmapVec,
    /// The bits of the numbers in quarantine. The oldest is at `oldest`, or is the first after it.
    quarantine: [Option<u32>; QUARANTINE],
    oldest: usize,
}

impl State {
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

    fn release(&mut self, bit: u32) {
        if let Some(oldest) = self.quarantine[self.oldest].replace(bit) {
            self.taken.clear_bit(oldest as usize);
        }
        self.oldest = (self.oldest + 1) % QUARANTINE;
    }
}

/// A range of numbers.
///
/// They are given out at random, so that one queue pair's number or one key does not reveal the
/// next. A number is not reused at once, so that a late packet or event finds no new object under it.
#[pin_data]
pub(crate) struct Pool {
    range: Range<u32>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl Pool {
    pub(crate) fn new(range: Range<u32>) -> Result<Arc<Self>> {
        if range.is_empty() {
            return Err(EINVAL);
        }
        let state = State {
            taken: BitmapVec::new(range.len(), GFP_KERNEL)?,
            quarantine: [None; QUARANTINE],
            oldest: 0,
        };
        let pool = pin_init!(Self {
            range,
            state <- new_spinlock_irq!(state),
        });
        Arc::pin_init(pool, GFP_KERNEL)
    }

    /// Whether `number` is one of them, taken or not.
    pub(crate) fn contains(&self, number: u32) -> bool {
        self.range.contains(&number)
    }

    /// How many numbers there are.
    pub(crate) fn size(&self) -> u32 {
        self.range.end - self.range.start
    }
}

/// A number that is taken until this value is dropped. Neither step sleeps.
pub(crate) struct Number {
    pool: Arc<Pool>,
    bit: u32,
    /// Whether another value has taken over the duty to release it.
    transferred: AtomicFlag,
}

impl Number {
    /// Takes a number, or fails with `ENOMEM`, as the verbs manual says of a limit.
    pub(crate) fn take(pool: &Arc<Pool>) -> Result<Self> {
        let start = random::u32().checked_rem(pool.size()).ok_or(ENOMEM)?;
        let bit = pool.state.lock().take(start as usize).ok_or(ENOMEM)? as u32;
        Ok(Self {
            pool: pool.clone(),
            bit,
            transferred: AtomicFlag::new(false),
        })
    }

    /// Returns a value that keeps the number taken, in place of this one.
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
