// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The buffers of uverbs commands.

/// The core part `C` of a command or a reply, followed by `N` words for or from the driver.
///
/// The words are kept as bytes because they follow with no padding, aligned or not.
#[repr(C)]
pub(super) struct Message<C, const N: usize> {
    core: C,
    driver: [[u8; 8]; N],
}

impl<C: Default, const N: usize> Message<C, N> {
    /// A command that carries `words`.
    pub(super) fn new(words: [u64; N]) -> Self {
        Self {
            core: C::default(),
            driver: words.map(u64::to_le_bytes),
        }
    }

    /// Room for a reply. It is zeroed, since a driver may fill in less than all of it.
    pub(super) fn reply() -> Self {
        Self::new([0; N])
    }

    /// The whole message, as libibverbs takes it.
    pub(super) fn as_mut_ptr(&mut self) -> *mut C {
        (&raw mut *self).cast()
    }

    /// The whole message, and its size.
    pub(super) fn buffer(&mut self) -> (*mut C, usize) {
        (self.as_mut_ptr(), self.size())
    }

    /// The size of the whole message.
    pub(super) const fn size(&self) -> usize {
        size_of::<Self>()
    }

    /// The core part.
    pub(super) fn core(&self) -> &C {
        &self.core
    }

    /// The driver's part.
    pub(super) fn words(&self) -> [u64; N] {
        self.driver.map(u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys;
    use std::mem::offset_of;

    #[test]
    fn driver_data_follows_a_short_reply_directly() {
        type Reply = Message<sys::ib_uverbs_create_ah_resp, 1>;
        assert_eq!(offset_of!(Reply, driver), 4);
        assert_eq!(Reply::reply().size(), 12);
    }
}
