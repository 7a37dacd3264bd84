// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device, and the trait that a driver implements for it.

mod attributes;

pub use attributes::Attributes;
pub(crate) use attributes::{
    modify,
    query, //
};

use crate::{
    bindings,
    context::Context,
    counters::Descriptions,
    cq,
    health::Health,
    mr::MemoryRegion,
    object::Object,
    pd::ProtectionDomain,
    port::Port,
    qp,
    srq,
    sync::MaySleep,
    table::Table,
    task::Roll,
    user::User,
    Verbs, //
};
use kernel::{
    module::ModuleMetadata,
    prelude::*, //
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
    type Context: Context<Self>;
    /// A protection domain.
    type Pd: ProtectionDomain<Self>;
    /// A memory region.
    type Mr: MemoryRegion<Self>;
    /// A completion queue.
    type Cq: cq::CompletionQueue<Self>;
    /// A queue pair.
    type Qp: qp::QueuePair<Self>;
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

/// Rust's part of an `ib_device`.
#[pin_data]
pub(crate) struct DeviceData<T: Provider> {
    #[pin]
    pub(crate) provider: T,
    #[pin]
    pub(crate) cqs: Table<bindings::ib_cq, cq::CqData<T>>,
    #[pin]
    pub(crate) qps: Table<bindings::ib_qp, qp::QpData<T>>,
    #[pin]
    pub(crate) srqs: Table<bindings::ib_srq, srq::SrqData<T>>,
    pub(crate) counters: Descriptions,
    pub(crate) health: Health,
    pub(crate) roll: Roll,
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

    /// The completion queue called `number`. It may be called from an interrupt.
    pub fn cq(&self, number: u32) -> Option<cq::Handle<'_, T>> {
        self.data().cqs.find(number).map(cq::Handle)
    }

    /// Its completion queues. One that is made or destroyed meanwhile may be left out.
    pub fn cqs(&self) -> impl Iterator<Item = cq::Handle<'_, T>> {
        self.data().cqs.iter().map(cq::Handle)
    }

    /// The queue pair called `number`. It may be called from an interrupt.
    pub fn qp(&self, number: u32) -> Option<qp::Handle<'_, T>> {
        self.data().qps.find(number).map(qp::Handle)
    }

    /// Its queue pairs. One that is made or destroyed meanwhile may be left out.
    pub fn qps(&self) -> impl Iterator<Item = qp::Handle<'_, T>> {
        self.data().qps.iter().map(qp::Handle)
    }

    /// The shared receive queue called `number`. It may be called from an interrupt.
    pub fn srq(&self, number: u32) -> Option<srq::Handle<'_, T>> {
        self.data().srqs.find(number).map(srq::Handle)
    }

    /// The limits on the requests of `user`, or else of the kernel.
    pub(crate) fn limits(&self, user: Option<&User<'_, T>>) -> Attributes {
        self.attributes(user.map(|user| user.context))
    }
}

impl<T: Provider> core::ops::Deref for Device<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data().provider
    }
}
