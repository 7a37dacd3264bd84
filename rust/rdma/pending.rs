// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tracking of the outstanding WRs of kernel consumers.
//!
//! For most consumers `wr_id` is a pointer, which they dereference when the WR completes, so a
//! driver never sees it. The driver assigns each WR a *slot* in its work queue, and names that slot
//! in the completion. Whichever slot it names, the consumer receives a completion only for an
//! outstanding WR, and only once.

use crate::prelude::*;
use kernel::{
    static_lock_class,
    sync::SpinLockIrq, //
};

/// What is remembered of an outstanding WR.
#[derive(Clone, Copy)]
pub(crate) struct PendingWr {
    pub(crate) wr_id: u64,
    /// Whether the consumer expects no completion if the WR succeeds.
    pub(crate) unsignaled: bool,
    /// The total length of the SGEs of a receive WR, or zero for a send WR.
    pub(crate) buffer_len: u32,
}

/// The order in which the WRs of a work queue complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// In posting order, as on a QP. A completion implies that all earlier WRs have completed, and
    /// the consumer may free them.
    AsPosted,
    /// In any order, as on an SRQ.
    Any,
}

struct State {
    /// The WR in each slot, with its sequence number: the number of WRs that were posted before it.
    slots: KVVec<Option<(u64, PendingWr)>>,
    posted: u64,
    /// WRs with a lower sequence number have completed, even if they are still in their slots.
    completed: u64,
}

/// The outstanding WRs of one work queue, indexed by slot.
#[pin_data]
pub(crate) struct PendingWrs {
    #[pin]
    state: SpinLockIrq<State>,
    order: Order,
}

impl PendingWrs {
    pub(crate) fn new(slots: u32, order: Order) -> impl PinInit<Self, Error> {
        // Lockdep requires the name of a lock class to have one address, even when this function is
        // instantiated in several crates.
        static NAME: &CStr = c"rdma::PendingWrs::state";

        try_pin_init!(Self {
            state <- {
                let state = State {
                    slots: KVVec::from_elem(None, slots.try_into()?, GFP_KERNEL)?,
                    posted: 0,
                    completed: 0,
                };
                SpinLockIrq::new(state, NAME, static_lock_class!())
            },
            order,
        })
    }

    /// Stores `request` in `slot`. A WR that was still in the slot never completes.
    pub(crate) fn insert(&self, slot: u32, request: PendingWr) -> Result {
        let state = &mut *self.state.lock();
        *state.slots.get_mut(slot as usize).ok_or(EINVAL)? = Some((state.posted, request));
        state.posted += 1;
        Ok(())
    }

    /// Removes and returns the WR in `slot`, if one is outstanding there.
    pub(crate) fn complete(&self, slot: u32) -> Option<PendingWr> {
        let state = &mut *self.state.lock();
        let entry = state.slots.get_mut(slot as usize)?.take();
        let (sequence, request) = entry.filter(|(sequence, _)| *sequence >= state.completed)?;
        if self.order == Order::AsPosted {
            state.completed = sequence + 1;
        }
        Some(request)
    }

    /// Forgets every outstanding WR without completing it, as a QP reset requires.
    pub(crate) fn clear(&self) {
        let state = &mut *self.state.lock();
        state.completed = state.posted;
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_pending)]
mod tests {
    use super::*;

    /// Returns four slots, with the WRs 10, 11 and 12 in the slots 3, 0 and 1.
    fn filled(order: Order) -> Result<Pin<KBox<PendingWrs>>> {
        let pending = KBox::pin_init(PendingWrs::new(4, order), GFP_KERNEL)?;
        for (slot, wr_id) in [(3, 10), (0, 11), (1, 12)] {
            let (unsignaled, buffer_len) = (false, 0);
            let request = PendingWr {
                wr_id,
                unsignaled,
                buffer_len,
            };
            assert_eq!(pending.insert(4, request), Err(EINVAL));
            pending.insert(slot, request)?;
        }
        Ok(pending)
    }

    fn complete<const N: usize>(pending: &PendingWrs, slots: [u32; N]) -> [u64; N] {
        slots.map(|slot| pending.complete(slot).map_or(0, |request| request.wr_id))
    }

    #[test]
    fn only_an_outstanding_wr_completes_and_only_once() -> Result {
        let pending = filled(Order::Any)?;
        assert_eq!(complete(&pending, [2, 4, 1, 1, 3]), [0, 0, 12, 0, 10]);
        Ok(())
    }

    #[test]
    fn a_completion_retires_earlier_wrs() -> Result {
        let pending = filled(Order::AsPosted)?;
        assert_eq!(complete(&pending, [0, 3, 1]), [11, 0, 12]);
        Ok(())
    }

    #[test]
    fn no_wr_completes_after_a_reset() -> Result {
        let pending = filled(Order::AsPosted)?;
        pending.clear();
        assert_eq!(complete(&pending, [3, 0, 1]), [0; 3]);
        Ok(())
    }
}
