// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs for protection domains (PDs), and for parent and thread domains, which exist only in
//! the provider.

use super::{
    command::{Message, execute},
    object::Object,
};
use crate::{
    errno::{self, EINVAL, Result, check},
    memory::Allocator,
    sys,
    users::{UseCount, UseGuard},
};
use std::{ffi::c_int, ptr};

type Td = Object<sys::ibv_td, UseCount>;
type Pd<'ctx> = Object<sys::ibv_pd, Domain<'ctx>>;

/// The provider's state for a PD, or for a parent domain, which has the same handle as its PD.
#[derive(Default)]
struct Domain<'ctx> {
    /// Counts the parent domains that wrap this domain and, for a parent domain, the queues created
    /// in it.
    users: UseCount,
    parent: Option<Parent<'ctx>>,
}

struct Parent<'ctx> {
    allocator: Option<Allocator>,
    thread: Option<(&'ctx UseCount, UseGuard<'ctx>)>,
    _protection: UseGuard<'ctx>,
}

/// The allocator and thread domain that a queue inherits from a parent domain. It must outlive the
/// queue's memory.
#[derive(Default)]
pub(super) struct DomainSettings<'ctx> {
    pub(super) allocator: Option<Allocator>,
    thread: Option<&'ctx UseCount>,
    /// Keeps a parent domain alive. A plain PD is not counted, because an application may unimport
    /// it before destroying its queues.
    parent: Option<UseGuard<'ctx>>,
}

impl DomainSettings<'_> {
    /// Returns what a queue that is created in `pd` inherits.
    ///
    /// # Safety
    ///
    /// `pd` must be a live domain of this provider.
    pub(super) unsafe fn of(pd: *mut sys::ibv_pd) -> Self {
        // SAFETY: The domain is live. A reference to it is kept only together with a use count,
        // which prevents it from being freed.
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

    /// Returns true if both queues are in the same thread domain, whose objects only one thread at
    /// a time may use.
    pub(super) fn shares_thread(&self, other: &Self) -> bool {
        (self.thread.zip(other.thread)).is_some_and(|(own, other)| ptr::eq(own, other))
    }

    /// Returns true if the queue is in a thread domain.
    pub(super) fn has_thread(&self) -> bool {
        self.thread.is_some()
    }
}

/// Returns true if `pd` is a domain of `context`, and therefore belongs to this provider.
///
/// # Safety
///
/// `pd` must be null or live.
pub(super) unsafe fn belongs(pd: *mut sys::ibv_pd, context: *mut sys::ibv_context) -> bool {
    // SAFETY: The caller guarantees that a non-null `pd` is live.
    !pd.is_null() && unsafe { (*pd).context } == context
}

pub(super) unsafe extern "C" fn allocate(context: *mut sys::ibv_context) -> *mut sys::ibv_pd {
    let init = |pd| {
        // SAFETY: The caller upholds the verb's contract. The C structure is newly allocated.
        unsafe { execute!(ibv_cmd_alloc_pd(context, pd)) }.map(|()| Domain::default())
    };
    errno::pointer(|| Pd::create(init))
}

/// Imports an existing PD. The driver validates the handle when it is used.
pub(super) extern "C" fn import(context: *mut sys::ibv_context, handle: u32) -> *mut sys::ibv_pd {
    errno::pointer(|| {
        Pd::create(|pd| {
            // SAFETY: The C structure is newly allocated.
            unsafe { pd.write(sys::ibv_pd { context, handle }) };
            Ok(Domain::default())
        })
    })
}

/// Initialises `header` as a parent domain, and returns its state.
///
/// # Safety
///
/// `header` must be newly allocated, and the other arguments must be valid for
/// `ibv_alloc_parent_domain`.
unsafe fn parent<'ctx>(
    header: *mut sys::ibv_pd,
    context: *mut sys::ibv_context,
    attributes: *const sys::ibv_parent_domain_init_attr,
) -> Result<Parent<'ctx>> {
    const ALLOCATORS: u32 = sys::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
    const CONTEXT: u32 = sys::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // This is `IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC`, from rdma-core 64. It
    // permits queues in a confidential guest's shared memory but does not require them, so it can
    // be ignored.
    const UNPROTECTED: u32 = 1 << 2;
    // SAFETY: The attributes include the fields that their mask selects. Domains of this context
    // belong to this provider, and are not freed while their use count is nonzero. The new domain
    // is likewise not freed while a `DomainSettings` holds its allocator.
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
            users: UseCount::default(),
            // SAFETY: The caller upholds the verb's contract, and the C structure is newly
            // allocated.
            parent: Some(unsafe { parent(header, context, attributes) }?),
        })
    };
    errno::pointer(|| Pd::create(init))
}

pub(super) unsafe extern "C" fn deallocate(pd: *mut sys::ibv_pd) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Nothing uses the domain once its use count is
    // zero and the driver has deallocated it.
    errno::status(|| unsafe {
        let domain = Pd::state(pd);
        domain.users.check_unused()?;
        if domain.parent.is_none() {
            check(sys::ibv_cmd_dealloc_pd(pd))?;
        }
        Pd::free(pd);
        Ok(())
    })
}

/// Frees the process's handle to a PD, without deallocating the PD. This verb cannot fail, so a
/// handle that is still in use is leaked.
pub(super) unsafe extern "C" fn unimport(pd: *mut sys::ibv_pd) {
    // SAFETY: The caller upholds the verb's contract. Nothing uses a domain whose use count is
    // zero.
    unsafe {
        if Pd::state(pd).users.check_unused().is_ok() {
            Pd::free(pd);
        }
    }
}

pub(super) unsafe extern "C" fn allocate_thread(
    context: *mut sys::ibv_context,
    attributes: *mut sys::ibv_td_init_attr,
) -> *mut sys::ibv_td {
    // SAFETY: The caller upholds the verb's contract, and the C structure is newly allocated.
    let init = |td: *mut sys::ibv_td| unsafe {
        td.write(sys::ibv_td { context });
        let known = (*attributes).comp_mask == 0;
        known.then(UseCount::default).ok_or(EINVAL)
    };
    errno::pointer(|| Td::create(init))
}

pub(super) unsafe extern "C" fn deallocate_thread(td: *mut sys::ibv_td) -> c_int {
    // SAFETY: The caller upholds the verb's contract. Nothing uses the thread domain once no parent
    // domain refers to it.
    errno::status(|| unsafe {
        Td::state(td).check_unused()?;
        Td::free(td);
        Ok(())
    })
}
