// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Linked lists of WRs, which a driver posts in order.
//!
//! A WR counts as posted, and can complete, exactly if the driver has given it an index. A
//! consumer therefore never receives a completion for a WR that was returned in `bad_wr`.

use super::{
    sg_list,
    total_length,
    SendRequest,
    Sge, //
};
use crate::{
    device::QpData,
    pending::{
        Fifo,
        PendingWr,
        SrqSlots,
        Tail, //
    },
    prelude::*,
    Provider, //
};
use core::marker::PhantomData;

/// Fails with `EINVAL` unless `tail` belongs to `fifo`. A WR in another QP's FIFO could complete
/// after its own QP has been reset or destroyed.
#[inline]
fn check_tail(fifo: Option<&Fifo>, tail: &Tail) -> Result {
    match fifo {
        Some(fifo) if fifo.has(tail) => Ok(()),
        _ => Err(EINVAL),
    }
}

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
/// use rdma::{pending, wr, Provider};
///
/// trait SendQueue {
///     /// Writes a send WQE, and returns its index.
///     fn push(&mut self, sges: &[wr::Sge], signaled: bool) -> Result<u16>;
///     fn ring_doorbell(&mut self);
/// }
///
/// fn post<T: Provider>(
///     sq: &mut impl SendQueue,
///     outstanding: &mut pending::Tail,
///     wrs: &mut wr::SendRequests<'_, T>,
/// ) -> Result {
///     let result = wrs.post_each(outstanding, |wr| match wr.operation()? {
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
}

impl<'a, T: Provider> SendRequests<'a, T> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariant.
    pub(crate) unsafe fn new(next: *const bindings::ib_send_wr, qp: &'a QpData<T>) -> Self {
        Self { next, qp }
    }

    /// Calls `post` for each WR in order, adds the WR to `outstanding`, and stops at the first
    /// error. Fails with `ENOMEM` if `outstanding` is full, and with `EINVAL` unless it belongs to
    /// this SQ.
    ///
    /// `post` writes the WQE and returns its *index*: any number that no outstanding WR has. The
    /// WR's [completion](crate::wc::Completion) names that index. A completion that is pushed
    /// before this call has returned is dropped, so the driver must ring the doorbell afterwards.
    #[inline(always)]
    pub fn post_each(
        &mut self,
        outstanding: &mut Tail,
        mut post: impl FnMut(&SendRequest<'_, T>) -> Result<u16>,
    ) -> Result {
        check_tail(self.qp.sends.as_ref(), outstanding)?;
        let mut result = Ok(());
        while !self.next.is_null() {
            // INVARIANT: This type's invariant implies that of `SendRequest`, as `post` cannot keep
            // the WR.
            let request = SendRequest {
                raw: self.next,
                datagram: self.qp.is_datagram,
                signal_all: self.qp.signal_all,
                _request: PhantomData,
            };
            let wr = PendingWr {
                // SAFETY: Both members of the union have 64 bits, and any value is a valid `u64`.
                wr_id: unsafe { *request.header().__bindgen_anon_1.wr_id },
                unsignaled: !request.is_signaled(),
                buffer_len: 0,
            };
            result = outstanding.push(
                wr,
                #[inline(always)]
                || post(&request),
            );
            if result.is_err() {
                break;
            }
            self.next = request.header().next;
        }
        outstanding.publish();
        result
    }

    /// Returns the first WR that has not been posted, or null.
    pub(crate) fn unposted(&self) -> *const bindings::ib_send_wr {
        self.next
    }
}

/// A list of receive WRs.
///
/// # Invariants
///
/// The pointer is null, or the head of a list of WRs that are each valid and unchanged until they
/// can complete.
struct ReceiveList(*const bindings::ib_recv_wr);

impl ReceiveList {
    /// Calls `post` for each WR in order, and removes the WR from the list if that succeeds.
    #[inline(always)]
    fn post_each(&mut self, mut post: impl FnMut(&[Sge], PendingWr) -> Result) -> Result {
        // SAFETY: The pointer is null or valid, by the type invariant.
        while let Some(request) = unsafe { self.0.as_ref() } {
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
                buffer_len: total_length(sges),
            };
            post(sges, wr)?;
            self.0 = next;
        }
        Ok(())
    }
}

/// The list of receive WRs that a consumer passed to `ib_post_recv`.
///
/// Corresponds to the C `struct ib_recv_wr`.
///
/// # Examples
///
/// ```
/// use kernel_ext::dma::Words;
/// use rdma::{pending, wr::ReceiveRequests};
///
/// /// Posts WQEs of two words, each with one SGE, to a ring of 256.
/// fn post(
///     ring: &Words,
///     producer: &mut u8,
///     outstanding: &mut pending::Tail,
///     wrs: &mut ReceiveRequests<'_>,
/// ) -> Result {
///     wrs.post_each(outstanding, |sges| {
///         let [sge] = sges else { return Err(EINVAL) };
///         let index = *producer;
///         let word = 2 * usize::from(index);
///         ring.store(word, sge.address)?;
///         ring.store(word + 1, (u64::from(sge.lkey) << 32) | u64::from(sge.length))?;
///         *producer = index.wrapping_add(1);
///         Ok(index.into())
///     })
/// }
/// ```
#[doc(alias = "ib_recv_wr")]
pub struct ReceiveRequests<'a> {
    list: ReceiveList,
    fifo: Option<&'a Fifo>,
}

impl<'a> ReceiveRequests<'a> {
    /// # Safety
    ///
    /// `first` must meet the invariant of [`ReceiveList`].
    #[inline]
    pub(crate) unsafe fn new(first: *const bindings::ib_recv_wr, fifo: Option<&'a Fifo>) -> Self {
        let list = ReceiveList(first);
        Self { list, fifo }
    }

    /// Calls `post` with the SGEs of each WR in order, adds the WR to `outstanding`, and stops at
    /// the first error.
    ///
    /// `post` writes the WQE and returns its index, under the rules of [`SendRequests::post_each`].
    #[inline(always)]
    pub fn post_each(
        &mut self,
        outstanding: &mut Tail,
        mut post: impl FnMut(&[Sge]) -> Result<u16>,
    ) -> Result {
        check_tail(self.fifo, outstanding)?;
        let result = (self.list).post_each(|sges, wr| outstanding.push(wr, || post(sges)));
        outstanding.publish();
        result
    }

    /// Returns the list as a [`SingleReceive`], if it is one WR with one SGE.
    #[inline(always)]
    pub fn as_single(&mut self) -> Option<SingleReceive<'_, 'a>> {
        // SAFETY: The pointer is null or valid, by the invariant of `ReceiveList`.
        let request = unsafe { self.list.0.as_ref() }?;
        if !request.next.is_null() || request.num_sge != 1 {
            return None;
        }
        // SAFETY: Both members of the union have 64 bits, and any value is a valid `u64`. The WR is
        // valid and has one SGE, and `Sge` has the layout of `ib_sge`.
        let (wr_id, sge) = unsafe { (*request.__bindgen_anon_1.wr_id, &*request.sg_list.cast()) };
        Some(SingleReceive {
            requests: self,
            wr_id,
            sge,
        })
    }

    /// Returns the first WR that has not been posted, or null.
    #[inline]
    pub(crate) fn unposted(&self) -> *const bindings::ib_recv_wr {
        self.list.0
    }
}

/// A list of one receive WR that has one SGE. That is what most consumers post, and a driver can
/// post it without a loop.
pub struct SingleReceive<'r, 'a> {
    requests: &'r mut ReceiveRequests<'a>,
    wr_id: u64,
    sge: &'r Sge,
}

impl SingleReceive<'_, '_> {
    /// Calls `post` with the SGE, and adds the WR to `outstanding`, under the rules of
    /// [`SendRequests::post_each`].
    #[inline(always)]
    pub fn post(self, outstanding: &mut Tail, post: impl FnOnce(&Sge) -> u16) -> Result {
        check_tail(self.requests.fifo, outstanding)?;
        let wr = PendingWr {
            wr_id: self.wr_id,
            unsignaled: false,
            buffer_len: self.sge.length,
        };
        outstanding.push(wr, || Ok(post(self.sge)))?;
        outstanding.publish();
        self.requests.list.0 = core::ptr::null();
        Ok(())
    }
}

/// The list of receive WRs that a consumer passed to `ib_post_srq_recv`.
pub struct SrqRequests<'a> {
    list: ReceiveList,
    slots: &'a SrqSlots,
}

impl<'a> SrqRequests<'a> {
    /// # Safety
    ///
    /// `first` must meet the invariant of [`ReceiveList`].
    pub(crate) unsafe fn new(first: *const bindings::ib_recv_wr, slots: &'a SrqSlots) -> Self {
        let list = ReceiveList(first);
        Self { list, slots }
    }

    /// Calls `post` with the SGEs of each WR in order, and stops at the first error.
    ///
    /// `post` writes the WQE and returns its index: a number below the SRQ's `max_wr` that no
    /// outstanding WR has. A completion that is pushed before this call has returned may be dropped.
    pub fn post_each(&mut self, mut post: impl FnMut(&[Sge]) -> Result<u16>) -> Result {
        (self.list).post_each(|sges, wr| self.slots.insert(post(sges)?, wr))
    }

    /// Returns the first WR that has not been posted, or null.
    pub(crate) fn unposted(&self) -> *const bindings::ib_recv_wr {
        self.list.0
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
    use core::{
        mem::ManuallyDrop,
        ptr, //
    };

    #[test]
    fn a_wr_is_posted_exactly_if_it_gets_an_index() -> Result {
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
        let (fifo, mut tail, mut head) = Fifo::for_test(2, None)?;
        // SAFETY: Both WRs are valid, and stay as they are.
        let mut requests = unsafe { ReceiveRequests::new(&first, Some(&fifo)) };
        let mut bad = ptr::null();
        // SAFETY: `bad` is a local.
        let mut finish =
            |result, unposted| (unsafe { finish_post(result, unposted, &mut bad) }, bad);

        let (_other, mut other_tail, _) = Fifo::for_test(2, None)?;
        assert_eq!(requests.post_each(&mut other_tail, |_| Ok(0)), Err(EINVAL));

        let result =
            requests.post_each(&mut tail, |sges| sges.is_empty().then_some(0).ok_or(ENOMEM));
        let refused = &raw const second;
        assert_eq!(
            finish(result, requests.unposted()),
            (ENOMEM.to_errno(), refused)
        );
        assert_eq!(
            finish(Ok(()), requests.unposted()),
            (EINVAL.to_errno(), refused)
        );

        requests.post_each(&mut tail, |sges| Ok(sges[0].lkey as u16 - 2))?;
        assert_eq!(finish(Err(EIO), requests.unposted()).0, 0);
        let mut recorded = None;
        head.remove(1, |_, wr| recorded = Some((wr.wr_id, wr.buffer_len)));
        assert_eq!(recorded, Some((4, 2)));
        Ok(())
    }
}
