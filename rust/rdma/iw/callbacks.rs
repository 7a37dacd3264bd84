// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The callbacks of `struct ib_device_ops` that are specific to iWARP.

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

/// An iWARP QP: the ordinary QP object, followed by the work item that runs its job.
pub(crate) type EndpointObject<T> = Object<QpObject<T>, Runner>;

/// # Safety
///
/// Must only be called by the RDMA core, as `create_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn create_qp<T: Manager>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let (outer, class) = (raw.cast::<QpObject<T>>(), static_lock_class!());
    // SAFETY: The core allocated an `EndpointObject<T>`, which starts with a `QpObject<T>`. If this
    // succeeds it calls `destroy_qp`, which drops the runner before the QP.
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
/// Must only be called by the RDMA core, as `destroy_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn destroy_qp<T: Manager>(
    raw: *mut bindings::ib_qp,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    let sleep = MaySleep::check();
    let abandon = |data: &QpData<T>| {
        // Ending the connection flushes the QP, but the consumer no longer expects completions.
        data.fifos().for_each(|fifo| fifo.stop());
        data.qp.abandon(&sleep);
    };
    // SAFETY: This is the consumer's last use of a QP that `create_qp` made. Once the QP is
    // unpublished, `iw_cm` has dropped its references, and nothing else uses the runner.
    unsafe {
        let table = &Device::<T>::from_raw((*raw).device).data().qps;
        table.unpublish(raw, abandon, &sleep);
        EndpointObject::<T>::destroy(raw.cast());
        table.destroy(raw, &sleep);
    }
    0
}

/// Looks up a QP, and takes the reference that the core then asks for with [`iw_add_ref`]. If the
/// reference were taken only then, the QP could be destroyed in between.
///
/// # Safety
///
/// Must only be called by the RDMA core, as `iw_get_qp` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_get_qp<T: Manager>(
    device: *mut bindings::ib_device,
    number: c_int,
) -> *mut bindings::ib_qp {
    // SAFETY: The core passes a `Device<T>`.
    let handle = unsafe { Device::<T>::from_raw(device) }.qp(number as u32);
    handle.map_or(ptr::null_mut(), |qp| qp.0.into_raw())
}

/// Does nothing, because [`iw_get_qp`] has taken the reference. The core calls this once for each
/// QP that `iw_get_qp` returns, and at no other time.
pub(crate) extern "C" fn iw_add_ref(_raw: *mut bindings::ib_qp) {}

/// # Safety
///
/// Must only be called by the RDMA core, as `iw_rem_ref` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_rem_ref<T: Manager>(raw: *mut bindings::ib_qp) {
    // SAFETY: The core gives up the reference that `iw_get_qp` took.
    drop(unsafe { ObjectRef::<_, QpData<T>>::from_raw(raw) });
}

/// Returns a consumer's private data as a slice, or fails with `EINVAL` if it is missing or too
/// long.
///
/// # Safety
///
/// `data` must be null, or valid for `length` bytes during `'a`.
unsafe fn private_data<'a>(data: *const c_void, length: usize) -> Result<&'a [u8]> {
    match length {
        0 => Ok(&[]),
        _ if data.is_null() || length > MAX_PRIVATE_DATA => Err(EINVAL),
        // SAFETY: `data` is not null, so the caller guarantees that it is valid for `length` bytes.
        _ => Ok(unsafe { core::slice::from_raw_parts(data.cast(), length) }),
    }
}

/// Returns a factory for sockets on the network device that `device` is paired with.
fn socket_factory<T: Manager>(device: &Device<T>, tos: u8) -> Result<SocketFactory> {
    SocketFactory::new(
        &*device.netdev(crate::port::Number::FIRST).ok_or(ENODEV)?,
        tos,
    )
}

/// Validates a call to connect or to accept, and runs `body`. The call succeeds exactly if `body`
/// commits it.
///
/// # Safety
///
/// `raw` and `parameters` must be the arguments of `iw_connect` or `iw_accept` of a `Device<T>`.
unsafe fn call<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    parameters: *const bindings::iw_cm_conn_param,
    body: impl for<'a> FnOnce(&Device<T>, &T::Qp, Call<'a>, IrdOrd, &'a [u8]) -> Result,
) -> Result {
    // SAFETY: The core passes a valid `iw_cm_id` of a `Device<T>`, and valid parameters.
    let (device, id, parameters, data) = unsafe {
        let parameters = &*parameters;
        let data = private_data(parameters.private_data, parameters.private_data_len.into())?;
        let device = Device::<T>::from_raw((*raw).device);
        (device, Id::get(raw), parameters, data)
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
/// Must only be called by the RDMA core, as `iw_connect` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_connect<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
) -> c_int {
    to_errno(|| {
        // SAFETY: The `iw_cm_id` is valid, and these fields do not change before its first event.
        let (local, remote, tos) =
            unsafe { (&(*raw).m_local_addr, &(*raw).m_remote_addr, (*raw).tos) };
        let (mut local, remote) = (address::from_raw(local)?, address::from_raw(remote)?);
        match (&mut local, remote) {
            (SocketAddr::V4(_), SocketAddr::V4(_)) => {}
            // For link-local addresses, rdma_cm may have set the scope ID only in the peer's
            // address.
            (SocketAddr::V6(local), SocketAddr::V6(remote)) => {
                local.set_scope_id(local.scope_id().max(remote.scope_id()));
            }
            _ => return Err(EAFNOSUPPORT),
        }
        // SAFETY: The arguments are the ones that the core passed to this callback.
        unsafe {
            call::<T>(raw, parameters, |device, qp, call, ird_ord, data| {
                let call = Connect {
                    call,
                    sockets: socket_factory(device, tos)?,
                    addresses: AddressPair { local, remote },
                    ird_ord,
                    private_data: data,
                };
                qp.connect(device, call, &MaySleep::check())
            })
        }
    })
}

/// Takes the request ID out of `provider_data`, so that a second accept or reject fails.
///
/// # Safety
///
/// `raw` must be a valid `iw_cm_id` that the core created for a connection request, and that it is
/// now accepting or rejecting.
unsafe fn take_request_id(raw: *mut bindings::iw_cm_id) -> Result<RequestId> {
    // SAFETY: `provider_data` belongs to the driver. A kernel consumer accepts or rejects on one
    // thread at a time, and ucma's mutex serialises a process's calls.
    let request_id = unsafe { (&raw mut (*raw).provider_data).replace(ptr::null_mut()) };
    RequestId::new(request_id.addr()).ok_or(EINVAL)
}

/// # Safety
///
/// Must only be called by the RDMA core, as `iw_accept` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_accept<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    parameters: *mut bindings::iw_cm_conn_param,
) -> c_int {
    to_errno(|| {
        let sleep = MaySleep::check();
        // SAFETY: The core is accepting a connection request to a `Device<T>`.
        let (device, request_id) =
            unsafe { (Device::<T>::from_raw((*raw).device), take_request_id(raw)?) };
        // SAFETY: The arguments are the ones that the core passed to this callback.
        let result = unsafe {
            call::<T>(raw, parameters, |device, qp, call, ird_ord, data| {
                let call = Accept {
                    call,
                    request_id,
                    ird_ord,
                    private_data: data,
                };
                qp.accept(device, call, &sleep)
            })
        };
        // The core does not call `iw_reject` after a failed accept, so the peer is rejected here.
        result.inspect_err(|_| _ = device.reject(request_id, &[], &sleep))
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `iw_reject` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_reject<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    data: *const c_void,
    length: u8,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core is rejecting a request to a `Device<T>`, and `data` has `length` bytes.
        let (device, request_id, data) = unsafe {
            let device = Device::<T>::from_raw((*raw).device);
            let data = private_data(data, length.into());
            (device, take_request_id(raw)?, data)
        };
        device.reject(request_id, data.unwrap_or(&[]), &MaySleep::check())
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `iw_create_listen` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_create_listen<T: Manager>(
    raw: *mut bindings::iw_cm_id,
    backlog: c_int,
) -> c_int {
    to_errno(|| {
        // SAFETY: The core passes a valid `iw_cm_id` of a `Device<T>`.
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
        // For a wildcard or loopback address, rdma_cm listens on every device in every namespace,
        // and fails if any device does. rdma_cm would drop every request that arrived on such a
        // listener, so the call succeeds without opening a socket.
        let ip = call.local.ip();
        if ip.is_loopback() || (ip.is_unspecified() && !call.sockets.admits_current()) {
            return Ok(());
        }
        let listener = KBox::new(device.listen(call, &MaySleep::check())?, GFP_KERNEL)?;
        // SAFETY: `provider_data` belongs to the driver, and the core calls `iw_destroy_listen`
        // later.
        unsafe { (*raw).provider_data = KBox::into_raw(listener).cast() };
        Ok(())
    })
}

/// # Safety
///
/// Must only be called by the RDMA core, as `iw_destroy_listen` of a `Device<T>`.
pub(crate) unsafe extern "C" fn iw_destroy_listen<T: Manager>(
    raw: *mut bindings::iw_cm_id,
) -> c_int {
    // SAFETY: The `iw_cm_id` is valid, and the field is null or what `iw_create_listen` put there.
    unsafe {
        let listener = (&raw mut (*raw).provider_data).replace(ptr::null_mut());
        if !listener.is_null() {
            drop(KBox::<T::Listener>::from_raw(listener.cast()));
        }
    }
    0
}
