// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that query the device, its port and its clock.

use super::{
    command::{Message, execute, query_device},
    context::Context,
};
use crate::{
    errno::{self, EINVAL, EIO},
    sys,
};
use std::{
    ffi::{c_char, c_int},
    io::Write,
    mem::offset_of,
};

/// Formats a firmware version as three 16-bit numbers.
fn firmware_text(version: u64) -> [c_char; 64] {
    let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) & 0xffff);
    let mut text = [0; 64];
    // The text has at most 17 bytes, so it fits together with its terminating NUL.
    let _ = write!(&mut text[..], "{major}.{minor}.{patch}");
    text.map(|byte| c_char::from_ne_bytes([byte]))
}

/// Clears the limits that a driver may advertise but that a context with base queues cannot use.
fn hide_extensions(device: &mut sys::ibv_device_attr) {
    (device.max_srq, device.max_srq_wr, device.max_srq_sge) = (0, 0, 0);
    (device.max_mcast_grp, device.max_mcast_qp_attach) = (0, 0);
    (device.max_total_mcast_qp_attach, device.max_mw) = (0, 0);
}

pub(super) unsafe extern "C" fn device(
    context: *mut sys::ibv_context,
    input: *const sys::ibv_query_device_ex_input,
    attributes: *mut sys::ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Whatever `size` is, a successful query has
    // filled in the `struct ibv_device_attr` at the start of `attributes`. A later field is written
    // only if `size` covers it.
    errno::status(|| unsafe {
        let original = attributes.cast::<sys::ibv_device_attr>();
        let (version, []) = if size == size_of::<sys::ibv_device_attr>() {
            // Use the extended query, because the RDMA core answers the original one with the
            // limits for kernel consumers.
            let mut all = sys::ibv_device_attr_ex::default();
            let size = size_of_val(&all);
            let answer = query_device(context, input, &mut all, size)?;
            original.write(all.orig_attr);
            answer
        } else {
            query_device(context, input, attributes, size)?
        };
        let context = Context::of(context);
        let original = &mut *original;
        original.fw_ver = firmware_text(version);
        if !context.has_datagrams() {
            original.max_ah = 0;
        }
        let pacing_end = offset_of!(sys::ibv_device_attr_ex, packet_pacing_caps)
            + size_of::<sys::ibv_packet_pacing_caps>();
        if !context.is_extended() {
            hide_extensions(original);
        } else if size >= pacing_end && !context.is_iwarp() {
            (*attributes).packet_pacing_caps = sys::ibv_packet_pacing_caps {
                qp_rate_limit_min: 1,
                qp_rate_limit_max: u32::MAX,
                supported_qpts: (1 << sys::IBV_QPT_RC)
                    | (1 << sys::IBV_QPT_UC)
                    | (1 << sys::IBV_QPT_UD),
            };
        }
        Ok(())
    })
}

/// Reads the timestamp clock. The whole count goes in `tv_nsec`, where applications expect it.
pub(super) unsafe extern "C" fn clock(
    context: *mut sys::ibv_context,
    values: *mut sys::ibv_values_ex,
) -> c_int {
    // SAFETY: By the verb's contract, `comp_mask` is initialised and the other fields are writable.
    errno::status(|| unsafe {
        match (*values).comp_mask {
            0 => return Ok(()),
            sys::IBV_VALUES_MASK_RAW_CLOCK => {}
            _ => return Err(EINVAL),
        }
        // A removed adapter reads as all ones, which fails the conversion below.
        let count = Context::of(context).doorbells.completion.clock();
        (*values).raw_clock = sys::timespec {
            tv_sec: 0,
            tv_nsec: count.try_into().map_err(|_| EIO)?,
        };
        Ok(())
    })
}

pub(super) unsafe extern "C" fn port(
    context: *mut sys::ibv_context,
    port: u8,
    attributes: *mut sys::ibv_port_attr,
) -> c_int {
    let mut command = Message::new([]);
    // SAFETY: The caller upholds the verb's contract, and the command is passed with its own size.
    errno::status(|| unsafe { execute!(ibv_cmd_query_port(context, port, attributes), command) })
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
