// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The device, and the trait that a driver implements for it.

use crate::{
    bindings,
    context::Context,
    counters::Descriptions,
    cq,
    mr::MemoryRegion,
    object::status,
    object::Object,
    pd::ProtectionDomain,
    port::Port,
    qp,
    sync::MaySleep,
    table::Table,
    user,
    Verbs, //
};
use kernel::{
    module::ModuleMetadata,
    prelude::*, //
};

/// The identifier by which rdma-core chooses a provider library: an `enum rdma_driver_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverId(pub u32);

/// A device's identity and limits. A limit of zero means that it has no such objects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    /// The vendor.
    pub vendor_id: u32,
    /// The vendor's number for the product.
    pub part_id: u32,
    /// The hardware's revision.
    pub hardware_version: u32,
    /// The firmware's version.
    pub firmware_version: u64,
    /// Protection domains.
    pub max_pd: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Bytes in a memory region.
    pub max_mr_size: u64,
    /// The page sizes of memory regions, one bit each.
    pub page_sizes: u64,
    /// Pages in a fast registration. If not zero, the device also has invalidation.
    pub max_fast_pages: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in a completion queue.
    pub max_cqe: u32,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests in a send or receive queue.
    pub max_qp_requests: u32,
    /// Elements in a send or a write.
    pub max_send_sge: u32,
    /// Elements in a receive.
    pub max_receive_sge: u32,
    /// Elements in a read.
    pub max_read_sge: u32,
    /// Reads and atomics in flight on a queue pair, in each direction.
    pub max_reads: u8,
    /// It has atomics, and they are atomic with respect to the CPUs too.
    pub atomics: bool,
    /// A requester waits and retries when no receive is posted.
    pub rnr_naks: bool,
    /// The key under which kernel queue pairs name any bus address.
    pub dma_key: Option<u32>,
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

    /// The stem of devices' names; the core appends a number.
    const NAME: &'static CStr;
    /// The node description that a device starts with.
    const DESCRIPTION: &'static str;
    /// Selects the provider library.
    const DRIVER_ID: DriverId;
    /// The version of what the driver adds to uverbs commands.
    const ABI_VERSION: u32;

    /// The verbs that this device has. It is asked once.
    fn verbs(&self) -> Verbs<Self>;

    /// The device's identity and limits.
    fn attributes(&self) -> Attributes;

    /// The fixed properties of the device's port.
    fn port(&self) -> Port;

    /// Tells the device its network device's MTU: when they are paired, and when it changes.
    fn set_mtu(&self, mtu: u32, sleep: &MaySleep);
}

/// Rust's part of an `ib_device`.
#[pin_data]
pub(crate) struct DeviceData<T: Provider> {
    #[pin]
    pub(crate) provider: T,
    #[pin]
    pub(crate) cqs: Table<bindings::ib_cq, T::Cq>,
    #[pin]
    pub(crate) qps: Table<bindings::ib_qp, T::Qp>,
    pub(crate) counters: Descriptions,
}

pub(crate) type DeviceObject<T> = Object<bindings::ib_device, DeviceData<T>>;

/// An RDMA device, which dereferences to its driver's data.
///
/// # Invariants
///
/// It is the start of a live `DeviceObject<T>`, whose operations are those of `Verbs<T>`.
#[repr(transparent)]
pub struct Device<T: Provider>(DeviceObject<T>);

// SAFETY: The core locks what it changes in an `ib_device`, and `DeviceData` is `Sync`.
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

    pub(crate) fn data(&self) -> &DeviceData<T> {
        // SAFETY: The object is live, by the type invariant.
        unsafe { DeviceObject::<T>::data(self.as_raw()) }
    }

    /// The completion queue called `number`. It may be called from an interrupt.
    pub fn cq(&self, number: u32) -> Option<cq::Handle<'_, T>> {
        self.data().cqs.find(number).map(cq::Handle)
    }

    /// The queue pair called `number`. It may be called from an interrupt.
    pub fn qp(&self, number: u32) -> Option<qp::Handle<'_, T>> {
        self.data().qps.find(number).map(qp::Handle)
    }
}

impl<T: Provider> core::ops::Deref for Device<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data().provider
    }
}

/// # Safety
///
/// Only for the core to call, as `query_device` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query<T: Provider>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes our device, and zeroed attributes that only this call uses.
    let (device, out) = unsafe { (Device::<T>::from_raw(device), &mut *out) };
    let from = device.attributes();
    let flag = |on: bool, flag: bindings::ib_device_cap_flags| if on { flag as u64 } else { 0 };

    out.vendor_id = from.vendor_id;
    out.vendor_part_id = from.part_id;
    out.hw_ver = from.hardware_version;
    out.fw_ver = from.firmware_version;
    out.sys_image_guid = device.port().guid();
    out.max_pd = from.max_pd;
    out.max_ah = from.max_ah;
    out.max_mr = from.max_mr;
    out.max_mr_size = from.max_mr_size;
    out.page_size_cap = from.page_sizes;
    out.max_fast_reg_page_list_len = from.max_fast_pages;
    out.max_cq = from.max_cq;
    out.max_cqe = from.max_cqe;
    out.max_qp = from.max_qp;
    out.max_qp_wr = from.max_qp_requests;
    out.max_send_sge = from.max_send_sge;
    out.max_recv_sge = from.max_receive_sge;
    out.max_sge_rd = from.max_read_sge;
    out.max_qp_rd_atom = from.max_reads.into();
    out.max_qp_init_rd_atom = from.max_reads.into();
    out.max_res_rd_atom = from.max_qp.saturating_mul(from.max_reads.into());
    out.max_pkeys = 1;
    out.atomic_cap = match from.atomics {
        true => bindings::ib_atomic_cap_IB_ATOMIC_GLOB,
        false => bindings::ib_atomic_cap_IB_ATOMIC_NONE,
    };
    out.device_cap_flags = flag(
        from.max_fast_pages != 0,
        bindings::ib_device_cap_flags_IB_DEVICE_MEM_MGT_EXTENSIONS,
    ) | flag(
        from.rnr_naks,
        bindings::ib_device_cap_flags_IB_DEVICE_RC_RNR_NAK_GEN,
    );
    if from.dma_key.is_some() {
        out.kernel_cap_flags = bindings::ib_kernel_cap_flags_IBK_LOCAL_DMA_LKEY.into();
    }
    // SAFETY: The core passes null or the command's udata.
    status(|| unsafe { user::refuse_data(udata) })
}
