// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unregistration of a failed device, which wakes the processes that still wait on it.
//!
//! `IB_EVENT_DEVICE_FATAL` reaches only a process that reads asynchronous events. A process that
//! waits on an rdma_cm event channel or a completion channel returns only when the device is
//! unregistered. Unregistering also destroys the process's objects, so processes first get a grace
//! period in which to clean up.

use crate::{
    prelude::*,
    registration::Registration,
    Device,
    Provider, //
};
use kernel::{
    new_mutex,
    sync::Mutex,
    time::Delta, //
};
use kernel_ext::task::{
    Deadline,
    Job,
    Waker, //
};

/// How long processes have to close a device that has failed.
const GRACE_PERIOD: Delta = Delta::from_secs(5);

/// The job that owns a device's registration, and that drops it early if the device fails while
/// processes have it open.
#[pin_data]
pub(crate) struct RemovalJob<'a, T: Provider> {
    device: &'a Device<T>,
    #[pin]
    state: Mutex<State<'a, T>>,
}

struct State<'a, T: Provider> {
    registration: Option<Registration<'a, T>>,
    /// The end of the grace period, once the device has failed.
    deadline: Option<Deadline>,
}

impl<'a, T: Provider> RemovalJob<'a, T> {
    pub(crate) fn new(
        device: &'a Device<T>,
        registration: Registration<'a, T>,
    ) -> impl PinInit<Self> {
        let state = State {
            registration: Some(registration),
            deadline: None,
        };
        pin_init!(Self {
            device,
            state <- new_mutex!(state),
        })
    }

    fn has_user_contexts(&self) -> bool {
        let raw = self.device.as_raw();
        let kind = bindings::rdma_restrack_type_RDMA_RESTRACK_CTX;
        // SAFETY: The device is registered during the call, so the core tracks its resources.
        let count = || unsafe { bindings::rdma_restrack_count(raw, kind, true) };
        self.device.if_registered(count).unwrap_or(0) != 0
    }
}

impl<T: Provider> Job for RemovalJob<'_, T> {
    fn run(&self, _: &Waker, _: &MaySleep) -> Option<Deadline> {
        if !self.device.data().health.has_failed() {
            return None;
        }
        let mut state = self.state.lock();
        let deadline = *state.deadline.get_or_insert(Deadline::after(GRACE_PERIOD));
        if !deadline.has_passed() {
            return Some(deadline);
        }
        // If no process has the device open, it stays registered, so that its port can be seen to
        // be down.
        let registration = state.registration.take_if(|_| self.has_user_contexts());
        drop(state);
        if registration.is_some() {
            pr_warn!("removing a device that has failed, because processes still have it open\n");
        }
        drop(registration);
        None
    }
}
