// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues (CQs).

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

/// The requested attributes of a new CQ, already checked against the device's limits.
///
/// Corresponds to the C `struct ib_cq_init_attr`.
#[doc(alias = "ib_cq_init_attr")]
#[derive(Clone, Copy, Debug)]
pub struct Init {
    /// The minimum number of CQEs, which is at least one.
    pub entries: u32,
    /// The completion vector on which the CQ raises its events.
    pub vector: u32,
    /// Whether each completion has a timestamp. It is set only if the device has a clock.
    pub timestamps: bool,
    /// Whether an overrun loses completions, instead of putting the CQ in error.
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

/// The kind of completion that raises the next completion event.
///
/// Corresponds to the C `enum ib_cq_notify_flags`.
#[doc(alias = "ib_cq_notify_flags")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// Any completion (`IB_CQ_NEXT_COMP`).
    Next,
    /// A solicited or unsuccessful completion (`IB_CQ_SOLICITED`).
    Solicited,
}

/// The driver's data for a CQ. It is dropped after the QPs that use the CQ.
///
/// Corresponds to the C `struct ib_cq`.
///
/// # Examples
///
/// ```
/// use kernel_ext::sync::MaySleep;
/// use rdma::{cq, user::User, wc::Completions, Device, Provider};
///
/// /// A CQ that is always empty.
/// struct Cq {
///     entries: u32,
/// }
///
/// impl<T: Provider> cq::CompletionQueue<T> for Cq {
///     fn new(_: &T, init: cq::Init, _: Option<&User<'_, T>>, _: &MaySleep) -> Result<Self> {
///         Ok(Self { entries: init.entries.next_power_of_two() })
///     }
///
///     fn number(&self) -> u32 {
///         0
///     }
///
///     fn entries(&self) -> u32 {
///         self.entries
///     }
///
///     fn poll(&self, _: &Device<T>, _: &mut Completions<'_>) -> Result {
///         Ok(())
///     }
///
///     fn arm(&self, _: cq::Notify) -> Result<bool> {
///         Ok(false)
///     }
/// }
/// ```
#[doc(alias = "ib_cq")]
pub trait CompletionQueue<T: Provider>: Send + Sync + Sized {
    /// Creates a CQ. `user` is `None` for a kernel consumer.
    fn new(device: &T, init: Init, user: Option<&User<'_, T>>, sleep: &MaySleep) -> Result<Self>;

    /// Returns the CQ number, by which [`Device::cq`] finds the CQ.
    fn number(&self) -> u32;

    /// Returns the actual number of CQEs. Creation fails if it is less than [`Init::entries`].
    fn entries(&self) -> u32;

    /// Moves completions from a kernel CQ to `out`, until the CQ is empty or `out` is full.
    ///
    /// Corresponds to the C `ib_poll_cq`.
    fn poll(&self, device: &Device<T>, out: &mut Completions<'_>) -> Result;

    /// Arms a kernel CQ for one completion event, and returns true if the CQ already holds
    /// completions that the event may not cover.
    ///
    /// Corresponds to the C `ib_req_notify_cq`.
    fn arm(&self, notify: Notify) -> Result<bool>;

    /// Adds driver-specific attributes to the output of `rdma -dd resource show cq`.
    fn describe(&self, _attrs: &DriverAttrs, _sleep: &MaySleep) -> Result {
        Ok(())
    }
}

/// A CQ that supports event moderation.
pub trait Moderate<T: Provider>: CompletionQueue<T> {
    /// Sets the moderation, which is within the device's limits for kernel consumers.
    ///
    /// Corresponds to the C `rdma_set_cq_moderation`.
    fn moderate(&self, moderation: Moderation, sleep: &MaySleep) -> Result;
}

/// A user CQ that can be resized.
pub trait Resize<T: Provider>: CompletionQueue<T> {
    /// Resizes the CQ to at least `entries` CQEs, and keeps the completions that it holds.
    ///
    /// `entries` is between one and the device's limit. On failure the CQ must be unchanged. Calls
    /// may be concurrent.
    fn resize(&self, device: &T, entries: u32, user: &User<'_, T>, sleep: &MaySleep) -> Result;
}

/// A counted reference to a CQ, from [`Device::cq`]. Destroying the CQ waits until the handle is
/// dropped.
pub struct Handle<'a, T: Provider>(pub(crate) ObjectRef<'a, bindings::ib_cq, CqData<T>>);

impl<T: Provider> Device<T> {
    /// Looks up a CQ by its number. It may be called from an interrupt.
    pub fn cq(&self, number: u32) -> Option<Handle<'_, T>> {
        self.data().cqs.find(number).map(Handle)
    }

    /// Iterates over the device's CQs. A CQ that is created or destroyed meanwhile may be skipped.
    pub fn cqs(&self) -> impl Iterator<Item = Handle<'_, T>> {
        self.data().cqs.iter().map(Handle)
    }
}

impl<T: Provider> Handle<'_, T> {
    /// Delivers a completion event by calling the consumer's `comp_handler`. The event is dropped
    /// if a kernel consumer has not armed the CQ.
    ///
    /// The handler may poll, arm and post before this returns, so the caller must hold no lock that
    /// those operations take. Calls may be concurrent; the handler still runs on one CPU at a time.
    pub fn notify(&self) {
        let raw = self.0.as_raw();
        // SAFETY: The handle keeps the CQ live, and with it the consumer's handler. A user CQ's
        // handler is set before the CQ is created. `dispatch` runs a kernel CQ's handler only once
        // a QP has been created on the CQ, and so after the core has set the handler up.
        self.0.data().events.dispatch(|| unsafe {
            bindings::trace_rdma_cq_event(raw, self.0.number());
            if let Some(handler) = (*raw).comp_handler {
                handler(raw, (*raw).cq_context);
            }
        });
    }

    /// Reports `IB_EVENT_CQ_ERR` to the consumer.
    pub fn report_error(&self) {
        let kind = bindings::ib_event_type_IB_EVENT_CQ_ERR;
        // SAFETY: The handle keeps the CQ live, and the event is a CQ event.
        unsafe { event::report(Element::Cq(self.0.as_raw()), self.0.number(), kind) }
    }
}

impl<T: Provider> core::ops::Deref for Handle<'_, T> {
    type Target = T::Cq;

    fn deref(&self) -> &T::Cq {
        &self.0.data().cq
    }
}

/// # Safety
///
/// Must only be called by the RDMA core, as `create_cq` or `create_user_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_cq<T: Provider<Cq: CompletionQueue<T>>>(
    raw: *mut bindings::ib_cq,
    init: *const bindings::ib_cq_init_attr,
    command: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core has set the CQ's device. It passes valid attributes, and null or the command
    // that this thread runs.
    let (device, vectors, init, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let user = User::from_raw(device, bindings::uverbs_driver_udata(command));
        (device, (*device.as_raw()).num_comp_vectors, &*init, user)
    };
    to_errno(|| {
        let init = Init::from_raw(init, &device.limits(user.as_ref()), vectors.try_into()?)?;
        let cq = T::Cq::new(device, init, user.as_ref(), &MaySleep::check())?;
        // Given a CQ that is too small, `ib_cq_pool_get` would allocate more CQs without end.
        let entries = c_int::try_from(cq.entries())?;
        if entries < init.entries.try_into()? {
            return Err(EINVAL);
        }
        let events = CqFilter::new(user.is_some());
        let cq = Ok(CqData { cq, events });
        let finish = |CqData { cq, .. }: &CqData<T>| {
            // SAFETY: The driver sets this field, and the CQ is not yet shared.
            unsafe { (*raw).cqe = entries };
            cq.number()
        };
        // SAFETY: The core allocated `size_ib_cq` bytes, and calls `destroy_cq` before it frees
        // them.
        unsafe { device.data().cqs.create(raw, cq, finish) }
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `resize_user_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn resize_user_cq<T: Provider<Cq: Resize<T>>>(
    raw: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live CQ of a `Device<T>`, and the command's udata.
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
        cq.resize(device, entries, &user, &MaySleep::check())?;
        let actual = cq.entries().try_into().unwrap_or(c_int::MAX);
        // SAFETY: The driver sets this field. Other commands may use it meanwhile, so the store is
        // the kernel's `WRITE_ONCE`.
        unsafe { (&raw mut (*raw).cqe).write_volatile(actual) };
        Ok(())
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `modify_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn modify_cq<T: Provider<Cq: Moderate<T>>>(
    raw: *mut bindings::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The core passes a live CQ of a `Device<T>`.
    let (device, cq) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        (device, &CqObject::<T>::get(raw).cq)
    };
    to_errno(|| {
        let max = device.limits(None).max_moderation;
        if count > max.count || period > max.period {
            return Err(EINVAL);
        }
        cq.moderate(Moderation { count, period }, &MaySleep::check())
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `fill_res_cq_entry` of a `Device<T>`.
pub(crate) unsafe extern "C" fn fill_res_cq_entry<T: Provider<Cq: CompletionQueue<T>>>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: The core passes its netlink message and an object of a `Device<T>`. It removes an
    // object from restrack, which waits for this call, before it destroys the object.
    unsafe {
        let cq = &CqObject::<T>::get(raw).cq;
        DriverAttrs::fill(message, |attrs, sleep| cq.describe(attrs, sleep))
    }
}

/// Stops a CQ's events before `ib_free_cq` cancels its polling, which a late event would restart.
///
/// # Safety
///
/// Must only be called by the RDMA core, as `pre_destroy_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn pre_destroy_cq<T: Provider>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: This thread is about to destroy a CQ that `create_cq` put in its device's table.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().cqs.unpublish(raw, |_| (), &MaySleep::check());
    }
    0
}

/// # Safety
///
/// Must only be called by the RDMA core, as `destroy_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_cq<T: Provider>(
    raw: *mut bindings::ib_cq,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The CQ is live, and the core sets this field once, when it allocates the CQ.
    if unsafe { (*raw).poll_ctx } == bindings::ib_poll_context_IB_POLL_SOFTIRQ {
        // `irq_poll_disable` returns as soon as `ib_poll_handler` has called `irq_poll_complete`,
        // but the handler arms the CQ after that. A softirq is an RCU read-side critical section.
        // SAFETY: The core lets `destroy_cq` sleep.
        unsafe { kernel::bindings::synchronize_rcu() };
    }
    // SAFETY: This is the core's last use of a CQ that `create_cq` put in its device's table: it
    // has cancelled its polling work, and no softirq that polled the CQ is still running.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().cqs.destroy(raw, &MaySleep::check());
    }
    0
}

/// # Safety
///
/// Must only be called by the RDMA core, as `poll_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn poll_cq<T: Provider<Cq: CompletionQueue<T>>>(
    raw: *mut bindings::ib_cq,
    count: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    from_result(|| {
        // SAFETY: The consumer passes a live CQ of a `Device<T>`, and room for `count` completions
        // that only this call uses.
        let (device, cq, mut out) = unsafe {
            let device = Device::<T>::from_raw((*raw).device);
            let out = Completions::new(raw, array, count.try_into()?);
            (device, &CqObject::<T>::get(raw).cq, out)
        };
        cq.poll(device, &mut out)?;
        Ok(c_int::try_from(out.filled)?)
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `req_notify_cq` of a `Device<T>`.
pub(crate) unsafe extern "C" fn req_notify_cq<T: Provider<Cq: CompletionQueue<T>>>(
    raw: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The consumer passes a live CQ of a `Device<T>`.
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
