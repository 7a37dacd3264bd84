// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows (MWs). Only processes have MWs, and they bind them by posting to their own send
//! queues.

use crate::{
    object::Object,
    pd::PdObject,
    prelude::*,
    user::User,
    Device,
    Provider, //
};

c_enum! {
    /// The type of an MW (InfiniBand specification, 10.6.7.2).
    ///
    /// Corresponds to the C `enum ib_mw_type`.
    #[doc(alias = "ib_mw_type")]
    pub enum Kind else EINVAL {
        /// An MW that is associated with its PD (`IB_MW_TYPE_1`).
        Type1 = ib_mw_type_IB_MW_TYPE_1,
        /// An MW that is associated with the QP that binds it (`IB_MW_TYPE_2`).
        Type2 = ib_mw_type_IB_MW_TYPE_2,
    }
}

/// The operations of a device that supports MWs.
pub trait Windows: Provider {
    /// The driver's data for an MW. It may be dropped while the MW is bound, and may outlive the
    /// MR.
    ///
    /// Corresponds to the C `struct ib_mw`.
    #[doc(alias = "ib_mw")]
    type Window: Send + Sync;

    /// Creates an unbound MW, and returns it with its initial rkey.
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
/// Must only be called by the RDMA core, as `alloc_mw` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_mw<T: Windows>(
    raw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the MW's device, its live PD and its type. It passes the command's
    // udata.
    let (device, pd, kind, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let pd = PdObject::<T>::data((*raw).pd);
        (device, pd, (*raw).type_, User::from_raw(device, udata))
    };
    to_errno(|| {
        let user = user.filter(|user| user.limits().max_mw != 0);
        user.ok_or(EOPNOTSUPP)?.data.expect_empty()?;
        let (window, key) = device.create_window(pd, kind.try_into()?, &MaySleep::check())?;
        // SAFETY: The driver sets the rkey, and the MW is not yet shared. The core allocated
        // `size_ib_mw` bytes, and calls `dealloc_mw` before it frees them.
        unsafe {
            (*raw).rkey = key;
            MwObject::<T>::init(raw, Ok(window))
        }
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `dealloc_mw` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dealloc_mw<T: Windows>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: This is the core's last use of a live MW.
    unsafe { MwObject::<T>::destroy(raw) };
    0
}
