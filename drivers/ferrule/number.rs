// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers that the driver chooses for the adapter's objects.

use core::ops::Range;
use kernel::{
    bitmap::BitmapVec,
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};

struct State {
    /// Bit `n` stands for the number `first + n`.
    taken: BitmapVec,
    /// Where the next search starts.
    next: usize,
}

/// A range of numbers. They are given out in rotation, so that a late packet or event seldom finds
/// a new object under an old number.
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
        let taken = BitmapVec::new(range.len(), GFP_KERNEL)?;
        let pool = pin_init!(Self {
            range,
            state <- new_spinlock_irq!(State { taken, next: 0 }),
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
    bit: usize,
}

impl Number {
    /// Takes a number, or fails with `ENOMEM`, as the verbs manual says of a limit.
    pub(crate) fn take(pool: &Arc<Pool>) -> Result<Self> {
        let State { taken, next } = &mut *pool.state.lock();
        let bit = (taken.next_zero_bit(*next))
            .or_else(|| taken.next_zero_bit(0))
            .ok_or(ENOMEM)?;
        taken.set_bit(bit);
        *next = if bit + 1 < taken.len() { bit + 1 } else { 0 };
        let pool = pool.clone();
        Ok(Self { pool, bit })
    }

    pub(crate) fn get(&self) -> u32 {
        self.pool.range.start + self.bit as u32
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        self.pool.state.lock().taken.clear_bit(self.bit);
    }
}
