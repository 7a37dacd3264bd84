// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Linked lists of WRs, which a driver posts in order.
//!
//! A WR counts as posted, and can complete, exactly if the driver has assigned it a slot. A
//! consumer therefore never receives a completion for a WR that was returned in `bad_wr`.

use super::{
    sg_list,
    SendRequest,
    Sge, //
};
use crate::{
    device::QpData,
    pending::{
        PendingWr,
        PendingWrs, //
    },
    prelude::*,
    Provider, //
};
use core::marker::PhantomData;

/// The list of send WRs that a consumer passed to `ib_post_send`.
///
/// # Invariants
///
/// `next` is null, or the head of a list of WRs that each meet the invariant of [`SendRequest`]
/// until they are posted.
///
/// # Examples
///
/// ```
/// use rdma::{wr, Provider};
///
/// trait SendQueue {
///     /// Writes a send WQE, and returns its slot.
///     fn push(&mut self, sges: &[wr::Sge], signaled: bool) -> Result<u32>;
///     fn ring_doorbell(&mut self);
/// }
///
/// fn post<T: Provider>(sq: &mut impl SendQueue, wrs: &mut wr::SendRequests<'_, T>) -> Result {
///     let result = wrs.post_each(|wr| match wr.operation()? {
///         wr::Operation::Send(wr::ImmOrInvalidate::None) => {
///             sq.push(wr.sg_list(), wr.is_signaled())
///         }
///         _ => Err(EOPNOTSUPP),
///     });
///     // The WRs before a failed one are posted, so the doorbell is rung either way.
///     sq.ring_doorbell();
///     result
/// }
/// ```
pub struct SendRequests<'a, T: Provider> {
    next: *const bindings::ib_send_wr,
    qp: &'a QpData<T>,
    datagram: bool,
}

impl<'a, T: Provider> SendRequests<'a, T> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariant.
    pub(crate) unsafe fn new(
        next: *const bindings::ib_send_wr,
        qp: &'a QpData<T>,
        datagram: bool,
    ) -> Self {
        Self { next, qp, datagram }
    }

    /// Calls `post` for each WR in order, and stops at the first error.
    ///
    /// `post` writes the WQE and returns its *slot*: an index below the work queue's capacity that
    /// no outstanding WR has. The WR's [completion](crate::wc::Completion) names that slot. A
    /// completion that is pushed before this call has returned may be dropped, so the driver must
    /// exclude polling meanwhile.
    pub fn post_each(
        &mut self,
        mut post: impl FnMut(&SendRequest<'_, T>) -> Result<u32>,
    ) -> Result {
        while !self.next.is_null() {
            // INVARIANT: This type's invariant implies that of `SendRequest`, as `post` cannot keep
            // the WR.
            let request = SendRequest {
                raw: self.next,
                datagram: self.datagram,
                signal_all: self.qp.signal_all,
                _request: PhantomData,
            };
            let next = request.header().next;
            let wr = PendingWr {
                // SAFETY: Both members of the union have 64 bits, and any value is a valid `u64`.
                wr_id: unsafe { *request.header().__bindgen_anon_1.wr_id },
                unsignaled: !request.is_signaled(),
                buffer_len: 0,
            };
            self.qp.sends.insert(post(&request)?, wr)?;
            self.next = next;
        }
        Ok(())
    }

    /// Returns the first WR that has not been posted, or null.
    pub(crate) fn unposted(&self) -> *const bindings::ib_send_wr {
        self.next
    }
}

/// The list of receive WRs that a consumer passed to `ib_post_recv` or `ib_post_srq_recv`.
///
/// Corresponds to the C `struct ib_recv_wr`.
///
/// # Invariants
///
/// `next` is null, or the head of a list of WRs that are each valid and unchanged until they are
/// recorded in `pending`.
///
/// # Examples
///
/// ```
/// use kernel_ext::dma::Words;
/// use rdma::wr::ReceiveRequests;
///
/// /// Posts WQEs of two words, each with one SGE, to the slots in `free`.
/// fn post(
///     ring: &Words,
///     free: &mut impl Iterator<Item = u32>,
///     wrs: &mut ReceiveRequests<'_>,
/// ) -> Result {
///     wrs.post_each(|sges| {
///         let [sge] = sges else { return Err(EINVAL) };
///         let slot = free.next().ok_or(ENOMEM)?;
///         let word = 2 * slot as usize;
///         ring.store(word, sge.address)?;
///         ring.store(word + 1, (u64::from(sge.lkey) << 32) | u64::from(sge.length))?;
///         Ok(slot)
///     })
/// }
/// ```
#[doc(alias = "ib_recv_wr")]
pub struct ReceiveRequests<'a> {
    next: *const bindings::ib_recv_wr,
    pending: &'a PendingWrs,
}

impl<'a> ReceiveRequests<'a> {
    /// # Safety
    ///
    /// `next` must meet the type's invariant.
    pub(crate) unsafe fn new(next: *const bindings::ib_recv_wr, pending: &'a PendingWrs) -> Self {
        Self { next, pending }
    }

    /// Calls `post` with the SGEs of each WR in order, and stops at the first error.
    ///
    /// `post` writes the WQE and returns its slot, under the rules of [`SendRequests::post_each`].
    pub fn post_each(&mut self, mut post: impl FnMut(&[Sge]) -> Result<u32>) -> Result {
        // SAFETY: `next` is null or valid, by the type invariant.
        while let Some(request) = unsafe { self.next.as_ref() } {
            // SAFETY: Both members of the union have 64 bits, and any value is a valid `u64`. The
            // SGE list of a valid WR is valid, and `post` cannot keep it.
            let (wr_id, sges) = unsafe {
                let sges = sg_list(request.sg_list, request.num_sge);
                (*request.__bindgen_anon_1.wr_id, sges)
            };
            let next = request.next;
            let wr = PendingWr {
                wr_id,
                unsignaled: false,
                buffer_len: (sges.iter())
                    .fold(0, |buffer_len, sge| sge.length.saturating_add(buffer_len)),
            };
            self.pending.insert(post(sges)?, wr)?;
            self.next = next;
        }
        Ok(())
    }

    /// Returns the first WR that has not been posted, or null.
    pub(crate) fn unposted(&self) -> *const bindings::ib_recv_wr {
        self.next
    }
}

/// Returns the result of a post for the consumer, and sets `bad` on failure. The post succeeds
/// exactly if `unposted` is null, whatever `result` the driver returned.
///
/// # Safety
///
/// `bad` must be valid for writes.
pub(crate) unsafe fn finish_post<R>(
    result: Result,
    unposted: *const R,
    bad: *mut *const R,
) -> c_int {
    if unposted.is_null() {
        return 0;
    }
    // SAFETY: Guaranteed by the safety requirements of this function.
    unsafe { bad.write(unposted) };
    result.err().unwrap_or(EINVAL).to_errno()
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_wr)]
mod tests {
    use super::*;
    use crate::pending::Order;
    use core::{
        mem::ManuallyDrop,
        ptr, //
    };

    #[test]
    fn a_wr_is_posted_exactly_if_it_gets_a_slot() -> Result {
        let mut sge = bindings::ib_sge {
            addr: 1,
            length: 2,
            lkey: 3,
        };
        // SAFETY: A WR consists of integers and pointers, so zero is valid.
        let [mut first, mut second]: [bindings::ib_recv_wr; 2] = unsafe { core::mem::zeroed() };
        (second.sg_list, second.num_sge) = (&raw mut sge, 1);
        second.__bindgen_anon_1.wr_id = ManuallyDrop::new(4);
        (first.next, first.num_sge) = (&raw mut second, -1);
        let pending = KBox::pin_init(PendingWrs::new(2, Order::Any), GFP_KERNEL)?;
        // SAFETY: Both WRs are valid, and stay as they are.
        let mut requests = unsafe { ReceiveRequests::new(&first, &pending) };
        let mut bad = ptr::null();
        // SAFETY: `bad` is a local.
        let mut finish =
            |result, unposted| (unsafe { finish_post(result, unposted, &mut bad) }, bad);

        let result = requests.post_each(|sges| sges.is_empty().then_some(0).ok_or(ENOMEM));
        let refused = &raw const second;
        assert_eq!(
            finish(result, requests.unposted()),
            (ENOMEM.to_errno(), refused)
        );
        assert_eq!(
            finish(Ok(()), requests.unposted()),
            (EINVAL.to_errno(), refused)
        );

        requests.post_each(|sges| Ok(sges[0].lkey - 2))?;
        assert_eq!(finish(Err(EIO), requests.unposted()).0, 0);
        assert!(matches!(
            pending.complete(1),
            Some(PendingWr {
                wr_id: 4,
                buffer_len: 2,
                ..
            })
        ));
        Ok(())
    }
}
