// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The outstanding WRs of an SRQ, which complete in any order and on any number of CQs.

use super::PendingWr;
use crate::prelude::*;
use kernel::{
    new_spinlock_irq,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};

/// The WR that has each index, if one is outstanding.
#[pin_data]
pub(crate) struct SrqSlots {
    #[pin]
    slots: SpinLockIrq<KVVec<Option<PendingWr>>>,
}

impl SrqSlots {
    pub(crate) fn new(count: u32) -> Result<Arc<Self>> {
        let slots = KVVec::from_elem(None, count.try_into()?, GFP_KERNEL)?;
        let this = pin_init!(Self {
            slots <- new_spinlock_irq!(slots),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Stores `wr` under `index`. A WR that still had that index never completes.
    pub(crate) fn insert(&self, index: u16, wr: PendingWr) -> Result {
        *self
            .slots
            .lock()
            .get_mut(usize::from(index))
            .ok_or(EINVAL)? = Some(wr);
        Ok(())
    }

    /// Removes and returns the WR that has `index`, if one is outstanding.
    pub(crate) fn remove(&self, index: u16) -> Option<PendingWr> {
        self.slots.lock().get_mut(usize::from(index))?.take()
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_pending_srq)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outstanding_wr_completes_and_only_once() -> Result {
        let slots = SrqSlots::new(4)?;
        for (index, wr_id) in [(3, 10), (0, 11), (1, 12)] {
            let wr = PendingWr {
                wr_id,
                ..PendingWr::default()
            };
            assert_eq!(slots.insert(4, wr), Err(EINVAL));
            slots.insert(index, wr)?;
        }
        let completed = [2, 4, 1, 1, 3].map(|index| slots.remove(index).map_or(0, |wr| wr.wr_id));
        assert_eq!(completed, [0, 0, 12, 0, 10]);
        Ok(())
    }
}
