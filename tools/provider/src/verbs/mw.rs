// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs for memory windows (MWs).

use super::{
    command::{Message, execute},
    object::Object,
};
use crate::{
    errno::{self, EINVAL, Result, check},
    sys,
};
use ferrule_hw::{Access, Key, extended::MwType, sqe::MwBind};
use std::ffi::c_int;

type Mw = Object<sys::ibv_mw, ()>;

/// The access flags that an MW can grant. Applications also pass flags that apply only to MRs, and
/// those are ignored.
const RIGHTS: [(sys::ibv_access_flags, Access); 4] = [
    (sys::IBV_ACCESS_REMOTE_READ, Access::REMOTE_READ),
    (sys::IBV_ACCESS_REMOTE_WRITE, Access::REMOTE_WRITE),
    (sys::IBV_ACCESS_REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
    (sys::IBV_ACCESS_FLUSH_GLOBAL, Access::REMOTE_FLUSH),
];

/// Validates a bind of `mw`, and returns its WQE parameters. The MW's new key gets the tag of
/// `key`.
///
/// # Safety
///
/// `mw` and the MR in `to` must each be null or live.
pub(super) unsafe fn binding(
    mw: *const sys::ibv_mw,
    key: u32,
    to: &sys::ibv_mw_bind_info,
) -> Result<MwBind> {
    // SAFETY: Each pointer is null or live, and only another bind of the same MW would modify its
    // target.
    let (mw, region) = unsafe { (mw.as_ref().ok_or(EINVAL)?, to.mr.as_ref()) };
    let zero_based = to.mw_access_flags & sys::IBV_ACCESS_ZERO_BASED != 0;
    let kind = match mw.type_ {
        sys::IBV_MW_TYPE_1 if !zero_based => MwType::Type1,
        sys::IBV_MW_TYPE_2 => MwType::Type2,
        _ => return Err(EINVAL),
    };
    if region.is_none() && to.length != 0 {
        return Err(EINVAL);
    }
    let granted = (RIGHTS.iter()).filter(|(flag, _)| to.mw_access_flags & flag != 0);
    Ok(MwBind {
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

/// Updates the `rkey` of `mw` after a bind with `tag` has been posted.
///
/// # Safety
///
/// `mw` must be live, and no other thread may be binding it.
pub(super) unsafe fn update_rkey(mw: *mut sys::ibv_mw, tag: u8) {
    // SAFETY: The caller guarantees that `mw` is live and that no other thread writes to it.
    unsafe { (*mw).rkey = Key::new(Key((*mw).rkey).index(), tag).0 };
}

pub(super) unsafe extern "C" fn allocate(
    pd: *mut sys::ibv_pd,
    kind: sys::ibv_mw_type,
) -> *mut sys::ibv_mw {
    let init = |mw| {
        // Validate the type here, because the uverbs command truncates it to one byte.
        if !matches!(kind, sys::IBV_MW_TYPE_1 | sys::IBV_MW_TYPE_2) {
            return Err(EINVAL);
        }
        // SAFETY: The caller upholds the verb's contract. The C structure is newly allocated.
        unsafe { execute!(ibv_cmd_alloc_mw(pd, kind, mw)) }
    };
    errno::pointer(|| Mw::create(init))
}

pub(super) unsafe extern "C" fn deallocate(mw: *mut sys::ibv_mw) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Nothing uses the MW once the driver has
    // deallocated it.
    errno::status(|| unsafe { check(sys::ibv_cmd_dealloc_mw(mw)).map(|()| Mw::free(mw)) })
}
