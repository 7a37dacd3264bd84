// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection domains, and the parent and thread domains that only the provider knows of.

use super::{command::Message, object::Object};
use crate::{
    errno::{self, EINVAL, Result, check},
    memory::Allocator,
    sys,
    users::{Use, Users},
};
use std::{ffi::c_int, ptr};

type Td = Object<sys::ibv_td, Users>;
type Pd<'ctx> = Object<sys::ibv_pd, Domain<'ctx>>;

/// A protection domain, or a parent domain with its handle.
#[derive(Default)]
struct Domain<'ctx> {
    /// The parent domains of this one and, if it is one itself, its queues.
    users: Users,
    parent: Option<Parent<'ctx>>,
}

struct Parent<'ctx> {
    allocator: Option<Allocator>,
    thread: Option<(&'ctx Users, Use<'ctx>)>,
    _protection: Use<'ctx>,
}

/// What a queue takes from the domain that it is created in. It must outlive the queue's memory.
#[derive(Default)]
pub(super) struct Placement<'ctx> {
    pub(super) allocator: Option<Allocator>,
    thread: Option<&'ctx Users>,
    /// Only a parent domain is held: a program may unimport another before its queues go.
    parent: Option<Use<'ctx>>,
}

impl Placement<'_> {
    /// The placement of a queue in `pd`.
    ///
    /// # Safety
    ///
    /// `pd` is a live domain of this provider's.
    pub(super) unsafe fn of(pd: *mut sys::ibv_pd) -> Self {
        // SAFETY: The domain is live. It is only kept if it is counted, and then is not freed.
        let domain = unsafe { Pd::state(pd) };
        domain
            .parent
            .as_ref()
            .map_or_else(Self::default, |parent| Self {
                allocator: parent.allocator,
                thread: parent.thread.as_ref().map(|(thread, _)| *thread),
                parent: Some(domain.users.add()),
            })
    }

    pub(super) fn is_parent(&self) -> bool {
        self.parent.is_some()
    }

    /// Whether both are in one thread domain, whose objects one thread at a time may use.
    pub(super) fn shares_thread(&self, other: &Self) -> bool {
        (self.thread.zip(other.thread)).is_some_and(|(own, other)| ptr::eq(own, other))
    }

    /// Whether it is in a thread domain.
    pub(super) fn has_thread(&self) -> bool {
        self.thread.is_some()
    }
}

/// Whether `pd` is a domain of `context`, and so this provider's.
///
/// # Safety
///
/// `pd` is null or live.
pub(super) unsafe fn belongs(pd: *mut sys::ibv_pd, context: *mut sys::ibv_context) -> bool {
    // SAFETY: A domain that is not null is live.
    !pd.is_null() && unsafe { (*pd).context } == context
}

pub(super) unsafe extern "C" fn allocate(context: *mut sys::ibv_context) -> *mut sys::ibv_pd {
    let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
    let init = |pd| {
        // SAFETY: The verb's contract. The header is new, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_alloc_pd(
                context,
                pd,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })
        .map(|()| Domain::default())
    };
    errno::pointer(|| Pd::create(init))
}

/// Names a domain that the driver already has. It checks the handle when that is used.
pub(super) extern "C" fn import(context: *mut sys::ibv_context, handle: u32) -> *mut sys::ibv_pd {
    errno::pointer(|| {
        Pd::create(|pd| {
            // SAFETY: The header is new.
            unsafe { pd.write(sys::ibv_pd { context, handle }) };
            Ok(Domain::default())
        })
    })
}

/// Makes a parent domain of `header`.
///
/// # Safety
///
/// `header` is new, and the other arguments are as `ibv_alloc_parent_domain` takes them.
unsafe fn parent<'ctx>(
    header: *mut sys::ibv_pd,
    context: *mut sys::ibv_context,
    attributes: *const sys::ibv_parent_domain_init_attr,
) -> Result<Parent<'ctx>> {
    const ALLOCATORS: u32 = sys::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
    const CONTEXT: u32 = sys::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // `IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC`, from rdma-core 64. It allows queues
    // in a confidential guest's shared memory, and does not require that.
    const UNPROTECTED: u32 = 1 << 2;
    // SAFETY: The attributes have the fields that their mask names. Domains of this context are
    // this provider's, and are not freed while they are counted. Nor is this one while a
    // `Placement` has its allocator.
    unsafe {
        let (pd, td, mask) = ((*attributes).pd, (*attributes).td, (*attributes).comp_mask);
        let foreign = !belongs(pd, context) || (!td.is_null() && (*td).context != context);
        if foreign || mask & !(ALLOCATORS | CONTEXT | UNPROTECTED) != 0 {
            return Err(EINVAL);
        }
        let cookie = match mask & CONTEXT {
            0 => ptr::null_mut(),
            _ => (*attributes).pd_context,
        };
        let allocator = match mask & ALLOCATORS {
            0 => None,
            _ => {
                let (allocate, free) = (*attributes).alloc.zip((*attributes).free).ok_or(EINVAL)?;
                Some(Allocator::new(header, cookie, allocate, free))
            }
        };
        header.write(*pd);
        let thread = (!td.is_null()).then(|| Td::state(td));
        Ok(Parent {
            allocator,
            thread: thread.map(|thread| (thread, thread.add())),
            _protection: Pd::state(pd).users.add(),
        })
    }
}

pub(super) unsafe extern "C" fn allocate_parent(
    context: *mut sys::ibv_context,
    attributes: *mut sys::ibv_parent_domain_init_attr,
) -> *mut sys::ibv_pd {
    let init = |header| {
        Ok(Domain {
            users: Users::default(),
            // SAFETY: The verb's contract, and the header is new.
            parent: Some(unsafe { parent(header, context, attributes) }?),
        })
    };
    errno::pointer(|| Pd::create(init))
}

pub(super) unsafe extern "C" fn deallocate(pd: *mut sys::ibv_pd) -> c_int {
    // SAFETY: The verb's contract. Once its users and the driver have let go, nothing uses it.
    errno::status(|| unsafe {
        let domain = Pd::state(pd);
        domain.users.check_none()?;
        if domain.parent.is_none() {
            check(sys::ibv_cmd_dealloc_pd(pd))?;
        }
        Pd::free(pd);
        Ok(())
    })
}

/// Forgets a domain, and leaves the driver's. It cannot fail, so one that is in use is leaked.
pub(super) unsafe extern "C" fn unimport(pd: *mut sys::ibv_pd) {
    // SAFETY: The verb's contract. The program has finished with a domain that has no users.
    unsafe {
        if Pd::state(pd).users.check_none().is_ok() {
            Pd::free(pd);
        }
    }
}

pub(super) unsafe extern "C" fn allocate_thread(
    context: *mut sys::ibv_context,
    attributes: *mut sys::ibv_td_init_attr,
) -> *mut sys::ibv_td {
    // SAFETY: The verb's contract, and the header is new.
    let init = |td: *mut sys::ibv_td| unsafe {
        td.write(sys::ibv_td { context });
        let known = (*attributes).comp_mask == 0;
        known.then(Users::default).ok_or(EINVAL)
    };
    errno::pointer(|| Td::create(init))
}

pub(super) unsafe extern "C" fn deallocate_thread(td: *mut sys::ibv_td) -> c_int {
    // SAFETY: The verb's contract. Once no parent domain has it, nothing uses it.
    errno::status(|| unsafe {
        Td::state(td).check_none()?;
        Td::free(td);
        Ok(())
    })
}
