// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Contexts, and what they say about the device.

use super::{command::Message, object::Object};
use crate::{
    errno::{self, EOPNOTSUPP, Errno, Result, check},
    memory::{DoorbellPage, RecordPool},
    queue::{Doorbells, Limits},
    sys,
};
use ferrule_hw::abi::{self, ContextReply, Negotiation};
use std::{
    ffi::{c_char, c_int, c_void},
    io::Write,
    mem::offset_of,
    ptr::{self, NonNull},
};

type ContextObject = Object<sys::verbs_context, Context>;

/// An open device.
pub(super) struct Context {
    pub(super) doorbells: Doorbells,
    pub(super) limits: Limits,
    pub(super) transport: sys::ibv_transport_type,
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
        // SAFETY: `open` made the object, and the caller keeps it alive.
        unsafe { ContextObject::state(header(context)) }
    }

    /// Whether the driver tells the number of an address handle, which a datagram must carry.
    pub(super) fn has_datagrams(&self) -> bool {
        self.granted.has(abi::FEATURE_AH_NUMBER)
    }

    /// Whether the adapter can limit a queue pair's rate.
    pub(super) fn has_rate_limits(&self) -> bool {
        self.granted.has(abi::FEATURE_EXTENDED_QUEUES)
    }

    /// Asks the driver for a context.
    ///
    /// # Safety
    ///
    /// libibverbs has initialised `header`, and no other thread knows of it.
    unsafe fn new(header: *mut sys::verbs_context) -> Result<Self> {
        let wanted = abi::FEATURE_AH_NUMBER | abi::FEATURE_EXTENDED_QUEUES;
        let mut command = Message::new(Negotiation::new(wanted).encode());
        let mut reply = Message::<_, 7>::reply();
        // SAFETY: The header is initialised, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_get_context(
                header,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })?;
        let reply = ContextReply::decode(&reply.words())?;
        if reply.send_doorbell_kind != abi::SEND_DOORBELL_PAGE {
            return Err(EOPNOTSUPP);
        }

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
        // SAFETY: The driver knows the context now, and the attributes go with their size.
        unsafe {
            query(
                context,
                ptr::null(),
                &mut device,
                size_of_val(&device.orig_attr),
            )
        }?;

        Ok(Self {
            doorbells: Doorbells {
                send: DoorbellPage::map(fd, reply.send_doorbells)?,
                receive: DoorbellPage::map(fd, reply.receive_doorbells)?,
                completion: DoorbellPage::map(fd, reply.completion_doorbells)?,
                records: RecordPool::default(),
                format: reply.granted.format(),
            },
            limits: Limits::new(&device.orig_attr),
            transport,
            granted: reply.granted,
        })
    }
}

/// Opens `device`. The context owns `fd`, which is closed on failure.
pub(super) unsafe extern "C" fn open(
    device: *mut sys::ibv_device,
    fd: c_int,
    _: *mut c_void,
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
        // SAFETY: libibverbs has initialised the header, which is still private to this thread.
        let init = |header| unsafe {
            sys::verbs_set_ops(header, &super::operations());
            Context::new(header).inspect_err(|_| sys::verbs_uninit_context(header))
        };
        // SAFETY: libibverbs got the memory from `calloc`, and leaves it to the provider.
        unsafe { ContextObject::create_in(memory, init) }
    })
}

pub(super) unsafe extern "C" fn close(context: *mut sys::ibv_context) {
    // SAFETY: `open` made the object, and the program has finished with it.
    unsafe {
        sys::verbs_uninit_context(header(context));
        ContextObject::free(header(context));
    }
}

/// Fills in `attributes`, but for the firmware version, which it returns.
///
/// # Safety
///
/// `context` is open, `input` is null or valid, and `attributes` is valid for `size` bytes.
unsafe fn query(
    context: *mut sys::ibv_context,
    input: *const sys::ibv_query_device_ex_input,
    attributes: *mut sys::ibv_device_attr_ex,
    size: usize,
) -> Result<u64> {
    let mut reply = sys::ib_uverbs_ex_query_device_resp::default();
    let mut reply_size = size_of_val(&reply);
    // SAFETY: The caller vouches for its arguments, and the reply goes with its size.
    check(unsafe {
        sys::ibv_cmd_query_device_any(
            context,
            input,
            attributes,
            size,
            &mut reply,
            &mut reply_size,
        )
    })?;
    Ok(reply.base.fw_ver)
}

/// The text of a firmware version: three 16-bit numbers.
fn firmware_text(version: u64) -> [c_char; 64] {
    let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) & 0xffff);
    let mut text = [0; 64];
    // At most 17 bytes, so it fits with its terminator.
    let _ = write!(&mut text[..], "{major}.{minor}.{patch}");
    text.map(|byte| c_char::from_ne_bytes([byte]))
}

pub(super) unsafe extern "C" fn query_device(
    context: *mut sys::ibv_context,
    input: *const sys::ibv_query_device_ex_input,
    attributes: *mut sys::ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: The verb's contract. However short `attributes` is, a query that succeeds has filled
    // in the original attributes at its start. A later field is written only if `size` covers it.
    errno::status(|| unsafe {
        let version = query(context, input, attributes, size)?;
        let original = &mut *attributes.cast::<sys::ibv_device_attr>();
        original.fw_ver = firmware_text(version);
        if !Context::of(context).has_datagrams() {
            original.max_ah = 0;
        }
        let pacing_end = offset_of!(sys::ibv_device_attr_ex, packet_pacing_caps)
            + size_of::<sys::ibv_packet_pacing_caps>();
        if size >= pacing_end && Context::of(context).has_rate_limits() {
            (*attributes).packet_pacing_caps = sys::ibv_packet_pacing_caps {
                qp_rate_limit_min: 1,
                qp_rate_limit_max: u32::MAX,
                supported_qpts: (1 << sys::IBV_QPT_RC) | (1 << sys::IBV_QPT_UD),
            };
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn query_port(
    context: *mut sys::ibv_context,
    port: u8,
    attributes: *mut sys::ibv_port_attr,
) -> c_int {
    let mut command = Message::new([]);
    // SAFETY: The verb's contract, and the command goes with its size.
    unsafe {
        sys::ibv_cmd_query_port(
            context,
            port,
            attributes,
            command.as_mut_ptr(),
            command.size(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_firmware_version_is_three_numbers() {
        let text = firmware_text(0xffff_0001_0002_ffff).map(|byte| byte.to_ne_bytes()[0]);
        assert!(text.starts_with(b"1.2.65535\0"));
    }
}
