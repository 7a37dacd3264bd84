// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules for calling a CQ's `comp_handler`.

use kernel::sync::atomic::{
    Acquire,
    Atomic,
    AtomicFlag,
    Full,
    Release, //
};

/// Decides whether a completion event reaches the consumer's `comp_handler`, and serialises the
/// calls.
pub(crate) struct CqFilter {
    /// Whether this is a user CQ. A process arms its CQs without telling the kernel.
    user: bool,
    /// Whether a kernel consumer has armed the CQ and has not yet received the event.
    armed: AtomicFlag,
    /// Whether a QP has been created on the CQ.
    ///
    /// `ib_alloc_cq` arms a CQ before it has finished setting up the handler, and the driver is not
    /// told when it has finished. No consumer can create a QP until then, and without a QP there
    /// can be no completion.
    in_use: AtomicFlag,
    /// The number of events that are being handled, or that wait for the handler to return.
    events: Atomic<u32>,
}

impl CqFilter {
    pub(crate) fn new(user: bool) -> Self {
        Self {
            user,
            armed: AtomicFlag::new(false),
            in_use: AtomicFlag::new(false),
            events: Atomic::new(0),
        }
    }

    pub(crate) fn arm(&self) {
        self.armed.store(true, Release);
    }

    pub(crate) fn set_in_use(&self) {
        self.in_use.store(true, Release);
    }

    /// Runs `handler` for one event, unless the consumer cannot be expecting an event.
    ///
    /// Only one handler of a CQ may run at a time (`core_locking.rst`). If the handler is already
    /// running, this returns at once, and the thread that is running the handler calls it once
    /// more.
    pub(crate) fn dispatch(&self, handler: impl Fn()) {
        if !(self.user || (self.in_use.load(Acquire) && self.armed.xchg(false, Full))) {
            return;
        }
        let mut is_ours = self.events.fetch_add(1, Full) == 0;
        while is_ours {
            handler();
            is_ours = self.events.fetch_sub(1, Full) != 1;
        }
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_cq_handler)]
mod tests {
    use super::*;
    use core::cell::Cell;

    fn is_delivered(state: &CqFilter) -> bool {
        let called = Cell::new(false);
        state.dispatch(|| called.set(true));
        called.get()
    }

    #[test]
    fn a_kernel_consumer_gets_one_event_for_an_armed_queue_that_is_in_use() {
        let state = CqFilter::new(false);
        state.arm();
        assert!(!is_delivered(&state));
        state.set_in_use();
        assert!(is_delivered(&state));
        assert!(!is_delivered(&state));
    }

    #[test]
    fn an_event_waits_for_the_handler_that_is_running() {
        let (state, calls) = (CqFilter::new(false), Cell::new(0));
        state.set_in_use();
        state.arm();
        state.dispatch(|| {
            if calls.replace(calls.get() + 1) == 0 {
                state.arm();
                assert!(!is_delivered(&state));
            }
        });
        assert_eq!(calls.get(), 2);
    }
}
