// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lists of requests, which a driver posts in order.
//!
//! A request is posted, and may complete, exactly if the driver has given it a place. So the
//! consumer is never told that one failed which it later hears of again.

use super::{
    sg_list,
    SendRequest,
    Sge, //
};
use crate::{
    pending::{
        PendingWr,
        PendingWrs, //
    },
    prelude::*,
    Provider, //
};
use core::marker::PhantomData;

/// A list of send requests.
///
/// # Invariants
///
/// `next` is null, or the first of a list of requests that each meet [`SendRequest`]'s invariant
/// until they are in the ledger.
pub struct SendRequests<'a, T> {
    next: *const bindings::ib_send_wr,
    pending: &'a PendingWrs,
    datagram: bool,
    signal_all: bool,
    _requests: PhantomData<SendRequest<'a, T>>,
}

impl<'a, T: Provider> SendRequests<'a, T> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariant.
    pub(crate) unsafe fn new(
        first: *const bindings::ib_send_wr,
        pending: &'a PendingWrs,
        datagram: bool,
        signal_all: bool,
    ) -> Self {
        Self {
            next: first,
            pending,
            datagram,
            signal_all,
            _requests: PhantomData,
        }
    }

    /// Gives each request to `post`, up to the first that fails.
    ///
    /// `post` returns the request's place: a number below the queue's capacity that no pending
    /// request has, by which its [completion](crate::wc::Completion) names it. That completion must
    /// wait until this call has returned, or it is dropped.
    pub fn post_each(
        &mut self,
        mut post: impl FnMut(&SendRequest<'_, T>) -> Result<u32>,
    ) -> Result {
        while !self.next.is_null() {
            // INVARIANT: It follows from this type's, as `post` cannot keep the request.
            let request = SendRequest {
                raw: self.next,
                datagram: self.datagram,
                signal_all: self.signal_all,
                _request: PhantomData,
            };
            let next = request.header().next;
            let wr = PendingWr {
                // SAFETY: The union's members are both 64 plain bits.
                wr_id: unsafe { *request.header().__bindgen_anon_1.wr_id },
                unsignaled: !request.is_signaled(),
                buffer_len: 0,
            };
            self.pending.insert(post(&request)?, wr)?;
            self.next = next;
        }
        Ok(())
    }

    /// The requests that have not been posted.
    pub(crate) fn unposted(&self) -> *const bindings::ib_send_wr {
        self.next
    }
}

/// A list of receive requests.
///
/// # Invariants
///
/// `next` is null, or the first of a list of requests that are each valid and unchanged until they
/// are in the ledger.
pub struct ReceiveRequests<'a> {
    next: *const bindings::ib_recv_wr,
    pending: &'a PendingWrs,
}

impl<'a> ReceiveRequests<'a> {
    /// # Safety
    ///
    /// `first` must meet the type's invariant.
    pub(crate) unsafe fn new(first: *const bindings::ib_recv_wr, pending: &'a PendingWrs) -> Self {
        Self {
            next: first,
            pending,
        }
    }

    /// Gives each request's buffers to `post`, as [`SendRequests::post_each`] does.
    pub fn post_each(&mut self, mut post: impl FnMut(&[Sge]) -> Result<u32>) -> Result {
        // SAFETY: `next` is null or valid, by the type invariant.
        while let Some(request) = unsafe { self.next.as_ref() } {
            // SAFETY: The union's members are both 64 plain bits. A valid request's list is valid,
            // and `post` cannot keep it.
            let (wr_id, buffers) = unsafe {
                let buffers = sg_list(request.sg_list, request.num_sge);
                (*request.__bindgen_anon_1.wr_id, buffers)
            };
            let next = request.next;
            let wr = PendingWr {
                wr_id,
                unsignaled: false,
                buffer_len: (buffers.iter())
                    .fold(0, |buffer_len, sge| sge.length.saturating_add(buffer_len)),
            };
            self.pending.insert(post(buffers)?, wr)?;
            self.next = next;
        }
        Ok(())
    }

    /// The requests that have not been posted.
    pub(crate) fn unposted(&self) -> *const bindings::ib_recv_wr {
        self.next
    }
}

/// What a consumer is told of a post that left `unposted`, whatever `result` the driver claims.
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
    // SAFETY: The caller guarantees it.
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
    fn a_request_is_posted_exactly_if_it_gets_a_place() -> Result {
        let mut element = bindings::ib_sge {
            addr: 1,
            length: 2,
            lkey: 3,
        };
        // SAFETY: A request is integers and pointers, so zero is valid.
        let [mut first, mut second]: [bindings::ib_recv_wr; 2] = unsafe { core::mem::zeroed() };
        (second.sg_list, second.num_sge) = (&raw mut element, 1);
        second.__bindgen_anon_1.wr_id = ManuallyDrop::new(4);
        (first.next, first.num_sge) = (&raw mut second, -1);
        let pending = KBox::pin_init(PendingWrs::new(2, Order::Any), GFP_KERNEL)?;
        // SAFETY: Both requests are valid, and stay as they are.
        let mut requests = unsafe { ReceiveRequests::new(&first, &pending) };
        let mut bad = ptr::null();
        // SAFETY: `bad` is a local.
        let mut finish =
            |result, unposted| (unsafe { finish_post(result, unposted, &mut bad) }, bad);

        let result = requests.post_each(|buffers| buffers.is_empty().then_some(0).ok_or(ENOMEM));
        let refused = &raw const second;
        assert_eq!(
            finish(result, requests.unposted()),
            (ENOMEM.to_errno(), refused)
        );
        assert_eq!(
            finish(Ok(()), requests.unposted()),
            (EINVAL.to_errno(), refused)
        );

        requests.post_each(|buffers| Ok(buffers[0].lkey - 2))?;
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
