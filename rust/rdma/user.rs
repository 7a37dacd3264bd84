// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process behind a command, and the driver's own part of that command.

use crate::{
    access::Access,
    device::ContextObject,
    prelude::*,
    umem::Umem,
    Attributes,
    Device,
    Provider, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use zerocopy::Immutable;

/// The data that a provider library adds to a command, and the room for the driver's reply.
///
/// # Invariants
///
/// `raw` is the udata of a command that the current thread runs throughout `'a`.
pub struct Udata<'a> {
    raw: NonNull<bindings::ib_udata>,
    _command: PhantomData<&'a ()>,
}

impl Udata<'_> {
    /// # Safety
    ///
    /// `raw` must be null, or the udata of a command that the current thread runs throughout the
    /// result's lifetime.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Option<Self> {
        // INVARIANT: The caller guarantees it.
        NonNull::new(raw).map(|raw| Self {
            raw,
            _command: PhantomData,
        })
    }

    /// Copies in a request, of which the first `required` bytes must be there.
    ///
    /// What an older library leaves out reads as zero. What a newer one adds must be zero, or this
    /// fails with `EOPNOTSUPP`.
    pub fn request<R: FromBytes + IntoBytes>(&self, required: usize) -> Result<R> {
        let mut request = R::new_zeroed();
        let bytes = request.as_mut_bytes();
        // SAFETY: The udata is valid, by the type invariant, and `bytes` takes any contents.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.raw.as_ptr(),
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                required,
            )
        })?;
        Ok(request)
    }

    /// Checks that the library added nothing but zeros, and zeroes any room for a reply.
    pub fn expect_empty(&self) -> Result {
        // SAFETY: The udata is valid, by the type invariant.
        unsafe { no_udata_io(self.raw.as_ptr()) }
    }

    /// Copies out as much of a reply as there is room for, and zeroes any room that is left.
    ///
    /// Fails with `EINVAL` if there is no room for the first `required` bytes.
    pub fn reply<R: IntoBytes + Immutable>(&self, reply: &R, required: usize) -> Result {
        // SAFETY: The udata is valid, by the type invariant.
        if unsafe { (*self.raw.as_ptr()).outlen } < required {
            return Err(EINVAL);
        }
        let bytes = reply.as_bytes();
        // SAFETY: The udata is valid, and `bytes` is initialised throughout.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.raw.as_ptr(), bytes.as_ptr().cast(), bytes.len())
        })
    }
}

/// Whether the current task has `CAP_SYS_RAWIO`, and so may be given registers that others share.
pub fn has_raw_io() -> bool {
    // SAFETY: The argument is a valid capability.
    unsafe { bindings::capable(bindings::CAP_SYS_RAWIO as c_int) }
}

/// Tells apart the processes that share a context, as after `fork` or an import.
///
/// No other process has the same value while memory that this one pinned is still pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AddressSpace(usize);

/// The process that asks for an object.
pub struct User<'a, T: Provider> {
    device: &'a Device<T>,
    /// Its context.
    pub context: &'a T::Context,
    /// The driver's part of its command.
    pub data: Udata<'a>,
}

impl<'a, T: Provider> User<'a, T> {
    /// # Safety
    ///
    /// `udata` must be null, or the udata of a command on an object of `device`, which the current
    /// thread runs throughout `'a`.
    pub(crate) unsafe fn from_raw(
        device: &'a Device<T>,
        udata: *mut bindings::ib_udata,
    ) -> Option<Self> {
        // SAFETY: The caller guarantees what `Udata` needs. Such a command has a context of this
        // device, which the core keeps live until the command ends.
        unsafe {
            Some(Self {
                device,
                data: Udata::from_raw(udata)?,
                context: &ContextObject::<T>::data(bindings::rdma_udata_to_ucontext(udata)).context,
            })
        }
    }

    /// # Safety
    ///
    /// As for [`Self::from_raw`], but of the command that has the udata.
    pub(crate) unsafe fn from_command(
        device: &'a Device<T>,
        command: *mut bindings::uverbs_attr_bundle,
    ) -> Option<Self> {
        let command = NonNull::new(command)?;
        // SAFETY: The command is valid, and the caller guarantees the rest.
        unsafe { Self::from_raw(device, bindings::uverbs_driver_udata(command.as_ptr())) }
    }

    /// The device's limits, for this process.
    pub(crate) fn limits(&self) -> Attributes {
        self.device.attributes(Some(self.context))
    }

    /// The address space in which [`Self::pin`] looks.
    pub fn address_space(&self) -> AddressSpace {
        AddressSpace(current!().mm().map_or(0, |mm| mm.as_raw().addr()))
    }

    /// Pins `length` bytes of the process's memory, and maps them for the device.
    ///
    /// They count against `RLIMIT_MEMLOCK`. The device may write them only if `access` has a right
    /// that changes memory.
    pub fn pin(&self, address: u64, length: u64, access: Access) -> Result<Umem> {
        if length == 0 {
            return Err(EINVAL);
        }
        self.pin_from(None, address, length, access)
    }

    /// Pins a range, which may be empty, of the process's memory or of the file `dma_buf`.
    pub(crate) fn pin_from(
        &self,
        dma_buf: Option<c_int>,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Umem> {
        // SAFETY: `self` exists only on the thread that runs the process's command.
        unsafe { Umem::pin(self.device, dma_buf, address, length, access) }
    }
}

impl<T: Provider> Device<T> {
    /// Returns the limits that apply to `user`, or to kernel consumers if it is `None`.
    pub(crate) fn limits(&self, user: Option<&User<'_, T>>) -> Attributes {
        self.attributes(user.map(|user| user.context))
    }
}

/// Checks that a command that has no driver data came with none, and zeroes its reply.
///
/// # Safety
///
/// `udata` must be null, or the udata of the command that the current thread runs.
pub(crate) unsafe fn no_udata_io(udata: *mut bindings::ib_udata) -> Result {
    // SAFETY: The helper accepts both.
    to_result(unsafe { bindings::ib_no_udata_io(udata) })
}
