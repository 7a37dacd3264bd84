// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules for calling a QP's `event_handler`.

use crate::prelude::*;
use bindings_ext::{
    ib_event_type_IB_EVENT_COMM_EST as COMM_EST,
    ib_qp_state_IB_QPS_ERR as ERR,
    ib_qp_state_IB_QPS_RESET as RESET,
    ib_qp_state_IB_QPS_RTR as RTR, //
};
use kernel::{
    static_lock_class,
    sync::SpinLockIrq, //
};

/// The events that a QP's consumer is ready for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    /// No event. `ib_create_qp` may not have returned yet, and the MAD layer's handler uses its
    /// result.
    Nothing,
    /// Every event but `IB_EVENT_COMM_EST`. Consumers pass that event to their `rdma_cm_id`, which
    /// nvmet destroys as soon as it has drained the QP.
    AllButEstablished,
    All,
}

/// Drops a QP's asynchronous events at the times when the consumer could not handle them safely.
#[pin_data]
pub(crate) struct QpFilter {
    #[pin]
    expected: SpinLockIrq<Expected>,
}

impl QpFilter {
    pub(crate) fn new(user: bool) -> impl PinInit<Self> {
        // Lockdep requires the name of a lock class to have one address, even when this function is
        // instantiated in several crates.
        static NAME: &CStr = c"rdma::QpFilter::expected";

        let expected = match user {
            true => Expected::AllButEstablished,
            false => Expected::Nothing,
        };
        pin_init!(Self {
            expected <- SpinLockIrq::new(expected, NAME, static_lock_class!()),
        })
    }

    /// Records that the consumer is about to modify the QP, and waits for a running
    /// `IB_EVENT_COMM_EST` handler.
    pub(crate) fn modifying(&self, target: Option<bindings::ib_qp_state>) {
        let mut expected = self.expected.lock();
        *expected = match (target, *expected) {
            (Some(RTR), _) => Expected::All,
            (Some(RESET | ERR), _) | (_, Expected::Nothing) => Expected::AllButEstablished,
            (_, unchanged) => unchanged,
        };
    }

    /// Runs `handler` if the consumer is ready for `event`.
    pub(crate) fn dispatch(&self, event: bindings::ib_event_type, handler: impl FnOnce()) {
        let expected = self.expected.lock();
        match (event, *expected) {
            (_, Expected::Nothing) | (COMM_EST, Expected::AllButEstablished) => {}
            // The lock keeps a drain from starting until this handler has returned.
            (COMM_EST, Expected::All) => handler(),
            _ => {
                drop(expected);
                handler();
            }
        }
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_qp_events)]
mod tests {
    use super::*;

    #[test]
    fn no_event_before_the_first_modify_and_no_comm_est_after_err() -> Result {
        let filter = KBox::pin_init(QpFilter::new(false), GFP_KERNEL)?;
        let delivered = || {
            [bindings::ib_event_type_IB_EVENT_QP_FATAL, COMM_EST].map(|event| {
                let mut called = false;
                filter.dispatch(event, || called = true);
                called
            })
        };
        assert_eq!(delivered(), [false, false]);
        for (target, expected) in [
            (bindings::ib_qp_state_IB_QPS_INIT, [true, false]),
            (RTR, [true, true]),
            (bindings::ib_qp_state_IB_QPS_RTS, [true, true]),
            (ERR, [true, false]),
        ] {
            filter.modifying(Some(target));
            assert_eq!(delivered(), expected);
        }
        Ok(())
    }
}
