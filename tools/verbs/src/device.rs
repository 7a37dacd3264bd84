// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Devices and protection domains.

use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Raw, sys};

/// An RDMA device that librdmacm has opened. Corresponds to `struct ibv_context`.
///
/// # Invariants
///
/// The context stays open until the process ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(NonNull<sys::ibv_context>);

// SAFETY: libibverbs lets any thread use a context.
unsafe impl Send for Device {}
// SAFETY: libibverbs locks a context as concurrent calls require.
unsafe impl Sync for Device {}

impl Device {
    /// Returns every RDMA device, from `rdma_get_devices()`.
    pub fn all() -> io::Result<Vec<Self>> {
        let mut count = 0;
        // SAFETY: On success, `rdma_get_devices()` returns an array of `count` pointers.
        unsafe {
            let list = Raw::new("rdma_get_devices", sys::rdma_get_devices(&mut count))?;
            let contexts = std::slice::from_raw_parts(list.get(), count.try_into().unwrap_or(0));
            // INVARIANT: The list holds a reference to each context, and is never freed.
            let devices = contexts.iter().filter_map(|raw| NonNull::new(*raw));
            Ok(devices.map(Self).collect())
        }
    }

    /// Returns the device for the context `raw` of an `rdma_cm_id`, or `None` if there is none.
    pub(crate) fn find(raw: *mut sys::ibv_context) -> io::Result<Option<Self>> {
        static KNOWN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if !raw.is_null() && known.iter().all(|device| device.get() != raw) {
            *known = Self::all()?;
        }
        Ok(known.iter().copied().find(|device| device.get() == raw))
    }

    pub(crate) fn get(self) -> *mut sys::ibv_context {
        self.0.as_ptr()
    }

    /// Returns the provider's function table, which the inline functions of `verbs.h` call.
    pub(crate) fn ops(self) -> sys::ibv_context_ops {
        // SAFETY: The context is open, and its table does not change.
        unsafe { (*self.get()).ops }
    }
}

/// A protection domain. Corresponds to `struct ibv_pd`.
pub struct Pd {
    pub(crate) raw: Raw<sys::ibv_pd>,
    device: Device,
}

impl Pd {
    /// Allocates a PD with `ibv_alloc_pd()`.
    pub fn new(device: Device) -> io::Result<Arc<Self>> {
        // SAFETY: The context is open.
        let raw = Raw::new("ibv_alloc_pd", unsafe { sys::ibv_alloc_pd(device.get()) })?;
        Ok(Arc::new(Self { raw, device }))
    }

    /// Returns the device that the PD belongs to.
    pub fn device(&self) -> Device {
        self.device
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: Each QP, MR and MW holds a reference to its PD, so none uses this PD any more.
        unsafe { sys::ibv_dealloc_pd(self.raw.get()) };
    }
}
