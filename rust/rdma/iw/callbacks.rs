// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The operations that an iWARP device has, or has in another form.

use super::{
    id::Id,
    Accept,
    Call,
    Connect,
    Endpoint,
    IrdOrd,
    Listen,
    Manager,
    RequestId,
    MAX_PRIVATE_DATA, //
};
use crate::{
    device::{
        QpData,
        QpObject, //
    },
    object::Object,
    prelude::*,
    qp,
    table::ObjectRef,
    Device, //
};
use core::{
    cell::Cell,
    net::SocketAddr,
    ptr, //
};
use kernel::static_lock_class;
use kernel_ext::{
    task::Runner,
    tcp::{
        address,
        AddressPair,
        SocketFactory, //
    }, //
};

/// A queue pair, followed by the runner of its job.
pub(crate) type EndpointObject<T> = Object<QpObject<T>, Runner>;

/// # Safety
///
/// Only for the core to call, as `create_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_qp<T: Manager>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let (outer, class) = (raw.cast::<QpObject<T>>(), static_lock_class!());
    // SAFETY: The core allocated an `EndpointObject<T>`, which starts with a `QpObject<T>`. If this
    // succeeds it calls `destroy_qp`, which drops the runner before the queue pair.
    to_errno(|| unsafe {
        let scope = &Device::<T>::from_raw((*raw).device).data().scope;
        EndpointObject::<T>::init(outer, Runner::new(scope, class))?;
        let runner = EndpointObject::<T>::data(outer);
        qp::create_with::<T>(raw, attributes, udata, Some(runner.waker()))
            .inspect(|()| runner.start(&QpObject::<T>::get(raw).qp))
            .inspect_err(|_| EndpointObject::<T>::destroy(outer))
    })
}

/// # Safety
///
/// Only for the core to call, as `destroy_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_qp<T: Manager>(
    raw: *mut bindings::ib_qp,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    let sleep = MaySleep::claim();
    // SAFETY: This is the consumer's last use of a queue pair that `create_qp` made. The counts of
    // `iw_cm` have gone once it is retired, and nothing else uses the runner.
    unsafe {
        let table = &Device::<T>::from_raw((*raw).device).data().qps;
        table.retire_with(raw, |data| data.qp.abandon(&sleep), &sleep);
        EndpointObject::<T>::destroy(raw.cast());
        table.destroy(raw, &sleep);
    }
    0
}

/// Finds a queue pair, and takes the count that the core goes on to ask of [`iw_add_ref`]. Taken only
/// then, it could come after the queue pair's destruction.
///
/// # Safety
///
/// Only for the core to call, as `iw_get_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_get_qp<T: Manager>(
    device: *mut bindings::ib_device,
    number: c_int,
) -> *mut bindings::ib_qp {
    // SAFETY: The core passes our device.
    let found = unsafe { Device::<T>::from_raw(device) }.qp(number as u32);
    found.map_or(ptr::null_mut(), |qp| qp.0.into_raw())
}

/// `iw_add_ref`, which the core calls once for each result of [`iw_get_qp`], and at no other time.
pub(crate) extern "C" fn iw_add_ref(_raw: *mut bindings::ib_qp) {}

/// # Safety
///
/// Only for the core to call, as `iw_rem_ref` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_rem_ref<T: Manager>(raw: *mut bindings::ib_qp) {
    // SAFETY: The core gives up the count that `iw_get_qp` took.
    drop(unsafe { ObjectRef::<_, QpData<T>>::from_raw(raw) });
}

/// # Safety
///
/// `data` must be null, or valid for `length` bytes during `'a`.
unsafe fn private_data<'a>(data: *const c_void, length: usize) -> Result<&'a [u8]> {
    match length {
        0 => Ok(&[]),
        _ if data.is_null() || length > MAX_PRIVATE_DATA => Err(EINVAL),
        // SAFETY: It is not null, so the caller guarantees the rest.
        _ => Ok(unsafe { core::slice::from_raw_parts(data.cast(), length) }),
    }
}

/// Returns a factory for sockets on the network device that `device` is paired with.
fn socket_factory<T: Manager>(device: &Device<T>, tos: u8) -> Result<SocketFactory> {
    SocketFactory::new(&*device.netdev().ok_or(ENODEV)?, tos)
}

/// Checks a call to connect or to accept, and has `body` make it.
///
/// # Safety
///
/// The arguments must be those of such a call, on a `Device<T>`.
unsafe fn call<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    parameters: *const bindings::iw_cm_conn_param,
    body: impl for<'a> FnOnce(&Device<T>, &T::Qp, Call<'a>, IrdOrd, &'a [u8]) -> Result,
) -> Result {
    // SAFETY: The core passes a valid identifier of our device, and valid parameters.
    let (device, id, parameters, data) = unsafe {
        let parameters = &*parameters;
        let data = private_data(parameters.private_data, parameters.private_data_len.into())?;
        (
            Device::<T>::from_raw((*raw).device),
            Id::get(raw),
            parameters,
            data,
        )
    };
    if parameters.ird.max(parameters.ord) > device.limits(None).max_qp_rd_atom.into() {
        return Err(EINVAL);
    }
    let ird_ord = IrdOrd {
        ird: parameters.ird.try_into()?,
        ord: parameters.ord.try_into()?,
    };
    let qp = device.qp(parameters.qpn).ok_or(EINVAL)?;
    if !qp.0.data().creator.is_current() {
        return Err(EPERM);
    }
    let committed = &Cell::new(false);
    let result = body(device, &qp, Call { id, committed }, ird_ord, data);
    match committed.get() {
        true => Ok(()),
        false => result.and(Err(EINVAL)),
    }
}

/// # Safety
///
/// Only for the core to call, as `iw_connect` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_connect<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
) -> c_int {
    to_errno(|| {
        // SAFETY: The identifier is valid, and these fields do not change before its first event.
        let (local, remote, tos) =
            unsafe { (&(*raw).m_local_addr, &(*raw).m_remote_addr, (*raw).tos) };
        let (mut local, remote) = (address::from_raw(local)?, address::from_raw(remote)?);
        match (&mut local, remote) {
            (SocketAddr::V4(_), SocketAddr::V4(_)) => {}
            // rdma_cm may know the interface of a link-local address only from the peer's.
            (SocketAddr::V6(local), SocketAddr::V6(remote)) => {
                local.set_scope_id(local.scope_id().max(remote.scope_id()));
            }
            _ => return Err(EAFNOSUPPORT),
        }
        // SAFETY: These are the core's arguments.
        unsafe {
            call::<T>(
                raw,
                parameters,
                |device, qp, call, ird_ord, private_data| {
                    let call = Connect {
                        call,
                        sockets: socket_factory(device, tos)?,
                        addresses: AddressPair { local, remote },
                        ird_ord,
                        private_data,
                    };
                    qp.connect(device, call, &MaySleep::claim())
                },
            )
        }
    })
}

/// Takes the ticket of a request, so that only its first answer has one.
///
/// # Safety
///
/// `raw` must be a valid identifier that the core made for a request, and is answering.
unsafe fn take_request_id(raw: *mut bindings::iw_cm_id) -> Result<RequestId> {
    // SAFETY: The field is the driver's. A kernel consumer answers on one thread at a time, and
    // ucma's mutex keeps a process's answers apart.
    let request_id = unsafe { (&raw mut (*raw).provider_data).replace(ptr::null_mut()) };
    RequestId::new(request_id.addr()).ok_or(EINVAL)
}

/// # Safety
///
/// Only for the core to call, as `iw_accept` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_accept<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
) -> c_int {
    to_errno(|| {
        let sleep = MaySleep::claim();
        // SAFETY: The core is answering a request to our device.
        let (device, request_id) =
            unsafe { (Device::<T>::from_raw((*raw).device), take_request_id(raw)?) };
        // SAFETY: These are the core's arguments.
        let result = unsafe {
            call::<T>(
                raw,
                parameters,
                |device, qp, call, ird_ord, private_data| {
                    let call = Accept {
                        call,
                        request_id,
                        ird_ord,
                        private_data,
                    };
                    qp.accept(device, call, &sleep)
                },
            )
        };
        // The core takes a failure as the answer, and rejects nothing afterwards.
        result.inspect_err(|_| _ = device.reject(request_id, &[], &sleep))
    })
}

/// # Safety
///
/// Only for the core to call, as `iw_reject` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_reject<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    data: *const c_void,
    length: u8,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core is answering a request to our device, with that much data.
        let (device, request_id, data) = unsafe {
            let device = Device::<T>::from_raw((*raw).device);
            (
                device,
                take_request_id(raw)?,
                private_data(data, length.into()),
            )
        };
        device.reject(request_id, data.unwrap_or(&[]), &MaySleep::claim())
    })
}

/// # Safety
///
/// Only for the core to call, as `iw_create_listen` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_create_listen<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    backlog: c_int,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes a valid identifier of our device.
        let (device, call) = unsafe {
            let device = Device::<T>::from_raw((*raw).device);
            let call = Listen {
                id: Id::get(raw),
                sockets: socket_factory(device, (*raw).tos)?,
                local: address::from_raw(&(*raw).m_local_addr)?,
                v6_only: bindings::iw_cm_id_afonly(raw),
                backlog: backlog.try_into()?,
            };
            (device, call)
        };
        // rdma_cm has every device listen for a wildcard or a loopback address, in whichever
        // namespace, and gives up if one fails. It would drop all that these found.
        let ip = call.local.ip();
        if ip.is_loopback() || (ip.is_unspecified() && !call.sockets.admits_current()) {
            return Ok(());
        }
        let listener = KBox::new(device.listen(call, &MaySleep::claim())?, GFP_KERNEL)?;
        // SAFETY: The field is the driver's, and the core calls `iw_destroy_listen` later.
        unsafe { (*raw).provider_data = KBox::into_raw(listener).cast() };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core to call, as `iw_destroy_listen` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_destroy_listen<T: Manager>(
    raw: *mut bindings::iw_cm_id,
) -> c_int {
    // SAFETY: The identifier is valid, and the field is null or what `iw_create_listen` put there.
    unsafe {
        let listener = (&raw mut (*raw).provider_data).replace(ptr::null_mut());
        if !listener.is_null() {
            drop(KBox::<T::Listener>::from_raw(listener.cast()));
        }
    }
    0
}
