// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User contexts, each of which is one open of the device by a process.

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

/// The driver's data for a user context. It is dropped after the context's other objects and its
/// mappings.
///
/// Corresponds to the C `struct ib_ucontext`.
///
/// # Examples
///
/// ```
/// use kernel_ext::{pci::IoPage, sync::MaySleep};
/// use rdma::{context::Context, mmap::Mapper, user::Udata, Provider};
///
/// trait Doorbells {
///     fn doorbell_page(&self) -> Result<IoPage<'_>>;
/// }
///
/// struct Ucontext;
///
/// impl<T: Provider + Doorbells> Context<T> for Ucontext {
///     fn new(device: &T, data: &Udata<'_>, mut mapper: Mapper<'_>, _: &MaySleep) -> Result<Self> {
///         // The provider library passes this offset to `mmap`.
///         let offset: u64 = mapper.insert(device.doorbell_page()?)?;
///         data.reply(&offset, size_of_val(&offset))?;
///         Ok(Self)
///     }
/// }
/// ```
#[doc(alias = "ib_ucontext")]
pub trait Context<T: Provider>: Send + Sync + Sized {
    /// Creates a context. `data` carries the provider library's request and the driver's response,
    /// and `mapper` lets the process map pages of registers.
    fn new(device: &T, data: &Udata<'_>, mapper: Mapper<'_>, sleep: &MaySleep) -> Result<Self>;

    /// Writes the driver's part of the response to `ibv_query_device_ex`. The default has none.
    fn describe(&self, data: &Udata<'_>) -> Result {
        data.expect_empty()
    }
}

/// # Safety
///
/// Must only be called by the RDMA core, as `alloc_ucontext` of a `Device<T>`.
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
        let context = T::Context::new(device, &data, mapper, &MaySleep::check())?;
        let data = ContextData {
            _mappings: mappings,
            context,
        };
        // SAFETY: The core allocated `size_ib_ucontext` bytes, and calls `dealloc_ucontext` before
        // it frees them.
        unsafe { ContextObject::<T>::init(raw, Ok(data)) }
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `dealloc_ucontext` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dealloc_ucontext<T: Provider>(raw: *mut bindings::ib_ucontext) {
    // SAFETY: This is the core's last use of a live context.
    unsafe { ContextObject::<T>::destroy(raw) }
}

/// Does nothing, but its presence lets a process import another's context. The core returns what
/// libibverbs needs, and [`Context::describe`] returns what the provider library needs.
pub(crate) extern "C" fn query_ucontext(
    _raw: *mut bindings::ib_ucontext,
    _command: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    0
}

/// Does nothing, but its presence lets the device be removed while processes have it open. The core
/// then replaces their mappings and destroys their objects.
pub(crate) extern "C" fn disassociate_ucontext(_raw: *mut bindings::ib_ucontext) {}
