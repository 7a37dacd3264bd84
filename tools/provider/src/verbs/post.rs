// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting lists of work requests.

use super::{
    qp::QpObject,
    request::{self, Sender},
};
use crate::{errno::Result, sys};
use std::{ffi::c_int, sync::atomic::Ordering};

/// The status of a list that was posted as far as `rest`. An empty list is never at fault.
///
/// # Safety
///
/// `bad` is null or valid for writing.
#[inline]
unsafe fn finish<T>(result: Result, rest: *mut T, bad: *mut *mut T) -> c_int {
    match result {
        Err(error) if !rest.is_null() => {
            if !bad.is_null() {
                // SAFETY: The pointer is not null, so it is valid.
                unsafe { bad.write(rest) };
            }
            error.0
        }
        _ => 0,
    }
}

pub(super) unsafe extern "C" fn send(
    header: *mut sys::ibv_qp,
    mut list: *mut sys::ibv_send_wr,
    bad: *mut *mut sys::ibv_send_wr,
) -> c_int {
    // SAFETY: The verb's contract.
    let (qp, context) = unsafe { (QpObject::state(header), (*header).context) };
    let result = qp.queues.send(|queue, ring| {
        let sender = Sender {
            context,
            service: qp.queues.service,
            max_elements: qp.capabilities.max_send_sge,
            signal_all: qp.signal_all,
            qkey: qp.qkey.load(Ordering::Relaxed),
        };
        // SAFETY: The verb's contract: each link is null or a valid request.
        while let Some(request) = unsafe { list.as_ref() } {
            // SAFETY: The request is valid for this queue pair, which `sender` describes.
            unsafe {
                sender.translate(
                    request,
                    #[inline(always)]
                    |entry| Ok(queue.post(ring, request.wr_id, entry)?),
                )
            }?;
            list = request.next;
        }
        Ok(())
    });
    // SAFETY: The verb's contract.
    unsafe { finish(result, list, bad) }
}

pub(super) unsafe extern "C" fn receive(
    header: *mut sys::ibv_qp,
    mut list: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verb's contract.
    let qp = unsafe { QpObject::state(header) };
    let result = qp.queues.receive(|queue, ring| {
        // SAFETY: The verb's contract: each link is null or a valid request.
        while let Some(request) = unsafe { list.as_ref() } {
            // SAFETY: The request is valid.
            queue.post(ring, request.wr_id, unsafe { request::buffer(request) }?)?;
            list = request.next;
        }
        Ok(())
    });
    // SAFETY: The verb's contract.
    unsafe { finish(result, list, bad) }
}
