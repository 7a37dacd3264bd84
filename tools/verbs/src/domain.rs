// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Devices, protection domains, and the regions and windows in those.

use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Element, Memory, Raw, sys};

/// A device, as librdmacm has opened it.
///
/// # Invariants
///
/// The context stays open until the process ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(NonNull<sys::ibv_context>);

// SAFETY: libibverbs lets any thread use a context.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    /// Returns every device.
    pub fn all() -> io::Result<Vec<Self>> {
        let mut count = 0;
        // SAFETY: The list has `count` contexts.
        unsafe {
            let list = Raw::new("rdma_get_devices", sys::rdma_get_devices(&mut count))?;
            let contexts = std::slice::from_raw_parts(list.get(), count.try_into().unwrap_or(0));
            // INVARIANT: The list holds a reference to each, and is never freed.
            Ok(Vec::from_iter(
                contexts
                    .iter()
                    .filter_map(|raw| NonNull::new(*raw).map(Self)),
            ))
        }
    }

    /// Returns the device whose context librdmacm has given as `raw`.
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

    /// The verbs that the C header reaches through inline functions.
    pub(crate) fn verbs(self) -> sys::ibv_context_ops {
        // SAFETY: The context is open, and its table does not change.
        unsafe { (*self.get()).ops }
    }
}

/// A protection domain.
pub struct Domain {
    pub(crate) raw: Raw<sys::ibv_pd>,
    device: Device,
}

impl Domain {
    /// Allocates one.
    pub fn new(device: Device) -> io::Result<Arc<Self>> {
        // SAFETY: The context is open.
        let raw = Raw::new("ibv_alloc_pd", unsafe { sys::ibv_alloc_pd(device.get()) })?;
        Ok(Arc::new(Self { raw, device }))
    }

    /// Its device.
    pub fn device(&self) -> Device {
        self.device
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: Whatever was in the domain kept it alive, and so has gone.
        unsafe { sys::ibv_dealloc_pd(self.raw.get()) };
    }
}

/// What a region allows, besides local reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Read,
    /// Local writes.
    Receive,
    /// Local writes, and [`Window`]s.
    Write,
    /// Reads by the peer of any queue pair of the domain.
    RemoteRead,
}

/// Registered memory. Its addresses are offsets in that memory.
pub struct Region {
    pub(crate) raw: Raw<sys::ibv_mr>,
    memory: Memory,
    _domain: Arc<Domain>,
}

impl Region {
    /// Registers `memory`.
    pub fn new(domain: &Arc<Domain>, memory: Memory, access: Access) -> io::Result<Self> {
        let access = match access {
            Access::Read => 0,
            Access::Receive => sys::IBV_ACCESS_LOCAL_WRITE,
            Access::Write => sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_MW_BIND,
            Access::RemoteRead => sys::IBV_ACCESS_REMOTE_READ,
        };
        let (start, length) = (memory.start().cast(), memory.size());
        // SAFETY: The domain is live, and the region keeps the memory, which may change at any time.
        let raw = unsafe { sys::ibv_reg_mr_iova2(domain.raw.get(), start, length, 0, access) };
        Ok(Self {
            raw: Raw::new("ibv_reg_mr", raw)?,
            memory,
            _domain: Arc::clone(domain),
        })
    }

    /// Its memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Its local key.
    pub fn local_key(&self) -> u32 {
        // SAFETY: The region is live.
        unsafe { (*self.raw.get()).lkey }
    }

    /// Its remote key.
    pub fn remote_key(&self) -> u32 {
        // SAFETY: The region is live.
        unsafe { (*self.raw.get()).rkey }
    }

    /// Some of its bytes, for a request.
    pub fn element(&self, address: u64, length: u32) -> Element {
        Element {
            address,
            length,
            key: self.local_key(),
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The region is live, and not used again.
        unsafe { sys::ibv_dereg_mr(self.raw.get()) };
    }
}

/// A memory window of type 2. Only the peer of the queue pair that binds it can use it.
pub struct Window {
    pub(crate) raw: Raw<sys::ibv_mw>,
    domain: Arc<Domain>,
}

impl Window {
    /// Allocates one, for [`Request::Bind`](crate::Request::Bind).
    pub fn new(domain: &Arc<Domain>) -> io::Result<Self> {
        let Some(allocate) = domain.device.verbs().alloc_mw else {
            return Err(crate::failed(
                "ibv_alloc_mw",
                io::ErrorKind::Unsupported.into(),
            ));
        };
        // SAFETY: The verb is the domain's own.
        let raw = unsafe { allocate(domain.raw.get(), sys::IBV_MW_TYPE_2) };
        Ok(Self {
            raw: Raw::new("ibv_alloc_mw", raw)?,
            domain: Arc::clone(domain),
        })
    }

    /// Its key, once it is bound.
    pub fn key(&self) -> u32 {
        // SAFETY: The window is live.
        unsafe { (*self.raw.get()).rkey }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(deallocate) = self.domain.device.verbs().dealloc_mw {
            // SAFETY: The verb is the window's own, which is not used again.
            unsafe { deallocate(self.raw.get()) };
        }
    }
}
