// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that modify and query a QP.

use super::{
    command::{Message, execute},
    context::Context,
    qp::Qp,
};
use crate::{
    errno::{self, EOPNOTSUPP, Result},
    lock::lock,
    queue::Readiness,
    sys,
};
use std::{ffi::c_int, sync::atomic::Ordering};

impl Qp<'_> {
    /// Runs a modify `command`, and keeps the work queues consistent with it. `state` is the new QP
    /// state, if the command changes it.
    fn change(
        &self,
        context: &Context,
        state: Option<sys::ibv_qp_state>,
        command: impl FnOnce() -> Result,
    ) -> Result {
        let mut readiness = lock(&self.readiness);
        let resetting = state == Some(sys::IBV_QPS_RESET) && context.resets_rings();
        let next = state.map(|state| context.readiness(state));
        // Close the queues first, because no doorbell may reach the adapter after it has reset them
        // or has flushed a base QP.
        if let Some(closed) = next.filter(|next| resetting || *next == Readiness::Failed) {
            self.queues.set_readiness(closed);
        }
        let result = command();
        if let (Ok(()), Some(next)) = (result, next) {
            *readiness = next;
            if resetting {
                self.completion_queues()
                    .for_each(|cq| cq.queue.purge(&self.queues));
                self.queues.reset();
            }
        }
        self.queues.set_readiness(*readiness);
        result
    }
}

pub(super) unsafe extern "C" fn modify(
    header: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
) -> c_int {
    let given = |attribute: sys::ibv_qp_attr_mask| i64::from(mask) & i64::from(attribute) != 0;
    // SAFETY: By the verb's contract, the attributes that the mask selects are initialised.
    let (context, qp, state, qkey) = unsafe {
        (
            Context::of((*header).context),
            Qp::of(header),
            given(sys::IBV_QP_STATE).then(|| (*attributes).qp_state),
            given(sys::IBV_QP_QKEY).then(|| (*attributes).qkey),
        )
    };
    let command = || {
        // SAFETY: The caller upholds the verb's contract.
        unsafe { execute!(ibv_cmd_modify_qp_ex(header, attributes, mask)) }?;
        if let Some(qkey) = qkey {
            qp.qkey.store(qkey, Ordering::Relaxed);
        }
        Ok(())
    };
    errno::status(|| qp.change(context, state, command))
}

pub(super) unsafe extern "C" fn limit_rate(
    header: *mut sys::ibv_qp,
    limit: *mut sys::ibv_qp_rate_limit_attr,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    let limit = unsafe { &*limit };
    // The adapter chooses the burst size itself. `typical_pkt_sz` is only a hint, and is ignored.
    if limit.max_burst_sz != 0 || limit.comp_mask != 0 {
        return errno::status(|| Err(EOPNOTSUPP));
    }
    let mut attributes = sys::ibv_qp_attr {
        rate_limit: limit.rate_limit,
        ..Default::default()
    };
    let mask = c_int::from_ne_bytes(sys::IBV_QP_RATE_LIMIT.to_ne_bytes());
    // SAFETY: The caller upholds the verb's contract, and the attribute that the mask selects is
    // initialised.
    unsafe { modify(header, &mut attributes, mask) }
}

pub(super) unsafe extern "C" fn query(
    header: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
    initial: *mut sys::ibv_qp_init_attr,
) -> c_int {
    // SAFETY: The caller upholds the verb's contract.
    let (context, qp) = unsafe { (Context::of((*header).context), Qp::of(header)) };
    errno::status(|| {
        let mut readiness = lock(&qp.readiness);
        let mut command = Message::new([]);
        // SAFETY: The caller upholds the verb's contract. A successful query fills in `qp_state`.
        let state = unsafe {
            execute!(ibv_cmd_query_qp(header, attributes, mask, initial), command)?;
            // Upstream's driver reports the SQ size in blocks, and does not report `sq_sig_all`.
            (*attributes).cap = qp.capabilities;
            (*initial).cap = qp.capabilities;
            (*initial).sq_sig_all = qp.signal_all.into();
            (*attributes).qp_state
        };
        // A query is how the process learns that the adapter has moved a QP from RTR to the error
        // state.
        if state == sys::IBV_QPS_ERR {
            *readiness = context.readiness(state);
            qp.queues.set_readiness(*readiness);
        }
        Ok(())
    })
}
