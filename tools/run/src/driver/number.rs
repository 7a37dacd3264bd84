// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers that identify objects to the adapter.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use ferrule_hw::driver::QUARANTINE_SIZE;
use rustix::io::Errno;

/// A range of numbers, which are allocated at random and not reused at once, as in the kernel.
pub(crate) struct NumberPool {
    pub(crate) size: u32,
    free: RefCell<Vec<u32>>,
    quarantine: RefCell<VecDeque<u32>>,
}

impl NumberPool {
    pub(crate) fn new(range: Range<u32>) -> Rc<Self> {
        Rc::new(Self {
            size: range.end.saturating_sub(range.start),
            free: RefCell::new(range.collect()),
            quarantine: RefCell::default(),
        })
    }

    /// Returns how many numbers are allocated.
    pub(crate) fn in_use(&self) -> usize {
        self.size as usize - self.free.borrow().len() - self.quarantine.borrow().len()
    }

    /// Allocates a number. Fails with `ENOMEM` if there is none left, as verbs do at a device limit.
    pub(crate) fn allocate(self: &Rc<Self>) -> Result<Number, Errno> {
        let mut free = self.free.borrow_mut();
        let value = match free.len() {
            0 => (self.quarantine.borrow_mut().pop_front()).ok_or(Errno::NOMEM)?,
            count => free.swap_remove(fastrand::usize(..count)),
        };
        let pool = Rc::clone(self);
        Ok(Number { pool, value })
    }
}

/// A number that is allocated until this is dropped.
pub(crate) struct Number {
    pool: Rc<NumberPool>,
    value: u32,
}

impl Number {
    pub(crate) fn get(&self) -> u32 {
        self.value
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        let mut quarantine = self.pool.quarantine.borrow_mut();
        quarantine.push_back(self.value);
        if quarantine.len() > QUARANTINE_SIZE {
            self.pool.free.borrow_mut().extend(quarantine.pop_front());
        }
    }
}
