// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User contexts: a process's handle on a device.

use crate::{
    device::{
        ContextData,
        ContextObject, //
    },
    mmap::{
        Mapper,
        Mappings, //
    },
    prelude::*,
    user::Udata,
    Device,
    Provider, //
};

/// A user context. It is dropped after the process's other objects and mappings.
pub trait Context<T: Provider>: Send + Sync + Sized {
    /// Opens the device for a process.
    fn new(device: &T, data: &Udata<'_>, mapper: Mapper<'_>, sleep: &MaySleep) -> Result<Self>;

    /// Answers the driver's part of an extended query of the device.
    fn describe(&self, data: &Udata<'_>) -> Result {
        data.expect_empty()
    }
}

/// # Safety
///
/// Only for the core to call, as `alloc_ucontext` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_ucontext<T: Provider<Context: Context<T>>>(
    raw: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the context's device, and passes the command's udata. The mappings
    // are dropped in this function or in `dealloc_ucontext`, so before the context is freed.
    let (device, data, mut mappings) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        (device, Udata::from_raw(udata), Mappings::new(raw))
    };
    to_errno(|| {
        let (data, mapper) = (data.ok_or(EINVAL)?, Mapper(&mut mappings));
        let context = T::Context::new(device, &data, mapper, &MaySleep::claim())?;
        let data = ContextData {
            _mappings: mappings,
            context,
        };
        // SAFETY: The core allocated `size_ib_ucontext` bytes, and calls `dealloc_ucontext` before it frees
        // them.
        unsafe { ContextObject::<T>::init(raw, Ok(data)) }
    })
}

/// # Safety
///
/// Only for the core to call, as `dealloc_ucontext` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dealloc_ucontext<T: Provider>(raw: *mut bindings::ib_ucontext) {
    // SAFETY: This is the core's last use of a live context.
    unsafe { ContextObject::<T>::destroy(raw) }
}

/// Having this callback lets a process import another's context. The core answers what libibverbs
/// needs, and [`Context::describe`] what the provider library does.
pub(crate) extern "C" fn query_ucontext(
    _raw: *mut bindings::ib_ucontext,
    _command: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    0
}

/// Having this callback lets a device go while processes have it open. The core does the work: it
/// replaces their mappings and destroys their objects.
pub(crate) extern "C" fn disassociate_ucontext(_raw: *mut bindings::ib_ucontext) {}
