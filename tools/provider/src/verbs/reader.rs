// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Polling through `ibv_cq_ex`: one completion at a time, read a field at a time.

use super::cq::Cq;
use crate::{
    errno::{EINVAL, ENOENT, Result},
    lock::{Guard, Locking, SpinLock},
    sys::{self, ibv_cq_ex, ibv_wc},
};
use std::{cell::UnsafeCell, ffi::c_int, mem::ManuallyDrop, slice};

/// The fields that a program may ask for. Ethernet has no local identifiers, which read as zero.
pub(super) const FIELDS: u32 = sys::IBV_WC_EX_WITH_BYTE_LEN
    | sys::IBV_WC_EX_WITH_IMM
    | sys::IBV_WC_EX_WITH_QP_NUM
    | sys::IBV_WC_EX_WITH_SRC_QP
    | sys::IBV_WC_EX_WITH_SLID
    | sys::IBV_WC_EX_WITH_SL
    | sys::IBV_WC_EX_WITH_DLID_PATH_BITS
    | sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;

#[derive(Default)]
struct Current {
    wc: ibv_wc,
    timestamp: u64,
}

/// The completion that a thread is reading, from `ibv_start_poll` to `ibv_end_poll`.
///
/// Its lock is not the queue's, so that the thread may arm the queue or reset a queue pair meanwhile.
pub(super) struct Reader<'cq> {
    current: SpinLock<Current>,
    /// The guard of `current`. Only the thread that holds that lock touches this. It is never
    /// dropped with the queue, since the lock would have gone.
    held: UnsafeCell<ManuallyDrop<Option<Guard<'cq, Current>>>>,
}

impl Reader<'_> {
    pub(super) fn new(locking: Locking) -> Self {
        Self {
            current: SpinLock::new(Current::default(), locking),
            held: UnsafeCell::default(),
        }
    }
}

/// The place of the guard that `start` leaves.
///
/// # Safety
///
/// `header` is this provider's, and no other thread is polling it. Nothing else has this place
/// during `'a`.
#[inline]
unsafe fn held<'a>(header: *mut ibv_cq_ex) -> &'a mut Option<Guard<'a, Current>> {
    // SAFETY: The caller vouches for the queue, and that the reference is the only one.
    unsafe { &mut *Cq::of(header.cast()).reader.held.get() }
}

/// Makes the next completion `current`.
///
/// # Safety
///
/// `header` is this provider's, and `current` is under its reader's lock.
#[inline]
unsafe fn advance(header: *mut ibv_cq_ex, current: &mut Current) -> Result {
    // SAFETY: The queue is this provider's.
    let queue = &unsafe { Cq::of(header.cast()) }.queue;
    let put = |place: &mut Current, wc, timestamp| *place = Current { wc, timestamp };
    if queue.poll(slice::from_mut(current), put)? == 0 {
        return Err(ENOENT);
    }
    // SAFETY: The header is live, and these fields are for the holder of the lock.
    unsafe { ((*header).status, (*header).wr_id) = (current.wc.status, current.wc.wr_id) };
    Ok(())
}

unsafe extern "C" fn start(
    header: *mut ibv_cq_ex,
    attributes: *mut sys::ibv_poll_cq_attr,
) -> c_int {
    // SAFETY: The verb's contract. This thread has the lock by the time that it stores the guard.
    unsafe {
        if attributes
            .as_ref()
            .is_some_and(|given| given.comp_mask != 0)
        {
            return EINVAL.0;
        }
        let mut current = Cq::of(header.cast()).reader.current.lock();
        if let Err(error) = advance(header, &mut current) {
            return error.0;
        }
        *held(header) = Some(current);
    }
    0
}

unsafe extern "C" fn next(header: *mut ibv_cq_ex) -> c_int {
    // SAFETY: The verb's contract: this thread has started to poll.
    let result = unsafe {
        held(header)
            .as_mut()
            .map(|current| advance(header, current))
    };
    result
        .unwrap_or(Err(EINVAL))
        .map_or_else(|error| error.0, |()| 0)
}

/// Some programs also end a start that failed. If no other thread polls, that does nothing.
unsafe extern "C" fn end(header: *mut ibv_cq_ex) {
    // SAFETY: The verb's contract. The place is left before the guard lets another thread in.
    let guard = unsafe { held(header) }.take();
    drop(guard);
}

/// Sets each function that reads a field of the current completion.
macro_rules! readers {
    ($cq:ident: $($name:ident -> $type:ty = $field:expr;)*) => {$(
        unsafe extern "C" fn $name(header: *mut ibv_cq_ex) -> $type {
            let field: fn(&Current) -> $type = $field;
            // SAFETY: The verb's contract: this thread has started to poll.
            unsafe { held(header) }.as_deref().map_or(0, field)
        }
        $cq.$name = Some($name);
    )*};
}

/// Gives a new queue of this provider's its functions.
pub(super) fn install(cq: &mut ibv_cq_ex) {
    cq.start_poll = Some(start);
    cq.next_poll = Some(next);
    cq.end_poll = Some(end);
    readers! { cq:
        read_opcode -> sys::ibv_wc_opcode = |current| current.wc.opcode;
        read_vendor_err -> u32 = |current| current.wc.vendor_err;
        read_byte_len -> u32 = |current| current.wc.byte_len;
        read_imm_data -> u32 = |current| u32::from_ne_bytes(current.wc.value());
        read_qp_num -> u32 = |current| current.wc.qp_num;
        read_src_qp -> u32 = |current| current.wc.src_qp;
        read_wc_flags -> u32 = |current| current.wc.wc_flags;
        read_slid -> u32 = |current| current.wc.slid.into();
        read_sl -> u8 = |current| current.wc.sl;
        read_dlid_path_bits -> u8 = |current| current.wc.dlid_path_bits;
        read_completion_ts -> u64 = |current| current.timestamp;
    }
}
