// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

pub(crate) mod user;

pub use user::{
    Reregister,
    Reregistration,
    UserRegion, //
};

use crate::{
    bindings,
    pd::PdObject,
    sync::MaySleep,
    Device,
    Provider, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    types::Opaque, //
};

/// The rights that a region or a queue pair grants. Local reads are always allowed.
///
/// Hints that a device is free to ignore, such as relaxed ordering, are accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(u32);

impl Access {
    /// Local requests may write.
    pub const LOCAL_WRITE: Self = Self(bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE);
    /// Peers may write.
    pub const REMOTE_WRITE: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE);
    /// Peers may read.
    pub const REMOTE_READ: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_READ);
    /// Peers may run atomics.
    pub const REMOTE_ATOMIC: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_ATOMIC);
    /// Windows may be bound to it.
    pub const BIND: Self = Self(bindings::ib_access_flags_IB_ACCESS_MW_BIND);
    /// Peers may flush to global visibility.
    pub const REMOTE_FLUSH: Self = Self(bindings::ib_access_flags_IB_ACCESS_FLUSH_GLOBAL);

    /// Flags that change what a region means, and that no driver here can honour.
    const UNSUPPORTED: u32 =
        bindings::ib_access_flags_IB_ZERO_BASED | bindings::ib_access_flags_IB_ACCESS_ON_DEMAND;

    /// These rights, and `others` too.
    pub const fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    /// Whether all of `rights` are granted.
    pub const fn contains(self, rights: Self) -> bool {
        self.0 & rights.0 == rights.0
    }

    /// Whether any of `rights` is granted.
    pub const fn intersects(self, rights: Self) -> bool {
        self.0 & rights.0 != 0
    }

    pub(crate) fn from_raw(raw: c_int) -> Result<Self> {
        match u32::try_from(raw)? {
            flags if flags & Self::UNSUPPORTED == 0 => Ok(Self(flags)),
            _ => Err(EOPNOTSUPP),
        }
    }

    /// Programs give a queue pair the same flags as their regions, and only its rights count.
    pub(crate) fn for_queue_pair(raw: c_int) -> Self {
        Self(raw as u32 & !Self::UNSUPPORTED)
    }

    pub(crate) fn to_raw(self) -> c_int {
        self.0 as c_int
    }
}

/// The keys under which requests name a region.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// For local requests.
    pub local: u32,
    /// For peers.
    pub remote: u32,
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
    ) -> Result<*mut bindings::ib_mr> {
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
            unsafe { ((*raw).lkey, (*raw).rkey) = (keys.local, keys.remote) };
            raw
        })
    }
}

/// # Safety
///
/// Only for the core to call, as `get_dma_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_dma<T: Provider>(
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
pub(crate) unsafe extern "C" fn create_fast<T: Provider<Mr: FastRegion<T>>>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    let make = |device: &Device<T>, pd: &T::Pd, sleep: &MaySleep| {
        if kind != bindings::ib_mr_type_IB_MR_TYPE_MEM_REG {
            return Err(EOPNOTSUPP);
        }
        if pages == 0 || pages > device.limits(None).max_fast_pages {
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
pub(crate) unsafe extern "C" fn map_scatterlist<T: Provider<Mr: FastRegion<T>>>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The core passes one of our regions, whose page size it has just set.
    let (object, size) = unsafe { (MrObject::<T>::from_raw(raw), (*raw).page_size) };
    let piece = Some(object.region.page_size(size)).filter(|piece| piece.is_power_of_two());
    object.pages.store(0, Relaxed);
    // SAFETY: The scatterlist is mapped, and the consumer leaves the region alone during this call.
    unsafe {
        (*raw).page_size = piece.map_or(size, |piece| piece.min(size));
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
    crate::object::status(|| {
        let index = object.pages.load(Relaxed);
        object.region.set_page(index, address, size)?;
        object.pages.store(index.saturating_add(1), Relaxed);
        Ok(())
    })
}

/// # Safety
///
/// Only for the core to call, as `dereg_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy<T: Provider>(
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

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_mr)]
mod tests {
    use super::*;

    #[test]
    fn hints_pass_and_other_kinds_of_region_do_not() -> Result {
        let parse = |flags: u32| Access::from_raw(flags as c_int);
        let relaxed = bindings::ib_access_flags_IB_ACCESS_RELAXED_ORDERING;
        let access = parse(Access::REMOTE_READ.0 | relaxed)?;
        assert!(access.contains(Access::REMOTE_READ) && !access.contains(Access::REMOTE_WRITE));
        assert_eq!(
            parse(bindings::ib_access_flags_IB_ACCESS_ON_DEMAND),
            Err(EOPNOTSUPP)
        );
        assert_eq!(
            parse(bindings::ib_access_flags_IB_ZERO_BASED),
            Err(EOPNOTSUPP)
        );
        assert_eq!(Access::from_raw(-1), Err(EINVAL));
        Ok(())
    }
}
