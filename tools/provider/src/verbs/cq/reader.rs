// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `ibv_start_poll` API of `struct ibv_cq_ex`, which returns one completion at a time through a
//! function for each field.

use super::Cq;
use crate::{
    errno::{EINVAL, ENOENT, Result},
    lock::{Guard, Locking, SpinLock},
    sys::{self, ibv_cq_ex, ibv_wc},
};
use std::{cell::UnsafeCell, ffi::c_int, mem::ManuallyDrop, slice};

/// The work completion fields that an application may request. Ethernet has no LIDs, so those
/// fields read as zero.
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

/// The completion that a thread is reading between `ibv_start_poll` and `ibv_end_poll`.
///
/// Its poll lock is separate from the CQ's lock, so that the thread may arm the CQ or reset a QP
/// meanwhile.
pub(in crate::verbs) struct Reader<'cq> {
    current: SpinLock<Current>,
    /// The guard of `current`. Only the thread that holds the poll lock accesses this field. It is
    /// never dropped with the CQ, because the lock would already be freed.
    held: UnsafeCell<ManuallyDrop<Option<Guard<'cq, Current>>>>,
}

impl Reader<'_> {
    pub(in crate::verbs) fn new(locking: Locking) -> Self {
        Self {
            current: SpinLock::new(Current::default(), locking),
            held: UnsafeCell::default(),
        }
    }
}

/// Returns the field in which `start` stores the guard of the poll lock.
///
/// # Safety
///
/// `header` must be a CQ of this provider that no other thread is polling. There must be no other
/// reference to the field during `'a`.
#[inline]
unsafe fn held<'a>(header: *mut ibv_cq_ex) -> &'a mut Option<Guard<'a, Current>> {
    // SAFETY: The caller guarantees that the CQ is valid, and that this is the only reference to
    // the field.
    unsafe { &mut *Cq::of(header.cast()).reader.held.get() }
}

/// Polls the next completion into `current`. Fails with `ENOENT` if there is none.
///
/// # Safety
///
/// `header` must be a CQ of this provider, and the caller must hold its poll lock.
#[inline]
unsafe fn advance(header: *mut ibv_cq_ex, current: &mut Current) -> Result {
    // SAFETY: The caller guarantees that the CQ belongs to this provider.
    let queue = &unsafe { Cq::of(header.cast()) }.queue;
    let put = |place: &mut Current, wc, timestamp| *place = Current { wc, timestamp };
    if queue.poll(slice::from_mut(current), put)? == 0 {
        return Err(ENOENT);
    }
    // SAFETY: The CQ is live, and these fields belong to the holder of the poll lock.
    unsafe { ((*header).status, (*header).wr_id) = (current.wc.status, current.wc.wr_id) };
    Ok(())
}

unsafe extern "C" fn start(
    header: *mut ibv_cq_ex,
    attributes: *mut sys::ibv_poll_cq_attr,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract. This thread takes the poll lock before it
    // stores the guard.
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

/// Starts a poll, and yields the CPU if the CQ has been empty for a while.
pub(super) unsafe extern "C" fn start_or_yield(
    header: *mut ibv_cq_ex,
    attributes: *mut sys::ibv_poll_cq_attr,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    unsafe {
        (Cq::of(header.cast()).empty_polls).poll_or_yield(&ENOENT.0, || start(header, attributes))
    }
}

unsafe extern "C" fn next(header: *mut ibv_cq_ex) -> c_int {
    // SAFETY: By the verb's contract, this thread has called `ibv_start_poll`.
    let result = unsafe {
        held(header)
            .as_mut()
            .map(|current| advance(header, current))
    };
    result
        .unwrap_or(Err(EINVAL))
        .map_or_else(|error| error.0, |()| 0)
}

/// Ends a poll. Some applications also call this after `ibv_start_poll` has failed, which does
/// nothing as long as no other thread is polling.
unsafe extern "C" fn end(header: *mut ibv_cq_ex) {
    // SAFETY: The caller upholds the verb's contract. The last access to the field comes before the
    // guard releases the poll lock.
    let guard = unsafe { held(header) }.take();
    drop(guard);
}

/// Defines the functions that each read one field of the current completion, and installs them in
/// `$cq`.
macro_rules! readers {
    ($cq:ident: $($name:ident -> $type:ty = $field:expr;)*) => {$(
        unsafe extern "C" fn $name(header: *mut ibv_cq_ex) -> $type {
            let field: fn(&Current) -> $type = $field;
            // SAFETY: By the verb's contract, this thread has called `ibv_start_poll`.
            unsafe { held(header) }.as_deref().map_or(0, field)
        }
        $cq.$name = Some($name);
    )*};
}

/// Installs the polling functions in a newly created CQ of this provider.
pub(in crate::verbs) fn install(cq: &mut ibv_cq_ex) {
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
