// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

use super::{command::Message, context::Context, object::Object, qp::Attached};
use crate::{
    errno::{self, EBUSY, EINVAL, check},
    queue::{CompletionQueue, NewCompletionQueue},
    sys,
};
use ferrule_hw::abi::CqReply;
use std::{ffi::c_int, mem::MaybeUninit, slice};

pub(super) type Cq<'ctx> = CompletionQueue<'ctx, Attached<'ctx>>;
pub(super) type CqObject<'ctx> = Object<sys::ibv_cq, Cq<'ctx>>;

pub(super) unsafe extern "C" fn create(
    context: *mut sys::ibv_context,
    entries: c_int,
    channel: *mut sys::ibv_comp_channel,
    vector: c_int,
) -> *mut sys::ibv_cq {
    // SAFETY: The verb's contract.
    let state = unsafe { Context::of(context) };
    let init = |cq| {
        let new = NewCompletionQueue::new(&state.doorbells, &state.limits, entries)?;
        let mut command = Message::new(new.request()?.encode());
        let mut reply = Message::<_, 1>::reply();
        // SAFETY: The verb's contract. The header is new, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_create_cq(
                context,
                new.entries,
                channel,
                vector,
                cq,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })?;
        let created = || new.created(&CqReply::decode(&reply.words())?);
        created().inspect_err(|_| {
            // SAFETY: The driver has made the queue, and nothing else knows of it. The zeros in
            // its header are an unlocked mutex.
            unsafe { sys::ibv_cmd_destroy_cq(cq) };
        })
    };
    errno::pointer(|| CqObject::create(init))
}

pub(super) unsafe extern "C" fn destroy(cq: *mut sys::ibv_cq) -> c_int {
    // SAFETY: The verb's contract. Once no queue pair reports to the queue and the driver has let
    // go, nothing uses it.
    errno::status(|| unsafe {
        // The driver checks this too, but only for as long as the device is there.
        if CqObject::state(cq).is_in_use() {
            return Err(EBUSY);
        }
        check(sys::ibv_cmd_destroy_cq(cq))?;
        CqObject::free(cq);
        Ok(())
    })
}

/// Returns the number of completions, or a negated `errno` value.
pub(super) unsafe extern "C" fn poll(
    cq: *mut sys::ibv_cq,
    room: c_int,
    out: *mut sys::ibv_wc,
) -> c_int {
    let out = match usize::try_from(room) {
        Ok(0) => return 0,
        // SAFETY: The verb's contract: `out` has room for that many, initialised or not.
        Ok(room) if !out.is_null() => unsafe { slice::from_raw_parts_mut(out.cast(), room) },
        _ => return -EINVAL.0,
    };
    // SAFETY: The verb's contract.
    match unsafe { CqObject::state(cq) }.poll(out, |place, wc| *place = MaybeUninit::new(wc)) {
        Ok(polled) => polled.try_into().unwrap_or(room),
        Err(error) => error.0.wrapping_neg(),
    }
}

pub(super) unsafe extern "C" fn arm(cq: *mut sys::ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: The verb's contract.
    unsafe { CqObject::state(cq) }.arm(solicited_only != 0);
    0
}

pub(super) unsafe extern "C" fn count_event(cq: *mut sys::ibv_cq) {
    // SAFETY: A queue cannot be destroyed until the program has acknowledged this event.
    unsafe { CqObject::state(cq) }.count_event();
}
