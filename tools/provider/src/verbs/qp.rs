// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs, from creation to destruction. [`post`](super::post) has the requests.

use super::{
    command::Message,
    context::Context,
    cq::{Cq, CqObject},
    object::Object,
};
use crate::{
    errno::{self, EINVAL, EOPNOTSUPP, Result, check},
    lock::lock,
    queue::{NewQueuePair, QueuePair, Readiness},
    sys,
};
use ferrule_hw::{abi::QpReply, cmd::Service};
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

pub(super) type QpObject<'ctx> = Object<sys::ibv_qp, Qp<'ctx>>;

/// A queue pair.
pub(super) struct Qp<'ctx> {
    pub(super) queues: QueuePair<'ctx>,
    pub(super) capabilities: sys::ibv_qp_cap,
    pub(super) signal_all: bool,
    pub(super) qkey: AtomicU32,
    /// Held across a command that changes or reads the state, so that it follows the driver's.
    readiness: Mutex<Readiness>,
    transport: sys::ibv_transport_type,
    send_cq: &'ctx Cq<'ctx>,
    receive_cq: &'ctx Cq<'ctx>,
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

impl<'ctx> Qp<'ctx> {
    /// Asks the driver for a queue pair.
    ///
    /// # Safety
    ///
    /// `header` is new, and the other arguments are as `ibv_create_qp` takes them.
    unsafe fn new(
        header: *mut sys::ibv_qp,
        pd: *mut sys::ibv_pd,
        mut attributes: sys::ibv_qp_init_attr,
    ) -> Result<Self> {
        // SAFETY: The domain is live, and of this provider's context.
        let (owner, context) = unsafe { ((*pd).context, Context::of((*pd).context)) };
        let service = match attributes.qp_type {
            _ if !attributes.srq.is_null() => return Err(EOPNOTSUPP),
            sys::IBV_QPT_RC => Service::Reliable,
            sys::IBV_QPT_UD if context.has_datagrams() => Service::Datagram,
            _ => return Err(EOPNOTSUPP),
        };
        let [send_cq, receive_cq] = [attributes.send_cq, attributes.recv_cq].map(|cq| {
            // SAFETY: A queue that is not null is live. If it is of the same context this provider
            // made it, and refuses to destroy it while a queue pair is attached.
            unsafe { (!cq.is_null() && (*cq).context == owner).then(|| CqObject::state(cq)) }
        });
        let (send_cq, receive_cq) = send_cq.zip(receive_cq).ok_or(EINVAL)?;
        let shape = context.limits.shape(&attributes.cap)?;
        attributes.cap = shape.capabilities();

        let new = NewQueuePair::new(&context.doorbells, shape)?;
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
        let created = || new.created(&QpReply::decode(&reply.words())?, service);
        let queues = created().inspect_err(|_| {
            // SAFETY: The driver has made the queue pair, and nothing else knows of it.
            unsafe { sys::ibv_cmd_destroy_qp(header) };
        })?;

        Ok(Self {
            queues,
            capabilities: shape.capabilities(),
            signal_all: attributes.sq_sig_all != 0,
            qkey: AtomicU32::new(0),
            readiness: Mutex::new(Readiness::Nothing),
            transport: context.transport,
            send_cq,
            receive_cq,
        })
    }

    /// Each of the queue pair's completion queues, once.
    fn completion_queues(&self) -> impl Iterator<Item = &'ctx Cq<'ctx>> {
        let distinct = !ptr::eq(self.send_cq, self.receive_cq);
        iter::once(self.send_cq).chain(distinct.then_some(self.receive_cq))
    }

    /// Runs a `command` that changes the state to `state`, or else leaves it as it is.
    fn change(&self, state: Option<sys::ibv_qp_state>, command: impl FnOnce() -> Result) -> Result {
        let mut readiness = lock(&self.readiness);
        let resetting = state == Some(sys::IBV_QPS_RESET);
        if resetting {
            // No doorbell with an old index may reach the adapter after it has reset the queues.
            self.queues.set_readiness(Readiness::Nothing);
        }
        let result = command();
        if let (Ok(()), Some(state)) = (result, state) {
            *readiness = Readiness::of(state, self.transport);
            if resetting {
                self.completion_queues()
                    .for_each(|cq| cq.purge(&self.queues));
                self.queues.reset();
            }
        }
        self.queues.set_readiness(*readiness);
        result
    }
}

/// Detaches a queue pair from its completion queues, and frees it.
///
/// # Safety
///
/// `header` is that of a queue pair of this provider's, which is not used again.
unsafe fn free(header: *mut sys::ibv_qp) {
    // SAFETY: The object is alive until it is freed below.
    let qp = unsafe { QpObject::state(header) };
    qp.completion_queues().for_each(|cq| cq.detach(&qp.queues));
    // SAFETY: No poller can reach the queue pair now, and the caller has finished with it.
    unsafe { QpObject::free(header) };
}

pub(super) unsafe extern "C" fn create(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    errno::pointer(|| {
        // SAFETY: The verb's contract, and the header is new.
        let header = QpObject::create(|header| unsafe { Qp::new(header, pd, *attributes) })?;
        // SAFETY: The object has just been made.
        let qp = unsafe { QpObject::state(header) };
        // INVARIANT: `free` detaches the queue pair first.
        let attach = |cq: &Cq<'_>| cq.attach(Attached(NonNull::from(&qp.queues).cast()));
        if let Err(error) = qp.completion_queues().try_for_each(attach) {
            // SAFETY: The driver has made the queue pair, and the program has not seen it.
            unsafe {
                sys::ibv_cmd_destroy_qp(header);
                free(header);
            }
            return Err(error);
        }
        // SAFETY: The verb's contract.
        unsafe { (*attributes).cap = qp.capabilities };
        Ok(header)
    })
}

pub(super) unsafe extern "C" fn destroy(header: *mut sys::ibv_qp) -> c_int {
    // SAFETY: The verb's contract. Once the driver has let go, the program may not use the object.
    errno::status(|| unsafe { check(sys::ibv_cmd_destroy_qp(header)).map(|()| free(header)) })
}

pub(super) unsafe extern "C" fn modify(
    header: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
) -> c_int {
    let given = |attribute: sys::ibv_qp_attr_mask| i64::from(mask) & i64::from(attribute) != 0;
    // SAFETY: The verb's contract: the attributes that the mask names are initialised.
    let (qp, state, qkey) = unsafe {
        (
            QpObject::state(header),
            given(sys::IBV_QP_STATE).then(|| (*attributes).qp_state),
            given(sys::IBV_QP_QKEY).then(|| (*attributes).qkey),
        )
    };
    let command = || {
        let (mut command, mut reply) = (Message::new([]), Message::<_, 0>::reply());
        // SAFETY: The verb's contract, and each buffer goes with its size.
        check(unsafe {
            sys::ibv_cmd_modify_qp_ex(
                header,
                attributes,
                mask,
                command.as_mut_ptr(),
                command.size(),
                reply.as_mut_ptr(),
                reply.size(),
            )
        })?;
        if let Some(qkey) = qkey {
            qp.qkey.store(qkey, Ordering::Relaxed);
        }
        Ok(())
    };
    errno::status(|| qp.change(state, command))
}

pub(super) unsafe extern "C" fn limit_rate(
    header: *mut sys::ibv_qp,
    limit: *mut sys::ibv_qp_rate_limit_attr,
) -> c_int {
    // SAFETY: The verb's contract.
    let (context, limit) = unsafe { (Context::of((*header).context), &*limit) };
    // The adapter chooses the size of a burst. The typical packet size is only a hint.
    if !context.has_rate_limits() || limit.max_burst_sz != 0 || limit.comp_mask != 0 {
        return EOPNOTSUPP.0;
    }
    let mut attributes = sys::ibv_qp_attr {
        rate_limit: limit.rate_limit,
        ..Default::default()
    };
    let mask = c_int::from_ne_bytes(sys::IBV_QP_RATE_LIMIT.to_ne_bytes());
    // SAFETY: The verb's contract, and the attribute that the mask names is initialised.
    unsafe { modify(header, &mut attributes, mask) }
}

pub(super) unsafe extern "C" fn query(
    header: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
    initial: *mut sys::ibv_qp_init_attr,
) -> c_int {
    // SAFETY: The verb's contract.
    let qp = unsafe { QpObject::state(header) };
    errno::status(|| {
        let mut readiness = lock(&qp.readiness);
        let mut command = Message::new([]);
        // SAFETY: The verb's contract, and the command goes with its size. It fills in the state.
        let state = unsafe {
            let (buffer, size) = (command.as_mut_ptr(), command.size());
            check(sys::ibv_cmd_query_qp(
                header, attributes, mask, initial, buffer, size,
            ))?;
            // Upstream's driver counts the send queue in blocks, and forgets `sq_sig_all`.
            (*attributes).cap = qp.capabilities;
            (*initial).cap = qp.capabilities;
            (*initial).sq_sig_all = qp.signal_all.into();
            (*attributes).qp_state
        };
        // This is how the process learns that the adapter has failed a queue pair in RTR.
        if state == sys::IBV_QPS_ERR {
            *readiness = Readiness::of(state, qp.transport);
            qp.queues.set_readiness(*readiness);
        }
        Ok(())
    })
}
