// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains.

use super::{command::Message, object::Object};
use crate::{
    errno::{self, check},
    sys,
};
use std::ffi::c_int;

type Pd = Object<sys::ibv_pd, ()>;

pub(super) unsafe extern "C" fn allocate(context: *mut sys::ibv_context) -> *mut sys::ibv_pd {
    let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
    let init = |pd| {
        // SAFETY: The verb's contract. The header is new, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_alloc_pd(
                context,
                pd,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })
    };
    errno::pointer(|| Pd::create(init))
}

pub(super) unsafe extern "C" fn deallocate(pd: *mut sys::ibv_pd) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, nothing uses the domain.
    errno::status(|| unsafe { check(sys::ibv_cmd_dealloc_pd(pd)).map(|()| Pd::free(pd)) })
}
