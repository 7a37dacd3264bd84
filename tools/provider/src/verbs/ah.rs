// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles.

use super::{command::Message, context::Context, object::Object};
use crate::{
    errno::{self, EINVAL, EOPNOTSUPP, Result, check},
    sys,
};
use ferrule_hw::{Ahn, abi::AhReply};
use std::ffi::c_int;

pub(super) type Ah = Object<sys::ibv_ah, Ahn>;

/// The adapter's number for `ah`, which must belong to `context`.
///
/// # Safety
///
/// `ah` is null or a live address handle, and `context` is this provider's.
#[inline]
pub(super) unsafe fn number(ah: *mut sys::ibv_ah, context: *mut sys::ibv_context) -> Result<Ahn> {
    // SAFETY: A handle that is not null is live.
    if ah.is_null() || unsafe { (*ah).context } != context {
        return Err(EINVAL);
    }
    // SAFETY: The handle is of this provider's context, so `create` made it.
    Ok(*unsafe { Ah::state(ah) })
}

pub(super) unsafe extern "C" fn create(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_ah_attr,
) -> *mut sys::ibv_ah {
    errno::pointer(|| {
        // SAFETY: The verb's contract.
        if !unsafe { Context::of((*pd).context) }.has_datagrams() {
            return Err(EOPNOTSUPP);
        }
        Ah::create(|ah| {
            let mut reply = Message::<_, 1>::reply();
            // SAFETY: The verb's contract. The header is new, and the reply goes with its size.
            check(unsafe {
                sys::ibv_cmd_create_ah(pd, ah, attributes, reply.as_mut_ptr(), reply.size())
            })?;
            // Every value of the reply decodes, so no handle is left behind here.
            Ok(AhReply::decode(&reply.words())?.ahn)
        })
    })
}

pub(super) unsafe extern "C" fn destroy(ah: *mut sys::ibv_ah) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, nothing uses the handle.
    errno::status(|| unsafe {
        check(sys::ibv_cmd_destroy_ah(ah))?;
        Ah::free(ah);
        Ok(())
    })
}
