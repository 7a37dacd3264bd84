// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains.

use crate::{
    object::Object,
    prelude::*,
    user,
    Device,
    Provider, //
};

/// A protection domain. It is dropped after the objects in it.
pub trait ProtectionDomain<T: Provider>: Send + Sync + Sized {
    /// Makes a domain.
    fn new(device: &T, sleep: &MaySleep) -> Result<Self>;
}

pub(crate) type PdObject<T> = Object<bindings::ib_pd, <T as Provider>::Pd>;

/// # Safety
///
/// Only for the core to call, as `alloc_pd` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_pd<T: Provider<Pd: ProtectionDomain<T>>>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes null or the command's udata.
        unsafe { user::no_udata_io(udata) }?;
        // SAFETY: The core has set the domain's device.
        let device = unsafe { Device::<T>::from_raw((*raw).device) };
        let pd = T::Pd::new(device, &MaySleep::claim());
        // SAFETY: The core allocated `size_ib_pd` bytes, and calls `dealloc_pd` before it frees them.
        unsafe { PdObject::<T>::init(raw, pd) }
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_pd` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dealloc_pd<T: Provider>(
    raw: *mut bindings::ib_pd,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live domain.
    unsafe { PdObject::<T>::destroy(raw) };
    0
}
