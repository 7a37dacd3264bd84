// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs for CQs. [`reader`] has the `ibv_start_poll` API.

mod empty_polls;
pub(super) mod reader;

use super::{
    command::{Message, execute},
    context::Context,
    object::Object,
    pd::{self, DomainSettings},
};
use crate::{
    errno::{self, EBUSY, EINVAL, EOPNOTSUPP, EPROTO, Result, check},
    lock::Locking,
    queue::{CompletionQueue, NewCompletionQueue, QueuePair},
    sys,
};
use empty_polls::EmptyPolls;
use ferrule_hw::abi::{CqReply, QueueRequest};
use reader::Reader;
use std::{ffi::c_int, mem::MaybeUninit, ops::Deref, ptr::NonNull, slice};

pub(super) type CqObject<'ctx> = Object<sys::verbs_cq, Cq<'ctx>>;

const FLAGS: u32 = sys::IBV_CREATE_CQ_ATTR_SINGLE_THREADED | sys::IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;

/// The pointer through which a CQ reaches an attached QP.
///
/// # Invariants
///
/// The QP is not freed until the CQ has dropped this value.
pub(super) struct Attached<'ctx>(NonNull<QueuePair<'ctx>>);

impl<'ctx> Attached<'ctx> {
    /// # Safety
    ///
    /// `qp` must not be moved or freed until the result has been dropped.
    pub(super) unsafe fn new(qp: &QueuePair<'ctx>) -> Self {
        // INVARIANT: The caller guarantees that the QP outlives this value.
        Self(NonNull::from(qp))
    }
}

// SAFETY: The value is equivalent to a shared reference to a `QueuePair`, which is `Sync`.
unsafe impl<'ctx> Send for Attached<'ctx> where QueuePair<'ctx>: Sync {}

impl<'ctx> Deref for Attached<'ctx> {
    type Target = QueuePair<'ctx>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: By the type invariant, the QP is alive.
        unsafe { self.0.as_ref() }
    }
}

/// The provider's state for a CQ.
pub(super) struct Cq<'ctx> {
    pub(super) queue: CompletionQueue<'ctx, Attached<'ctx>>,
    pub(super) reader: Reader<'ctx>,
    pub(super) empty_polls: EmptyPolls,
    pub(super) settings: DomainSettings<'ctx>,
}

impl<'ctx> Cq<'ctx> {
    /// Returns the provider's state for `cq`.
    ///
    /// # Safety
    ///
    /// `cq` must belong to this provider, and must not be destroyed during `'ctx`.
    #[inline]
    pub(super) unsafe fn of(cq: *mut sys::ibv_cq) -> &'ctx Self {
        // SAFETY: The `struct ibv_cq` is at the start of an object that `create_object` allocated.
        unsafe { CqObject::state(cq.cast()) }
    }
}

/// Creates a CQ. The caller has already validated the `comp_mask` and `flags` of `attributes`.
///
/// # Safety
///
/// `context` must belong to this provider, and `attributes` must be valid for `ibv_create_cq_ex`.
unsafe fn create_object(
    context: *mut sys::ibv_context,
    mut attributes: sys::ibv_cq_init_attr_ex,
    settings: DomainSettings<'_>,
) -> Result<*mut sys::verbs_cq> {
    // SAFETY: The caller guarantees that the context belongs to this provider.
    let state = unsafe { Context::of(context) };
    let single_threaded = attributes.flags & sys::IBV_CREATE_CQ_ATTR_SINGLE_THREADED != 0;
    // SAFETY: Both the flag and a thread domain are the application's promise that only one thread
    // at a time uses the CQ, or creates, resets or destroys a QP on it.
    let locking = unsafe { Locking::elided_if(single_threaded || settings.has_thread()) };
    let (limits, allocator) = (&state.limits, settings.allocator);
    CqObject::create(|header| {
        let new = NewCompletionQueue::new(&state.doorbells, limits, attributes.cqe, allocator)?;
        attributes.cqe = new.entries();
        let mut command = Message::new(new.request()?.encode());
        let mut reply = Message::<_, 1>::reply();
        // SAFETY: The attributes are valid, the C structure is newly allocated, and each buffer is
        // passed with its own size.
        check(unsafe {
            (state.library).create_cq(
                context,
                &attributes,
                header,
                command.buffer(),
                reply.buffer(),
            )
        })?;
        let created = || new.created(&CqReply::decode(&reply.words())?, locking);
        let queue = created().inspect_err(|_| {
            // SAFETY: The driver has created the CQ, and nothing else refers to it. Its zeroed C
            // structure holds an unlocked mutex.
            unsafe { sys::ibv_cmd_destroy_cq(header.cast()) };
        })?;
        Ok(Cq {
            queue,
            reader: Reader::new(locking),
            empty_polls: EmptyPolls::default(),
            settings,
        })
    })
}

pub(super) unsafe extern "C" fn create(
    context: *mut sys::ibv_context,
    entries: c_int,
    channel: *mut sys::ibv_comp_channel,
    vector: c_int,
) -> *mut sys::ibv_cq {
    errno::pointer(|| {
        let attributes = sys::ibv_cq_init_attr_ex {
            cqe: entries.try_into().map_err(|_| EINVAL)?,
            channel,
            comp_vector: vector.try_into().map_err(|_| EINVAL)?,
            ..Default::default()
        };
        // SAFETY: The caller upholds the verb's contract.
        Ok(unsafe { create_object(context, attributes, DomainSettings::default()) }?.cast())
    })
}

pub(super) unsafe extern "C" fn create_extended(
    context: *mut sys::ibv_context,
    given: *mut sys::ibv_cq_init_attr_ex,
) -> *mut sys::ibv_cq_ex {
    const WITH_FLAGS: u32 = sys::IBV_CQ_INIT_ATTR_MASK_FLAGS;
    const WITH_DOMAIN: u32 = sys::IBV_CQ_INIT_ATTR_MASK_PD;
    // SAFETY: By the verb's contract, the attributes include the fields that their mask selects.
    // The application has not seen the new CQ yet.
    errno::pointer(|| unsafe {
        let mask = (*given).comp_mask;
        let attributes = sys::ibv_cq_init_attr_ex {
            cqe: (*given).cqe,
            channel: (*given).channel,
            comp_vector: (*given).comp_vector,
            wc_flags: (*given).wc_flags,
            comp_mask: WITH_FLAGS,
            flags: if mask & WITH_FLAGS == 0 {
                0
            } else {
                (*given).flags
            },
            ..Default::default()
        };
        if mask & !(WITH_FLAGS | WITH_DOMAIN) != 0
            || attributes.flags & !FLAGS != 0
            || attributes.wc_flags & !u64::from(reader::FIELDS) != 0
        {
            return Err(EOPNOTSUPP);
        }
        let settings = match mask & WITH_DOMAIN {
            0 => DomainSettings::default(),
            _ => Some((*given).parent_domain)
                .filter(|pd| pd::belongs(*pd, context))
                .map(|pd| DomainSettings::of(pd))
                .filter(DomainSettings::is_parent)
                .ok_or(EINVAL)?,
        };
        let header = create_object(context, attributes, settings)?.cast::<sys::ibv_cq_ex>();
        reader::install(&mut *header);
        if Context::of(context).doorbells.user_driver.is_some() {
            (*header).start_poll = Some(reader::start_or_yield);
        }
        Ok(header)
    })
}

pub(super) unsafe extern "C" fn resize(cq: *mut sys::ibv_cq, entries: c_int) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    let (state, context) = unsafe { (Cq::of(cq), Context::of((*cq).context)) };
    let command = |entries: u32, ring: QueueRequest| {
        let cqe = entries.try_into().map_err(|_| EINVAL)?;
        let (mut command, mut reply) = (Message::new(ring.encode()), Message::<_, 1>::reply());
        // SAFETY: The caller upholds the verb's contract.
        unsafe { execute!(ibv_cmd_resize_cq(cq, cqe), command, reply) }?;
        let agrees = CqReply::decode(&reply.words())?.entries == entries.next_power_of_two();
        agrees.then_some(()).ok_or(EPROTO)
    };
    errno::status(|| {
        let entries = entries.try_into().map_err(|_| EINVAL)?;
        state.queue.resize(&context.limits, entries, command)
    })
}

pub(super) unsafe extern "C" fn moderate(
    cq: *mut sys::ibv_cq,
    attributes: *mut sys::ibv_modify_cq_attr,
) -> c_int {
    let mut command = Message::new([]);
    // SAFETY: The caller upholds the verb's contract.
    errno::status(|| unsafe { execute!(ibv_cmd_modify_cq(cq, attributes), command) })
}

pub(super) unsafe extern "C" fn destroy(cq: *mut sys::ibv_cq) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Nothing uses the CQ once no QP is attached
    // and the driver has destroyed it.
    errno::status(|| unsafe {
        // The driver checks this too, but not after the device has been removed.
        if Cq::of(cq).queue.is_in_use() {
            return Err(EBUSY);
        }
        check(sys::ibv_cmd_destroy_cq(cq))?;
        CqObject::free(cq.cast());
        Ok(())
    })
}

/// Polls the CQ, and returns the number of completions or a negated `errno` value.
pub(super) unsafe extern "C" fn poll(
    cq: *mut sys::ibv_cq,
    room: c_int,
    out: *mut sys::ibv_wc,
) -> c_int {
    let out = match usize::try_from(room) {
        Ok(0) | Err(_) => return 0,
        // SAFETY: By the verb's contract, `out` has room for `room` work completions, which may be
        // uninitialised.
        Ok(room) if !out.is_null() => unsafe { slice::from_raw_parts_mut(out.cast(), room) },
        _ => return -EINVAL.0,
    };
    // SAFETY: The caller upholds the verb's contract.
    match unsafe { Cq::of(cq) }
        .queue
        .poll(out, |place, wc, _| *place = MaybeUninit::new(wc))
    {
        Ok(polled) => polled.try_into().unwrap_or(room),
        Err(error) => error.0.wrapping_neg(),
    }
}

/// Polls the CQ, and yields the CPU if the CQ has been empty for a while.
pub(super) unsafe extern "C" fn poll_or_yield(
    cq: *mut sys::ibv_cq,
    room: c_int,
    out: *mut sys::ibv_wc,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    unsafe { (Cq::of(cq).empty_polls).poll_or_yield(&0, || poll(cq, room, out)) }
}

pub(super) unsafe extern "C" fn arm(cq: *mut sys::ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    unsafe { Cq::of(cq) }.queue.arm(solicited_only != 0);
    0
}

pub(super) unsafe extern "C" fn count_event(cq: *mut sys::ibv_cq) {
    // SAFETY: The CQ cannot be destroyed until the application has acknowledged this event.
    unsafe { Cq::of(cq) }.queue.count_event();
}
