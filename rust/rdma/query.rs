// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The callbacks that describe a device and its port.

use crate::{
    context::Context,
    device::ContextObject,
    port::{
        Mtu,
        PORT, //
    },
    prelude::*,
    user::Udata,
    Device,
    Provider, //
};
use kernel::error::from_err_ptr;

/// The only partition key: full membership of the default partition.
const DEFAULT_PKEY: u16 = 0xffff;

/// # Safety
///
/// Only for the core to call, as `query_device` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_device<T: Provider<Context: Context<T>>>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes our device, zeroed attributes that only this call uses, and null or
    // the command's udata.
    let (device, out, data) = unsafe {
        let device = Device::<T>::from_raw(device);
        (device, &mut *out, Udata::from_raw(udata))
    };
    to_errno(|| {
        let mut context = None;
        if let Some(data) = &data {
            // The command names no object, so the core has not put the context in it.
            // SAFETY: The udata is of a command on a file of our device. The core keeps that
            // file's context live until the command ends.
            let own = unsafe {
                let raw = from_err_ptr(bindings::rdma_udata_to_file_ucontext(udata))?;
                &ContextObject::<T>::data(raw).context
            };
            own.describe(data)?;
            context = Some(own);
        }
        device.attributes(context).write_to(out);
        out.max_pkeys = (!device.is_iwarp()).into();
        out.sys_image_guid = device.port().guid();
        Ok(())
    })
}

/// Sets the node description, as `rdma-ndd` does through sysfs.
///
/// # Safety
///
/// Only for the core to call, as `modify_device`.
pub(crate) unsafe extern "C" fn modify_device(
    device: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    if mask as u32 != bindings::ib_device_modify_flags_IB_DEVICE_MODIFY_NODE_DESC {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: The core passes a live device and the new description. It has no lock for this field
    // and reads it by bounded copies, so a race can only mix the bytes of two descriptions.
    unsafe { (&raw mut (*device).node_desc).write_volatile((*change).node_desc) };
    0
}

/// Writes what both protocols say of the port.
fn describe<T: Provider>(device: &Device<T>, out: &mut bindings::ib_port_attr) {
    out.max_msg_sz = device.port().max_msg_size;
    out.max_vl_num = 1;
    out.port_cap_flags = bindings::ib_port_capability_mask_bits_IB_PORT_CM_SUP;

    out.max_mtu = Mtu::Bytes4096 as u32;
    out.phys_mtu = device.netdev().map_or(0, |netdev| netdev.mtu());
    (out.state, out.phys_state) = match device.data().health.is_port_active() {
        true => (
            bindings::ib_port_state_IB_PORT_ACTIVE,
            bindings::ib_port_phys_state_IB_PORT_PHYS_STATE_LINK_UP as u8,
        ),
        false => (
            bindings::ib_port_state_IB_PORT_DOWN,
            bindings::ib_port_phys_state_IB_PORT_PHYS_STATE_DISABLED as u8,
        ),
    };

    // These stand if the port has lost its network device, and the call below fails.
    out.active_speed = bindings::ib_port_speed_IB_SPEED_SDR as u16;
    out.active_width = bindings::ib_port_width_IB_WIDTH_1X as u8;
    let (speed, width) = (&mut out.active_speed, &mut out.active_width);
    // SAFETY: The device is valid, and both results are valid for writes.
    unsafe { bindings::ib_get_eth_speed(device.as_raw(), PORT, speed, width) };
}

/// # Safety
///
/// Only for the core to call, as `query_port` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_port_roce<T: Provider>(
    device: *mut bindings::ib_device,
    _number: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes our device, and zeroed attributes that only this call uses.
    let (device, out) = unsafe { (Device::<T>::from_raw(device), &mut *out) };
    describe(device, out);
    out.active_mtu = Mtu::within(out.phys_mtu) as u32;
    out.gid_tbl_len = device.port().gid_table_len.into();
    out.pkey_tbl_len = 1;
    // SAFETY: `out` is valid.
    unsafe { bindings::ib_port_attr_set_ip_gids(out) };
    0
}

/// # Safety
///
/// Only for the core to call, as `query_port` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_port_iwarp<T: Provider>(
    device: *mut bindings::ib_device,
    _number: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes our device, and attributes that only this call uses. It has set the
    // active MTU.
    let (device, out) = unsafe { (Device::<T>::from_raw(device), &mut *out) };
    describe(device, out);
    out.gid_tbl_len = 1;
    0
}

/// # Safety
///
/// Only for the core to call, as `get_port_immutable`.
pub(crate) unsafe extern "C" fn get_port_immutable_iwarp(
    _device: *mut bindings::ib_device,
    _number: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: The core passes zeroed attributes that only this call uses.
    let out = unsafe { &mut *out };
    out.gid_tbl_len = 1;
    out.core_cap_flags = bindings::RDMA_CORE_PORT_IWARP;
    0
}

/// # Safety
///
/// Only for the core to call, as `get_port_immutable` of a `Device<T>`.
pub(crate) unsafe extern "C" fn get_port_immutable_roce<T: Provider>(
    device: *mut bindings::ib_device,
    _number: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: The core passes our device, and attributes that only this call uses.
    let (device, out) = unsafe { (Device::<T>::from_raw(device), &mut *out) };
    out.gid_tbl_len = device.port().gid_table_len.into();
    out.pkey_tbl_len = 1;
    out.core_cap_flags = bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
    out.max_mad_size = bindings::IB_MGMT_MAD_SIZE;
    0
}

/// # Safety
///
/// Only for the core to call, as `query_pkey`.
pub(crate) unsafe extern "C" fn query_pkey(
    _device: *mut bindings::ib_device,
    _number: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: The core passes a place for the result.
    unsafe { out.write(DEFAULT_PKEY) };
    0
}

pub(crate) extern "C" fn get_link_layer(
    _device: *mut bindings::ib_device,
    _number: u32,
) -> bindings::rdma_link_layer {
    bindings::rdma_link_layer_IB_LINK_LAYER_ETHERNET
}
