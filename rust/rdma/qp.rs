// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs.

mod attributes;

pub use crate::caps::Capacity;
pub use attributes::{
    Attributes,
    Change,
    State, //
};

use crate::{
    details::DriverAttrs,
    device::{
        CqObject,
        Creator,
        QpData,
        QpObject,
        SrqObject, //
    },
    event::{
        self,
        Element,
        QpFilter, //
    },
    pd::PdObject,
    pending::{
        Order,
        PendingWrs, //
    },
    port::PORT,
    prelude::*,
    table::ObjectRef,
    user::{
        self,
        User, //
    },
    wr::{
        self,
        ReceiveRequests,
        SendRequests, //
    },
    Device,
    Provider, //
};
use kernel_ext::task::Waker;

/// The number of the general services queue pair.
const GSI_NUMBER: u32 = 1;
/// Queue pair numbers have 24 bits.
const MAX_NUMBER: u32 = 0xff_ffff;

c_enum! {
    /// A queue pair's transport service.
    pub enum Kind else EOPNOTSUPP {
        /// Queue pair 1, which carries connection management as datagrams.
        Gsi = ib_qp_type_IB_QPT_GSI,
        /// Reliable connection.
        Rc = ib_qp_type_IB_QPT_RC,
        /// Unreliable connection.
        Uc = ib_qp_type_IB_QPT_UC,
        /// Unreliable datagram.
        Ud = ib_qp_type_IB_QPT_UD,
    }
}

c_enum! {
    /// What happened to a queue pair, when no completion can say.
    pub enum Event else EINVAL {
        /// It failed, for a reason of its own.
        Fatal = ib_event_type_IB_EVENT_QP_FATAL,
        /// It failed, because its peer made an invalid request.
        InvalidRequest = ib_event_type_IB_EVENT_QP_REQ_ERR,
        /// It failed, because its peer violated a region's protection.
        AccessViolation = ib_event_type_IB_EVENT_QP_ACCESS_ERR,
        /// Its first packet came while it was in [`State::ReadyToReceive`].
        Established = ib_event_type_IB_EVENT_COMM_EST,
        /// It is in [`State::SendDrained`], and has nothing in flight any more.
        SendDrained = ib_event_type_IB_EVENT_SQ_DRAINED,
        /// It has failed, and takes no more requests from its shared receive queue.
        LastWqeReached = ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

/// What a consumer asks of a new queue pair.
pub struct Init<'a, T: Provider> {
    /// Its transport service.
    pub kind: Kind,
    /// Its domain.
    pub pd: &'a T::Pd,
    /// The queue for its send completions.
    pub send_cq: &'a T::Cq,
    /// The queue for its receive completions.
    pub receive_cq: &'a T::Cq,
    /// The queue from which it receives, if not its own. `capacity` then asks for no receives.
    pub srq: Option<&'a T::Srq>,
    /// Its least sizes. All but the inline data are within the device's limits.
    pub capacity: Capacity,
    /// On an iWARP device, what has its [job](crate::iw::Endpoint) run.
    pub waker: Option<&'a Waker>,
}

/// A queue pair.
pub trait QueuePair<T: Provider>: Send + Sync + Sized {
    /// Makes a queue pair in [`State::Reset`], or on iWARP in [`State::Init`].
    ///
    /// `user` is `None` for a kernel consumer.
    fn new(
        device: &T,
        init: &Init<'_, T>,
        user: Option<&User<'_, T>>,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Self, Error>>;

    /// Its number on the network, by which [`Device::qp`] finds it. It is asked once.
    ///
    /// Creation fails unless it is 1 for [`Kind::Gsi`], or else from 2 to 2^24 - 1.
    fn number(&self) -> u32;

    /// The sizes that it really has. It is asked once, and creation fails if they are too small.
    fn capacity(&self) -> Capacity;

    /// Changes it. Calls may overlap, so the driver checks `change` under its own lock.
    fn modify(&self, change: &Change, sleep: &MaySleep) -> Result;

    /// Its state, and its other attributes.
    fn query(&self, sleep: &MaySleep) -> Result<Attributes>;

    /// Posts a kernel consumer's send requests, by [`SendRequests::post_each`].
    fn post_send(&self, requests: &mut SendRequests<'_, T>) -> Result;

    /// Posts a kernel consumer's receive requests, by [`ReceiveRequests::post_each`].
    fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result;

    /// Adds what only the driver knows to `rdma -dd resource`.
    fn describe(&self, _details: &DriverAttrs, _sleep: &MaySleep) -> Result {
        Ok(())
    }
}

/// A queue pair that [`Device::qp`] found. Its destruction waits for the handle to go.
pub struct Handle<'a, T: Provider>(pub(crate) ObjectRef<'a, bindings::ib_qp, QpData<T>>);

impl<T: Provider> Device<T> {
    /// The queue pair called `number`. It may be called from an interrupt.
    pub fn qp(&self, number: u32) -> Option<Handle<'_, T>> {
        self.data().qps.find(number).map(Handle)
    }

    /// Its queue pairs. One that is made or destroyed meanwhile may be left out.
    pub fn qps(&self) -> impl Iterator<Item = Handle<'_, T>> {
        self.data().qps.iter().map(Handle)
    }
}

impl<T: Provider> Handle<'_, T> {
    /// Tells the consumer of an event. It may post before this returns.
    ///
    /// A kernel consumer hears of none before it has first modified the queue pair, and no consumer
    /// hears of [`Event::Established`] before RTR or after it has asked for ERR or RESET.
    pub fn report(&self, what: Event) {
        // SAFETY: The handle keeps the queue pair live, and the event is a queue pair's. The filter
        // passes it on only while what the consumer's handler uses exists.
        self.0.data().events.dispatch(what as u32, || unsafe {
            event::report(Element::Qp(self.0.as_raw()), self.0.number(), what as u32)
        });
    }
}

impl<T: Provider> core::ops::Deref for Handle<'_, T> {
    type Target = T::Qp;

    fn deref(&self) -> &T::Qp {
        &self.0.data().qp
    }
}

impl<'a, T: Provider + 'a> Init<'a, T> {
    /// # Safety
    ///
    /// `pd` and each queue in `raw` must be null, or objects of a `Device<T>` that are live for
    /// `'a`.
    unsafe fn from_raw(
        limits: &crate::Attributes,
        pd: *mut bindings::ib_pd,
        raw: &bindings::ib_qp_init_attr,
        waker: Option<&'a Waker>,
    ) -> Result<Self> {
        let kind = Kind::try_from(raw.qp_type)?;
        if raw.create_flags != 0 || !raw.rwq_ind_tbl.is_null() {
            return Err(EOPNOTSUPP);
        }
        let own_receives = |requested| if raw.srq.is_null() { requested } else { 0 };
        let capacity = Capacity {
            max_send_wr: raw.cap.max_send_wr,
            max_recv_wr: own_receives(raw.cap.max_recv_wr),
            max_send_sge: raw.cap.max_send_sge,
            max_recv_sge: own_receives(raw.cap.max_recv_sge),
            max_inline_data: raw.cap.max_inline_data,
        };
        if pd.is_null()
            || raw.send_cq.is_null()
            || raw.recv_cq.is_null()
            || capacity.max_send_wr.max(capacity.max_recv_wr) > limits.max_qp_wr
            || capacity.max_send_sge > limits.max_send_sge
            || capacity.max_recv_sge > limits.max_recv_sge
        {
            return Err(EINVAL);
        }
        // SAFETY: None that is used is null, so each is live, as the caller guarantees.
        let (pd, send_cq, receive_cq, srq) = unsafe {
            (
                PdObject::<T>::data(pd),
                &CqObject::<T>::get(raw.send_cq).cq,
                &CqObject::<T>::get(raw.recv_cq).cq,
                (!raw.srq.is_null()).then(|| &SrqObject::<T>::get(raw.srq).srq),
            )
        };
        Ok(Self {
            kind,
            pd,
            send_cq,
            receive_cq,
            srq,
            capacity,
            waker,
        })
    }
}

/// # Safety
///
/// Only for the core to call, as `create_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_qp<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the core's arguments.
    to_errno(|| unsafe { create_with::<T>(raw, attributes, udata, None) })
}

/// # Safety
///
/// The first three arguments must be those of `create_qp` of a `Device<T>`.
pub(crate) unsafe fn create_with<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
    waker: Option<&Waker>,
) -> Result {
    // SAFETY: The core has set the device, and holds the domain and the queues. It passes
    // attributes that only this call uses, and null or the command's udata.
    let (device, attributes, init, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let user = User::from_raw(device, udata);
        let init = Init::from_raw(
            &device.limits(user.as_ref()),
            (*raw).pd,
            &*attributes,
            waker,
        )?;
        (device, &mut *attributes, init, user)
    };
    let sleep = MaySleep::claim();
    let qp = T::Qp::new(device, &init, user.as_ref(), &sleep)?;
    let signal_all = attributes.sq_sig_type == bindings::ib_sig_type_IB_SIGNAL_ALL_WR;
    let (is_user, requested) = (user.is_some(), init.capacity);
    let is_gsi = init.kind == Kind::Gsi;
    let pending = |slots| PendingWrs::new(if is_user { 0 } else { slots }, Order::AsPosted);
    let qp = try_pin_init!(QpData::<T> {
        qp <- qp,
        // The core divides by these sizes, and indexes an array with the number of a MAD queue pair.
        capacity: Some(qp.capacity()).filter(|real| real.covers(&requested)).ok_or(EINVAL)?,
        number: match (is_gsi, qp.number()) {
            (true, number @ GSI_NUMBER) | (false, number @ 2..=MAX_NUMBER) => number,
            _ => Err(EINVAL)?,
        },
        // SAFETY: The core passes null or the command's udata.
        creator: unsafe { Creator::current(udata) },
        events <- QpFilter::new(is_user),
        sends <- pending(capacity.max_send_wr),
        receives <- pending(capacity.max_recv_wr),
        signal_all,
    });
    let finish = |data: &QpData<T>| {
        data.capacity.write_to(&mut attributes.cap);
        for cq in [attributes.send_cq, attributes.recv_cq] {
            // SAFETY: `Init::from_raw` has found that neither is null, and the core holds both.
            unsafe { CqObject::<T>::get(cq) }.events.set_in_use();
        }
        // SAFETY: This is the driver's field to set, and the queue pair is not yet shared.
        unsafe { (*raw).qp_num = data.number };
        data.number
    };
    // SAFETY: The core allocated `size_ib_qp` bytes, and calls `destroy_qp` before it frees them.
    unsafe { device.data().qps.create(raw, qp, finish) }
}

/// # Safety
///
/// Only for the core to call, as `modify_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn modify_qp<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes a queue pair of our device, and null or the command's udata. The
        // attributes that the mask names are set, and only those are read.
        let (limits, found, kind, attributes) = unsafe {
            user::no_udata_io(udata)?;
            let device = Device::<T>::from_raw((*raw).device);
            let limits = device.limits(User::from_raw(device, udata).as_ref());
            let found = device.qp((*raw).qp_num);
            (limits, found, (*raw).qp_type.try_into()?, &*attributes)
        };
        // `iw_cm_disconnect` holds no reference, so this one keeps the queue pair while we sleep.
        let found = found.filter(|qp| qp.0.as_raw() == raw).ok_or(EINVAL)?;
        let data = found.0.data();
        let change = Change::from_raw(attributes, mask, kind, limits.max_qp_rd_atom)?;
        data.events
            .modifying(change.target().map(|state| state as u32));
        data.qp.modify(&change, &MaySleep::claim())?;
        if change.target() == Some(State::Reset) {
            data.sends.clear();
            data.receives.clear();
        }
        Ok(())
    })
}

/// # Safety
///
/// Only for the core to call, as `query_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_qp<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    out: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The core passes a live queue pair of our device, and two places that only this call
    // uses. They are zeroed before a reference is made, which is valid for integers and pointers.
    let (data, out, init) = unsafe {
        out.write_bytes(0, 1);
        init.write_bytes(0, 1);
        ((*init).qp_type, (*init).srq) = ((*raw).qp_type, (*raw).srq);
        ((*init).send_cq, (*init).recv_cq) = ((*raw).send_cq, (*raw).recv_cq);
        (QpObject::<T>::get(raw), &mut *out, &mut *init)
    };
    (out.port_num, init.port_num) = (PORT, PORT);
    data.capacity.write_to(&mut out.cap);
    data.capacity.write_to(&mut init.cap);
    init.sq_sig_type = match data.signal_all {
        true => bindings::ib_sig_type_IB_SIGNAL_ALL_WR,
        false => bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
    };
    let attributes = data.qp.query(&MaySleep::claim());
    to_errno(|| attributes.map(|attributes| attributes.write_to(out)))
}

/// # Safety
///
/// Only for the core to call, as `fill_res_qp_entry` of a `Device<T>`.
pub(crate) unsafe extern "C" fn fill_res_qp_entry<T: Provider<Qp: QueuePair<T>>>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: The core passes its message and an object of our device. It stops tracking an object,
    // which waits for this call, before it destroys it.
    unsafe {
        let qp = &QpObject::<T>::get(raw).qp;
        DriverAttrs::fill(message, |details, sleep| qp.describe(details, sleep))
    }
}

/// # Safety
///
/// Only for the core to call, as `destroy_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_qp<T: Provider>(
    raw: *mut bindings::ib_qp,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a queue pair that `create_qp` put in its device's table.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().qps.destroy(raw, &MaySleep::claim());
    }
    0
}

/// # Safety
///
/// Only for `ib_post_send` to call, on a queue pair of a `Device<T>`.
pub(crate) unsafe extern "C" fn post_send<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The consumer passes a live queue pair, and requests that suit its type. They are the
    // kernel's own: posting is not among the commands that a device offers to processes.
    // `ib_post_send` always passes a place for the bad request.
    unsafe {
        let datagram = matches!(Kind::try_from((*raw).qp_type), Ok(Kind::Ud | Kind::Gsi));
        let data = QpObject::<T>::get(raw);
        let mut requests = SendRequests::new(first, &data.sends, datagram, data.signal_all);
        let result = data.qp.post_send(&mut requests);
        wr::finish_post(result, requests.unposted(), bad)
    }
}

/// # Safety
///
/// Only for `ib_post_recv` to call, on a queue pair of a `Device<T>`.
pub(crate) unsafe extern "C" fn post_recv<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a live queue pair, and valid requests. `ib_post_recv` always
    // passes a place for the bad request.
    unsafe {
        let data = QpObject::<T>::get(raw);
        let mut requests = ReceiveRequests::new(first, &data.receives);
        let result = data.qp.post_receive(&mut requests);
        wr::finish_post(result, requests.unposted(), bad)
    }
}
