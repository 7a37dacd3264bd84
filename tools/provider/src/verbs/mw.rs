// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows.

use super::{command::Message, object::Object, qp::Qp, request::Operation};
use crate::{
    errno::{self, EINVAL, Result, check},
    sys,
};
use ferrule_hw::{Access, Key, extended::WindowKind, sqe::Binding};
use std::ffi::c_int;

type Mw = Object<sys::ibv_mw, ()>;

/// The rights that a window can grant. Programs pass a region's others too, which mean nothing.
const RIGHTS: [(sys::ibv_access_flags, Access); 4] = [
    (sys::IBV_ACCESS_REMOTE_READ, Access::REMOTE_READ),
    (sys::IBV_ACCESS_REMOTE_WRITE, Access::REMOTE_WRITE),
    (sys::IBV_ACCESS_REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
    (sys::IBV_ACCESS_FLUSH_GLOBAL, Access::REMOTE_FLUSH),
];

/// The binding of `mw` under the tag of `key`.
///
/// # Safety
///
/// `mw` and the region of `to` are null or live.
pub(super) unsafe fn binding(
    mw: *const sys::ibv_mw,
    key: u32,
    to: &sys::ibv_mw_bind_info,
) -> Result<Binding> {
    // SAFETY: Each is null or live, and only a binding of the same window would change one.
    let (mw, region) = unsafe { (mw.as_ref().ok_or(EINVAL)?, to.mr.as_ref()) };
    let zero_based = to.mw_access_flags & sys::IBV_ACCESS_ZERO_BASED != 0;
    let kind = match mw.type_ {
        sys::IBV_MW_TYPE_1 if !zero_based => WindowKind::Type1,
        sys::IBV_MW_TYPE_2 => WindowKind::Type2,
        _ => return Err(EINVAL),
    };
    if region.is_none() && to.length != 0 {
        return Err(EINVAL);
    }
    let granted = (RIGHTS.iter()).filter(|(flag, _)| to.mw_access_flags & flag != 0);
    Ok(Binding {
        window: Key(mw.rkey),
        kind,
        tag: Key(key).tag(),
        region: Key(region.map_or(0, |region| region.lkey)),
        start: to.addr,
        length: to.length,
        access: granted.fold(Access::default(), |all, (_, right)| all | *right),
        zero_based,
    })
}

/// Gives `mw` the key that it will have once a binding with `tag`, which has been posted, has run.
///
/// # Safety
///
/// `mw` is live, and no other thread binds it.
pub(super) unsafe fn rekey(mw: *mut sys::ibv_mw, tag: u8) {
    // SAFETY: The caller vouches for the window.
    unsafe { (*mw).rkey = Key::new(Key((*mw).rkey).index(), tag).0 };
}

pub(super) unsafe extern "C" fn allocate(
    pd: *mut sys::ibv_pd,
    kind: sys::ibv_mw_type,
) -> *mut sys::ibv_mw {
    let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
    let init = |mw| {
        // The command has only a byte for it.
        if !matches!(kind, sys::IBV_MW_TYPE_1 | sys::IBV_MW_TYPE_2) {
            return Err(EINVAL);
        }
        // SAFETY: The verb's contract. The header is new, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_alloc_mw(
                pd,
                kind,
                mw,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })
    };
    errno::pointer(|| Mw::create(init))
}

pub(super) unsafe extern "C" fn deallocate(mw: *mut sys::ibv_mw) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, nothing uses the window.
    errno::status(|| unsafe { check(sys::ibv_cmd_dealloc_mw(mw)).map(|()| Mw::free(mw)) })
}

/// Posts the binding of a type 1 window, and gives the window the key that it will then have.
pub(super) unsafe extern "C" fn bind(
    header: *mut sys::ibv_qp,
    mw: *mut sys::ibv_mw,
    request: *mut sys::ibv_mw_bind,
) -> c_int {
    // SAFETY: The verb's contract.
    errno::status(|| unsafe {
        let (qp, request, old) = (Qp::of(header), &*request, Key((*mw).rkey));
        let key = Key::new(old.index(), old.tag().wrapping_add(1)).0;
        if (*mw).type_ != sys::IBV_MW_TYPE_1 {
            return Err(EINVAL);
        }
        let operation = Operation::Bind(binding(mw, key, &request.bind_info)?);
        let entry = qp.sender().entry(request.send_flags, operation)?;
        qp.queues
            .send(|queue, ring| Ok(queue.post(ring, request.wr_id, &entry)?))?;
        (*mw).rkey = key;
        Ok(())
    })
}
