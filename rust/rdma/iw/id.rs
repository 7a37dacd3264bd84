// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The core's identifier of a listener or a connection, and its events.

use super::{
    IrdOrd,
    RequestId, //
};
use crate::prelude::*;
use core::ptr;
use kernel_ext::tcp::{
    address,
    AddressPair, //
};

/// What an event may carry.
#[derive(Default)]
pub(super) struct Event<'a> {
    pub(super) error: Option<Error>,
    pub(super) request_id: Option<RequestId>,
    pub(super) addresses: Option<AddressPair>,
    pub(super) ird_ord: IrdOrd,
    pub(super) private_data: &'a [u8],
}

/// A counted reference to an `iw_cm_id`. Once its consumer has destroyed it, events are dropped.
///
/// # Invariants
///
/// The pointer is valid, and this value holds one reference on it.
pub(super) struct Id(*mut bindings::iw_cm_id);

// SAFETY: The reference may be dropped on any thread.
unsafe impl Send for Id {}

// SAFETY: The core takes its own lock for an event.
unsafe impl Sync for Id {}

impl Id {
    /// # Safety
    ///
    /// `raw` must be an identifier from the core, and valid throughout.
    pub(super) unsafe fn get(raw: *mut bindings::iw_cm_id) -> Self {
        // SAFETY: It is valid.
        unsafe { bindings::iw_cm_id_get(raw) };
        // INVARIANT: That reference is this value's.
        Self(raw)
    }

    /// Queues an event, of which the core keeps a copy.
    ///
    /// # Safety
    ///
    /// The events raised so far, and the results of the core's calls, must allow one of `kind`.
    pub(super) unsafe fn raise(
        &self,
        kind: bindings::iw_cm_event_type,
        event: Event<'_>,
    ) -> Result {
        let address = |pick: fn(AddressPair) -> _| event.addresses.map(pick).map(address::to_raw);
        let mut raw = bindings::iw_cm_event {
            event: kind,
            status: event.error.map_or(0, Error::to_errno),
            local_addr: address(|addresses| addresses.local).unwrap_or_default(),
            remote_addr: address(|addresses| addresses.remote).unwrap_or_default(),
            // The core copies it only if there is some, but passes the pointer on either way.
            private_data: match event.private_data {
                [] => ptr::null_mut(),
                data => data.as_ptr().cast_mut().cast(),
            },
            private_data_len: event.private_data.len().try_into()?,
            provider_data: ptr::without_provenance_mut(event.request_id.map_or(0, RequestId::get)),
            // rdma_cm takes these as the peer's.
            ird: event.ird_ord.ord,
            ord: event.ird_ord.ird,
        };
        // SAFETY: The identifier is valid, the caller answers for the order of events, and the
        // private data is only read, during the call.
        to_result(unsafe { bindings::iw_cm_id_raise(self.0, &mut raw) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: This gives up the reference of the type invariant.
        unsafe { bindings::iw_cm_id_put(self.0) }
    }
}
