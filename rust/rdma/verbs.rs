// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of operations.

use crate::{
    ah,
    bindings,
    context,
    counters::{
        self,
        Descriptions, //
    },
    cq,
    device,
    gid,
    health,
    iw,
    mmap,
    mr,
    multicast,
    mw,
    pd,
    pma,
    port,
    qp,
    srq,
    Provider, //
};
use core::marker::PhantomData;
use kernel::{
    module::this_module,
    prelude::*, //
};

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
    pub(crate) counters: fn(&T) -> Result<Descriptions>,
    /// Invariant in `T`, because the callbacks both take and make `T`'s objects.
    _provider: PhantomData<fn(T) -> T>,
}

impl<T: Provider> Verbs<T> {
    /// The verbs of a RoCEv2 device, which has a GID table and address handles.
    pub fn roce() -> Self
    where
        T: gid::GidTable + ah::AddressHandles,
    {
        let mut verbs = Self::mandatory();
        let ops = &mut verbs.ops;
        ops.get_port_immutable = Some(port::roce_immutable::<T>);
        ops.query_port = Some(port::query_roce::<T>);
        ops.query_pkey = Some(port::query_pkey);
        ops.add_gid = Some(gid::add::<T>);
        ops.del_gid = Some(gid::remove::<T>);
        ops.size_ib_ah = ah::AhObject::<T>::SIZE;
        ops.create_ah = Some(ah::create::<T>);
        ops.create_user_ah = Some(ah::create::<T>);
        ops.query_ah = Some(ah::query::<T>);
        ops.destroy_ah = Some(ah::destroy::<T>);
        verbs
    }

    /// The verbs of an iWARP device, which makes its own connections.
    pub fn iwarp() -> Self
    where
        T: iw::Manager,
    {
        use iw::callbacks;

        let mut verbs = Self::mandatory();
        verbs.node_type = bindings::RDMA_NODE_RNIC as u8;
        let ops = &mut verbs.ops;
        ops.get_port_immutable = Some(port::iwarp_immutable);
        ops.query_port = Some(port::query_iwarp::<T>);
        ops.query_gid = Some(gid::query_iwarp::<T>);
        ops.size_ib_qp = callbacks::EndpointObject::<T>::SIZE;
        ops.create_qp = Some(callbacks::create_qp::<T>);
        ops.destroy_qp = Some(callbacks::destroy_qp::<T>);
        ops.iw_get_qp = Some(callbacks::find_qp::<T>);
        ops.iw_add_ref = Some(callbacks::hold_qp);
        ops.iw_rem_ref = Some(callbacks::release_qp::<T>);
        ops.iw_connect = Some(callbacks::connect::<T>);
        ops.iw_accept = Some(callbacks::accept::<T>);
        ops.iw_reject = Some(callbacks::reject::<T>);
        ops.iw_create_listen = Some(callbacks::listen::<T>);
        ops.iw_destroy_listen = Some(callbacks::stop_listening::<T>);
        verbs
    }

    /// Adds fast registration.
    pub fn with_fast_registration(mut self) -> Self
    where
        T::Mr: mr::FastRegion<T>,
    {
        self.ops.alloc_mr = Some(mr::create_fast::<T>);
        self.ops.map_mr_sg = Some(mr::map_scatterlist::<T>);
        self
    }

    /// Adds re-registration.
    pub fn with_reregistration(mut self) -> Self
    where
        T::Mr: mr::Reregister<T>,
    {
        self.ops.rereg_user_mr = Some(mr::user::reregister::<T>);
        self
    }

    /// Adds regions on dma-bufs. They are pinned, so to the driver they are like any user memory.
    pub fn with_dma_bufs(mut self) -> Self {
        self.ops.reg_user_mr_dmabuf = Some(mr::user::create_dma_buf::<T>);
        self
    }

    /// Adds memory windows.
    pub fn with_windows(mut self) -> Self
    where
        T: mw::Windows,
    {
        self.ops.size_ib_mw = mw::MwObject::<T>::SIZE;
        self.ops.alloc_mw = Some(mw::create::<T>);
        self.ops.dealloc_mw = Some(mw::destroy::<T>);
        self
    }

    /// Adds shared receive queues.
    pub fn with_shared_queues(mut self) -> Self
    where
        T::Srq: srq::SharedQueue<T>,
    {
        self.ops.size_ib_srq = srq::SrqObject::<T>::SIZE;
        self.ops.create_srq = Some(srq::create::<T>);
        self.ops.modify_srq = Some(srq::modify::<T>);
        self.ops.query_srq = Some(srq::query::<T>);
        self.ops.fill_res_srq_entry = Some(srq::describe::<T>);
        self.ops.destroy_srq = Some(srq::destroy::<T>);
        self.ops.post_srq_recv = Some(srq::post::<T>);
        self
    }

    /// Adds multicast.
    pub fn with_multicast(mut self) -> Self
    where
        T::Qp: multicast::Member<T>,
    {
        self.ops.attach_mcast = Some(multicast::attach::<T>);
        self.ops.detach_mcast = Some(multicast::detach::<T>);
        self
    }

    /// Adds the resizing of a process's completion queues.
    pub fn with_cq_resize(mut self) -> Self
    where
        T::Cq: cq::Resize<T>,
    {
        self.ops.resize_user_cq = Some(cq::resize::<T>);
        self
    }

    /// Adds the moderation of completion events.
    pub fn with_moderation(mut self) -> Self
    where
        T::Cq: cq::Moderate<T>,
    {
        self.ops.modify_cq = Some(cq::moderate::<T>);
        self
    }

    /// Lets a process import another's context; see [`context::Context::describe`].
    pub fn with_context_import(mut self) -> Self {
        self.ops.query_ucontext = Some(context::query);
        self
    }

    /// Adds the port's counters.
    pub fn with_counters(mut self) -> Self
    where
        T: counters::Counters,
    {
        self.counters = |device| Descriptions::new(device.counter_names());
        self.ops.alloc_hw_port_stats = Some(counters::allocate::<T>);
        self.ops.get_hw_stats = Some(counters::read::<T>);
        self
    }

    /// Adds the port's standard counters.
    pub fn with_performance_counters(mut self) -> Self
    where
        T: pma::PerformanceCounters,
    {
        self.ops.process_mad = Some(pma::process_mad::<T>);
        self
    }

    fn mandatory() -> Self {
        // SAFETY: The table is integers, raw pointers and optional functions, so zero is valid.
        let mut ops: bindings::ib_device_ops = unsafe { core::mem::zeroed() };
        ops.owner = this_module::<T::OwnerModule>().as_ptr();
        ops.driver_id = T::DRIVER_ID as u32;
        ops.uverbs_abi_ver = T::ABI_VERSION;

        ops.query_device = Some(device::query::<T>);
        ops.modify_device = Some(device::modify);
        ops.get_dev_fw_str = Some(bindings::ib_format_fw_ver);
        // SAFETY: It only returns the address of a constant.
        ops.device_group = unsafe { bindings::ib_device_group() };
        ops.get_link_layer = Some(port::link_layer);
        ops.report_port_event = Some(health::report_port_event::<T>);

        ops.size_ib_ucontext = context::ContextObject::<T>::SIZE;
        ops.alloc_ucontext = Some(context::create::<T>);
        ops.dealloc_ucontext = Some(context::destroy::<T>);
        ops.disassociate_ucontext = Some(context::disassociate);
        ops.mmap = Some(mmap::map);
        ops.mmap_free = Some(mmap::free);

        ops.size_ib_pd = pd::PdObject::<T>::SIZE;
        ops.alloc_pd = Some(pd::create::<T>);
        ops.dealloc_pd = Some(pd::destroy::<T>);

        ops.reg_user_mr = Some(mr::user::create::<T>);
        ops.get_dma_mr = Some(mr::create_dma::<T>);
        ops.dereg_mr = Some(mr::destroy::<T>);

        ops.size_ib_cq = cq::CqObject::<T>::SIZE;
        ops.create_cq = Some(cq::create::<T>);
        ops.create_user_cq = Some(cq::create::<T>);
        ops.fill_res_cq_entry = Some(cq::describe::<T>);
        ops.pre_destroy_cq = Some(cq::silence::<T>);
        ops.destroy_cq = Some(cq::destroy::<T>);
        ops.poll_cq = Some(cq::poll::<T>);
        ops.req_notify_cq = Some(cq::arm::<T>);

        ops.size_ib_qp = qp::QpObject::<T>::SIZE;
        ops.create_qp = Some(qp::create::<T>);
        ops.modify_qp = Some(qp::modify::<T>);
        ops.query_qp = Some(qp::query::<T>);
        ops.fill_res_qp_entry = Some(qp::describe::<T>);
        ops.destroy_qp = Some(qp::destroy::<T>);
        ops.post_send = Some(qp::post_send::<T>);
        ops.post_recv = Some(qp::post_receive::<T>);

        // INVARIANT: All of the above is for `T`, as is all that the other methods add.
        Self {
            ops,
            node_type: bindings::RDMA_NODE_IB_CA as u8,
            counters: |_| Ok(Descriptions::default()),
            _provider: PhantomData,
        }
    }
}
