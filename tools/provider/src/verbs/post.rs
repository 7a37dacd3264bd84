// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ibv_post_send`, `ibv_post_recv`, `ibv_post_srq_recv` and `ibv_bind_mw`.

use super::{
    mw,
    qp::Qp,
    request::{Operation, sges},
    srq::SrqObject,
};
use crate::{
    errno::{self, EINVAL, Result},
    sys,
};
use ferrule_hw::{Key, limits::MAX_EXTENDED_SGE, sqe::Buffers};
use std::ffi::c_int;

/// Returns the status of a post that stopped at the work request `rest`, and stores `rest` in `bad`
/// on failure. Posting an empty list always succeeds.
///
/// # Safety
///
/// `bad` must be null or valid for writing.
#[inline]
unsafe fn finish<T>(result: Result, rest: *mut T, bad: *mut *mut T) -> c_int {
    match result {
        Err(error) if !rest.is_null() => {
            if !bad.is_null() {
                // SAFETY: `bad` is not null, so the caller guarantees that it is valid.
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
    // SAFETY: The caller upholds the verb's contract.
    let qp = unsafe { Qp::of(header) };
    let result = qp.queues.send(|queue, ring| {
        let send_context = qp.send_context();
        // SAFETY: By the verb's contract, each `next` pointer is null or a valid work request.
        while let Some(request) = unsafe { list.as_ref() } {
            // SAFETY: The work request is valid for this QP, which `send_context` describes.
            unsafe {
                send_context.translate(
                    request,
                    #[inline(always)]
                    |entry| Ok(queue.post(ring, request.wr_id, entry)?),
                )
            }?;
            list = request.next;
        }
        Ok(())
    });
    // SAFETY: The caller upholds the verb's contract.
    unsafe { finish(result, list, bad) }
}

/// Calls `post` with the `wr_id` and the SGEs of each work request, and leaves `list` at the first
/// one that was not posted.
///
/// # Safety
///
/// `list` must be valid for `ibv_post_recv`.
#[inline(always)]
unsafe fn each_receive(
    list: &mut *mut sys::ibv_recv_wr,
    mut post: impl FnMut(u64, &[sys::ibv_sge]) -> Result,
) -> Result {
    // SAFETY: The caller guarantees that each `next` pointer is null or a valid work request.
    while let Some(request) = unsafe { list.as_ref() } {
        // SAFETY: The caller guarantees that the work request's `sg_list` is valid.
        let buffers = unsafe { sges(request.sg_list, request.num_sge, MAX_EXTENDED_SGE) }?;
        post(request.wr_id, buffers)?;
        *list = request.next;
    }
    Ok(())
}

pub(super) unsafe extern "C" fn receive(
    header: *mut sys::ibv_qp,
    mut list: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    unsafe {
        let result = Qp::of(header).queues.receive(|queue, ring| {
            each_receive(&mut list, |id, buffers| {
                Ok(queue.post(ring, id, buffers.buffers())?)
            })
        });
        finish(result, list, bad)
    }
}

pub(super) unsafe extern "C" fn receive_shared(
    header: *mut sys::ibv_srq,
    mut list: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    unsafe {
        let result = SrqObject::state(header).queue.post(|queue, ring| {
            each_receive(&mut list, |id, buffers| {
                Ok(queue.post(ring, id, buffers.buffers())?)
            })
        });
        finish(result, list, bad)
    }
}

/// Posts a bind of a type 1 MW, and updates the MW's `rkey` to its new value.
pub(super) unsafe extern "C" fn bind_mw(
    header: *mut sys::ibv_qp,
    mw: *mut sys::ibv_mw,
    request: *mut sys::ibv_mw_bind,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    errno::status(|| unsafe {
        let (qp, request, old) = (Qp::of(header), &*request, Key((*mw).rkey));
        let key = Key::new(old.index(), old.tag().wrapping_add(1)).0;
        if (*mw).type_ != sys::IBV_MW_TYPE_1 {
            return Err(EINVAL);
        }
        let operation = Operation::Bind(mw::binding(mw, key, &request.bind_info)?);
        let entry = qp.send_context().entry(request.send_flags, operation)?;
        qp.queues
            .send(|queue, ring| Ok(queue.post(ring, request.wr_id, &entry)?))?;
        (*mw).rkey = key;
        Ok(())
    })
}
