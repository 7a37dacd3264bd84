// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions. The driver does all the work.

use super::{command::Message, object::Object};
use crate::{
    errno::{self, Result, check},
    sys,
};
use std::{
    ffi::{c_int, c_void},
    ptr,
};

type Mr = Object<sys::verbs_mr, ()>;

/// Makes the region whose header `init` fills in.
fn create(init: impl FnOnce(*mut sys::verbs_mr) -> Result) -> *mut sys::ibv_mr {
    // The public part starts the header.
    errno::pointer(|| Mr::create(init)).cast()
}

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
    create(init)
}

pub(super) unsafe extern "C" fn register_dmabuf(
    pd: *mut sys::ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut sys::ibv_mr {
    // SAFETY: The verb's contract. The header is new, and the driver takes no data.
    create(|mr| unsafe {
        check(sys::ibv_cmd_reg_dmabuf_mr(
            pd,
            offset,
            length,
            iova,
            fd,
            access,
            mr,
            ptr::null_mut(),
        ))
    })
}

/// Only the arguments that `flags` names mean anything. A new range is its own `iova`.
pub(super) unsafe extern "C" fn reregister(
    mr: *mut sys::verbs_mr,
    flags: c_int,
    pd: *mut sys::ibv_pd,
    start: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
    // SAFETY: The verb's contract, and each buffer goes with its size.
    errno::status(|| unsafe {
        check(sys::ibv_cmd_rereg_mr(
            mr,
            u32::from_ne_bytes(flags.to_ne_bytes()),
            start,
            length,
            start.addr() as u64,
            access,
            pd,
            command.as_mut_ptr(),
            command.size(),
            reply.as_mut_ptr(),
            reply.size(),
        ))
    })
}

pub(super) unsafe extern "C" fn import(pd: *mut sys::ibv_pd, handle: u32) -> *mut sys::ibv_mr {
    // SAFETY: The verb's contract, and the header is new.
    create(|mr| check(unsafe { sys::ibv_cmd_query_mr(pd, mr, handle) }))
}

/// Forgets a region, and leaves the driver's.
pub(super) unsafe extern "C" fn unimport(mr: *mut sys::ibv_mr) {
    // SAFETY: The verb's contract: the program has finished with the region.
    unsafe { Mr::free(mr.cast()) }
}

pub(super) unsafe extern "C" fn deregister(mr: *mut sys::verbs_mr) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, nothing uses the region.
    errno::status(|| unsafe { check(sys::ibv_cmd_dereg_mr(mr)).map(|()| Mr::free(mr)) })
}
