// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Contexts, opened or imported.

use super::{builder, command::Message, object::Object, query};
use crate::{
    errno::{self, EOPNOTSUPP, Errno, Result, check},
    memory::{DoorbellPage, RecordPool},
    queue::{Doorbells, Limits, Readiness},
    sys,
};
use ferrule_hw::abi::{self, ContextReply, Negotiation};
use std::{
    ffi::{c_int, c_void},
    mem::offset_of,
    ptr::{self, NonNull},
};

type ContextObject = Object<sys::verbs_context, Context>;

/// An open device.
pub(super) struct Context {
    pub(super) doorbells: Doorbells,
    pub(super) limits: Limits,
    pub(super) transport: sys::ibv_transport_type,
    /// The `IBV_QP_EX_WITH_` operations that the device has, on one service or another.
    pub(super) operations: u32,
    granted: Negotiation,
}

/// The header of the context whose public part is `context`.
fn header(context: *mut sys::ibv_context) -> *mut sys::verbs_context {
    context
        .wrapping_byte_sub(offset_of!(sys::verbs_context, context))
        .cast()
}

impl Context {
    /// The state behind `context`.
    ///
    /// # Safety
    ///
    /// `context` is this provider's, and stays open during `'a`.
    pub(super) unsafe fn of<'a>(context: *mut sys::ibv_context) -> &'a Self {
        // SAFETY: `create` made the object, and the caller keeps it alive.
        unsafe { ContextObject::state(header(context)) }
    }

    /// Whether the device speaks iWARP, which has only reliable connections and no rate limit.
    pub(super) fn is_iwarp(&self) -> bool {
        self.transport == sys::IBV_TRANSPORT_IWARP
    }

    /// Whether it has UD. A datagram needs the driver to tell its address handle's number.
    pub(super) fn has_datagrams(&self) -> bool {
        !self.is_iwarp() && self.granted.has(abi::FEATURE_AH_NUMBER)
    }

    /// Whether a move to RESET restarts the adapter's rings. On iWARP only the extensions have
    /// a command for that.
    pub(super) fn resets_rings(&self) -> bool {
        !self.is_iwarp() || self.is_extended()
    }

    /// The requests that its queue pairs take in `state`.
    pub(super) fn readiness(&self, state: sys::ibv_qp_state) -> Readiness {
        Readiness::of(state, self.transport, self.doorbells.format)
    }

    /// Whether it has extended queues, and with them the extensions' verbs.
    pub(super) fn is_extended(&self) -> bool {
        self.granted.has(abi::FEATURE_EXTENDED_QUEUES)
    }

    pub(super) fn has_chains(&self) -> bool {
        self.granted.has(abi::FEATURE_CHAINS)
    }

    /// Takes up the context that `reply` describes, and gives it its verbs.
    ///
    /// # Safety
    ///
    /// libibverbs has initialised `header`, and no other thread knows of it.
    unsafe fn new(header: *mut sys::verbs_context, reply: &ContextReply) -> Result<Self> {
        // SAFETY: The header is initialised, and holds a reference to its device.
        let (context, fd, transport) = unsafe {
            let context = &raw mut (*header).context;
            (
                context,
                (*context).cmd_fd,
                (*(*context).device).transport_type,
            )
        };
        let mut device = sys::ibv_device_attr_ex::default();
        let size = size_of_val(&device);
        // SAFETY: The driver knows the context, and the attributes go with their size.
        unsafe { query::ask::<0>(context, ptr::null(), &mut device, size) }?;

        let format = reply.granted.format();
        let state = Self {
            doorbells: Doorbells {
                send: DoorbellPage::map(fd, reply.send_doorbells)?,
                shared_send_offset: reply.shared_send_offset(),
                receive: DoorbellPage::map(fd, reply.receive_doorbells)?,
                completion: DoorbellPage::map(fd, reply.completion_doorbells)?,
                records: RecordPool::default(),
                format,
            },
            limits: Limits::new(&device.orig_attr, format),
            transport,
            operations: builder::offered_by(&device),
            granted: reply.granted,
        };
        // SAFETY: The header is initialised, and libibverbs copies what it needs of a table.
        unsafe {
            sys::verbs_set_ops(header, &super::operations());
            if state.is_extended() {
                sys::verbs_set_ops(header, &super::extended_operations());
            }
        }
        Ok(state)
    }
}

/// Makes the object of a context, with the state that `init` gives it. On failure the descriptor
/// that the header then has is closed.
///
/// # Safety
///
/// `device` is this provider's, and `fd` is open on it.
unsafe fn create(
    device: *mut sys::ibv_device,
    fd: c_int,
    init: impl FnOnce(*mut sys::verbs_context) -> Result<Context>,
) -> *mut sys::verbs_context {
    errno::pointer(|| {
        // SAFETY: The device is valid. The header is at offset zero of an object of this size.
        let memory = unsafe {
            sys::_verbs_init_and_alloc_context(
                device,
                fd,
                size_of::<ContextObject>(),
                ptr::null_mut(),
                sys::RDMA_DRIVER_ERDMA,
            )
        };
        let memory = NonNull::new(memory.cast()).ok_or_else(Errno::last)?;
        let init = |header| {
            // SAFETY: libibverbs has initialised the header, which nothing uses after a failure.
            init(header).inspect_err(|_| unsafe { sys::verbs_uninit_context(header) })
        };
        // SAFETY: libibverbs got the memory from `calloc`, and leaves it to the provider.
        unsafe { ContextObject::create_in(memory, init) }
    })
}

/// Opens `device`. The context owns `fd`, which is closed on failure.
pub(super) unsafe extern "C" fn open(
    device: *mut sys::ibv_device,
    fd: c_int,
    _: *mut c_void,
) -> *mut sys::verbs_context {
    let wanted = abi::FEATURE_AH_NUMBER
        | abi::FEATURE_EXTENDED_QUEUES
        | abi::FEATURE_CHAINS
        | abi::FEATURE_HINTS
        | abi::FEATURE_CQ_STATUS;
    let mut command = Message::new(Negotiation::new(wanted).encode());
    let mut reply = Message::<_, 7>::reply();
    // SAFETY: `create` passes a new, initialised header, and each buffer goes with its size.
    let init = |header| unsafe {
        check(sys::ibv_cmd_get_context(
            header,
            command.as_mut_ptr(),
            command.size(),
            #[cfg(context_takes_files)]
            ptr::null_mut(),
            reply.as_mut_ptr(),
            reply.size(),
        ))?;
        Context::new(header, &ContextReply::decode(&reply.words())?)
    };
    // SAFETY: libibverbs has opened a device that this provider matched.
    unsafe { create(device, fd, init) }
}

/// Asks the driver to describe again the extended context that it has already made.
///
/// # Safety
///
/// libibverbs has initialised `context`.
unsafe fn recall(context: *mut sys::ibv_context) -> Result<ContextReply> {
    let mut device = sys::ibv_device_attr_ex::default();
    let size = size_of_val(&device);
    // SAFETY: The context is initialised, and the attributes go with their size.
    let (_, words) = unsafe {
        check(sys::ibv_cmd_query_context(context, ptr::null_mut()))?;
        query::ask::<7>(context, ptr::null(), &mut device, size)?
    };
    let reply = ContextReply::decode(&words)?;
    let extended = reply.granted.has(abi::FEATURE_EXTENDED_QUEUES);
    extended.then_some(reply).ok_or(EOPNOTSUPP)
}

/// Shares the context that is open on `fd`. After a failure `fd` is still the program's.
pub(super) unsafe extern "C" fn import(
    device: *mut sys::ibv_device,
    fd: c_int,
) -> *mut sys::verbs_context {
    // SAFETY: `create` passes a new, initialised header.
    let init = |header: *mut sys::verbs_context| unsafe {
        let context = &raw mut (*header).context;
        let state = recall(context).and_then(|reply| Context::new(header, &reply));
        state.inspect_err(|_| (*context).cmd_fd = -1)
    };
    // SAFETY: libibverbs has found that `fd` is open on a device that this provider matched.
    unsafe { create(device, fd, init) }
}

pub(super) unsafe extern "C" fn close(context: *mut sys::ibv_context) {
    // SAFETY: `create` made the object, and the program has finished with it.
    unsafe {
        sys::verbs_uninit_context(header(context));
        ContextObject::free(header(context));
    }
}
