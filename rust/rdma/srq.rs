// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use crate::{
    details::DriverAttrs,
    device::{
        SrqData,
        SrqObject, //
    },
    event::{
        self,
        Element, //
    },
    pd::PdObject,
    pending::{
        Order,
        PendingWrs, //
    },
    prelude::*,
    table::ObjectRef,
    user::User,
    wr::{
        self,
        ReceiveRequests, //
    },
    Attributes,
    Device,
    Provider, //
};

c_enum! {
    /// What happened to a shared receive queue.
    pub enum Event else EINVAL {
        /// It holds fewer requests than its limit, which is now zero.
        LimitReached = ib_event_type_IB_EVENT_SRQ_LIMIT_REACHED,
        /// It failed.
        Error = ib_event_type_IB_EVENT_SRQ_ERR,
    }
}

/// The sizes of a shared receive queue.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Its requests; at least one.
    pub max_wr: u32,
    /// Elements in a request.
    pub max_sge: u32,
}

impl Capacity {
    fn write_to(&self, raw: &mut bindings::ib_srq_attr) {
        (raw.max_wr, raw.max_sge) = (self.max_wr, self.max_sge);
    }
}

/// A consumer's request to change a shared receive queue. What is `None` stays as it is.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The least number of requests, from one to the device's limit. Only a process asks for this.
    pub max_wr: Option<u32>,
    /// Report [`Event::LimitReached`] when fewer requests than this are left. Zero for never.
    pub limit: Option<u32>,
}

/// A shared receive queue. It is dropped after the queue pairs that use it.
pub trait SharedQueue<T: Provider>: Send + Sync + Sized {
    /// Makes a queue with no limit, of at least `capacity`, which is within the device's limits.
    /// `user` is `None` for a kernel consumer.
    fn new(
        device: &T,
        pd: &T::Pd,
        capacity: Capacity,
        user: Option<&User<'_, T>>,
        sleep: &MaySleep,
    ) -> Result<Self>;

    /// The number by which [`Device::srq`] finds it.
    fn number(&self) -> u32;

    /// The sizes that it really has.
    fn capacity(&self, sleep: &MaySleep) -> Capacity;

    /// Makes all of `change`, or none. Calls may overlap, so the driver checks the limit against
    /// the size under its own lock.
    fn modify(
        &self,
        device: &T,
        change: Change,
        user: Option<&User<'_, T>>,
        sleep: &MaySleep,
    ) -> Result;

    /// Its limit.
    fn limit(&self, sleep: &MaySleep) -> Result<u32>;

    /// Posts a kernel consumer's requests, by [`ReceiveRequests::post_each`].
    fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result;

    /// Adds what only the driver knows to `rdma -dd resource`.
    fn describe(&self, _details: &DriverAttrs, _sleep: &MaySleep) -> Result {
        Ok(())
    }
}

/// A shared receive queue that [`Device::srq`] found. Its destruction waits for the handle to go.
pub struct Handle<'a, T: Provider>(pub(crate) ObjectRef<'a, bindings::ib_srq, SrqData<T>>);

impl<T: Provider> Device<T> {
    /// The shared receive queue called `number`. It may be called from an interrupt.
    pub fn srq(&self, number: u32) -> Option<Handle<'_, T>> {
        self.data().srqs.find(number).map(Handle)
    }
}

impl<T: Provider> Handle<'_, T> {
    /// Tells the consumer of an event. It may post before this returns.
    pub fn report(&self, what: Event) {
        // SAFETY: The handle keeps the queue live, and the event is a shared queue's.
        unsafe { event::report(Element::Srq(self.0.as_raw()), self.0.number(), what as u32) }
    }
}

fn check_max_wr(requests: u32, limits: &Attributes) -> Result<u32> {
    let allowed = (1..=limits.max_srq_wr).contains(&requests);
    allowed.then_some(requests).ok_or(EINVAL)
}

/// # Safety
///
/// Only for the core to call, as `create_srq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_srq<T: Provider<Srq: SharedQueue<T>>>(
    raw: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the queue's device, its live domain and its type. It passes sizes
    // that only this call uses, and null or the command's udata.
    let (device, pd, kind, sizes, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let (pd, user) = (
            PdObject::<T>::data((*raw).pd),
            User::from_raw(device, udata),
        );
        (device, pd, (*raw).srq_type, &mut (*init).attr, user)
    };
    to_errno(|| {
        let limits = device.limits(user.as_ref());
        if kind != bindings::ib_srq_type_IB_SRQT_BASIC || limits.max_srq == 0 {
            return Err(EOPNOTSUPP);
        }
        if sizes.max_sge > limits.max_srq_sge {
            return Err(EINVAL);
        }
        let capacity = Capacity {
            max_wr: check_max_wr(sizes.max_wr, &limits)?,
            max_sge: sizes.max_sge,
        };
        let (sleep, user) = (&MaySleep::claim(), user.as_ref());
        let slots = |srq: &T::Srq| user.map_or(srq.capacity(sleep).max_wr, |_| 0);
        let srq = try_pin_init!(SrqData::<T> {
            srq: T::Srq::new(device, pd, capacity, user, sleep)?,
            receives <- PendingWrs::new(slots(srq), Order::Any),
        });
        let finish = |SrqData { srq, .. }: &SrqData<T>| {
            srq.capacity(sleep).write_to(sizes);
            srq.number()
        };
        // SAFETY: The core allocated `size_ib_srq` bytes, and calls `destroy_srq` before it frees them.
        unsafe { device.data().srqs.create(raw, srq, finish) }
    })
}

/// # Safety
///
/// Only for the core to call, as `modify_srq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn modify_srq<T: Provider<Srq: SharedQueue<T>>>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    udata: *mut bindings::ib_udata,
) -> c_int {
    const MAX_WR: u32 = bindings::ib_srq_attr_mask_IB_SRQ_MAX_WR;
    const LIMIT: u32 = bindings::ib_srq_attr_mask_IB_SRQ_LIMIT;

    // SAFETY: The core passes a live queue of our device, and null or the command's udata. The
    // attributes that the mask names are set; the others need not be, and are not read.
    let (device, srq, user, change) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let change = Change {
            max_wr: (mask & MAX_WR != 0).then(|| (*attributes).max_wr),
            limit: (mask & LIMIT != 0).then(|| (*attributes).srq_limit),
        };
        let srq = &SrqObject::<T>::get(raw).srq;
        (device, srq, User::from_raw(device, udata), change)
    };
    to_errno(|| {
        if mask & !(MAX_WR | LIMIT) != 0 {
            return Err(EOPNOTSUPP);
        }
        if let Some(requests) = change.max_wr {
            let limits = user.as_ref().map(User::limits);
            let limits = limits.filter(|limits| limits.srq_resize);
            check_max_wr(requests, &limits.ok_or(EOPNOTSUPP)?)?;
        }
        srq.modify(device, change, user.as_ref(), &MaySleep::claim())
    })
}

/// # Safety
///
/// Only for the core to call, as `query_srq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_srq<T: Provider<Srq: SharedQueue<T>>>(
    raw: *mut bindings::ib_srq,
    out: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: The core passes a live queue of our device, and a place that only this call uses.
    // That is integers, so zero is valid.
    let (srq, out) = unsafe {
        out.write_bytes(0, 1);
        (&SrqObject::<T>::get(raw).srq, &mut *out)
    };
    let sleep = MaySleep::claim();
    srq.capacity(&sleep).write_to(out);
    to_errno(|| srq.limit(&sleep).map(|limit| out.srq_limit = limit))
}

/// # Safety
///
/// Only for the core to call, as `fill_res_srq_entry` of a `Device<T>`.
pub(crate) unsafe extern "C" fn fill_res_srq_entry<T: Provider<Srq: SharedQueue<T>>>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_srq,
) -> c_int {
    // SAFETY: The core passes its message and an object of our device. It stops tracking an object,
    // which waits for this call, before it destroys it.
    unsafe {
        let srq = &SrqObject::<T>::get(raw).srq;
        DriverAttrs::fill(message, |details, sleep| srq.describe(details, sleep))
    }
}

/// # Safety
///
/// Only for the core to call, as `destroy_srq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_srq<T: Provider>(
    raw: *mut bindings::ib_srq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a queue that `create_srq` put in its device's table.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().srqs.destroy(raw, &MaySleep::claim());
    }
    0
}

/// # Safety
///
/// Only for `ib_post_srq_recv` to call, on a queue of a `Device<T>`.
pub(crate) unsafe extern "C" fn post_srq_recv<T: Provider<Srq: SharedQueue<T>>>(
    raw: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a live queue, and valid requests. `ib_post_srq_recv` always
    // passes a place for the bad request.
    unsafe {
        let data = SrqObject::<T>::get(raw);
        let mut requests = ReceiveRequests::new(first, &data.receives);
        let result = data.srq.post(&mut requests);
        wr::finish_post(result, requests.unposted(), bad)
    }
}
