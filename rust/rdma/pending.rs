// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The pending requests of a kernel consumer.
//!
//! To most consumers a request's identifier is a pointer, which they follow when the request ends.
//! So a driver never sees one. It gives each request a *place* in its queue, and names that place
//! when the request ends. Whatever it names, the consumer hears only of a pending request, and once.

use crate::prelude::*;
use kernel::{
    static_lock_class,
    sync::SpinLockIrq, //
};

/// What the consumer must be told of a request.
#[derive(Clone, Copy)]
pub(crate) struct PendingWr {
    pub(crate) wr_id: u64,
    /// The consumer expects no completion if it succeeds.
    pub(crate) unsignaled: bool,
    /// The bytes in its buffers, if it is a receive.
    pub(crate) buffer_len: u32,
}

/// How the requests of a queue end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// The end of one is also that of all before it, which the consumer then frees.
    AsPosted,
    Any,
}

struct State {
    /// Each request has the count of those that were posted before it.
    slots: KVVec<Option<(u64, PendingWr)>>,
    posted: u64,
    /// The requests with a lower count have ended, even if they still have their places.
    completed: u64,
}

#[pin_data]
pub(crate) struct PendingWrs {
    #[pin]
    state: SpinLockIrq<State>,
    order: Order,
}

impl PendingWrs {
    pub(crate) fn new(slots: u32, order: Order) -> impl PinInit<Self, Error> {
        // Lockdep wants one class to have its name at one address, in every crate's copy of this.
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

    /// Puts `request` in `slot`. One that was still there never completes.
    pub(crate) fn insert(&self, slot: u32, request: PendingWr) -> Result {
        let state = &mut *self.state.lock();
        *state.slots.get_mut(slot as usize).ok_or(EINVAL)? = Some((state.posted, request));
        state.posted += 1;
        Ok(())
    }

    /// Ends the request in `slot`, if one is pending there.
    pub(crate) fn complete(&self, slot: u32) -> Option<PendingWr> {
        let state = &mut *self.state.lock();
        let entry = state.slots.get_mut(slot as usize)?.take();
        let (sequence, request) = entry.filter(|(sequence, _)| *sequence >= state.completed)?;
        if self.order == Order::AsPosted {
            state.completed = sequence + 1;
        }
        Some(request)
    }

    /// Ends every request, with no completion.
    pub(crate) fn clear(&self) {
        let state = &mut *self.state.lock();
        state.completed = state.posted;
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_pending)]
mod tests {
    use super::*;

    /// A ledger of four places, with the requests 10, 11 and 12 in the places 3, 0 and 1.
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
    fn only_a_pending_request_ends_and_only_once() -> Result {
        let pending = filled(Order::Any)?;
        assert_eq!(complete(&pending, [2, 4, 1, 1, 3]), [0, 0, 12, 0, 10]);
        Ok(())
    }

    #[test]
    fn a_request_ends_those_before_it() -> Result {
        let pending = filled(Order::AsPosted)?;
        assert_eq!(complete(&pending, [0, 3, 1]), [11, 0, 12]);
        Ok(())
    }

    #[test]
    fn no_request_outlasts_a_reset() -> Result {
        let pending = filled(Order::AsPosted)?;
        pending.clear();
        assert_eq!(complete(&pending, [3, 0, 1]), [0; 3]);
        Ok(())
    }
}
