// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues. [`post`](super::post) has the requests.

use super::{
    command::Message,
    context::Context,
    object::Object,
    pd::{self, Placement},
};
use crate::{
    errno::{self, EINVAL, EOPNOTSUPP, EPROTO, Result, check},
    queue::SharedQueue,
    sys,
    users::Users,
};
use std::ffi::c_int;

pub(super) type SrqObject<'ctx> = Object<sys::ibv_srq, Srq<'ctx>>;

/// A shared receive queue.
pub(super) struct Srq<'ctx> {
    pub(super) queue: SharedQueue<'ctx>,
    /// Its queue pairs.
    pub(super) users: Users,
    pub(super) _placement: Placement<'ctx>,
}

pub(super) unsafe extern "C" fn create(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_srq_init_attr,
) -> *mut sys::ibv_srq {
    // SAFETY: The verb's contract.
    let (context, placement, requests, elements) = unsafe {
        let (requests, elements) = ((*attributes).attr.max_wr, (*attributes).attr.max_sge);
        (
            Context::of((*pd).context),
            Placement::of(pd),
            requests,
            elements,
        )
    };
    let init = |header| {
        let (geometry, granted) = context.limits.shared(requests, elements)?;
        let queue = SharedQueue::new(&context.doorbells, geometry, placement.allocator)?;
        let mut made = sys::ibv_srq_init_attr {
            attr: granted,
            ..Default::default()
        };
        let mut command = Message::new(queue.request()?.encode());
        let mut reply = Message::<_, 0>::reply();
        // SAFETY: The verb's contract. The header is new, and each buffer goes with its size. If
        // the driver's queue is of no use, nothing else knows of it.
        unsafe {
            check(sys::ibv_cmd_create_srq(
                pd,
                header,
                &mut made,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            ))?;
            if (made.attr.max_wr, made.attr.max_sge) != (granted.max_wr, granted.max_sge) {
                sys::ibv_cmd_destroy_srq(header);
                return Err(EPROTO);
            }
            (*attributes).attr.max_wr = granted.max_wr;
            (*attributes).attr.max_sge = granted.max_sge;
            ((*header).srq_context, (*header).pd) = ((*attributes).srq_context, pd);
        }
        Ok(Srq {
            queue,
            users: Users::default(),
            _placement: placement,
        })
    };
    errno::pointer(|| SrqObject::create(init))
}

/// Creates a basic queue, which has no use for a completion queue or an XRC domain.
pub(super) unsafe extern "C" fn create_extended(
    context: *mut sys::ibv_context,
    attributes: *mut sys::ibv_srq_init_attr_ex,
) -> *mut sys::ibv_srq {
    // SAFETY: The verb's contract: the attributes have the fields that their mask names.
    let domain = || unsafe {
        let mask = (*attributes).comp_mask;
        let typed = mask & sys::IBV_SRQ_INIT_ATTR_TYPE != 0;
        if mask >= sys::IBV_SRQ_INIT_ATTR_TM
            || (typed && (*attributes).srq_type != sys::IBV_SRQT_BASIC)
        {
            return Err(EOPNOTSUPP);
        }
        let named = mask & sys::IBV_SRQ_INIT_ATTR_PD != 0 && pd::belongs((*attributes).pd, context);
        named.then(|| (*attributes).pd).ok_or(EINVAL)
    };
    // SAFETY: The domain is this provider's, and the attributes start with the original ones.
    errno::pointer(|| Ok(unsafe { create(domain()?, attributes.cast()) }))
}

pub(super) unsafe extern "C" fn destroy(header: *mut sys::ibv_srq) -> c_int {
    // SAFETY: The verb's contract. Once its queue pairs and the driver have let go, nothing uses it.
    errno::status(|| unsafe {
        SrqObject::state(header).users.check_none()?;
        check(sys::ibv_cmd_destroy_srq(header))?;
        SrqObject::free(header);
        Ok(())
    })
}

/// Has the driver apply the `attributes` that `mask` names, with `words` for the driver.
///
/// # Safety
///
/// `header` is that of a live shared queue.
unsafe fn change<const N: usize>(
    header: *mut sys::ibv_srq,
    mut attributes: sys::ibv_srq_attr,
    mask: c_int,
    words: [u64; N],
) -> Result {
    let mut command = Message::new(words);
    let (size, buffer) = (command.size(), command.as_mut_ptr());
    // SAFETY: The queue is live, and the command goes with its size.
    check(unsafe { sys::ibv_cmd_modify_srq(header, &mut attributes, mask, buffer, size) })
}

pub(super) unsafe extern "C" fn modify(
    header: *mut sys::ibv_srq,
    attributes: *mut sys::ibv_srq_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: The verb's contract: the attributes that the mask names are initialised.
    errno::status(|| unsafe {
        let given = u32::try_from(mask).map_err(|_| EINVAL)?;
        if given & !(sys::IBV_SRQ_MAX_WR | sys::IBV_SRQ_LIMIT) != 0 {
            return Err(EINVAL);
        }
        let mut asked = sys::ibv_srq_attr::default();
        if given & sys::IBV_SRQ_LIMIT != 0 {
            asked.srq_limit = (*attributes).srq_limit;
        }
        if given & sys::IBV_SRQ_MAX_WR == 0 {
            return change(header, asked, mask, []);
        }
        let (queue, context) = (
            &SrqObject::state(header).queue,
            Context::of((*header).context),
        );
        let elements = queue.geometry().elements();
        let (geometry, granted) = context.limits.shared((*attributes).max_wr, elements)?;
        asked.max_wr = granted.max_wr;
        queue.resize(geometry, |ring| change(header, asked, mask, ring.encode()))?;
        (*attributes).max_wr = granted.max_wr;
        Ok(())
    })
}

pub(super) unsafe extern "C" fn query(
    header: *mut sys::ibv_srq,
    attributes: *mut sys::ibv_srq_attr,
) -> c_int {
    let mut command = Message::new([]);
    // SAFETY: The verb's contract, and the command goes with its size.
    unsafe { sys::ibv_cmd_query_srq(header, attributes, command.as_mut_ptr(), command.size()) }
}
