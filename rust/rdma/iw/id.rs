// SPDX-License-Identifier: GPL-2.0 OR MIT

//! References to an `iw_cm_id`, and the raising of its events.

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

/// The contents of a connection event.
///
/// Corresponds to the C `struct iw_cm_event`.
#[derive(Default)]
pub(super) struct Event<'a> {
    pub(super) error: Option<Error>,
    pub(super) request_id: Option<RequestId>,
    pub(super) addresses: Option<AddressPair>,
    pub(super) ird_ord: IrdOrd,
    pub(super) private_data: &'a [u8],
}

/// A counted reference to an `iw_cm_id`. Once the consumer has destroyed the ID, the core drops its
/// events.
///
/// # Invariants
///
/// The pointer is valid, and this value holds one reference to it.
pub(super) struct Id(*mut bindings::iw_cm_id);

// SAFETY: The reference may be dropped on any thread.
unsafe impl Send for Id {}

// SAFETY: The core takes its own lock for an event.
unsafe impl Sync for Id {}

impl Id {
    /// Takes a reference to `raw`.
    ///
    /// # Safety
    ///
    /// `raw` must be an `iw_cm_id` from the core, and valid during the call.
    pub(super) unsafe fn get(raw: *mut bindings::iw_cm_id) -> Self {
        // SAFETY: The caller guarantees that `raw` is valid.
        unsafe { bindings::iw_cm_id_get(raw) };
        // INVARIANT: This value owns the reference that was just taken.
        Self(raw)
    }

    /// Queues an event for the consumer. The core copies the event.
    ///
    /// # Safety
    ///
    /// The state of the `iw_cm_id`, which follows from its earlier events and from the results of
    /// the driver's callbacks, must allow an event of `kind`.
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
            // The core copies private data only if its length is not zero, but passes the pointer
            // on either way.
            private_data: match event.private_data {
                [] => ptr::null_mut(),
                data => data.as_ptr().cast_mut().cast(),
            },
            private_data_len: event.private_data.len().try_into()?,
            provider_data: ptr::without_provenance_mut(event.request_id.map_or(0, RequestId::get)),
            // rdma_cm reads these fields as the peer's IRD and ORD, so they are swapped.
            ird: event.ird_ord.ord,
            ord: event.ird_ord.ird,
        };
        // SAFETY: The `iw_cm_id` is valid, and the caller guarantees the order of events. The core
        // only reads the private data, and only during the call.
        to_result(unsafe { bindings::iw_cm_id_raise(self.0, &mut raw) })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: This value owns one reference, by the type invariant, and drops it here.
        unsafe { bindings::iw_cm_id_put(self.0) }
    }
}
