// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles.

use super::{
    command::{Message, execute},
    context::Context,
    object::Object,
};
use crate::{
    errno::{self, EINVAL, EOPNOTSUPP, Result, check},
    sys,
};
use ferrule_hw::{Ahn, abi::AhReply};
use std::ffi::c_int;

pub(super) type Ah = Object<sys::ibv_ah, Ahn>;

/// Returns the adapter's number for `ah`. Fails unless the address handle belongs to `context`.
///
/// # Safety
///
/// `ah` must be null or a live address handle, and `context` must belong to this provider.
#[inline]
pub(super) unsafe fn number(ah: *mut sys::ibv_ah, context: *mut sys::ibv_context) -> Result<Ahn> {
    // SAFETY: The caller guarantees that a non-null `ah` is live.
    if ah.is_null() || unsafe { (*ah).context } != context {
        return Err(EINVAL);
    }
    // SAFETY: The address handle belongs to a context of this provider, so `create` allocated it.
    Ok(*unsafe { Ah::state(ah) })
}

pub(super) unsafe extern "C" fn create(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_ah_attr,
) -> *mut sys::ibv_ah {
    errno::pointer(|| {
        // SAFETY: The caller upholds the verb's contract.
        if !unsafe { Context::of((*pd).context) }.has_datagrams() {
            return Err(EOPNOTSUPP);
        }
        Ah::create(|ah| {
            let mut reply = Message::<_, 1>::reply();
            // SAFETY: The caller upholds the verb's contract. The C structure is newly allocated.
            unsafe { execute!(ibv_cmd_create_ah(pd, ah, attributes), reply) }?;
            // Decoding this reply cannot fail, so the driver's address handle is not leaked here.
            Ok(AhReply::decode(&reply.words())?.ahn)
        })
    })
}

pub(super) unsafe extern "C" fn destroy(ah: *mut sys::ibv_ah) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Nothing uses the address handle once the
    // driver has destroyed it.
    errno::status(|| unsafe {
        check(sys::ibv_cmd_destroy_ah(ah))?;
        Ah::free(ah);
        Ok(())
    })
}
