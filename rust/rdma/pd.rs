// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains (PDs).

use crate::{
    object::Object,
    prelude::*,
    user,
    Device,
    Provider, //
};

/// The driver's data for a PD. It is dropped after the objects in the PD.
///
/// Corresponds to the C `struct ib_pd`.
///
/// # Examples
///
/// ```
/// use kernel::sync::atomic::{Atomic, Relaxed};
/// use kernel_ext::sync::MaySleep;
/// use rdma::{pd::ProtectionDomain, Provider};
///
/// static NEXT_PDN: Atomic<u32> = Atomic::new(0);
///
/// struct Pd {
///     pdn: u32,
/// }
///
/// impl<T: Provider> ProtectionDomain<T> for Pd {
///     fn new(_: &T, _: &MaySleep) -> Result<Self> {
///         Ok(Self { pdn: NEXT_PDN.fetch_add(1, Relaxed) })
///     }
/// }
/// ```
#[doc(alias = "ib_pd")]
pub trait ProtectionDomain<T: Provider>: Send + Sync + Sized {
    /// Allocates a PD.
    fn new(device: &T, sleep: &MaySleep) -> Result<Self>;
}

pub(crate) type PdObject<T> = Object<bindings::ib_pd, <T as Provider>::Pd>;

/// # Safety
///
/// Must only be called by the RDMA core, as `alloc_pd` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_pd<T: Provider<Pd: ProtectionDomain<T>>>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes null or the command's udata.
        unsafe { user::no_udata_io(udata) }?;
        // SAFETY: The core has set the PD's device.
        let device = unsafe { Device::<T>::from_raw((*raw).device) };
        let pd = T::Pd::new(device, &MaySleep::check());
        // SAFETY: The core allocated `size_ib_pd` bytes, and calls `dealloc_pd` before it frees
        // them.
        unsafe { PdObject::<T>::init(raw, pd) }
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `dealloc_pd` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dealloc_pd<T: Provider>(
    raw: *mut bindings::ib_pd,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a live PD.
    unsafe { PdObject::<T>::destroy(raw) };
    0
}
