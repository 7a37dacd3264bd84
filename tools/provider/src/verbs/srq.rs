// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs for shared receive queues (SRQs). [`post`](super::post) posts their work requests.

use super::{
    command::{Message, execute},
    context::Context,
    object::Object,
    pd::{self, DomainSettings},
};
use crate::{
    errno::{self, EINVAL, EOPNOTSUPP, EPROTO, Result, check},
    queue::SharedQueue,
    sys,
    users::UseCount,
};
use std::ffi::c_int;

pub(super) type SrqObject<'ctx> = Object<sys::ibv_srq, Srq<'ctx>>;

/// The provider's state for an SRQ.
pub(super) struct Srq<'ctx> {
    pub(super) queue: SharedQueue<'ctx>,
    /// Counts the QPs that use the SRQ.
    pub(super) users: UseCount,
    pub(super) _settings: DomainSettings<'ctx>,
}

pub(super) unsafe extern "C" fn create(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_srq_init_attr,
) -> *mut sys::ibv_srq {
    // SAFETY: The caller upholds the verb's contract.
    let (context, settings, requests, sges) = unsafe {
        let (requests, sges) = ((*attributes).attr.max_wr, (*attributes).attr.max_sge);
        let context = Context::of((*pd).context);
        (context, DomainSettings::of(pd), requests, sges)
    };
    let init = |header| {
        let (geometry, granted) = context.limits.shared(requests, sges)?;
        let queue = SharedQueue::new(&context.doorbells, geometry, settings.allocator)?;
        let mut made = sys::ibv_srq_init_attr {
            attr: granted,
            ..Default::default()
        };
        let mut command = Message::new(queue.request()?.encode());
        let mut reply = Message::<_, 0>::reply();
        // SAFETY: The caller upholds the verb's contract. The C structure is newly allocated.
        // Nothing else refers to an SRQ that is destroyed here.
        unsafe {
            execute!(ibv_cmd_create_srq(pd, header, &mut made), command, reply)?;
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
            users: UseCount::default(),
            _settings: settings,
        })
    };
    errno::pointer(|| SrqObject::create(init))
}

/// Creates an SRQ from extended attributes. Only `IBV_SRQT_BASIC` is supported, which ignores the
/// CQ and the XRC domain.
pub(super) unsafe extern "C" fn create_extended(
    context: *mut sys::ibv_context,
    attributes: *mut sys::ibv_srq_init_attr_ex,
) -> *mut sys::ibv_srq {
    // SAFETY: By the verb's contract, the attributes include the fields that their mask selects.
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
    // SAFETY: The PD belongs to this provider, and the attributes start with a
    // `struct ibv_srq_init_attr`.
    errno::pointer(|| Ok(unsafe { create(domain()?, attributes.cast()) }))
}

pub(super) unsafe extern "C" fn destroy(header: *mut sys::ibv_srq) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Nothing uses the SRQ once it has no QPs and
    // the driver has destroyed it.
    errno::status(|| unsafe {
        SrqObject::state(header).users.check_unused()?;
        check(sys::ibv_cmd_destroy_srq(header))?;
        SrqObject::free(header);
        Ok(())
    })
}

/// Sends the driver the `attributes` that `mask` selects, with `words` as the driver data.
///
/// # Safety
///
/// `header` must be a live SRQ.
unsafe fn change<const N: usize>(
    header: *mut sys::ibv_srq,
    mut attributes: sys::ibv_srq_attr,
    mask: c_int,
    words: [u64; N],
) -> Result {
    let mut command = Message::new(words);
    // SAFETY: The SRQ is live.
    unsafe { execute!(ibv_cmd_modify_srq(header, &mut attributes, mask), command) }
}

pub(super) unsafe extern "C" fn modify(
    header: *mut sys::ibv_srq,
    attributes: *mut sys::ibv_srq_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: By the verb's contract, the attributes that the mask selects are initialised.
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
        let queue = &SrqObject::state(header).queue;
        let context = Context::of((*header).context);
        let sges = queue.geometry().sges();
        let (geometry, granted) = context.limits.shared((*attributes).max_wr, sges)?;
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
    // SAFETY: The caller upholds the verb's contract, and the command is passed with its own size.
    unsafe { sys::ibv_cmd_query_srq(header, attributes, command.as_mut_ptr(), command.size()) }
}
