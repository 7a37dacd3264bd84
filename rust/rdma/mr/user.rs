// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The regions of a process: registering its memory or a dma-buf, and re-registering.

use super::{
    Access,
    MemoryRegion,
    MrObject, //
};
use crate::{
    pd::PdObject,
    prelude::*,
    umem::Umem,
    user::User,
    Device,
    Provider, //
};
use core::ptr;

/// A process's memory, to be registered.
pub struct UserRegion {
    /// The memory.
    pub memory: Umem,
    /// The address of its first byte in requests.
    pub start: u64,
    /// Its length, which may be zero, and is at most the device's limit.
    pub length: u64,
}

/// What a region is to become.
pub struct Reregistration<'a, T: Provider> {
    /// Its domain.
    pub pd: &'a T::Pd,
    /// Its new memory, or `None` to keep what it has.
    pub region: Option<UserRegion>,
    /// The rights to grant. The memory is pinned in a way that allows them.
    pub access: Access,
}

/// A region that its process can change.
pub trait Reregister<T: Provider>: MemoryRegion<T> {
    /// Its memory and its rights, if it is a process's.
    fn registered(&self) -> Option<(&Umem, Access)>;

    /// Changes it, and keeps its keys. After an error it is as it was.
    fn reregister(&mut self, device: &T, to: Reregistration<'_, T>, sleep: &MaySleep) -> Result;
}

/// Where the memory of a region is to come from.
struct Source {
    /// The file, if it is not the process's own memory.
    dma_buf: Option<c_int>,
    /// The first byte, in that file or in the process.
    address: u64,
    length: u64,
    /// The first byte, in requests.
    start: u64,
}

impl Source {
    fn pin<T: Provider>(&self, user: &User<'_, T>, access: Access) -> Result<UserRegion> {
        let (limits, length) = (user.limits(), self.length);
        if self.dma_buf.is_some() && !limits.dma_buf {
            return Err(EOPNOTSUPP);
        }
        if length > limits.max_mr_size {
            return Err(EINVAL);
        }
        Ok(UserRegion {
            memory: user.pin_from(self.dma_buf, self.address, length, access)?,
            start: self.start,
            length,
        })
    }
}

/// The rights in `raw`. The core has checked them, but only against the kernel's limits.
fn rights<T: Provider>(user: &User<'_, T>, raw: c_int) -> Result<Access> {
    let access = Access::from_raw(raw)?;
    (user.limits().flush || !access.contains(Access::REMOTE_FLUSH))
        .then_some(access)
        .ok_or(EOPNOTSUPP)
}

/// # Safety
///
/// `pd` must be a live domain of a `Device<T>`, and `udata` null or the udata of the command on it
/// that the current thread runs.
unsafe fn register<T: Provider<Mr: MemoryRegion<T>>>(
    pd: *mut bindings::ib_pd,
    source: &Source,
    access: c_int,
    handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let make = |device: &Device<T>, pd: &T::Pd, sleep: &MaySleep| {
        // SAFETY: The caller guarantees it.
        let user = unsafe { User::from_raw(device, udata) };
        let user = user.filter(|_| handle.is_null()).ok_or(EOPNOTSUPP)?;
        user.data.expect_empty()?;
        let access = rights(&user, access)?;
        let region = source.pin(&user, access)?;
        T::Mr::new_user(device, user.context, pd, region, access, sleep)
    };
    // SAFETY: The caller guarantees it.
    let created = unsafe { MrObject::<T>::create(pd, make) };
    created.map_or_else(Error::to_ptr, |raw| {
        // The core reports these to a process that imports the region, but seldom sets them.
        // SAFETY: The region is new, and not yet shared.
        unsafe { ((*raw).iova, (*raw).length) = (source.start, source.length) };
        raw
    })
}

/// # Safety
///
/// Only for the core to call, as `reg_user_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn reg_user_mr<T: Provider<Mr: MemoryRegion<T>>>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    start: u64,
    access: c_int,
    handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let source = Source {
        dma_buf: None,
        address,
        length,
        start,
    };
    // SAFETY: The core passes a live domain of our device, and null or the command's udata.
    unsafe { register::<T>(pd, &source, access, handle, udata) }
}

/// # Safety
///
/// Only for the core to call, as `reg_user_mr_dmabuf` of a `Device<T>`.
pub(crate) unsafe extern "C" fn reg_user_mr_dmabuf<T: Provider<Mr: MemoryRegion<T>>>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    length: u64,
    start: u64,
    fd: c_int,
    access: c_int,
    handle: *mut bindings::ib_dmah,
    command: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    let source = Source {
        dma_buf: Some(fd),
        address: offset,
        length,
        start,
    };
    // SAFETY: The core passes a live domain of our device, and the command that this thread runs.
    unsafe {
        let udata = bindings::uverbs_driver_udata(command);
        register::<T>(pd, &source, access, handle, udata)
    }
}

/// Returns null for a region that was changed in place; the core then updates its own fields.
///
/// # Safety
///
/// Only for the core to call, as `rereg_user_mr` of a `Device<T>`.
pub(crate) unsafe extern "C" fn rereg_user_mr<T: Provider<Mr: Reregister<T>>>(
    raw: *mut bindings::ib_mr,
    flags: c_int,
    address: u64,
    length: u64,
    start: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a region of our device, the live domain that it is to be in whether
    // or not that changes, and the command's udata. It has locked the region for writing, and no
    // kernel consumer knows of a process's region, so nothing else uses the driver's part.
    let (device, mr, pd, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let mr = &mut (*raw.cast::<MrObject<T>>()).region;
        let pd = PdObject::<T>::data(pd);
        (device, mr, pd, User::from_raw(device, udata))
    };
    let source = Source {
        dma_buf: None,
        address,
        length,
        start,
    };
    let changes = |flag: bindings::ib_mr_rereg_flags| flags as u32 & flag != 0;
    let change = || {
        let user = user.filter(|user| user.limits().reregistration);
        let user = user.ok_or(EOPNOTSUPP)?;
        user.data.expect_empty()?;
        let (memory, granted) = mr.registered().ok_or(EINVAL)?;
        let access = match changes(bindings::ib_mr_rereg_flags_IB_MR_REREG_ACCESS) {
            true => rights(&user, access)?,
            false => granted,
        };
        memory.check_reregistration(flags, access)?;
        let moves = changes(bindings::ib_mr_rereg_flags_IB_MR_REREG_TRANS);
        let region = moves.then(|| source.pin(&user, access)).transpose()?;
        let to = Reregistration { pd, region, access };
        mr.reregister(device, to, &MaySleep::claim())
    };
    change().map_or_else(Error::to_ptr, |()| ptr::null_mut())
}
