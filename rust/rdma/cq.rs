// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

pub use crate::caps::Moderation;

use crate::{
    details::DriverAttrs,
    device::{
        CqData,
        CqObject, //
    },
    event::{
        self,
        CqFilter,
        Element, //
    },
    prelude::*,
    table::ObjectRef,
    user::User,
    wc::Completions,
    Attributes,
    Device,
    Provider, //
};
use kernel::error::from_result;

/// What a consumer asks of a new completion queue, checked against the device's limits.
#[derive(Clone, Copy, Debug)]
pub struct Init {
    /// The least number of entries; at least one.
    pub entries: u32,
    /// The completion vector that serves it.
    pub vector: u32,
    /// Each completion says when it happened. Only a device with a clock is asked for this.
    pub timestamps: bool,
    /// An overrun loses completions, and is no error.
    pub ignore_overrun: bool,
}

impl Init {
    fn from_raw(
        raw: &bindings::ib_cq_init_attr,
        limits: &Attributes,
        vectors: u32,
    ) -> Result<Self> {
        const TIMESTAMPS: u32 =
            bindings::ib_uverbs_ex_create_cq_flags_IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
        const IGNORE_OVERRUN: u32 =
            bindings::ib_uverbs_ex_create_cq_flags_IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;

        let init = Self {
            entries: raw.cqe,
            vector: raw.comp_vector,
            timestamps: raw.flags & TIMESTAMPS != 0,
            ignore_overrun: raw.flags & IGNORE_OVERRUN != 0,
        };
        if raw.flags & !(TIMESTAMPS | IGNORE_OVERRUN) != 0
            || (init.timestamps && limits.clock_khz == 0)
        {
            return Err(EOPNOTSUPP);
        }
        ((1..=limits.max_cqe).contains(&init.entries) && init.vector < vectors)
            .then_some(init)
            .ok_or(EINVAL)
    }
}

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// Any.
    Next,
    /// One that is solicited, or that failed.
    Solicited,
}

/// A completion queue. It is dropped after the queue pairs that use it.
pub trait CompletionQueue<T: Provider>: Send + Sync + Sized {
    /// Makes a queue. `user` is `None` for a kernel consumer.
    fn new(device: &T, init: Init, user: Option<&User<'_, T>>, sleep: &MaySleep) -> Result<Self>;

    /// The number by which [`Device::cq`] finds it.
    fn number(&self) -> u32;

    /// The number of entries that it really has.
    fn entries(&self) -> u32;

    /// Moves a kernel queue's completions to `out`, until either runs out.
    fn poll(&self, device: &Device<T>, out: &mut Completions<'_>) -> Result;

    /// Asks for a kernel queue's next event, and returns whether completions are waiting.
    fn arm(&self, notify: Notify) -> Result<bool>;

    /// Adds what only the driver knows to `rdma -dd resource`.
    fn describe(&self, _details: &DriverAttrs, _sleep: &MaySleep) -> Result {
        Ok(())
    }
}

/// A completion queue whose events can be delayed.
pub trait Moderate<T: Provider>: CompletionQueue<T> {
    /// Sets the delay, which is within the limits that the device has for the kernel.
    fn moderate(&self, moderation: Moderation, sleep: &MaySleep) -> Result;
}

/// A completion queue that its process can resize.
pub trait Resize<T: Provider>: CompletionQueue<T> {
    /// Gives it at least `entries`, from one to the device's limit, and keeps the completions that
    /// it holds. After an error it is as it was. Calls may overlap.
    fn resize(&self, device: &T, entries: u32, user: &User<'_, T>, sleep: &MaySleep) -> Result;
}

/// A completion queue that [`Device::cq`] found. Its destruction waits for the handle to go.
pub struct Handle<'a, T: Provider>(pub(crate) ObjectRef<'a, bindings::ib_cq, CqData<T>>);

impl<T: Provider> Device<T> {
    /// The completion queue called `number`. It may be called from an interrupt.
    pub fn cq(&self, number: u32) -> Option<Handle<'_, T>> {
        self.data().cqs.find(number).map(Handle)
    }

    /// Its completion queues. One that is made or destroyed meanwhile may be left out.
    pub fn cqs(&self) -> impl Iterator<Item = Handle<'_, T>> {
        self.data().cqs.iter().map(Handle)
    }
}

impl<T: Provider> Handle<'_, T> {
    /// Tells the consumer that the event it asked for has come, unless it is a kernel consumer that
    /// awaits none.
    ///
    /// The consumer may poll, arm and post before this returns, so hold no lock that those take.
    /// Calls may overlap: the consumer's handler still runs on one CPU at a time.
    pub fn notify(&self) {
        let raw = self.0.as_raw();
        // SAFETY: The handle keeps the queue live, and its consumer's handler with it. A process's
        // handler is ready before the queue exists. `dispatch` runs a kernel consumer's only once
        // a queue pair has been created on the queue, and so after the core has set it up.
        self.0.data().events.dispatch(|| unsafe {
            bindings::trace_rdma_cq_event(raw, self.0.number());
            if let Some(handler) = (*raw).comp_handler {
                handler(raw, (*raw).cq_context);
            }
        });
    }

    /// Tells the consumer that the queue has failed.
    pub fn report_error(&self) {
        let kind = bindings::ib_event_type_IB_EVENT_CQ_ERR;
        // SAFETY: The handle keeps the queue live, and the event is a completion queue's.
        unsafe { event::report(Element::Cq(self.0.as_raw()), self.0.number(), kind) }
    }
}

impl<T: Provider> core::ops::Deref for Handle<'_, T> {
    type Target = T::Cq;

    fn deref(&self) -> &T::Cq {
        &self.0.data().cq
    }
}

/// The size of `cq`, in the core's form.
fn size<T: Provider>(cq: &impl CompletionQueue<T>) -> c_int {
    cq.entries().try_into().unwrap_or(c_int::MAX)
}

/// # Safety
///
/// Only for the core to call, as `create_cq` or `create_user_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_cq<T: Provider<Cq: CompletionQueue<T>>>(
    raw: *mut bindings::ib_cq,
    init: *const bindings::ib_cq_init_attr,
    command: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core has set the queue's device. It passes valid attributes, and null or the
    // command that this thread runs.
    let (device, vectors, init, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let user = User::from_command(device, command);
        (device, (*device.as_raw()).num_comp_vectors, &*init, user)
    };
    to_errno(|| {
        let init = Init::from_raw(init, &device.limits(user.as_ref()), vectors.try_into()?)?;
        let cq = T::Cq::new(device, init, user.as_ref(), &MaySleep::claim())?;
        // `ib_cq_pool_get` would go on allocating queues in search of one that is large enough.
        let entries = c_int::try_from(cq.entries())?;
        if entries < init.entries.try_into()? {
            return Err(EINVAL);
        }
        let events = CqFilter::new(user.is_some());
        let cq = Ok(CqData { cq, events });
        let finish = |CqData { cq, .. }: &CqData<T>| {
            // SAFETY: This is the driver's field to set, and the queue is not yet shared.
            unsafe { (*raw).cqe = entries };
            cq.number()
        };
        // SAFETY: The core allocated `size_ib_cq` bytes, and calls `destroy_cq` before it frees them.
        unsafe { device.data().cqs.create(raw, cq, finish) }
    })
}

/// # Safety
///
/// Only for the core to call, as `resize_user_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn resize_user_cq<T: Provider<Cq: Resize<T>>>(
    raw: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue of our device, and the command's udata.
    let (device, cq, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let cq = &CqObject::<T>::get(raw).cq;
        (device, cq, User::from_raw(device, udata))
    };
    to_errno(|| {
        let user = user.filter(|user| user.limits().cq_resize);
        let user = user.ok_or(EOPNOTSUPP)?;
        if !(1..=user.limits().max_cqe).contains(&entries) {
            return Err(EINVAL);
        }
        cq.resize(device, entries, &user, &MaySleep::claim())?;
        // SAFETY: This is the driver's field to set. Other commands may use it meanwhile, so the
        // store is the kernel's `WRITE_ONCE`.
        unsafe { (&raw mut (*raw).cqe).write_volatile(size(cq)) };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core to call, as `modify_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn modify_cq<T: Provider<Cq: Moderate<T>>>(
    raw: *mut bindings::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The core passes a live queue of our device.
    let (device, cq) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        (device, &CqObject::<T>::get(raw).cq)
    };
    to_errno(|| {
        let most = device.limits(None).max_moderation;
        if count > most.count || period > most.period {
            return Err(EINVAL);
        }
        cq.moderate(Moderation { count, period }, &MaySleep::claim())
    })
}

/// # Safety
///
/// Only for the core to call, as `fill_res_cq_entry` of a `Device<T>`.
pub(crate) unsafe extern "C" fn fill_res_cq_entry<T: Provider<Cq: CompletionQueue<T>>>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: The core passes its message and an object of our device. It stops tracking an object,
    // which waits for this call, before it destroys it.
    unsafe {
        let cq = &CqObject::<T>::get(raw).cq;
        DriverAttrs::fill(message, |details, sleep| cq.describe(details, sleep))
    }
}

/// Ends a queue's events before `ib_free_cq` cancels its polling, which a late one would restart.
///
/// # Safety
///
/// Only for the core to call, as `pre_destroy_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn pre_destroy_cq<T: Provider>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: This thread is about to destroy a queue that `create_cq` put in its device's table.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().cqs.retire(raw, &MaySleep::claim());
    }
    0
}

/// # Safety
///
/// Only for the core to call, as `destroy_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_cq<T: Provider>(
    raw: *mut bindings::ib_cq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The queue is live, and the core sets this field once, when it allocates the queue.
    if unsafe { (*raw).poll_ctx } == bindings::ib_poll_context_IB_POLL_SOFTIRQ {
        // `irq_poll_disable` returns as soon as `ib_poll_handler` has called `irq_poll_complete`,
        // but the handler arms the queue after that. A softirq is an RCU read-side critical section.
        // SAFETY: The core lets `destroy_cq` sleep.
        unsafe { kernel::bindings::synchronize_rcu() };
    }
    // SAFETY: This is the core's last use of a queue that `create_cq` put in its device's table: it has
    // cancelled its polling work, and no softirq that polled the queue is still running.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().cqs.destroy(raw, &MaySleep::claim());
    }
    0
}

/// # Safety
///
/// Only for the core to call, as `poll_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn poll_cq<T: Provider<Cq: CompletionQueue<T>>>(
    raw: *mut bindings::ib_cq,
    count: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    from_result(|| {
        // SAFETY: The consumer passes a live queue of our device, and room for `count` completions
        // that only this call uses.
        let (device, cq, mut out) = unsafe {
            let device = Device::<T>::from_raw((*raw).device);
            let out = Completions::new(raw, array, count.try_into()?);
            (device, &CqObject::<T>::get(raw).cq, out)
        };
        cq.poll(device, &mut out)?;
        Ok(c_int::try_from(out.filled())?)
    })
}

/// # Safety
///
/// Only for the core to call, as `req_notify_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn req_notify_cq<T: Provider<Cq: CompletionQueue<T>>>(
    raw: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The consumer passes a live queue of our device.
    let CqData { cq, events } = unsafe { CqObject::<T>::get(raw) };
    events.arm();
    let notify = match flags & bindings::ib_cq_notify_flags_IB_CQ_SOLICITED_MASK {
        bindings::ib_cq_notify_flags_IB_CQ_SOLICITED => Notify::Solicited,
        _ => Notify::Next,
    };
    let report = flags & bindings::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS != 0;
    from_result(|| Ok(c_int::from(cq.arm(notify)? && report)))
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_cq)]
mod tests {
    use super::*;

    fn check(cqe: u32, comp_vector: u32, flags: u32) -> Result {
        let limits = Attributes {
            max_cqe: 16,
            ..Attributes::default()
        };
        let raw = bindings::ib_cq_init_attr {
            cqe,
            comp_vector,
            flags,
        };
        Init::from_raw(&raw, &limits, 2).map(drop)
    }

    #[test]
    fn size_and_vector_are_within_the_limits() {
        assert_eq!(check(1, 0, 0).and(check(16, 1, 0)), Ok(()));
        assert_eq!(
            [check(0, 0, 0), check(17, 0, 0), check(1, 2, 0)],
            [Err(EINVAL); 3]
        );
    }

    #[test]
    fn timestamps_need_a_clock_and_unknown_flags_are_refused() {
        assert_eq!(check(1, 0, 2), Ok(()));
        assert_eq!([check(1, 0, 1), check(1, 0, 4)], [Err(EOPNOTSUPP); 2]);
    }
}
