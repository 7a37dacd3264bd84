// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The outstanding WRs of an SQ or an RQ: a ring with one writer, one reader and no lock.
//!
//! A WR's *sequence number* is the number of WRs that were posted to the queue before it. It has 64
//! bits, and so never wraps.

use super::{
    PendingWr,
    QueueType,
    SrqSlots, //
};
use crate::prelude::*;
use core::cell::UnsafeCell;
use kernel::sync::{
    atomic::{
        Atomic,
        Relaxed, //
    },
    Arc, //
};
use kernel_ext::ordering::{
    load_acquire,
    store_release, //
};

/// The value of `Shared::first_valid` while the QP is being created or destroyed.
const NONE_VALID: u64 = u64::MAX;

/// The work queue that a FIFO belongs to. Its pointers are copied and compared, but never
/// dereferenced.
pub(crate) struct Origin {
    pub(crate) qp: *mut bindings::ib_qp,
    pub(crate) qp_num: u32,
    pub(crate) port: Atomic<u32>,
    pub(crate) queue: QueueType,
    /// The CQ on which the work queue completes.
    pub(crate) cq: *mut bindings::ib_cq,
    /// The WRs of the SRQ that replaces this RQ, if any.
    pub(crate) srq: Option<Arc<SrqSlots>>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    wr_id: u64,
    buffer_len: u32,
    index: u16,
    unsignaled: bool,
}

/// The state that the three owners of a FIFO share.
///
/// # Invariants
///
/// - `slots` has `mask + 1` elements, which is a power of two and at least `capacity`.
/// - `retired <= posted <= retired + capacity`, and neither counter decreases.
/// - There is one [`Head`]. Only it changes `retired`, and it reads only the slots of the sequence
///   numbers in `retired..posted`.
/// - There is one [`Tail`]. Only it changes `posted`, and it writes only the slots of the sequence
///   numbers in `posted..retired + capacity`.
struct Shared {
    slots: KVVec<UnsafeCell<Slot>>,
    mask: usize,
    capacity: u64,
    posted: Atomic<u64>,
    retired: Atomic<u64>,
    /// A WR with a lower sequence number is not reported, because the consumer may have freed it.
    first_valid: Atomic<u64>,
    origin: Origin,
}

// SAFETY: The pointers in `origin` are never dereferenced, and every other field is `Send`.
unsafe impl Send for Shared {}

// SAFETY: By the type invariant, the head and the tail access different slots. A slot passes from
// one to the other by a release and an acquire of `posted` or of `retired`.
unsafe impl Sync for Shared {}

impl Shared {
    #[inline]
    fn slot(&self, sequence: u64) -> *mut Slot {
        // SAFETY: The index is at most `mask`, and so is in bounds by the type invariant.
        unsafe { self.slots.get_unchecked(sequence as usize & self.mask) }.get()
    }
}

/// The QP's own reference to a FIFO. It decides which WRs may still be reported, whatever the driver
/// does with the two ends. Once it has been dropped, none may.
pub(crate) struct Fifo(Arc<Shared>);

impl Fifo {
    /// Creates an empty FIFO for `capacity` WRs. It reports none until [`Self::restart`] is called.
    pub(crate) fn new(origin: Origin, capacity: u32) -> Result<(Self, Tail, Head)> {
        let count = (capacity as usize).next_power_of_two();
        let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push(UnsafeCell::default(), GFP_KERNEL)?;
        }
        // INVARIANT: The FIFO is empty, and its only tail and head are created below.
        let shared = Shared {
            slots,
            mask: count - 1,
            capacity: capacity.into(),
            posted: Atomic::new(0),
            retired: Atomic::new(0),
            first_valid: Atomic::new(NONE_VALID),
            origin,
        };
        let shared = Arc::new(shared, GFP_KERNEL)?;
        let tail = Tail {
            shared: shared.clone(),
            posted: 0,
            limit: capacity.into(),
        };
        let head = Head {
            shared: shared.clone(),
            retired: 0,
            oldest_mask: u16::MAX,
        };
        Ok((Self(shared), tail, head))
    }

    /// Lets only the WRs that are posted from now on be reported, as a QP reset requires.
    pub(crate) fn restart(&self) {
        (self.0.first_valid).store(self.0.posted.load(Relaxed), Relaxed);
    }

    /// Stops all WRs from being reported, including those of the QP's SRQ.
    pub(crate) fn stop(&self) {
        self.0.first_valid.store(NONE_VALID, Relaxed);
    }

    pub(crate) fn set_port(&self, port: u32) {
        self.0.origin.port.store(port, Relaxed);
    }

    /// Returns true if `tail` belongs to this FIFO.
    #[inline]
    pub(crate) fn has(&self, tail: &Tail) -> bool {
        Arc::ptr_eq(&self.0, &tail.shared)
    }
}

impl Drop for Fifo {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The end of a work queue's FIFO at which posting adds WRs. It comes from
/// [`Init::track_wrs`](crate::qp::Init::track_wrs).
///
/// # Invariants
///
/// `shared.posted <= posted <= limit <= shared.retired + shared.capacity`.
pub struct Tail {
    shared: Arc<Shared>,
    /// The sequence number of the next WR.
    posted: u64,
    /// The sequence number at which the FIFO was full when `shared.retired` was last read.
    limit: u64,
}

impl Tail {
    /// Returns true if no WR is outstanding.
    pub fn is_empty(&self) -> bool {
        self.posted == self.shared.retired.load(Relaxed)
    }

    /// Calls `post`, and adds `wr` under the index that it returns. Fails with `ENOMEM`, without
    /// calling `post`, if the FIFO is full. The head does not see the WR before [`Self::publish`].
    #[inline(always)]
    pub(crate) fn push(&mut self, wr: PendingWr, post: impl FnOnce() -> Result<u16>) -> Result {
        if self.posted == self.limit {
            // INVARIANT: `retired` never decreases, so neither does `limit`.
            self.limit = load_acquire(&self.shared.retired).wrapping_add(self.shared.capacity);
            if self.posted == self.limit {
                return Err(ENOMEM);
            }
        }
        let slot = Slot {
            index: post()?,
            wr_id: wr.wr_id,
            buffer_len: wr.buffer_len,
            unsignaled: wr.unsignaled,
        };
        // SAFETY: `posted < limit`, so by the type invariants only the tail may access this slot.
        unsafe { self.shared.slot(self.posted).write(slot) };
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    /// Passes the WRs that have been pushed to the head.
    #[inline]
    pub(crate) fn publish(&mut self) {
        store_release(&self.shared.posted, self.posted);
    }
}

/// The end of a work queue's FIFO from which [polling](crate::wc::Completions::push) removes WRs. It
/// comes from [`Init::track_wrs`](crate::qp::Init::track_wrs).
///
/// # Invariants
///
/// `retired` equals `shared.retired`.
pub struct Head {
    shared: Arc<Shared>,
    retired: u64,
    /// The bits in which a completion's index must agree with that of the oldest WR to name it.
    oldest_mask: u16,
}

impl Head {
    /// Lets a completion also name the oldest WR by its index modulo `2^bits`. This is for a device
    /// whose indices may wrap at the size of its ring.
    pub fn allow_wrapped_index(&mut self, bits: u32) {
        self.oldest_mask = !u16::MAX.checked_shl(bits).unwrap_or(0);
    }

    /// Returns the index of the oldest outstanding WR, so that the driver can flush it.
    pub fn oldest(&self) -> Option<u16> {
        (self.retired != load_acquire(&self.shared.posted)).then(|| {
            // SAFETY: `retired < posted`, so by the type invariants only the head may access this
            // slot.
            unsafe { (*self.shared.slot(self.retired)).index }
        })
    }

    /// Removes every WR without completing it. The driver must call this when it resets the QP.
    pub fn clear(&mut self) {
        // INVARIANT: Both copies change together.
        self.retired = load_acquire(&self.shared.posted);
        store_release(&self.shared.retired, self.retired);
    }

    #[inline]
    pub(crate) fn origin(&self) -> &Origin {
        &self.shared.origin
    }

    /// Removes the oldest WR that has `index`, together with all earlier WRs, and passes it to
    /// `report` if it may be reported. Returns false if no outstanding WR has `index`.
    #[inline(always)]
    pub(crate) fn remove(&mut self, index: u16, report: impl FnOnce(&Origin, PendingWr)) -> bool {
        let (shared, mut sequence, mut mask) = (&*self.shared, self.retired, self.oldest_mask);
        let posted = load_acquire(&shared.posted);
        let slot = loop {
            if sequence == posted {
                return false;
            }
            // SAFETY: `sequence` is in `retired..posted`, so by the type invariants only the head
            // may access this slot.
            let slot = unsafe { shared.slot(sequence).read() };
            if (slot.index ^ index) & mask == 0 {
                break slot;
            }
            (sequence, mask) = (sequence.wrapping_add(1), u16::MAX);
        };
        // INVARIANT: Both copies change together, and stay at most `posted`.
        self.retired = sequence.wrapping_add(1);
        store_release(&shared.retired, sequence.wrapping_add(1));
        if sequence >= load_acquire(&shared.first_valid) {
            let wr = PendingWr {
                wr_id: slot.wr_id,
                unsignaled: slot.unsignaled,
                buffer_len: slot.buffer_len,
            };
            report(&shared.origin, wr);
        }
        true
    }

    /// Removes the WR that has `index` from the QP's SRQ, and returns it if it may be reported.
    pub(crate) fn remove_from_srq(&self, index: u16) -> Option<PendingWr> {
        let wr = self.origin().srq.as_ref()?.remove(index)?;
        (load_acquire(&self.shared.first_valid) != NONE_VALID).then_some(wr)
    }
}

#[cfg(all(CONFIG_FERRULE_KUNIT_TEST, CONFIG_KUNIT = "y"))]
impl Fifo {
    /// Creates the FIFO of an RQ that belongs to no QP.
    pub(crate) fn for_test(
        capacity: u32,
        srq: Option<Arc<SrqSlots>>,
    ) -> Result<(Self, Tail, Head)> {
        let origin = Origin {
            qp: core::ptr::null_mut(),
            qp_num: 2,
            port: Atomic::new(1),
            queue: QueueType::Receive,
            cq: core::ptr::null_mut(),
            srq,
        };
        Self::new(origin, capacity).inspect(|(fifo, ..)| fifo.restart())
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_pending_fifo)]
mod tests {
    use super::*;

    /// Posts a WR for each of `indices`, whose `wr_id` is 100 more than its index.
    fn post<const N: usize>(tail: &mut Tail, indices: [u16; N]) -> Result {
        let result = indices.into_iter().try_for_each(|index| {
            let wr = PendingWr {
                wr_id: u64::from(index) + 100,
                ..PendingWr::default()
            };
            tail.push(wr, || Ok(index))
        });
        tail.publish();
        result
    }

    fn complete<const N: usize>(head: &mut Head, indices: [u16; N]) -> [u64; N] {
        indices.map(|index| {
            let mut wr_id = 0;
            head.remove(index, |_, wr| wr_id = wr.wr_id);
            wr_id
        })
    }

    #[test]
    fn a_wr_completes_once_and_retires_earlier_wrs() -> Result {
        let (_fifo, mut tail, mut head) = Fifo::for_test(4, None)?;
        post(&mut tail, [7, 8, 10])?;
        assert_eq!(complete(&mut head, [9, 8, 8, 7]), [0, 108, 0, 0]);
        assert_eq!((head.oldest(), tail.is_empty()), (Some(10), false));
        assert_eq!(complete(&mut head, [10]), [110]);
        assert_eq!((head.oldest(), tail.is_empty()), (None, true));
        Ok(())
    }

    #[test]
    fn a_full_fifo_takes_as_many_wrs_as_have_completed() -> Result {
        let (_fifo, mut tail, mut head) = Fifo::for_test(3, None)?;
        assert_eq!(post(&mut tail, [0, 1, 2, 3]), Err(ENOMEM));
        assert_eq!(complete(&mut head, [3, 1]), [0, 101]);
        assert_eq!(post(&mut tail, [3, 4, 5]), Err(ENOMEM));
        assert_eq!(complete(&mut head, [5, 2, 3, 4]), [0, 102, 103, 104]);
        Ok(())
    }

    #[test]
    fn a_wrapped_index_names_only_the_oldest_wr() -> Result {
        let (_fifo, mut tail, mut head) = Fifo::for_test(4, None)?;
        post(&mut tail, [4, 5, 6])?;
        assert_eq!(complete(&mut head, [0]), [0]);
        head.allow_wrapped_index(2);
        assert_eq!(complete(&mut head, [1, 0, 6]), [0, 104, 106]);
        Ok(())
    }

    #[test]
    fn no_wr_is_reported_after_a_reset_although_the_driver_keeps_it() -> Result {
        let (fifo, mut tail, mut head) = Fifo::for_test(4, None)?;
        post(&mut tail, [0, 1])?;
        fifo.restart();
        post(&mut tail, [2])?;
        assert_eq!(complete(&mut head, [0, 1, 2]), [0, 0, 102]);
        Ok(())
    }

    #[test]
    fn a_head_that_outlives_its_qp_reports_nothing() -> Result {
        let srq = SrqSlots::new(2)?;
        srq.insert(0, PendingWr::default())?;
        srq.insert(1, PendingWr::default())?;
        let (fifo, mut tail, mut head) = Fifo::for_test(4, Some(srq))?;
        post(&mut tail, [0, 1])?;
        assert!(complete(&mut head, [0]) == [100] && head.remove_from_srq(0).is_some());
        drop(fifo);
        assert!(complete(&mut head, [1]) == [0] && head.remove_from_srq(1).is_none());
        Ok(())
    }
}
