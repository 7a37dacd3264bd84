// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Driver-defined port counters, which `rdma statistic` and `hw_counters` in sysfs show.

use crate::{
    port,
    prelude::*,
    Device,
    Provider, //
};
use kernel::error::from_result;

/// The operations of a device whose ports have driver-defined counters.
///
/// Corresponds to the C `struct rdma_hw_stats`.
#[doc(alias = "rdma_hw_stats")]
pub trait Counters: Provider {
    /// Returns the names of the counters. It is called once, before the device is registered.
    fn counter_names(&self) -> impl Iterator<Item = &'static CStr>;

    /// Stores the current counters of `port` in `values`, in the order of [`Self::counter_names`].
    fn read_counters(&self, port: port::Number, values: &mut [u64], sleep: &MaySleep) -> Result;
}

/// Returns a `struct rdma_stat_desc` for each counter of `device`.
pub(crate) fn descriptions<T: Counters>(device: &T) -> Result<KVec<bindings::rdma_stat_desc>> {
    let mut all = KVec::new();
    for name in device.counter_names() {
        let description = bindings::rdma_stat_desc {
            name: name.as_char_ptr(),
            flags: 0,
            priv_: core::ptr::null(),
        };
        all.push(description, GFP_KERNEL)?;
    }
    Ok(all)
}

/// # Safety
///
/// Must only be called by the RDMA core, as `alloc_hw_port_stats` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_hw_port_stats<T: Counters>(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The core passes a `Device<T>`.
    let all = &unsafe { Device::<T>::from_raw(device) }.data().counters;
    let Ok(count) = c_int::try_from(all.len()) else {
        return core::ptr::null_mut();
    };
    let lifespan = bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
    // SAFETY: There are `count` descriptions. The core reads them only while the device is
    // registered, and they last as long as the device's data.
    unsafe { bindings::rdma_alloc_hw_stats_struct(all.as_ptr(), count, lifespan) }
}

/// # Safety
///
/// Must only be called by the RDMA core, as `get_hw_stats` of a `Device<T>`.
pub(crate) unsafe extern "C" fn get_hw_stats<T: Counters>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a `Device<T>`, and the structure that `alloc_hw_port_stats`
        // returned, which it has locked or not yet shared. That structure ends in `num_counters`
        // initialised values.
        let (device, count, values) = unsafe {
            let count = (*stats).num_counters;
            let first = (&raw mut (*stats).value).cast::<u64>();
            let values = core::slice::from_raw_parts_mut(first, count.try_into()?);
            (Device::<T>::from_raw(device), count, values)
        };
        device.read_counters(port.try_into()?, values, &MaySleep::check())?;
        Ok(count)
    })
}
