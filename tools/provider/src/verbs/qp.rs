// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creating and destroying queue pairs.
//!
//! [`state`](super::state) has their attributes. [`post`](super::post) and
//! [`builder`](super::builder) have their requests.

use super::{
    builder::{self, Builder},
    command::Message,
    context::Context,
    cq::Cq,
    object::Object,
    pd::{self, Placement},
    request::Sender,
    srq::SrqObject,
};
use crate::{
    errno::{self, EINVAL, EOPNOTSUPP, Result, check},
    lock::Locking,
    queue::{NewQueuePair, PairLocking, QueuePair, Readiness},
    sys,
    users::Use,
};
use ferrule_hw::{
    abi::QpReply,
    cmd::Service,
    extended::{Managed, Side},
};
use std::{
    ffi::c_int,
    iter,
    ops::Deref,
    ptr::{self, NonNull},
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

pub(super) type QpObject<'ctx> = Object<sys::verbs_qp, Qp<'ctx>>;

/// A queue pair.
pub(super) struct Qp<'ctx> {
    pub(super) queues: QueuePair<'ctx>,
    pub(super) context: *mut sys::ibv_context,
    pub(super) capabilities: sys::ibv_qp_cap,
    pub(super) signal_all: bool,
    pub(super) qkey: AtomicU32,
    /// Held across a command that changes or reads the state, so that it follows the driver's.
    pub(super) readiness: Mutex<Readiness>,
    pub(super) send_cq: &'ctx Cq<'ctx>,
    pub(super) receive_cq: &'ctx Cq<'ctx>,
    pub(super) _shared: Option<Use<'ctx>>,
    pub(super) _placement: Placement<'ctx>,
    pub(super) builder: Builder<'ctx>,
}

/// A completion queue's pointer to a queue pair.
///
/// # Invariants
///
/// The queue pair is not freed until the completion queue has dropped this value.
pub(super) struct Attached<'ctx>(NonNull<QueuePair<'ctx>>);

// SAFETY: The value stands for a shared reference, to something that is `Sync`.
unsafe impl<'ctx> Send for Attached<'ctx> where QueuePair<'ctx>: Sync {}

impl<'ctx> Deref for Attached<'ctx> {
    type Target = QueuePair<'ctx>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: By the invariant the queue pair is alive.
        unsafe { self.0.as_ref() }
    }
}

/// The service of a queue pair of `kind`, if `context` can have one.
fn service(context: &Context, kind: sys::ibv_qp_type) -> Result<Service> {
    match kind {
        sys::IBV_QPT_RC => Ok(Service::Reliable),
        sys::IBV_QPT_UC if context.is_extended() && !context.is_iwarp() => Ok(Service::Unreliable),
        sys::IBV_QPT_UD if context.has_datagrams() => Ok(Service::Datagram),
        _ => Err(EOPNOTSUPP),
    }
}

impl<'ctx> Qp<'ctx> {
    /// The state behind `qp`.
    ///
    /// # Safety
    ///
    /// `qp` is this provider's, and is not destroyed during `'ctx`.
    #[inline]
    pub(super) unsafe fn of(qp: *mut sys::ibv_qp) -> &'ctx Self {
        // SAFETY: The public part starts the header of an object that `make` made.
        unsafe { QpObject::state(qp.cast()) }
    }

    /// Asks the driver for a queue pair.
    ///
    /// # Safety
    ///
    /// `header` is new, and the other arguments are as `ibv_create_qp` takes them.
    unsafe fn new(
        header: *mut sys::ibv_qp,
        pd: *mut sys::ibv_pd,
        mut attributes: sys::ibv_qp_init_attr,
        managed: Managed,
    ) -> Result<Self> {
        // SAFETY: The domain is live, and of this provider's context.
        let (owner, context, placement) =
            unsafe { ((*pd).context, Context::of((*pd).context), Placement::of(pd)) };
        let service = service(context, attributes.qp_type)?;
        // SAFETY: A queue that is not null is live. If it is of the same context this provider
        // made it, and refuses to destroy it while a queue pair is attached or counted.
        let ([send_cq, receive_cq], srq) = unsafe {
            let own = |cq: *mut sys::ibv_cq| !cq.is_null() && (*cq).context == owner;
            let srq = match attributes.srq {
                srq if srq.is_null() => None,
                _ if !context.is_extended() => return Err(EOPNOTSUPP),
                srq if (*srq).context == owner => Some(SrqObject::state(srq)),
                _ => return Err(EINVAL),
            };
            let cqs = [attributes.send_cq, attributes.recv_cq];
            (cqs.map(|cq| own(cq).then(|| Cq::of(cq))), srq)
        };
        let (send_cq, receive_cq) = send_cq.zip(receive_cq).ok_or(EINVAL)?;
        let shape = context.limits.shape(&attributes.cap, srq.is_some())?;
        attributes.cap = shape.capabilities();
        // SAFETY: One thread at a time uses the objects of a thread domain. Only the queue pair's
        // own verbs take a gate, and only they and its completion queue's take its requests.
        let locking = unsafe {
            PairLocking {
                posting: Locking::elided_if(placement.has_thread()),
                sends: Locking::elided_if(placement.shares_thread(&send_cq.placement)),
                receives: Locking::elided_if(placement.shares_thread(&receive_cq.placement)),
            }
        };

        let new =
            NewQueuePair::new(&context.doorbells, shape, placement.allocator)?.managing(managed);
        let mut command = Message::new(new.request()?.encode());
        let mut reply = Message::<_, 2>::reply();
        // SAFETY: The caller vouches for its arguments, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_create_qp(
                pd,
                header,
                &mut attributes,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })?;
        let shared = srq.map(|srq| &srq.queue);
        let created = || new.created(&QpReply::decode(&reply.words())?, service, shared, locking);
        let queues = created().inspect_err(|_| {
            // SAFETY: The driver has made the queue pair, and nothing else knows of it.
            unsafe { sys::ibv_cmd_destroy_qp(header) };
        })?;
        // iWARP's first state, Idle, is the verbs' INIT.
        let readiness = match context.is_iwarp() {
            true => context.readiness(sys::IBV_QPS_INIT),
            false => Readiness::Nothing,
        };
        queues.set_readiness(readiness);

        Ok(Self {
            queues,
            context: owner,
            capabilities: shape.capabilities(),
            signal_all: attributes.sq_sig_all != 0,
            qkey: AtomicU32::new(0),
            readiness: Mutex::new(readiness),
            send_cq,
            receive_cq,
            _shared: srq.map(|srq| srq.users.add()),
            _placement: placement,
            builder: Builder::default(),
        })
    }

    /// What its send entries take from it.
    #[inline]
    pub(super) fn sender(&self) -> Sender {
        Sender {
            context: self.context,
            service: self.queues.service,
            max_elements: self.capabilities.max_send_sge,
            signal_all: self.signal_all,
            qkey: self.qkey.load(Ordering::Relaxed),
        }
    }

    /// Each of the queue pair's completion queues, once.
    pub(super) fn completion_queues(&self) -> impl Iterator<Item = &'ctx Cq<'ctx>> {
        let distinct = !ptr::eq(self.send_cq, self.receive_cq);
        iter::once(self.send_cq).chain(distinct.then_some(self.receive_cq))
    }

    /// Has its completion queues take its completions.
    ///
    /// # Safety
    ///
    /// The queue pair is in its object, which only [`free`] frees.
    pub(super) unsafe fn attach(&self) -> Result {
        // INVARIANT: `free` detaches the queue pair first.
        let pointer = || Attached(NonNull::from(&self.queues));
        if ptr::eq(self.send_cq, self.receive_cq) {
            return (self.send_cq.queue).attach(pointer(), &[Side::Send, Side::Receive]);
        }
        self.send_cq.queue.attach(pointer(), &[Side::Send])?;
        self.receive_cq.queue.attach(pointer(), &[Side::Receive])
    }
}

/// Detaches a queue pair from its completion queues, and frees it.
///
/// # Safety
///
/// `header` is that of a queue pair of this provider's, which is not used again.
pub(super) unsafe fn free(header: *mut sys::ibv_qp) {
    // SAFETY: The object is alive until it is freed below.
    let qp = unsafe { Qp::of(header) };
    qp.completion_queues()
        .for_each(|cq| cq.queue.detach(&qp.queues));
    // SAFETY: No poller can reach the queue pair now, and the caller has finished with it.
    unsafe { QpObject::free(header.cast()) };
}

/// Creates a queue pair, and writes its capabilities back.
///
/// # Safety
///
/// The arguments are as `ibv_create_qp` takes them, and `pd` is this provider's.
unsafe fn make(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_qp_init_attr,
    managed: Managed,
) -> Result<*mut sys::verbs_qp> {
    // SAFETY: The caller vouches for its arguments. The header is new, and the program has not
    // seen a queue pair that is destroyed here.
    unsafe {
        let header = QpObject::create(|header| Qp::new(header.cast(), pd, *attributes, managed))?;
        let qp = Qp::of(header.cast());
        if let Err(error) = qp.attach() {
            sys::ibv_cmd_destroy_qp(header.cast());
            free(header.cast());
            return Err(error);
        }
        (*attributes).cap = qp.capabilities;
        Ok(header)
    }
}

pub(super) unsafe extern "C" fn create(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    // SAFETY: The verb's contract.
    errno::pointer(|| unsafe { make(pd, attributes, Managed::default()) }).cast()
}

/// Does the same from extended attributes.
///
/// # Safety
///
/// The arguments are as `ibv_create_qp_ex` takes them, and `owner` is this provider's.
pub(super) unsafe fn make_extended(
    owner: *mut sys::ibv_context,
    attributes: *mut sys::ibv_qp_init_attr_ex,
    managed: Managed,
) -> Result<*mut sys::ibv_qp> {
    const DOMAIN: u32 = sys::IBV_QP_INIT_ATTR_PD;
    const FLAGS: u32 = sys::IBV_QP_INIT_ATTR_CREATE_FLAGS;
    const OPERATIONS: u32 = sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: The verb's contract: the attributes start with the original ones, and have the
    // fields that their mask names. The program has not seen the new header.
    unsafe {
        let (context, mask) = (Context::of(owner), (*attributes).comp_mask);
        let offered =
            context.operations & builder::offered_on(service(context, (*attributes).qp_type)?);
        let building = mask & OPERATIONS != 0;
        if mask & !(DOMAIN | FLAGS | OPERATIONS) != 0
            || (mask & FLAGS != 0 && (*attributes).create_flags != 0)
            || (building && (*attributes).send_ops_flags & !u64::from(offered) != 0)
            || (building && !context.is_extended())
        {
            return Err(EOPNOTSUPP);
        }
        if mask & DOMAIN == 0 || !pd::belongs((*attributes).pd, owner) {
            return Err(EINVAL);
        }
        let header = make((*attributes).pd, attributes.cast(), managed)?;
        if building {
            builder::install(&mut *header.cast());
            context.library.mark_extended(&mut *header);
        }
        Ok(header.cast())
    }
}

pub(super) unsafe extern "C" fn create_extended(
    owner: *mut sys::ibv_context,
    attributes: *mut sys::ibv_qp_init_attr_ex,
) -> *mut sys::ibv_qp {
    // SAFETY: The verb's contract.
    errno::pointer(|| unsafe { make_extended(owner, attributes, Managed::default()) })
}

pub(super) unsafe extern "C" fn destroy(header: *mut sys::ibv_qp) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, the program may not use the object.
    errno::status(|| unsafe { check(sys::ibv_cmd_destroy_qp(header)).map(|()| free(header)) })
}
