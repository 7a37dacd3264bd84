// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

pub(crate) mod user;

pub use crate::access::Access;
pub use user::{
    Reregister,
    Reregistration,
    UserRegion, //
};

use crate::{
    pd::PdObject,
    prelude::*,
    Device,
    Provider, //
};
use kernel::{
    dma::DmaAddress,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    types::Opaque, //
};

/// The keys under which requests name a region.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// For local requests.
    pub lkey: u32,
    /// For peers.
    pub rkey: u32,
}

/// A memory region.
pub trait MemoryRegion<T: Provider>: Send + Sync + Sized {
    /// Registers memory of the process with `context`.
    fn new_user(
        device: &T,
        context: &T::Context,
        pd: &T::Pd,
        region: UserRegion,
        access: Access,
        sleep: &MaySleep,
    ) -> Result<Self>;

    /// Registers all of the bus's address space, for a kernel consumer.
    fn new_dma(device: &T, pd: &T::Pd, access: Access, sleep: &MaySleep) -> Result<Self>;

    /// The keys that the region starts with.
    fn keys(&self) -> Keys;

    /// Whether a memory window is bound to it. Deregistration then fails with `EBUSY`.
    ///
    /// It must be false once the domain has no windows, or the process's files could not be closed.
    fn has_bound_windows(&self, _sleep: &MaySleep) -> bool {
        false
    }
}

/// A region that a kernel consumer can point at new pages with a work request.
pub trait FastRegion<T: Provider>: MemoryRegion<T> {
    /// Makes a region, as yet invalid, with room for `pages` pages, at most the device's limit.
    fn new_fast(device: &T, pd: &T::Pd, pages: u32, sleep: &MaySleep) -> Result<Self>;

    /// The size of the pages that [`Self::set_page`] is given when a consumer maps pages of `size`.
    ///
    /// A smaller power of two has each page given in pieces. Any other answer is ignored.
    fn page_size(&self, size: u32) -> u32 {
        size
    }

    /// Notes that page `index` of the next registration is `size` bytes at `address`.
    ///
    /// The pages come in order, from zero. An error ends the list before this page.
    fn set_page(&self, index: u32, address: DmaAddress, size: u32) -> Result;
}

/// Unlike other objects, a region is allocated by its driver.
#[repr(C)]
#[pin_data]
pub(crate) struct MrObject<T: Provider> {
    #[pin]
    raw: Opaque<bindings::ib_mr>,
    pub(crate) region: T::Mr,
    /// How many pages the last scatterlist gave.
    pub(crate) pages: Atomic<u32>,
}

impl<T: Provider> MrObject<T> {
    /// # Safety
    ///
    /// `raw` must be a region of a `Device<T>` that is not destroyed during `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *const bindings::ib_mr) -> &'a Self {
        // SAFETY: Every such region is the first field of a `Self`.
        unsafe { &*raw.cast() }
    }

    /// Wraps what `make` returns, for the core.
    ///
    /// # Safety
    ///
    /// `pd` must be a live domain of a `Device<T>`.
    unsafe fn create(
        pd: *mut bindings::ib_pd,
        make: impl FnOnce(&Device<T>, &T::Pd, &MaySleep) -> Result<T::Mr>,
    ) -> Result<*mut bindings::ib_mr>
    where
        T::Mr: MemoryRegion<T>,
    {
        // SAFETY: The caller guarantees both.
        let (device, pd) =
            unsafe { (Device::<T>::from_raw((*pd).device), PdObject::<T>::data(pd)) };
        let object = try_init!(Self {
            raw: Opaque::zeroed(),
            region: make(device, pd, &MaySleep::claim())?,
            pages: Atomic::new(0),
        });
        KBox::init(object, GFP_KERNEL).map(|object| {
            let keys = object.region.keys();
            let raw = KBox::into_raw(object).cast::<bindings::ib_mr>();
            // SAFETY: `raw` is the first field, zeroed, and not yet shared.
            unsafe { ((*raw).lkey, (*raw).rkey) = (keys.lkey, keys.rkey) };
            raw
        })
    }
}

/// # Safety
///
/// Only for the core to call, as `get_dma_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn get_dma_mr<T: Provider<Mr: MemoryRegion<T>>>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    let make = |device: &Device<T>, pd: &T::Pd, sleep: &MaySleep| {
        T::Mr::new_dma(device, pd, Access::from_raw(access)?, sleep)
    };
    // SAFETY: The core passes a live domain of our device.
    unsafe { MrObject::<T>::create(pd, make) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only for the core to call, as `alloc_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn alloc_mr<T: Provider<Mr: FastRegion<T>>>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    let make = |device: &Device<T>, pd: &T::Pd, sleep: &MaySleep| {
        if kind != bindings::ib_mr_type_IB_MR_TYPE_MEM_REG {
            return Err(EOPNOTSUPP);
        }
        if pages == 0 || pages > device.limits(None).max_fast_reg_pages {
            return Err(EINVAL);
        }
        T::Mr::new_fast(device, pd, pages, sleep)
    };
    // SAFETY: The core passes a live domain of our device.
    unsafe { MrObject::<T>::create(pd, make) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only for the core to call, as `map_mr_sg` of a `Device<T>`.
pub(crate) unsafe extern "C" fn map_mr_sg<T: Provider<Mr: FastRegion<T>>>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The core passes one of our regions, whose page size it has just set.
    let (object, size) = unsafe { (MrObject::<T>::from_raw(raw), (*raw).page_size) };
    let part = Some(object.region.page_size(size)).filter(|part| part.is_power_of_two());
    object.pages.store(0, Relaxed);
    // SAFETY: The scatterlist is mapped, and the consumer leaves the region alone during this call.
    unsafe {
        (*raw).page_size = part.map_or(size, |part| part.min(size));
        let mapped = bindings::ib_sg_to_pages(raw, list, count, offset, Some(add_page::<T>));
        (*raw).page_size = size;
        mapped
    }
}

/// # Safety
///
/// Only for `ib_sg_to_pages` to call, on a region of a `Device<T>`.
unsafe extern "C" fn add_page<T: Provider<Mr: FastRegion<T>>>(
    raw: *mut bindings::ib_mr,
    address: u64,
) -> c_int {
    // SAFETY: It passes the region that it was given, whose page size the core has set.
    let (object, size) = unsafe { (MrObject::<T>::from_raw(raw), (*raw).page_size) };
    to_errno(|| {
        let index = object.pages.load(Relaxed);
        object.region.set_page(index, address, size)?;
        object.pages.store(index.saturating_add(1), Relaxed);
        Ok(())
    })
}

/// # Safety
///
/// Only for the core to call, as `dereg_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn dereg_mr<T: Provider<Mr: MemoryRegion<T>>>(
    raw: *mut bindings::ib_mr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes one of our regions, and keeps it live if this call fails.
    let region = &unsafe { MrObject::<T>::from_raw(raw) }.region;
    if region.has_bound_windows(&MaySleep::claim()) {
        return EBUSY.to_errno();
    }
    // SAFETY: The region came from `KBox::into_raw`, and this is the core's last use of it.
    drop(unsafe { KBox::from_raw(raw.cast::<MrObject<T>>()) });
    0
}
