// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs (QPs).

mod attributes;
mod init;

pub use crate::caps::Capacity;
pub use attributes::{
    Attributes,
    Change,
    State, //
};
pub use init::Init;

use crate::{
    details::DriverAttrs,
    device::{
        CqObject,
        Creator,
        QpData,
        QpObject, //
    },
    event::{
        self,
        Element,
        QpFilter, //
    },
    log::refuse,
    port,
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
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use kernel_ext::task::Waker;

/// The largest QP number. QP numbers have 24 bits.
const MAX_NUMBER: u32 = 0xff_ffff;

c_enum! {
    /// The transport service of a QP.
    ///
    /// Corresponds to the C `enum ib_qp_type`.
    #[doc(alias = "ib_qp_type")]
    pub enum Kind else EOPNOTSUPP {
        /// QP0, the subnet management interface of an InfiniBand port (`IB_QPT_SMI`).
        Smi = ib_qp_type_IB_QPT_SMI,
        /// QP1, the general services interface, which carries connection management MADs
        /// (`IB_QPT_GSI`).
        Gsi = ib_qp_type_IB_QPT_GSI,
        /// Reliable connection (`IB_QPT_RC`).
        Rc = ib_qp_type_IB_QPT_RC,
        /// Unreliable connection (`IB_QPT_UC`).
        Uc = ib_qp_type_IB_QPT_UC,
        /// Unreliable datagram (`IB_QPT_UD`).
        Ud = ib_qp_type_IB_QPT_UD,
        /// The initiator of an [extended reliable connection](crate::xrc) (`IB_QPT_XRC_INI`).
        XrcInitiator = ib_qp_type_IB_QPT_XRC_INI,
        /// The target of an extended reliable connection (`IB_QPT_XRC_TGT`).
        XrcTarget = ib_qp_type_IB_QPT_XRC_TGT,
    }
}

impl Kind {
    /// Returns whether QPs of this kind send and receive datagrams.
    #[inline]
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Smi | Self::Gsi | Self::Ud)
    }

    /// For an SMI QP or a GSI QP, returns the [number](QueuePair::number) that it must have on `port`.
    fn special_number(self, port: u32, ports: u32) -> Option<u32> {
        match self {
            Self::Gsi => Some(port),
            Self::Smi => Some(ports + port),
            _ => None,
        }
    }
}

c_enum! {
    /// An affiliated asynchronous event of a QP.
    ///
    /// Corresponds to the C `enum ib_event_type`.
    #[doc(alias = "ib_event_type")]
    pub enum Event else EINVAL {
        /// A local catastrophic error has moved the QP to the error state (`IB_EVENT_QP_FATAL`).
        Fatal = ib_event_type_IB_EVENT_QP_FATAL,
        /// An invalid request from the peer has moved the QP to the error state
        /// (`IB_EVENT_QP_REQ_ERR`).
        InvalidRequest = ib_event_type_IB_EVENT_QP_REQ_ERR,
        /// An access violation by the peer has moved the QP to the error state
        /// (`IB_EVENT_QP_ACCESS_ERR`).
        AccessViolation = ib_event_type_IB_EVENT_QP_ACCESS_ERR,
        /// The first packet has arrived while the QP is in [`State::ReadyToReceive`]
        /// (`IB_EVENT_COMM_EST`).
        Established = ib_event_type_IB_EVENT_COMM_EST,
        /// The QP is in [`State::SendDrained`], and no send WR is in progress any more
        /// (`IB_EVENT_SQ_DRAINED`).
        SendDrained = ib_event_type_IB_EVENT_SQ_DRAINED,
        /// The QP is in the error state, and takes no more WQEs from its SRQ
        /// (`IB_EVENT_QP_LAST_WQE_REACHED`).
        LastWqeReached = ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

/// The driver's data for a QP.
///
/// Corresponds to the C `struct ib_qp`.
///
/// # Examples
///
/// ```
/// use kernel::{new_mutex, sync::Mutex};
/// use kernel_ext::sync::MaySleep;
/// use rdma::{qp, user::User, wr, Provider};
///
/// /// A QP that tracks its attributes, and on which kernel consumers cannot post.
/// #[pin_data]
/// struct Qp {
///     capacity: qp::Capacity,
///     #[pin]
///     attributes: Mutex<qp::Attributes>,
/// }
///
/// impl<T: Provider> qp::QueuePair<T> for Qp {
///     fn new(
///         _: &T,
///         init: &qp::Init<'_, T>,
///         _: Option<&User<'_, T>>,
///         _: &MaySleep,
///     ) -> Result<impl PinInit<Self, Error>> {
///         Ok(try_pin_init!(Self {
///             capacity: init.capacity,
///             attributes <- new_mutex!(qp::Attributes::default()),
///         }))
///     }
///
///     fn number(&self) -> u32 {
///         2
///     }
///
///     fn capacity(&self) -> qp::Capacity {
///         self.capacity
///     }
///
///     fn modify(&self, change: &qp::Change, _: &MaySleep) -> Result {
///         let mut attributes = self.attributes.lock();
///         let current = attributes.state.unwrap_or(qp::State::Reset);
///         attributes.update(change.starting_from(current)?);
///         Ok(())
///     }
///
///     fn query(&self, _: &MaySleep) -> Result<qp::Attributes> {
///         Ok(*self.attributes.lock())
///     }
///
///     fn post_send(&self, _: &mut wr::SendRequests<'_, T>) -> Result {
///         Err(EOPNOTSUPP)
///     }
///
///     fn post_receive(&self, _: &mut wr::ReceiveRequests<'_>) -> Result {
///         Err(EOPNOTSUPP)
///     }
/// }
/// ```
#[doc(alias = "ib_qp")]
pub trait QueuePair<T: Provider>: Send + Sync + Sized {
    /// Creates a QP in [`State::Reset`], or on iWARP in [`State::Init`].
    ///
    /// `user` is `None` for a kernel consumer, whose QP needs [`Init::track_wrs`].
    fn new(
        device: &T,
        init: &Init<'_, T>,
        user: Option<&User<'_, T>>,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Self, Error>>;

    /// Returns the QP number, by which [`Device::qp`] finds the QP. It is called once.
    ///
    /// Creation fails unless the number of a [`Kind::Gsi`] QP is that of its port, and the number of
    /// any other QP is above those and below 2^24. On an InfiniBand device, the numbers of the
    /// [`Kind::Smi`] QPs follow those of the GSI QPs, and are reserved too. Consumers see these QPs as
    /// QP1 and QP0.
    fn number(&self) -> u32;

    /// Returns the actual sizes. It is called once, and creation fails if they are less than
    /// [`Init::capacity`].
    fn capacity(&self) -> Capacity;

    /// Modifies the QP. Calls may be concurrent, so the driver must validate `change` against the
    /// current state under its own lock.
    ///
    /// Corresponds to the C `ib_modify_qp`.
    fn modify(&self, change: &Change, sleep: &MaySleep) -> Result;

    /// Returns the current state and attributes.
    ///
    /// Corresponds to the C `ib_query_qp`.
    fn query(&self, sleep: &MaySleep) -> Result<Attributes>;

    /// Posts a kernel consumer's send WRs, using [`SendRequests::post_each`].
    ///
    /// Corresponds to the C `ib_post_send`.
    fn post_send(&self, requests: &mut SendRequests<'_, T>) -> Result;

    /// Posts a kernel consumer's receive WRs, using [`ReceiveRequests::post_each`].
    ///
    /// Corresponds to the C `ib_post_recv`.
    fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result;

    /// Adds driver-specific attributes to the output of `rdma -dd resource show qp`.
    fn describe(&self, _attrs: &DriverAttrs, _sleep: &MaySleep) -> Result {
        Ok(())
    }
}

/// A counted reference to a QP, from [`Device::qp`]. Destroying the QP waits until the handle is
/// dropped.
pub struct Handle<'a, T: Provider>(pub(crate) ObjectRef<'a, bindings::ib_qp, QpData<T>>);

impl<T: Provider> Device<T> {
    /// Looks up a QP by its number. It may be called from an interrupt.
    pub fn qp(&self, number: u32) -> Option<Handle<'_, T>> {
        self.data().qps.find(number).map(Handle)
    }

    /// Iterates over the device's QPs. A QP that is created or destroyed meanwhile may be skipped.
    pub fn qps(&self) -> impl Iterator<Item = Handle<'_, T>> {
        self.data().qps.iter().map(Handle)
    }
}

impl<T: Provider> Handle<'_, T> {
    /// Reports an asynchronous event to the consumer, whose handler may post WRs before this
    /// returns.
    ///
    /// A kernel consumer receives no event before it first modifies the QP. No consumer receives
    /// [`Event::Established`] before it has asked for RTR, or after it has asked for ERR or RESET.
    pub fn report(&self, event: Event) {
        // SAFETY: The handle keeps the QP live, and the event is a QP event. The filter passes it
        // on only while the objects that the consumer's handler uses exist.
        self.0.data().events.dispatch(event as u32, || unsafe {
            event::report(Element::Qp(self.0.as_raw()), self.0.number(), event as u32)
        });
    }
}

impl<T: Provider> core::ops::Deref for Handle<'_, T> {
    type Target = T::Qp;

    fn deref(&self) -> &T::Qp {
        &self.0.data().qp
    }
}

/// # Safety
///
/// Must only be called by the RDMA core, as `create_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_qp<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The arguments are the ones that the core passed to this callback.
    to_errno(|| unsafe { create_with::<T>(raw, attributes, udata, None) })
}

/// Creates a QP, and passes `waker` to the driver in [`Init::waker`].
///
/// # Safety
///
/// The first three arguments must be those of `create_qp` of a `Device<T>`.
pub(crate) unsafe fn create_with<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
    waker: Option<&Waker>,
) -> Result {
    // SAFETY: The core has set the device, and holds the PD, the CQs and the SRQ. It passes
    // attributes that only this call uses, and null or the command's udata.
    let (device, init, user) = unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let user = User::from_raw(device, udata);
        let limits = device.limits(user.as_ref());
        let init = Init::from_raw(&limits, raw, &*attributes, waker)?;
        (device, init, user)
    };
    let sleep = MaySleep::check();
    let qp = T::Qp::new(device, &init, user.as_ref(), &sleep)?;
    // SAFETY: Guaranteed by the safety requirements of this function.
    unsafe { publish(raw, attributes, udata, qp, Some(&init)) }
}

/// Initialises a new QP with the driver's data `qp`, and lets lookups find it. `init` is `None` for an
/// XRC target QP.
///
/// # Safety
///
/// The first three arguments must be those of `create_qp` of a `Device<T>`, from which `init` was made.
pub(crate) unsafe fn publish<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
    qp: impl PinInit<T::Qp, Error>,
    init: Option<&Init<'_, T>>,
) -> Result {
    // SAFETY: The core has set the device, and passes attributes that only this call uses.
    let (device, attributes) = unsafe { (Device::<T>::from_raw((*raw).device), &mut *attributes) };
    let signal_all = attributes.sq_sig_type == bindings::ib_sig_type_IB_SIGNAL_ALL_WR;
    let is_datagram = Kind::try_from(attributes.qp_type).is_ok_and(Kind::is_datagram);
    let (is_user, requested) = (
        !udata.is_null(),
        init.map_or(Capacity::default(), |init| init.capacity),
    );

    let port = init.map_or(port::Number::FIRST, |init| init.port).get();
    let ports = device.data().ports;
    let numbers = match init.and_then(|init| init.kind.special_number(port, ports)) {
        Some(number) => number..=number,
        None if device.is_infiniband() => 2 * ports + 1..=MAX_NUMBER,
        None => ports + 1..=MAX_NUMBER,
    };
    let qp = try_pin_init!(QpData::<T> {
        qp <- qp,
        // Both values are checked because the core divides by the sizes, and indexes an array with
        // the number of a MAD QP.
        capacity: Some(qp.capacity()).filter(|actual| actual.covers(&requested)).ok_or(EINVAL)?,
        number: Some(qp.number()).filter(|number| numbers.contains(number)).ok_or(EINVAL)?,
        port: Atomic::new(port),
        // SAFETY: The core passes null or the command's udata.
        creator: unsafe { Creator::current(udata) },
        events <- QpFilter::new(is_user),
        sends: init.and_then(|init| init.sends.take()),
        receives: init.and_then(|init| init.receives.take()),
        signal_all,
        is_datagram,
    });
    let finish = |data: &QpData<T>| {
        data.capacity.write_to(&mut attributes.cap);
        for cq in init.into_iter().flat_map(Init::raw_cqs) {
            // SAFETY: `Init::from_raw` has checked that neither CQ is null, and the core holds
            // both.
            unsafe { CqObject::<T>::get(cq) }.events.set_in_use();
        }
        // SAFETY: The driver sets this field, and the QP is not yet shared.
        unsafe { (*raw).qp_num = init.map_or(data.number, |init| init.qp_num(data.number)) };
        data.number
    };
    // SAFETY: The core allocated `size_ib_qp` bytes, and calls `destroy_qp` before it frees them.
    unsafe { device.data().qps.create(raw, qp, finish) }?;
    // SAFETY: The QP is live, and cannot be destroyed before this function has returned.
    let data = unsafe { QpObject::<T>::get(raw) };
    data.fifos().for_each(|fifo| fifo.restart());
    Ok(())
}

/// # Safety
///
/// Must only be called by the RDMA core, as `modify_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn modify_qp<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes a QP of a `Device<T>`, and null or the command's udata. The
        // attributes that the mask names are set, and only those are read.
        let (device, limits, handle, kind, attributes) = unsafe {
            user::no_udata_io(udata)?;
            let device = Device::<T>::from_raw((*raw).device);
            let limits = device.limits(User::from_raw(device, udata).as_ref());
            let kind = Kind::try_from((*raw).qp_type)?;
            let special = kind.special_number((*raw).port, device.data().ports);
            let handle = device.qp(special.unwrap_or((*raw).qp_num));
            (device, limits, handle, kind, &*attributes)
        };
        // `iw_cm_disconnect` holds no reference to the QP, so this one keeps it live while the
        // driver sleeps.
        let handle = handle.filter(|qp| qp.0.as_raw() == raw).ok_or(EINVAL)?;
        let data = handle.0.data();
        let (_, pkeys) = device.table_lengths(port::Number::FIRST);
        let change = Change::from_raw(attributes, mask, kind, limits.max_qp_rd_atom, pkeys)?;
        let port = change
            .port()
            .map_or(data.port.load(Relaxed), port::Number::get);
        let ports = device.data().ports;
        if port > ports
            || kind
                .special_number(port, ports)
                .is_some_and(|it| it != data.number)
        {
            return Err(refuse(EINVAL, fmt!("this QP cannot use port {port}")));
        }
        data.events
            .modifying(change.target().map(|state| state as u32));
        data.qp.modify(&change, &MaySleep::check())?;
        data.port.store(port, Relaxed);
        for fifo in data.fifos() {
            fifo.set_port(port);
            if change.target() == Some(State::Reset) {
                fifo.restart();
            }
        }
        Ok(())
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `query_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_qp<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    out: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The core passes a live QP of a `Device<T>`, and two output structures that only this
    // call uses. They are zeroed before a reference is made, which is valid for integers and
    // pointers.
    let (data, out, init) = unsafe {
        out.write_bytes(0, 1);
        init.write_bytes(0, 1);
        ((*init).qp_type, (*init).srq) = ((*raw).qp_type, (*raw).srq);
        ((*init).send_cq, (*init).recv_cq) = ((*raw).send_cq, (*raw).recv_cq);
        (QpObject::<T>::get(raw), &mut *out, &mut *init)
    };
    out.port_num = data.port.load(Relaxed);
    init.port_num = out.port_num;
    data.capacity.write_to(&mut out.cap);
    data.capacity.write_to(&mut init.cap);
    init.sq_sig_type = match data.signal_all {
        true => bindings::ib_sig_type_IB_SIGNAL_ALL_WR,
        false => bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
    };
    let attributes = data.qp.query(&MaySleep::check());
    to_errno(|| attributes.map(|attributes| attributes.write_to(out)))
}

/// # Safety
///
/// Must only be called by the RDMA core, as `fill_res_qp_entry` of a `Device<T>`.
pub(crate) unsafe extern "C" fn fill_res_qp_entry<T: Provider<Qp: QueuePair<T>>>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: The core passes its netlink message and an object of a `Device<T>`. It removes an
    // object from restrack, which waits for this call, before it destroys the object.
    unsafe {
        let qp = &QpObject::<T>::get(raw).qp;
        DriverAttrs::fill(message, |attrs, sleep| qp.describe(attrs, sleep))
    }
}

/// # Safety
///
/// Must only be called by the RDMA core, as `destroy_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_qp<T: Provider>(
    raw: *mut bindings::ib_qp,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the core's last use of a QP that `create_qp` put in its device's table.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        device.data().qps.destroy(raw, &MaySleep::check());
    }
    0
}

/// # Safety
///
/// Must only be called by `ib_post_send`, on a QP of a `Device<T>`.
pub(crate) unsafe extern "C" fn post_send<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The consumer passes a live QP, and WRs that suit its type. The WRs come from the
    // kernel, because `uverbs_cmd_mask` does not let a process post. `ib_post_send` never passes a
    // null `bad`.
    unsafe {
        let data = QpObject::<T>::get(raw);
        let mut requests = SendRequests::new(first, data);
        let result = data.qp.post_send(&mut requests);
        wr::finish_post(result, requests.unposted(), bad)
    }
}

/// # Safety
///
/// Must only be called by `ib_post_recv`, on a QP of a `Device<T>`.
pub(crate) unsafe extern "C" fn post_recv<T: Provider<Qp: QueuePair<T>>>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a live QP and valid WRs. `ib_post_recv` never passes a null
    // `bad`.
    unsafe {
        let data = QpObject::<T>::get(raw);
        let mut requests = ReceiveRequests::new(first, data.receives.as_ref());
        let result = data.qp.post_receive(&mut requests);
        wr::finish_post(result, requests.unposted(), bad)
    }
}
