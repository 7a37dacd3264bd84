// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows. Only processes have them, and bind them through their own send queues.

use crate::{
    object::Object,
    pd::PdObject,
    prelude::*,
    user::User,
    Device,
    Provider, //
};

c_enum! {
    /// A window's type (InfiniBand specification, 10.6.7.2).
    pub enum Kind else EINVAL {
        /// It belongs to its domain.
        Type1 = ib_mw_type_IB_MW_TYPE_1,
        /// It belongs to the queue pair that binds it.
        Type2 = ib_mw_type_IB_MW_TYPE_2,
    }
}

/// A device that has memory windows.
pub trait Windows: Provider {
    /// A window. It may be dropped while it is bound, and may outlive the region.
    type Window: Send + Sync;

    /// Makes an unbound window, and returns it with its first remote key.
    fn create_window(
        &self,
        pd: &Self::Pd,
        kind: Kind,
        sleep: &MaySleep,
    ) -> Result<(Self::Window, u32)>;
}

pub(crate) type MwObject<T> = Object<bindings::ib_mw, <T as Windows>::Window>;

/// # Safety
///
/// Only for the core to call, as `alloc_mw` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_mw<T: Windows>(
    raw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the window's device, its live domain and its type. It passes the
    // command's udata.
    let (device, pd, kind, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let pd = PdObject::<T>::data((*raw).pd);
        (device, pd, (*raw).type_, User::from_raw(device, udata))
    };
    to_errno(|| {
        let user = user.filter(|user| user.limits().max_mw != 0);
        user.ok_or(EOPNOTSUPP)?.data.expect_empty()?;
        let (window, key) = device.create_window(pd, kind.try_into()?, &MaySleep::claim())?;
        // SAFETY: The key is the driver's field to set, and the window is not yet shared. The core
        // allocated `size_ib_mw` bytes, and calls `dealloc_mw` before it frees them.
        unsafe {
            (*raw).rkey = key;
            MwObject::<T>::init(raw, Ok(window))
        }
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_mw` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dealloc_mw<T: Windows>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: This is the core's last use of a live window.
    unsafe { MwObject::<T>::destroy(raw) };
    0
}
