// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device, and the trait that a driver implements for it.

mod creator;
pub(crate) mod health;
mod objects;

pub(crate) use creator::Creator;
pub(crate) use objects::*;

use crate::{
    caps::Attributes,
    object::Object,
    port::{
        Port,
        PORT, //
    },
    prelude::*,
    table::Table, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use health::Health;
use kernel::{
    module::ModuleMetadata,
    sync::aref::ARef, //
};
use kernel_ext::{
    net::NetDevice,
    task::ScopeRefcount, //
};

/// The identifier by which rdma-core chooses a provider library. It corresponds to the C
/// `enum rdma_driver_id`.
///
/// Some C drivers, such as rxe and siw, look devices up by their identifier and cast whatever they
/// find to their own structure. An identifier belongs here only if nothing in the kernel does so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum DriverId {
    /// A device that has no provider library.
    Unknown = bindings::rdma_driver_id_RDMA_DRIVER_UNKNOWN,
    /// The Elastic RDMA Adapter.
    Erdma = bindings::rdma_driver_id_RDMA_DRIVER_ERDMA,
}

/// An RDMA device's driver.
pub trait Provider: Send + Sync + Sized {
    /// The module that contains the driver: `LocalModule`.
    type OwnerModule: ModuleMetadata;
    /// A process's handle on the device.
    type Context: Send + Sync;
    /// A protection domain.
    type Pd: Send + Sync;
    /// A memory region.
    type Mr: Send + Sync;
    /// A completion queue.
    type Cq: Send + Sync;
    /// A queue pair.
    type Qp: Send + Sync;
    /// A [shared receive queue](srq::SharedQueue), or `()` if the driver has none.
    type Srq: Send + Sync;

    /// The stem of devices' names; the core appends a number. Probe fails if it has a `%`.
    const NAME: &'static CStr;
    /// The node description that a device starts with.
    const DESCRIPTION: &'static str;
    /// Selects the provider library.
    const DRIVER_ID: DriverId;
    /// The version of what the driver adds to uverbs commands.
    const ABI_VERSION: u32;

    /// The verbs that this device has. It is asked once.
    fn verbs(&self) -> Verbs<Self>;

    /// The device's identity and limits, for the process with `context` or else for the kernel.
    ///
    /// A process's own limits bound its requests, and answer its extended query. The core answers
    /// its plain query with the kernel's.
    fn attributes(&self, context: Option<&Self::Context>) -> Attributes;

    /// The fixed properties of the device's port.
    fn port(&self) -> Port;

    /// Tells the device its network device's MTU: when they are paired, and when it changes.
    fn set_mtu(&self, _mtu: u32, _sleep: &MaySleep) {}

    /// Tells the device whether its network device is running, which means up and with a carrier.
    /// While it is not, the port is shown as down and the device must carry no traffic.
    ///
    /// The RTNL lock is held, and a call may repeat the one before.
    fn set_running(_device: &Device<Self>, _running: bool, _sleep: &MaySleep) {}
}

/// The verbs of a device: those that every device has, and the optional ones that it adds.
///
/// The core offers processes the commands whose operations are here, and answers the others with
/// `EOPNOTSUPP`. Its default mask of commands stays, because that leaves out posting and polling.
///
/// # Invariants
///
/// Every callback and object size in `ops` is the one for `T`.
pub struct Verbs<T> {
    pub(crate) ops: bindings::ib_device_ops,
    pub(crate) node_type: u8,
    pub(crate) counters: fn(&T) -> Result<KVec<bindings::rdma_stat_desc>>,
    /// Invariant in `T`, because the callbacks both take and make `T`'s objects.
    pub(crate) _provider: PhantomData<fn(T) -> T>,
}

/// Rust's part of an `ib_device`.
#[pin_data]
pub(crate) struct DeviceData<T: Provider> {
    #[pin]
    pub(crate) provider: T,
    #[pin]
    pub(crate) cqs: Table<bindings::ib_cq, CqData<T>>,
    #[pin]
    pub(crate) qps: Table<bindings::ib_qp, QpData<T>>,
    #[pin]
    pub(crate) srqs: Table<bindings::ib_srq, SrqData<T>>,
    pub(crate) counters: KVec<bindings::rdma_stat_desc>,
    pub(crate) health: Health,
    pub(crate) scope: ScopeRefcount,
}

pub(crate) type DeviceObject<T> = Object<bindings::ib_device, DeviceData<T>>;

/// An RDMA device, which dereferences to its driver's data.
///
/// # Invariants
///
/// It is the start of a live `DeviceObject<T>`, whose operations are those of `Verbs<T>`.
#[repr(transparent)]
pub struct Device<T: Provider>(DeviceObject<T>);

// SAFETY: The core locks what it changes in an `ib_device`. Every field of `DeviceData` is `Sync`
// except `counters`, whose pointers are to static strings that are only read.
unsafe impl<T: Provider> Sync for Device<T> {}

impl<T: Provider> Device<T> {
    /// # Safety
    ///
    /// `raw` must be a `DeviceObject<T>` that stays live for `'a`. In a callback from the core,
    /// the device and every object's `device` field are such.
    pub(crate) unsafe fn from_raw<'a>(raw: *const bindings::ib_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller upholds its invariant.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::ib_device {
        // The `ib_device` is the first field, and inside an `Opaque`.
        core::ptr::from_ref(self).cast_mut().cast()
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        // SAFETY: The device is live, and this field does not change.
        unsafe { (*self.as_raw()).node_type == bindings::RDMA_NODE_RNIC as u8 }
    }

    pub(crate) fn data(&self) -> &DeviceData<T> {
        // SAFETY: The object is live, by the type invariant.
        unsafe { DeviceObject::<T>::data(self.as_raw()) }
    }

    /// Runs `action` if the device is registered, and keeps it so meanwhile.
    pub(crate) fn if_registered<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: The device is live.
        unsafe { bindings::ib_device_try_get(self.as_raw()) }.then(|| {
            let result = action();
            // SAFETY: This gives up the count that was just taken.
            unsafe { bindings::ib_device_put(self.as_raw()) };
            result
        })
    }

    /// Returns the network device that the port is paired with.
    pub(crate) fn netdev(&self) -> Option<ARef<NetDevice>> {
        // SAFETY: The device is live. `ib_device_get_netdev` takes a reference for its caller, and
        // `NetDevice` is a transparent wrapper.
        unsafe {
            let netdev = NonNull::new(bindings::ib_device_get_netdev(self.as_raw(), PORT))?;
            Some(ARef::from_raw(netdev.cast()))
        }
    }
}

impl<T: Provider> core::ops::Deref for Device<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data().provider
    }
}
