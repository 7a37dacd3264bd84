// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions. The driver does all the work.

use super::{command::Message, object::Object};
use crate::{
    errno::{self, check},
    sys,
};
use std::ffi::{c_int, c_void};

type Mr = Object<sys::verbs_mr, ()>;

pub(super) unsafe extern "C" fn register(
    pd: *mut sys::ibv_pd,
    start: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut sys::ibv_mr {
    let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
    let init = |mr| {
        // SAFETY: The verb's contract. The header is new, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_reg_mr(
                pd,
                start,
                length,
                iova,
                access,
                mr,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })
    };
    // The public part starts the header.
    errno::pointer(|| Mr::create(init)).cast()
}

pub(super) unsafe extern "C" fn deregister(mr: *mut sys::verbs_mr) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, nothing uses the region.
    errno::status(|| unsafe { check(sys::ibv_cmd_dereg_mr(mr)).map(|()| Mr::free(mr)) })
}
