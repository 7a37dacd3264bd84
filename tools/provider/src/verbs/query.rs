// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a context says about the device.

use super::{command::Message, context::Context};
use crate::{
    errno::{self, EINVAL, EIO, Result, check},
    sys,
};
use std::{
    ffi::{c_char, c_int},
    io::Write,
    mem::offset_of,
};

/// Fills in `attributes`. Returns the firmware version, and `N` words from the driver.
///
/// Only a query of more than the original attributes brings any such words.
///
/// # Safety
///
/// `context` is open, `input` is null or valid, and `attributes` is valid for `size` bytes.
pub(super) unsafe fn ask<const N: usize>(
    context: *mut sys::ibv_context,
    input: *const sys::ibv_query_device_ex_input,
    attributes: *mut sys::ibv_device_attr_ex,
    size: usize,
) -> Result<(u64, [u64; N])> {
    let mut reply = Message::<sys::ib_uverbs_ex_query_device_resp, N>::reply();
    let mut reply_size = reply.size();
    // SAFETY: The caller vouches for its arguments, and the reply goes with its size.
    check(unsafe {
        sys::ibv_cmd_query_device_any(
            context,
            input,
            attributes,
            size,
            reply.as_mut_ptr(),
            &mut reply_size,
        )
    })?;
    Ok((reply.core().base.fw_ver, reply.words()))
}

/// The text of a firmware version: three 16-bit numbers.
fn firmware_text(version: u64) -> [c_char; 64] {
    let [major, minor, patch] = [32, 16, 0].map(|shift| (version >> shift) & 0xffff);
    let mut text = [0; 64];
    // At most 17 bytes, so it fits with its terminator.
    let _ = write!(&mut text[..], "{major}.{minor}.{patch}");
    text.map(|byte| c_char::from_ne_bytes([byte]))
}

/// Takes out what a driver may advertise, but a context with base queues cannot use.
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
    // SAFETY: The verb's contract. However short `attributes` is, a query that succeeds has filled
    // in the original attributes at its start. A later field is written only if `size` covers it.
    errno::status(|| unsafe {
        let (version, []) = if size == size_of::<sys::ibv_device_attr>() {
            // The core would answer the original command with the limits of kernel consumers.
            let mut all = sys::ibv_device_attr_ex::default();
            let answer = ask(
                context,
                input,
                &mut all,
                size_of::<sys::ibv_device_attr_ex>(),
            )?;
            attributes
                .cast::<sys::ibv_device_attr>()
                .write(all.orig_attr);
            answer
        } else {
            ask(context, input, attributes, size)?
        };
        let context = Context::of(context);
        let original = &mut *attributes.cast::<sys::ibv_device_attr>();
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

/// Reads the clock behind timestamps. Its whole count goes in `tv_nsec`, where programs expect it.
pub(super) unsafe extern "C" fn clock(
    context: *mut sys::ibv_context,
    values: *mut sys::ibv_values_ex,
) -> c_int {
    // SAFETY: The verb's contract: the mask is initialised, and the rest may be written.
    errno::status(|| unsafe {
        match (*values).comp_mask {
            0 => return Ok(()),
            sys::IBV_VALUES_MASK_RAW_CLOCK => {}
            _ => return Err(EINVAL),
        }
        // An adapter that has gone reads as all ones.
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
