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
    mmap,
    mr,
    pd,
    port,
    qp,
    Provider, //
};
use core::marker::PhantomData;
use kernel::{
    module::this_module,
    prelude::*, //
};

/// The verbs of a device: those that every device has, and the optional ones that it adds.
///
/// # Invariants
///
/// Every callback and object size in `ops` is the one for `T`.
pub struct Verbs<T> {
    pub(crate) ops: bindings::ib_device_ops,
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

    /// Adds fast registration.
    pub fn with_fast_registration(mut self) -> Self
    where
        T::Mr: mr::FastRegion<T>,
    {
        self.ops.alloc_mr = Some(mr::create_fast::<T>);
        self.ops.map_mr_sg = Some(mr::map_scatterlist::<T>);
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

    fn mandatory() -> Self {
        // SAFETY: The table is integers, raw pointers and optional functions, so zero is valid.
        let mut ops: bindings::ib_device_ops = unsafe { core::mem::zeroed() };
        ops.owner = this_module::<T::OwnerModule>().as_ptr();
        ops.driver_id = T::DRIVER_ID.0;
        ops.uverbs_abi_ver = T::ABI_VERSION;

        ops.query_device = Some(device::query::<T>);
        ops.query_port = Some(port::query::<T>);
        ops.get_link_layer = Some(port::link_layer);

        ops.size_ib_ucontext = context::ContextObject::<T>::SIZE;
        ops.alloc_ucontext = Some(context::create::<T>);
        ops.dealloc_ucontext = Some(context::destroy::<T>);
        ops.disassociate_ucontext = Some(context::disassociate);
        ops.mmap = Some(mmap::map);
        ops.mmap_free = Some(mmap::free);

        ops.size_ib_pd = pd::PdObject::<T>::SIZE;
        ops.alloc_pd = Some(pd::create::<T>);
        ops.dealloc_pd = Some(pd::destroy::<T>);

        ops.reg_user_mr = Some(mr::create_user::<T>);
        ops.get_dma_mr = Some(mr::create_dma::<T>);
        ops.dereg_mr = Some(mr::destroy::<T>);

        ops.size_ib_cq = cq::CqObject::<T>::SIZE;
        ops.create_cq = Some(cq::create::<T>);
        ops.create_user_cq = Some(cq::create::<T>);
        ops.pre_destroy_cq = Some(cq::silence::<T>);
        ops.destroy_cq = Some(cq::destroy::<T>);
        ops.poll_cq = Some(cq::poll::<T>);
        ops.req_notify_cq = Some(cq::arm::<T>);

        ops.size_ib_qp = qp::QpObject::<T>::SIZE;
        ops.create_qp = Some(qp::create::<T>);
        ops.modify_qp = Some(qp::modify::<T>);
        ops.query_qp = Some(qp::query::<T>);
        ops.destroy_qp = Some(qp::destroy::<T>);
        ops.post_send = Some(qp::post_send::<T>);
        ops.post_recv = Some(qp::post_receive::<T>);

        // INVARIANT: All of the above is for `T`, as is all that the other methods add.
        Self {
            ops,
            counters: |_| Ok(Descriptions::default()),
            _provider: PhantomData,
        }
    }
}
